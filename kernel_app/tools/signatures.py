"""A Python function as a tool: which parameters are the model's, and how it is called."""

from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any, TypeAlias, get_args

from pydantic import BeforeValidator, PydanticUserError, WithJsonSchema
from semantic_kernel import Kernel
from semantic_kernel.functions import KernelArguments

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError, ToolError
from kernel_app.files import File
from kernel_app.models.request import JsonSchema
from kernel_app.run.run import Run
from kernel_app.schemas.shape import Shape, shape_of
from kernel_app.tools.files import mentions_file, read_named
from kernel_app.tools.hints import description_in, evaluated, model_of, types_and_notes, values_in
from kernel_app.tools.marks import Host, declared_parameters, name_of
from kernel_app.tools.wrappers import VARIADIC, unbound_parameters

Metadata: TypeAlias = Mapping[str, Mapping[str, Any]]
"""The fields of each parameter's `KernelParameterMetadata`, by its name."""

_PROVIDED = (Run, Kernel, KernelArguments)
_UNTYPED = {"kernel": Kernel, "arguments": KernelArguments}
KNOWN_NAMES = {it.__name__: it for it in (*_PROVIDED, Host, File)}
"""What a hint may name although it is imported only under `TYPE_CHECKING`."""


class Signature:
    def __init__(self, function: Callable[..., Any], metadata: Metadata | None = None) -> None:
        """`metadata` is that of a `KernelFunction` around the function, and outranks what the function declares."""
        self._function, self._metadata = function, metadata
        self._provided: dict[str, type] = {}
        self.hosted: dict[str, bool] = {}
        """The host's parameters, and whether each is required."""
        parameters, bound = unbound_parameters(function)
        self._positional = {it.name: it.default for it in parameters if it.kind is it.POSITIONAL_ONLY}
        if any(it.kind is it.VAR_KEYWORD for it in parameters):
            taken = bound | {it.name for it in parameters}
            parameters += [Parameter(name, Parameter.KEYWORD_ONLY) for name in metadata or () if name not in taken]
        try:
            offered = [field for it in parameters if it.kind not in VARIADIC and (field := self._classify(it))]
            described = shape_of(model_of(offered))
        except (PydanticUserError, NameError, RecursionError) as error:
            cause = str(error).split(". ")[0]
            fix = "Mark a host's parameter with Host()"
            raise ConfigError(f'"{name_of(function)}" cannot be a tool: {cause}. {fix}.') from None
        self.takes_kernel = Kernel in self._provided.values()
        self.takes_files = any(mentions_file(it.annotation) for it in offered)
        self.shape = Shape(described.schema, lambda data: values_in(described.check(data)))

    async def call(self, arguments: Mapping[str, Any], run: Run | None, kernel: Kernel) -> Any:
        given = dict(arguments)
        if self.takes_files:
            await read_named(given, run)
        for name, required in self.hosted.items():
            if required and name not in given:
                raise ToolError(f'The host application has not supplied "{name}".')
        for name, kind in self._provided.items():
            if kind is KernelArguments:
                given[name] = KernelArguments() | dict(run.values if run else {}) | dict(arguments)
            else:
                given[name] = run if kind is Run else kernel
        positional = [given.pop(name, default) for name, default in self._positional.items()]
        return await call_off_loop(self._function, *positional, **given)

    def _classify(self, parameter: Parameter) -> Parameter | None:
        """A model's parameter, as it is offered. Any other is noted, to be filled in at the call."""
        name, required = parameter.name, parameter.default is parameter.empty
        written = _UNTYPED.get(name, Any) if parameter.annotation is parameter.empty else parameter.annotation
        hint, missing = evaluated(written, self._function, KNOWN_NAMES)
        kinds, notes = types_and_notes(hint)
        for provided in _PROVIDED:
            if any(isinstance(kind, type) and provided in kind.__mro__ for kind in kinds):
                self._provided[name] = provided
                return None
        stated = (self._metadata or {}).get(name, {})
        of_items = [note for kind in kinds for item in get_args(kind) for note in types_and_notes(item)[1]]
        if any(map(_marks_host, (*notes, *of_items, stated))):
            self.hosted[name] = required
            return None
        if self._metadata is not None and not stated and not required:
            return None
        if missing:
            raise NameError(f'the type of "{name}" needs "{missing[0]}", so import that outside TYPE_CHECKING')
        declared = declared_parameters(self._function).get(name, {})
        if text := stated.get("description") or description_in(hint) or declared.get("description"):
            hint = Annotated[hint, f"{text} (Give the file's name.)" if mentions_file(hint) else text]
        return _as_stated(parameter.replace(annotation=hint), stated)


def _as_stated(parameter: Parameter, stated: Mapping[str, Any]) -> Parameter:
    """The parameter with the default and the schema that a `KernelFunction` gives it."""
    hint, default = parameter.annotation, parameter.default
    if stated.get("is_required"):
        # Semantic Kernel calls a parameter required also when its default is None.
        default = None if default is None else parameter.empty
    elif stated.get("default_value") is not None:
        default = stated["default_value"]
    if schema := stated.get("schema_data"):
        hint = Annotated[(hint, *_checked_by(schema))]
    return parameter.replace(annotation=hint, default=default)


def _checked_by(schema: JsonSchema) -> tuple[BeforeValidator, WithJsonSchema]:
    shape = shape_of(schema, partial=True)

    def check(value: Any) -> Any:
        try:
            return shape.check(value)
        except ToolError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(check), WithJsonSchema(dict(shape.schema))


def _marks_host(note: Any) -> bool:
    hidden = isinstance(note, Mapping) and not note.get("include_in_function_choices", True)
    return hidden or note is Host or isinstance(note, Host)
