"""Prompt functions, rendered so that an inserted value stays exactly as it is and can never become a role."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from semantic_kernel import Kernel
from semantic_kernel.contents import ChatHistory
from semantic_kernel.exceptions import CodeBlockRenderException, KernelException
from semantic_kernel.filters import PromptRenderContext
from semantic_kernel.functions import KernelArguments, KernelFunctionFromPrompt

from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.messages import Message, marked_text
from kernel_app.models.request import ModelRequest, Question
from kernel_app.run.run import Run
from kernel_app.sk.contents import settings_of
from kernel_app.sk.filters import filtered
from kernel_app.sk.prompt_tags import marked, messages_in
from kernel_app.sk.templates import Handlebars, Jinja, tagged_all
from kernel_app.sk.tool_kernel import without_approvals
from kernel_app.values import as_text, jsonable

_CALL = re.compile(r"""\{\{\s*+[^$"']""")
_ENGINES: Mapping[str, type[Handlebars | Jinja]] = {"handlebars": Handlebars, "jinja2": Jinja}


class ValuesError(ConfigError):
    """The values do not have the form that the template reads."""


class Prompt:
    """A template, or a `KernelFunctionFromPrompt` whose template and settings are used."""

    def __init__(self, source: str | KernelFunctionFromPrompt) -> None:
        try:
            self.function = KernelFunctionFromPrompt("prompt", prompt=source) if isinstance(source, str) else source
        except KernelException as error:
            raise ConfigError(f"the prompt is not a valid template: {error}") from error
        template = self.function.prompt_template
        config = template.prompt_template_config
        text = marked(config.template or "")
        self._engine = engine(text) if (engine := _ENGINES.get(config.template_format)) else None
        if self._engine is None:
            own = config.model_copy(update={"template": text})
            self._template = type(template)(prompt_template_config=own, allow_dangerously_set_content=True)
        self._defaults = {it.name: it.default for it in config.input_variables if it.default or not it.is_required}
        declared = [variable.name for variable in config.input_variables]
        self.variables = list(dict.fromkeys([*declared, *(self._engine.variables if self._engine else ())]))
        self.required = [name for name in declared if name not in self._defaults]
        self.shapes = self._engine.shapes if self._engine else {}
        """A JSON Schema for each variable that it loops over or reads fields of."""
        self.calls_functions = self._engine is not None or bool(_CALL.search(text))
        """True if rendering it may run a function."""

    def choose(self, kernels: Sequence[Kernel]) -> tuple[str | None, dict[str, Any]]:
        """The first service that it has settings for and the kernels have, or else the default, with the settings."""
        by_service = self.function.prompt_execution_settings
        offered = {id for kernel in kernels for id in kernel.services} - {"default"}
        known = next((id for id in by_service if id in offered), None)
        settings = settings_of(by_service.get(known or "default"))
        return known, settings if settings or known else settings_of(next(iter(by_service.values()), None))

    async def render(self, kernels: Sequence[Kernel], values: Mapping[str, Any]) -> list[Message] | str:
        """The messages, after the kernels' prompt filters. Text means that a filter has answered for the model."""
        arguments = KernelArguments()
        arguments.update(self._defaults | dict(values))
        if missing := [name for name in self.required if name not in arguments]:
            raise ConfigError(f"the prompt reads ${missing[0]}, which has no value. It can read: {', '.join(values)}")
        if not any(kernel.prompt_rendering_filters for kernel in kernels):
            return messages_in(await self._text(kernels[0], arguments))

        async def inner(context: PromptRenderContext) -> None:
            context.rendered_prompt = await self._text(context.kernel, context.arguments)

        context = await filtered(kernels, PromptRenderContext, inner, function=self.function, arguments=arguments)
        if context.function_result is not None:
            return str(context.function_result)
        return messages_in(context.rendered_prompt or "")

    async def ask(self, run: Run, values: Mapping[str, Any]) -> str:
        """Render it and return the model's answer."""
        messages = await self.render(run.kernels, values)
        if isinstance(messages, str):
            return messages
        model, settings = self.choose(run.kernels)
        reply = await run.ask(Question(run.model(model), ModelRequest(messages, settings=settings, purpose="prompt")))
        return marked_text(reply.text, reply.incomplete)

    @staticmethod
    async def filter(kernels: Sequence[Kernel], messages: list[Message]) -> list[Message] | str:
        """Put ready-made messages through the kernels' prompt filters, as if a template had given them."""
        if not any(kernel.prompt_rendering_filters for kernel in kernels):
            return messages
        template = "".join(f'<message role="{it.role}">{{{{$m{n}}}}}</message>' for n, it in enumerate(messages))
        return await Prompt(template).render(kernels, {f"m{n}": it.text for n, it in enumerate(messages)})

    async def _text(self, kernel: Kernel, arguments: KernelArguments) -> str:
        kernel = without_approvals(kernel) if self.calls_functions else kernel
        if self._engine is None:
            texts = {name: _as_text(arguments[name]) for name in self.variables}
            try:
                return await self._template.render(kernel, arguments | texts)
            except KernelException as error:
                if not isinstance(error.__cause__, CodeBlockRenderException) or "not found" not in str(error):
                    raise
                raise ConfigError(f'the prompt "{self.function.name}": {error.__cause__}') from None
        try:
            return await self._engine.render(kernel, arguments)
        except KernelAppError:
            raise
        except Exception as error:
            raise ValuesError(f"the values do not fit the prompt: {type(error).__name__}: {error}") from error


def _as_text(value: Any) -> str:
    return tagged_all(value) if isinstance(value, ChatHistory) else as_text(jsonable(value))
