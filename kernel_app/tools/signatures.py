"""A Python function as a tool: which parameters are the model's, and how it is called."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, Field, PydanticUserError, create_model
from semantic_kernel import Kernel
from semantic_kernel.functions import KernelArguments

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError, ToolError
from kernel_app.runs.run import Run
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
        except (PydanticUserError, NameError) as error:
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
                given[name] = run if kind is Run else kernel
        return await call_off_loop(self._function, **given)

    def _sort(self, parameter: inspect.Parameter) -> tuple[Any, Any] | None:
        """The pydantic field of a model's parameter. Any other is noted, to be filled in at the call."""
        name, kind = parameter.name, parameter.annotation
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return None
        if kind is parameter.empty:
            kind = _UNTYPED.get(name, Any)
        base, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
        for provided in (Run, Kernel, KernelArguments):
            if any(option in (provided, *provided.__subclasses__()) for option in (base, *get_args(base))):
                self._provided[name] = provided
                return None
        if any(_marks_host(note) for note in notes):
            self.hosted[name] = parameter.default is parameter.empty
            return None
        described = [Field(description=text) for text in [self._description(name, notes)] if text]
        default = ... if parameter.default is parameter.empty else parameter.default
        return Annotated[(kind, *described, Field(alias=name))], default

    def _description(self, name: str, notes: list[Any]) -> str | None:
        declared = getattr(self._function, "__kernel_function_parameters__", ())
        found = [it.get("description") for it in declared if it["name"] == name]
        return next((text for text in (*notes, *found) if isinstance(text, str)), None)


def _marks_host(note: Any) -> bool:
    hidden = isinstance(note, dict) and not note.get("include_in_function_choices", True)
    return hidden or note is Host or isinstance(note, Host)
