"""A Python function as a tool: which parameters are the model's, and how it is called."""

import inspect
import sys
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions
from pydantic import ConfigDict, Field, PydanticUserError, create_model
from semantic_kernel import Kernel
from semantic_kernel.functions import KernelArguments

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError, ToolError
from kernel_app.run.run import Run
from kernel_app.tools.marks import Host
from kernel_app.tools.schemas import Shape, shape_of

_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
_UNTYPED = {"kernel": Kernel, "arguments": KernelArguments}


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._provided: dict[str, type] = {}
        self.hosted: dict[str, bool] = {}
        """The host's parameters, and whether each is required."""
        fields: dict[str, Any] = {}
        try:
            for parameter in inspect.signature(function, eval_str=True).parameters.values():
                if field := self._sort(parameter):
                    # Numbered fields leave every name free for a parameter, `json` and `model_config` too.
                    fields[f"p{len(fields)}"] = field
            model = create_model("Arguments", __config__=_CONFIG, **fields)
            described = shape_of(model)
        except (PydanticUserError, NameError, RecursionError) as error:
            cause = str(error).split(". ")[0]
            raise ConfigError(f"{function!r} cannot be a tool: {cause}. Mark a host's parameter with Host().") from None
        names = {key: field.alias for key, field in model.model_fields.items()}
        self.shape = Shape(described.schema, lambda data: {names[key]: it for key, it in described.check(data)})

    async def call(self, arguments: Mapping[str, Any], run: Run | None, kernel: Kernel) -> Any:
        given = dict(arguments)
        for name, required in self.hosted.items():
            if required and name not in given:
                raise ToolError(f'The host application has not supplied "{name}".')
        for name, kind in self._provided.items():
            if kind is KernelArguments:
                given[name] = KernelArguments() | dict(run.values if run else {}) | dict(arguments)
            else:
                given[name] = run if kind is Run else _with_model(kernel, run)
        return await call_off_loop(self._function, **given)

    def _sort(self, parameter: inspect.Parameter) -> tuple[Any, Any] | None:
        """The pydantic field of a model's parameter. Any other is noted, to be filled in at the call."""
        name, kind = parameter.name, parameter.annotation
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return None
        if kind is parameter.empty:
            kind = _UNTYPED.get(name, Any)
        base, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
        options = (base, *get_args(base))
        notes += [note for option in options for note in getattr(option, "__metadata__", ()) if _marks_host(note)]
        for provided in (Run, Kernel, KernelArguments):
            if any(it in (provided, ForwardRef(provided.__name__), *provided.__subclasses__()) for it in options):
                self._provided[name] = provided
                return None
        if any(_marks_host(note) for note in notes):
            self.hosted[name] = parameter.default is parameter.empty
            return None
        described = [Field(description=text) for text in [self._description(name, notes)] if text]
        default = ... if parameter.default is parameter.empty else parameter.default
        kind = _for_pydantic(kind) if sys.version_info < (3, 12) else kind
        return Annotated[(kind, *described, Field(alias=name))], default

    def _description(self, name: str, notes: list[Any]) -> str | None:
        declared = getattr(self._function, "__kernel_function_parameters__", ())
        found = [it.get("description") for it in declared if it["name"] == name]
        return next((text for text in (*notes, *found) if isinstance(text, str)), None)


def _marks_host(note: Any) -> bool:
    hidden = isinstance(note, dict) and not note.get("include_in_function_choices", True)
    return hidden or note is Host or isinstance(note, Host)


def _for_pydantic(kind: Any) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`."""
    if is_typeddict(kind):
        fields = {name: _for_pydantic(it) for name, it in get_type_hints(kind, include_extras=True).items()}
        return typing_extensions.TypedDict(kind.__name__, fields, total=kind.__total__)  # type: ignore[operator]
    inner = tuple(map(_for_pydantic, get_args(kind)))
    if inner == get_args(kind):
        return kind
    origin: Any = Union if isinstance(kind, UnionType) else get_origin(kind)
    return origin[inner if len(inner) > 1 else inner[0]]


def _with_model(kernel: Kernel, run: Run | None) -> Kernel:
    """A Semantic Kernel plugin runs prompts on the kernel that it is given, and an agent's own may hold no service."""
    if kernel.services or run is None:
        return kernel
    own = run.agent.own_model()
    services = {own.service_id: own} if own else next((it.services for it in run.kernels if it.services), None)
    return kernel.model_copy(update={"services": services}) if services else kernel
