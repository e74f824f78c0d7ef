"""Python files that a team file names."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from uuid import uuid4


def load_file(path: Path) -> ModuleType:
    """Run the file as a module of its own. As it starts, it can import the files beside it."""
    # Pydantic looks a class's module up by name, so it has to be in sys.modules; the name keeps it apart.
    spec = importlib.util.spec_from_file_location(f"kernel_app_file_{uuid4().hex}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    with _importing_from(path.parent):
        # Not `exec_module`, whose cache would litter the folder and can miss an edit.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Its modules are forgotten afterwards, so that another team's `helpers.py` is never mistaken for this one's."""
    if folder in [Path(entry).resolve() for entry in sys.path]:
        yield
        return
    before = set(sys.modules)
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            file, top = getattr(sys.modules[name], "__file__", None), folder / name.partition(".")[0]
            if file and (Path(file).is_relative_to(top) or Path(file) == top.with_suffix(".py")):
                del sys.modules[name]
