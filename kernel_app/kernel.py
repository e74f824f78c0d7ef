"""The kernel: model services, filters, and the plugins that installed packages offer."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import Field, PrivateAttr
from semantic_kernel import Kernel as SkKernel
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase

from kernel_app.concurrency import close_all
from kernel_app.errors import ConfigError
from kernel_app.registry.factories import accepts, call_factory, takes
from kernel_app.registry.plugins import NamedPlugin
from kernel_app.registry.registry import Registry
from kernel_app.sk.connectors import ConnectorService
from kernel_app.sk.service import ChatService, chat_services, with_fallbacks

if TYPE_CHECKING:
    from kernel_app.search.embedder import Embedder

F = TypeVar("F", bound=Callable[..., Awaitable[None]])

FILTER_KINDS = ("model_call", "function_invocation", "auto_function_invocation", "prompt_rendering")


class Kernel(SkKernel):
    """A Semantic Kernel `Kernel` with a registry of its own. Use it with `async with`, or call `aclose`."""

    model_call_filters: list[Any] = Field(default_factory=list)
    _settings: dict[str, tuple[Mapping[str, Any], Path]] = PrivateAttr(default_factory=dict)
    _built: dict[str, NamedPlugin] = PrivateAttr(default_factory=dict)
    _embedders: dict[str, Embedder] = PrivateAttr(default_factory=dict)

    if TYPE_CHECKING:  # Pydantic's own signature would hide Semantic Kernel's, which also takes lists.

        def __init__(
            self, plugins: Any = None, services: Any = None, ai_service_selector: Any = None, **fields: Any
        ) -> None: ...

        def filter(self, filter_type: str) -> Callable[[F], F]:
            """A decorator that adds a filter: `model_call`, or one of Semantic Kernel's kinds."""

    @classmethod
    def around(cls, kernel: SkKernel) -> Kernel:
        """The kernel itself if it is one of ours, or else one that shares its services."""
        return kernel if isinstance(kernel, Kernel) else cls(services=dict(kernel.services))

    @cached_property
    def registry(self) -> Registry:
        """What the installed packages offer. Read on first use."""
        return Registry()

    def add_model(
        self, name: str, *, service_id: str = "default", base_dir: Path = Path(), **settings: Any
    ) -> ChatCompletionClientBase:
        """Add a service for `gpt-5.6-luna`, `local`, `local:FILE.gguf` or any registered `TYPE:NAME`."""
        prefix, _, rest = name.partition(":")
        settings = {key: value for key, value in settings.items() if value is not None}
        kind = settings.pop("type", None)
        # A server may have a model called `local`, so beside a base URL only a type that takes one is a prefix.
        if prefix in self.registry.names("model") and kind in (None, prefix):
            takes_url = bool(rest) and accepts(self.registry.find("model", prefix), "base_url")
            if takes_url or not (kind or settings.get("base_url")):
                kind, name = prefix, rest
        factory = self.registry.find("model", kind or "openai", base_dir)
        keys = ("name", "ai_model_id", "gemini_model_id", "model_id", "deployment_name")  # Connectors differ.
        named = {next((key for key in keys if accepts(factory, key)), "ai_model_id"): name} if name else {}
        if "base_url" in settings and accepts(factory, "host") and not takes(factory, "base_url"):
            settings["host"] = settings.pop("base_url")
        ours = isinstance(factory, type) and issubclass(factory, ChatService)
        lacked = [key for key in ("settings", "max_retries") if key in settings and not (ours or takes(factory, key))]
        held: dict[str, Any] = {key: settings.pop(key) for key in lacked}
        built = call_factory(factory, settings | named, base_dir)
        if not isinstance(built, ChatCompletionClientBase):
            raise ConfigError(f'model type "{kind}" does not give a chat service')
        service: ChatCompletionClientBase = built
        if held:
            service = call_factory(ConnectorService, held | {"connector": built})
        service.service_id = service_id
        self.add_service(service, overwrite=True)
        return service

    def model(self) -> ChatCompletionClientBase:
        """The default service. A kernel with none gets `OPENAI_CHAT_MODEL_ID`, or else the one that needs no key."""
        services = chat_services(self)
        return (
            services.get("default") or next(iter(services.values()), None) or self.add_model(self.default_model_name())
        )

    def default_model_name(self) -> str:
        """The model for whoever names none: `OPENAI_CHAT_MODEL_ID`, or else the registered default."""
        return os.environ.get("OPENAI_CHAT_MODEL_ID") or self.registry.default("model")

    def embedder(self, embeddings: bool | str = True) -> Embedder | None:
        """The shared embedder for an `embeddings` setting: true for the default, `TYPE`, `TYPE:NAME` or a model."""
        from kernel_app.search.embedder import Embedder

        if not embeddings:
            return None
        given = "" if embeddings is True else embeddings
        if given not in self._embedders:
            kind, _, name = given.partition(":")
            if kind not in self.registry.names("embedder"):
                kind, name = self.registry.default("embedder"), given
            build = partial(self.registry.build, "embedder", kind, {"name": name} if name else {})
            self._embedders[given] = Embedder(f"{kind}:{name}", build, optional=not given)
        return self._embedders[given]

    def clone(self) -> Kernel:
        """As in Semantic Kernel. The copy shares the `model_call` filters, the registry and the named plugins too."""
        return self.model_copy(update={**dict(super().clone()), "model_call_filters": list(self.model_call_filters)})

    def configure_plugin(self, name: str, settings: Mapping[str, Any], base_dir: Path = Path()) -> None:
        """Give the settings of a plugin that agents will name. With a `type`, this also declares the plugin."""
        if name in self._built and self._settings.get(name) != (settings, base_dir):
            raise ConfigError(f'plugin "{name}" is already in use on this kernel, with other settings or another type')
        self._settings[name] = settings, base_dir

    def declares(self, name: str) -> bool:
        """True if `configure_plugin` has been called for that name."""
        return name in self._settings

    def named_plugin(self, name: str) -> NamedPlugin:
        """The installed or declared plugin of that name, built on first use."""
        built = self._built
        if name not in built:
            built[name] = NamedPlugin(self.registry, name, *self._settings.get(name, ({}, Path())))
        return built[name]

    def split_function(self, reference: str) -> tuple[str, str]:
        """`Plugin` or `Plugin.Function` as the two names. A function's name may hold dots too."""
        plugin, _, function = reference.partition(".")
        if self.declares(reference) or (reference.endswith(".py") and not self.declares(plugin)):
            return reference, ""
        if self.declares(plugin) or ":" not in reference:
            return plugin, function
        module, _, rest = reference.rpartition(":")
        plugin, _, function = rest.partition(".")
        return f"{module}:{plugin}", function

    def add_filter(self, filter_type: Any, filter: Any) -> None:
        """As in Semantic Kernel, with one more kind: `model_call`, which gets a `ModelCallContext`."""
        if filter_type == "model_call":
            self.model_call_filters.append(filter)
        else:
            super().add_filter(filter_type, filter)

    def remove_filter(self, filter_type: Any = None, filter_id: int | None = None, position: int | None = None) -> None:
        """As in Semantic Kernel, by the filter's `id()` or by its kind and position, and for `model_call` too."""
        ids = [id(it) for it in self.model_call_filters]
        if position is not None and filter_type == "model_call":
            del self.model_call_filters[position]
        elif filter_id in ids and filter_type in (None, "model_call"):
            del self.model_call_filters[ids.index(filter_id)]
        elif filter_type != "model_call":
            super().remove_filter(filter_type, filter_id, position)

    def add_filters(self, filters: object) -> None:
        """Add each method of the object that is named for a kind of filter."""
        if not (kinds := [kind for kind in FILTER_KINDS if hasattr(filters, kind)]):
            raise ConfigError(f"a filter needs a method named one of: {', '.join(FILTER_KINDS)}")
        for kind in kinds:
            self.add_filter(kind, getattr(filters, kind))

    async def aclose(self) -> None:
        """Close the plugins and model services. They open again if the kernel is used after this."""
        services = [it for it in with_fallbacks(self.services.values()) if isinstance(it, ChatService)]
        await close_all([*reversed(self._built.values()), *self._embedders.values(), *services])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        await self.aclose()
