"""Handlebars and Jinja templates, with Semantic Kernel's helpers.

Its own renderers write messages as escaped XML, and the Handlebars one patches asyncio for the whole process.
"""

import asyncio
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

import pybars
from jinja2 import TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from semantic_kernel import Kernel
from semantic_kernel.contents import ChatHistory, ChatMessageContent
from semantic_kernel.functions import KernelArguments, KernelFunction
from semantic_kernel.prompt_template.utils import HANDLEBAR_SYSTEM_HELPERS, JINJA2_SYSTEM_HELPERS

from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.sk.prompt_tags import tagged

_MANY: Mapping[str, Any] = {"anyOf": [{"type": "array"}, {"type": "object"}]}


class Jinja:
    def __init__(self, template: str) -> None:
        environment = ImmutableSandboxedEnvironment(enable_async=True)
        try:
            self._template = environment.from_string(template)
        except TemplateSyntaxError as error:
            raise ConfigError(f"the prompt is not a valid Jinja template: {error.message}") from None
        called = set(re.findall(r"(\w+)\s*\(", template))
        self.variables = sorted(meta.find_undeclared_variables(environment.parse(template)) - called)
        self.shapes = dict.fromkeys(re.findall(r"\{%-?\s*for\s[\w\s,]+?\sin\s+(\w+)\s*-?%\}", template), _MANY)

    async def render(self, kernel: Kernel, arguments: KernelArguments) -> str:
        functions = {
            name.replace("-", "_"): partial(_invoke, function, kernel, arguments)
            for name, function in _functions(kernel).items()
        }
        ours = {"message": _one, "message_to_prompt": _one, "messageToPrompt": _one, "messages": tagged_all}
        return await self._template.render_async({**JINJA2_SYSTEM_HELPERS, **ours, **functions, **arguments})


class Handlebars:
    def __init__(self, template: str) -> None:
        # A role that the template spells out is its author's. Any other comes from a value.
        own_roles = re.sub(r"""(\{\{~?#message\s+)role(?=\s*=\s*["'])""", r"\1own_role", template)
        self._template = _compiled(own_roles)
        outermost = template
        for _ in range(5):
            outermost = re.sub(r"(?s)\{\{#(each|with) ([^{}]*)\}\}(?:(?!\{\{#\1).)*?\{\{/\1\}\}", r"{{\2}}", outermost)
        names = re.findall(r"\{\{~?\{?\s*(?:#(?:if|unless)\s+)?([^\W\d]\w*)(?:\.[\w.]+)?\s*~?\}\}", outermost)
        names += re.findall(
            r"\{\{~?\{?\s*(?:#\w+\s+)?(?:(?:\.\./)+|@root\.)([^\W\d]\w*)", template
        )  # Read from a block.
        self.variables = sorted(set(names) - {"else", "this", *HANDLEBAR_SYSTEM_HELPERS} | {"message"} & set(names))
        self.shapes = dict.fromkeys(re.findall(r"\{\{~?#each\s+(\w+)\s*~?\}\}", template), _MANY)
        for name, field in re.findall(r"\{\{~?\s*(\w+)\.(\w+)", outermost):
            known = self.shapes.get(name, {}).get("properties", {})
            self.shapes[name] = {"properties": {**known, field: {}}}

    async def render(self, kernel: Kernel, arguments: KernelArguments) -> str:
        loop = asyncio.get_running_loop()

        def invoke(function: KernelFunction, this: Any, *unnamed: Any, **named: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(_invoke(function, kernel, arguments, **named), loop).result()

        helpers = {name: it for name, it in HANDLEBAR_SYSTEM_HELPERS.items() if name not in arguments}
        helpers |= {"message": _message, "messages": _messages, "message_to_prompt": _this, "messageToPrompt": _this}
        helpers |= {name: partial(invoke, function) for name, function in _functions(kernel).items()}
        return str(await asyncio.to_thread(self._template, dict(arguments), helpers=helpers))


@lru_cache(maxsize=64)
def _compiled(template: str) -> Any:
    # Pybars drops everything after an unclosed block in silence, so see whether it gets to the end.
    if "reached_the_end" not in pybars.Compiler().precompile(template + "\n{{reached_the_end}}"):
        raise ConfigError("the prompt is not a valid Handlebars template: a {{ or a {{#block}} is never closed")
    return pybars.Compiler().compile(template)


def _functions(kernel: Kernel) -> Mapping[str, KernelFunction]:
    return {it.fully_qualified_name: it for plugin in kernel.plugins.values() for it in plugin.functions.values()}


async def _invoke(function: KernelFunction, kernel: Kernel, arguments: KernelArguments, /, **named: Any) -> Any:
    try:
        result = await function.invoke(kernel, arguments | named)
    except Exception as error:
        raise KernelAppError(f"{function.fully_qualified_name}, which a prompt calls, failed") from error
    return result.value if result else ""


def tagged_all(items: ChatHistory | Iterable[Any]) -> str:
    """Messages that are the host's own objects, or mappings with `role` and `content`, which may be a model's."""
    return "".join(
        tagged(it.role, it.content, trusted=True)
        if isinstance(it, ChatMessageContent)
        else tagged(it["role"], it["content"])
        for it in items
    )


def _one(item: Any) -> str:
    return tagged_all([item])


def _this(this: Any) -> str:
    return _one(this.context)


def _message(this: Any, options: Any = None, own_role: str = "", role: Any = "user", **others: Any) -> Any:
    if options is None:
        return this.get("message")  # `{{message}}` is a variable; only the block is the helper.
    if isinstance(this.context, ChatMessageContent):
        return _this(this)
    return tagged(own_role or role, options["fn"](this), trusted=bool(own_role))


def _messages(this: Any, history: Any = None, *given: Any) -> Any:
    """As in Semantic Kernel, `{{messages chat_history}}`. As a block, `history` is Handlebars' options."""
    if history is None:
        return this.get("messages")
    is_block = isinstance(history, dict) and "fn" in history
    return tagged_all((given[0] if given else this.get("chat_history")) or () if is_block else history)
