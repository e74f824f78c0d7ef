"""Everything that the installed packages offer, by kind and name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.util import find_spec
from inspect import iscoroutinefunction
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pluggy

from kernel_app.errors import ConfigError, KernelAppError, unknown
from kernel_app.registry import hooks
from kernel_app.registry.factories import call_factory
from kernel_app.registry.files import load_file

KINDS = tuple(name.removeprefix("register_")[:-1] for name in vars(hooks) if name.startswith("register_"))
"""`plugin`, `model` and so on: one for each hook."""
BUILT_IN = "this is a built-in name, so the package's own is not used"
_OWN_PLUGIN = ' Name one of your own as file.py or file.py:Class, or declare it under a team file\'s "plugins".'
_OURS = "kernel-app"


@dataclass(frozen=True, slots=True)
class Entry:
    """One registered class or function, with the package that offers it."""

    kind: str
    name: str
    factory: Any
    distribution: str
    version: str
    default: bool = False

    @property
    def built_in(self) -> bool:
        return self.distribution == _OURS

    def load(self) -> Any:
        if not isinstance(self.factory, str):
            return self.factory
        return _imported(self.factory, f'{self.kind} "{self.name}" of {self.distribution}')


@dataclass(frozen=True, slots=True)
class Failure:
    """A package that did not load, or a name that it may not have."""

    distribution: str
    version: str
    error: str
    kind: str = "package"
    name: str = ""
    """With `kind`, the built-in name that it asked for."""


class Registry:
    """Loads each package apart from the others, so that a broken one costs only what it offered."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("kernel_app")
        self._manager.add_hookspecs(hooks)
        self._entries: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
        self._files: dict[Path, Any] = {}
        self.failures: list[Failure] = []
        points = [
            (point, point.dist.name, point.dist.version) for point in entry_points(group="kernel_app") if point.dist
        ]
        for point, distribution, version in sorted(points, key=lambda it: (it[1] != _OURS, it[1])):
            try:
                self.add(point.load(), distribution, version)
            except (Exception, SystemExit) as error:
                self.failures.append(Failure(distribution, version, f"{point.value}: {_one_line(error)}"))

    def add(self, module: object, distribution: str = "the host", version: str = "") -> None:
        """Take what a module or object with `@hookimpl` functions offers, as if it were installed."""
        if self._manager.is_registered(module):
            return
        found: list[Entry] = []
        try:
            self._manager.register(module, f"{distribution}:{id(module)}")
            self._manager.check_pending()
            if not self._manager.get_hookcallers(module):
                raise ConfigError("it has no function marked with @hookimpl, such as register_plugins")
            for kind in KINDS:
                self._collect(kind, module, found, distribution, version)
        except BaseException:
            if self._manager.is_registered(module):
                self._manager.unregister(module)
            raise
        for entry in found:
            claims = self._entries[entry.kind, entry.name]
            if claims and claims[0].built_in:
                self.failures.append(Failure(distribution, version, BUILT_IN, entry.kind, entry.name))
            elif entry not in claims:
                claims.append(entry)

    @property
    def entries(self) -> list[Entry]:
        return [entry for claims in self._entries.values() for entry in claims]

    def missing(self, kind: str, name: str, others: Iterable[str] = ()) -> str:
        """The error message for an unknown name. It names the packages that failed, since one of them may have it."""
        failed = [it for it in self.failures if it.kind == "package"]
        broken = "".join(f" The package {it.distribution} failed to load: {it.error}" for it in failed)
        noun = "agent type" if kind == "agent" else kind.replace("_", " ")
        text = unknown(noun, name, [*others, *self.names(kind)])
        return text + _OWN_PLUGIN * (kind == "plugin" and not text.endswith("?")) + broken

    def names(self, kind: str) -> list[str]:
        return [name for of_kind, name in self._entries if of_kind == kind]

    def default(self, kind: str) -> str:
        """The name to use where none is given: the first that was registered as a default."""
        for entry in self.entries:
            if entry.kind == kind and entry.default:
                return entry.name
        raise ConfigError(self.missing(kind, "default"))

    def find(self, kind: str, name: str, base_dir: Path = Path()) -> Any:
        """The class or function for a registered name, a `module:Class`, a `file.py:Class` or a whole `file.py`."""
        claims = self._entries.get((kind, name), [])
        if len(claims) == 1:
            return claims[0].load()
        if conflict := self.name_conflict(kind, name):
            raise ConfigError(conflict)
        if not is_reference(name):
            raise ConfigError(self.missing(kind, name))
        file, _, attribute = (name, "", "") if name.endswith(".py") else name.rpartition(":")
        if not file.endswith(".py"):
            if not (file.isidentifier() and (base_dir / f"{file}.py").is_file() and find_spec(file) is None):
                return _imported(name, f'"{name}"')
            file += ".py"
        return self._from_file((base_dir / Path(file).expanduser()).resolve(), attribute)

    def name_conflict(self, kind: str, name: str) -> str | None:
        """The error message if more than one package has registered that name."""
        if len(claims := self._entries.get((kind, name), [])) < 2:
            return None
        packages = " and ".join(claim.distribution for claim in claims)
        return f'{kind} "{name}" is claimed by both {packages}. Uninstall one, or write module:Class.'

    def build(self, kind: str, name: str, settings: Mapping[str, Any], base_dir: Path = Path()) -> Any:
        """Make one, with `settings` validated against its signature."""
        return call_factory(self.find(kind, name, base_dir), settings, base_dir)

    def _collect(self, kind: str, module: object, found: list[Entry], distribution: str, version: str) -> None:
        def register(factory: Any, name: str | None = None, *, default: bool = False) -> None:
            own = factory.rpartition(":")[2] if isinstance(factory, str) else getattr(factory, "__name__", None)
            found.append(Entry(kind, name or own or type(factory).__name__, factory, distribution, version, default))

        if iscoroutinefunction(getattr(module, f"register_{kind}s", None)):
            raise ConfigError(f"register_{kind}s must not be async")
        others = [plugin for plugin in self._manager.get_plugins() if plugin is not module]
        self._manager.subset_hook_caller(f"register_{kind}s", others)(register=register)

    def _from_file(self, path: Path, attribute: str) -> Any:
        if path not in self._files:
            if not path.is_file():
                raise ConfigError(f"there is no file {path}")
            try:
                self._files[path] = load_file(path)
            except (Exception, SystemExit) as error:
                raise ConfigError(f"{path.name} failed to load: {_one_line(error)}") from error
        module = self._files[path]
        if attribute and not hasattr(module, attribute):
            names = [name for name in vars(module) if not name.startswith("_")]
            raise ConfigError(f"{path.name} has {unknown('name', attribute, names)}")
        return getattr(module, attribute) if attribute else module


def is_reference(name: str) -> bool:
    """True for `module:Class`, `file.py:Class` and `file.py`, as against a registered name."""
    return ":" in name or name.endswith(".py")


def _imported(target: str, what: str) -> Any:
    try:
        return resolve_name(target)
    except KernelAppError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{what} failed to load: {_one_line(error)}") from error


def _one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
