"""Start-up costs that the command can put off, since the process is its own."""

import ast
import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import lazy_loader

_GRAMMARS = "pymeta.grammar"


def defer_what_can_wait() -> None:
    # Collecting garbage among Semantic Kernel's imports, and again at exit, takes a second.
    gc.set_threshold(600_000)
    gc.callbacks.append(_collect_more_often)
    atexit.register(gc.freeze)
    # It imports pybars, which compiles three grammars that only a Handlebars template needs.
    if _GRAMMARS not in sys.modules:
        sys.modules[_GRAMMARS] = stand_in = ModuleType(_GRAMMARS)
        vars(stand_in)["OMeta"] = SimpleNamespace(makeGrammar=lambda *args: _Deferred(cache(partial(_grammar, *args))))
    # The `openai` client imports a thousand modules of types, of which a run needs a few.
    if _LazyExports not in sys.meta_path:
        sys.meta_path.insert(0, _LazyExports)


def _collect_more_often(*_: object) -> None:
    """By the first collection the imports are over."""
    gc.set_threshold(min(gc.get_threshold()[0], 100_000))


class _LazyExports(SourceFileLoader):
    """Loads a package of `openai.types` that only exports its modules' names, so that each is imported when used."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if f"{name}.".startswith("openai.types.") else None
        if spec and spec.submodule_search_locations and type(spec.loader) is SourceFileLoader:
            spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        exports: dict[str, list[str]] = {}
        for line in ast.parse(self.get_data(self.path)).body:
            match line:
                case ast.ImportFrom("__future__"):
                    pass
                case ast.ImportFrom(str(source), names, 1) if all(it.asname == it.name for it in names):
                    exports.setdefault(source, []).extend(it.name for it in names)
                case _:
                    return super().exec_module(module)
        modules = [it.stem for it in Path(self.path).parent.iterdir() if not it.name.startswith("_")]
        lazy = lazy_loader.attach(self.name, modules, exports)
        vars(module).update(zip(("__getattr__", "__dir__", "__all__"), lazy, strict=True))
        return None


def _grammar(*args: Any) -> Any:
    if not hasattr(sys.modules.get(_GRAMMARS), "__file__"):
        sys.modules.pop(_GRAMMARS, None)
    return import_module(_GRAMMARS).OMeta.makeGrammar(*args)


class _Deferred:
    def __init__(self, made: Callable[[], Any]) -> None:
        self._made = made

    def __call__(self, *args: Any) -> Any:
        return self._made()(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._made(), name)
