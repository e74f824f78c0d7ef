"""The code that a function has run on a call's arguments before a person is asked to approve it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial, partialmethod
from inspect import Parameter
from types import MethodType
from typing import Any, NoReturn

from kernel_app.errors import ConfigError, ToolError
from kernel_app.inert import one_line
from kernel_app.run.run import Run
from kernel_app.tools.files import read_named
from kernel_app.tools.signatures import Signature
from kernel_app.tools.wrappers import VARIADIC, layers, unbound_parameters
from kernel_app.values import jsonable, well_formed

MAX_PREVIEW = 1000


@dataclass(frozen=True, slots=True)
class Prepared:
    """What `prepare` returns: a one-line `preview` of the call, and `arguments` that replace the model's, by name."""

    preview: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)


class Hook:
    """Calls a function's `prepare`, or its condition for `approval`, with whichever of its parameters that names."""

    def __init__(
        self,
        option: str,
        prepare: Any,
        name: str,
        offered: Collection[str],
        function: Any = None,
        hosted: Collection[str] = (),
        takes_files: bool = False,
    ) -> None:
        """`offered` are the model's parameters of the `function`, and `hosted` the host's."""
        own = unbound_parameters(function)[0] if function else []
        self._fixed = {it.name: it.default for it in own if it.default is not it.empty} | _bound_values(function)
        prepare = _as_method(prepare, self._fixed)
        if not callable(prepare):
            raise ConfigError(f'the `{option}` of "{name}" must be a function, not {prepare!r}')
        parameters = unbound_parameters(prepare)[0]
        names = {it.name for it in parameters if it.kind not in VARIADIC}
        self._shared = names & {*offered, *hosted, *self._fixed, "run"}
        self._takes_all = any(it.kind is it.VAR_KEYWORD for it in parameters)
        self._takes_run = "run" in names and "run" not in offered
        optional = {it.name for it in parameters if it.default is not it.empty}
        self._unsent = dict.fromkeys(self._shared & set(offered) - optional)
        self._signature = Signature(partial(prepare, **dict.fromkeys(self._shared - optional)))
        self.hosted = {*hosted, *self._signature.hosted}
        self._takes_files = takes_files
        self._required = set(hosted) - set(self._fixed)
        if stray := self._signature.shape.schema.get("required") or ["kernel"] * self._signature.takes_kernel:
            fix = "Name one of its parameters or `run`, or mark a host's value with Host()"
            raise ConfigError(f'the `{option}` of "{name}" cannot be given "{stray[0]}". {fix}.')

    async def __call__(self, checked: Mapping[str, Any], run: Run) -> Any:
        run = _ReadingRun(run.place)
        if missing := sorted(self._required - set(run.values)):
            raise ToolError(f'The host application has not supplied "{missing[0]}".')
        known = {**self._unsent, **self._fixed, **checked}
        known |= {name: run.values[name] for name in self.hosted if name in run.values}
        wanted = {*self._shared, *self._signature.hosted, *(checked if self._takes_all else ())}
        given = {name: known[name] for name in wanted if name in known} | ({"run": run} if self._takes_run else {})
        if self._takes_files:
            await read_named(given, run)
        return await self._signature.call(given, run, run.kernel)


def as_prepared(outcome: Any, hosted: Collection[str]) -> Prepared:
    """What `prepare` gave, for the log: JSON data with no host's value, and a line that cannot act on a screen."""
    if not isinstance(outcome, Prepared | str | None):
        raise TypeError(f"`prepare` must return Prepared, text or None, not {type(outcome).__name__}")
    prepared = outcome if isinstance(outcome, Prepared) else Prepared(outcome or "")
    arguments = {name: value for name, value in prepared.arguments.items() if name not in hosted}
    return Prepared(one_line(well_formed(prepared.preview), MAX_PREVIEW), jsonable(arguments))


class _ReadingRun(Run):
    """The call is not in the log yet, so nothing can be logged under it."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ConfigError(
            "`prepare` and a condition can only read the run. Ask models and make changes in the function itself"
        )

    say = show = ask = ask_user = map = delegate = once = emit = attach = escalate = _refuse


def _bound_values(function: Any) -> dict[str, Any]:
    """What its wrappers have bound, by name. That includes a method's `self`."""
    found: dict[str, Any] = {}
    for layer in reversed(layers(function)):
        if isinstance(layer, MethodType):
            layer = partial(layer.__func__, layer.__self__)
        if isinstance(layer, partial | partialmethod):
            names = [it.name for it in unbound_parameters(layer.func)[0] if it.kind < Parameter.VAR_POSITIONAL]
            found |= dict(zip(names, layer.args, strict=False)) | layer.keywords
    return found


def _as_method(prepare: Any, bound: Mapping[str, Any]) -> Any:
    """If it stands in the class of the function's object, that object's own, so that a subclass can override it."""
    for owner in (bound[name] for name in ("self", "cls") if name in bound):
        for base in (owner if isinstance(owner, type) else type(owner)).__mro__:
            if name := next((name for name, member in vars(base).items() if member is prepare), None):
                return getattr(owner, name)
    return prepare
