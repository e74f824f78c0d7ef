"""Prompt functions, rendered so that an inserted value stays exactly as it is and can never become a role."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from semantic_kernel import Kernel
from semantic_kernel.exceptions import KernelException
from semantic_kernel.filters import PromptRenderContext
from semantic_kernel.functions import KernelArguments, KernelFunctionFromPrompt

from kernel_app.errors import ConfigError
from kernel_app.filters import filtered
from kernel_app.models.contents import settings_of
from kernel_app.models.messages import Message, as_text
from kernel_app.values import jsonable

# The template's own tags get this invisible, unguessable mark before rendering. Only marked tags count after it.
_MARK = "".join(chr(0xFDD0 + secrets.randbelow(32)) for _ in range(16))
_TAG = re.compile(r"(?=</?message[\s>])")
_MARKED = re.compile(rf"""{_MARK}<(?:message\s[^>]*?role=["']?(\w+)[^>]*|/message\s*)>""")
_CALL = re.compile(r"""\{\{\s*+[^$"']""")
_ROLES: Mapping[str, Any] = {"system": "system", "developer": "system", "assistant": "assistant"}


class Prompt:
    """A template, or a `KernelFunctionFromPrompt` whose template and settings are used."""

    def __init__(self, source: str | KernelFunctionFromPrompt) -> None:
        try:
            self.function = KernelFunctionFromPrompt("prompt", prompt=source) if isinstance(source, str) else source
        except KernelException as error:
            raise ConfigError(f"the prompt is not a valid template: {error}") from error
        template = self.function.prompt_template
        config = template.prompt_template_config
        self._format = config.template_format
        marked = config.model_copy(update={"template": _TAG.sub(_MARK, config.template or "")})
        self._template = type(template)(prompt_template_config=marked, allow_dangerously_set_content=True)
        self._defaults = {it.name: it.default for it in config.input_variables if it.default or not it.is_required}
        self.variables = [variable.name for variable in config.input_variables]
        self.required = [name for name in self.variables if name not in self._defaults]
        self.calls_functions = self._format != "semantic-kernel" or bool(_CALL.search(config.template or ""))
        """True if rendering it may run a function."""
        by_service = self.function.prompt_execution_settings
        self.model = next(iter(by_service), None)
        self.settings = settings_of(next(iter(by_service.values()), None))

    async def render(self, kernels: Sequence[Kernel], values: Mapping[str, Any]) -> list[Message] | str:
        """The messages, after the kernels' prompt filters. Text means that a filter has answered for the model."""
        arguments = KernelArguments()
        arguments.update(self._defaults | dict(values))
        if missing := [name for name in self.required if name not in arguments]:
            raise ConfigError(f"the prompt reads ${missing[0]}, which has no value. It can read: {', '.join(values)}")
        if not any(kernel.prompt_rendering_filters for kernel in kernels):
            return _messages(await self._text(kernels[0], arguments))

        async def inner(context: PromptRenderContext) -> None:
            context.rendered_prompt = await self._text(context.kernel, context.arguments)

        context = await filtered(kernels, PromptRenderContext, inner, function=self.function, arguments=arguments)
        if context.function_result is not None:
            return str(context.function_result)
        return _messages(context.rendered_prompt or "")

    @staticmethod
    async def filter(kernels: Sequence[Kernel], messages: list[Message]) -> list[Message] | str:
        """Put ready-made messages through the kernels' prompt filters, as if a template had given them."""
        if not any(kernel.prompt_rendering_filters for kernel in kernels):
            return messages
        template = "".join(f'<message role="{it.role}">{{{{$m{n}}}}}</message>' for n, it in enumerate(messages))
        return await Prompt(template).render(kernels, {f"m{n}": it.text for n, it in enumerate(messages)})

    async def _text(self, kernel: Kernel, arguments: KernelArguments) -> str:
        if self._format == "semantic-kernel":
            arguments = arguments | {name: as_text(jsonable(arguments[name])) for name in self.variables}
        return await self._template.render(kernel, arguments)


def _messages(rendered: str) -> list[Message]:
    outside, *rest = _MARKED.split(rendered)
    if not rest:
        return [Message("user", outside.replace(_MARK, ""))]
    # As in Semantic Kernel, text ahead of the first tag is the system message and other loose text is the user's.
    parts = [("system", outside), *zip(rest[::2], rest[1::2], strict=True)]
    return [Message(_ROLES.get(role, "user"), text.replace(_MARK, "")) for role, text in parts if text.strip()]
