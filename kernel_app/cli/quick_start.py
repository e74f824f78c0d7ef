"""Start-up costs that the command can put off, since the process is its own."""

import atexit
import gc
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

_GRAMMARS = "pymeta.grammar"


def defer_what_can_wait() -> None:
    # Collecting garbage among Semantic Kernel's imports, and again at exit, takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # It imports pybars, which compiles three grammars that only a Handlebars template needs.
    if _GRAMMARS not in sys.modules:
        sys.modules[_GRAMMARS] = stand_in = ModuleType(_GRAMMARS)
        vars(stand_in)["OMeta"] = SimpleNamespace(makeGrammar=lambda *args: _Deferred(cache(partial(_grammar, *args))))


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
