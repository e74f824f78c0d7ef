"""The plugins of one kernel: built on first use, opened once, and closed with it."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any

from kernel_app.errors import ConfigError, KernelAppError, SettingError
from kernel_app.registry.factories import accepts, call_factory, requires
from kernel_app.registry.registry import Registry, is_reference
from kernel_app.sk.functions import marked_methods, tools_of
from kernel_app.tools.tool import Tool

logger = logging.getLogger("kernel_app")


class NamedPlugin:
    def __init__(self, registry: Registry, name: str, settings: Mapping[str, Any], base_dir: Path) -> None:
        self._name = name
        self._build = partial(call_factory, *_factory_and_settings(registry, name, dict(settings), base_dir), base_dir)
        self._owner: asyncio.Task[None] | None = None
        self._current: Callable[[], Awaitable[list[Tool]]] | None = None
        plugin = self._build()
        self._unopened = plugin if isinstance(plugin, AbstractAsyncContextManager) else None
        self.known = tools_of(plugin) if self._unopened is None else None
        """Its functions, if they can be known without opening it."""

    async def open(self) -> list[Tool]:
        if self.known is not None:
            return self.known
        if self._owner is None or self._owner.done():
            self._opened: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
            self._closing = asyncio.Event()
            self._owner = asyncio.create_task(self._own(), name=f"plugin {self._name}")
        tools = await asyncio.shield(self._opened)
        return await self._current() if self._current else tools

    async def aclose(self) -> None:
        if self._owner and not self._owner.done():
            loop = self._owner.get_loop()
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._close(self._owner), loop))

    async def _close(self, owner: asyncio.Task[None]) -> None:
        self._closing.set()
        if not self._opened.done():
            owner.cancel()
        await asyncio.wait([owner])

    async def _own(self) -> None:
        """One task enters and leaves the plugin, as the cancel scopes inside many of them demand."""
        try:
            # Few context managers can be entered twice, so each opening after the first gets a new one.
            plugin, self._unopened = self._build() if self._unopened is None else self._unopened, None
            async with plugin as entered:
                self._current = getattr(plugin, "current_tools", None)  # For functions that come and go.
                self._opened.set_result(tools_of(plugin if marked_methods(plugin) else entered))
                await self._closing.wait()
        except Exception as error:
            failure = ConfigError(f'plugin "{self._name}" failed to open: {type(error).__name__}: {error}')
            if self._opened.done():
                logger.warning('plugin "%s" failed to close', self._name, exc_info=error)
            else:
                self._opened.set_exception(error if isinstance(error, KernelAppError) else failure)
        finally:
            self._opened.cancel()


def _factory_and_settings(
    registry: Registry, name: str, settings: dict[str, Any], base_dir: Path
) -> tuple[Any, dict[str, Any]]:
    """What to call for the plugin, and with which settings."""
    declared, source = "type" in settings, str(settings.pop("type", name))
    typed = declared and source in registry.names("plugin_type")
    if declared and not (typed or is_reference(source) or source in registry.names("plugin")):
        raise SettingError(registry.missing("plugin_type", source, registry.names("plugin")), ["type"])
    factory = registry.find("plugin_type" if typed else "plugin", source, base_dir)
    if inspect.ismodule(factory):
        factory = _plugin_in(factory)
    if inspect.isfunction(factory) and not typed:
        builds = settings or not is_reference(source) or inspect.isasyncgenfunction(inspect.unwrap(factory))
        if hasattr(factory, "__kernel_function__") or not builds:
            return [factory], settings
    if accepts(factory, "name") if typed else requires(factory, "name"):
        settings.setdefault("name", name)
    return factory, settings


def _plugin_in(module: Any) -> Any:
    """What a file that is named without a class offers: its one plugin class, or else its public functions."""
    own = [
        it for name, it in vars(module).items() if getattr(it, "__module__", "") == module.__name__ and name[0] != "_"
    ]
    classes = [it for it in own if inspect.isclass(it) and marked_methods(it)]
    functions = [it for it in own if inspect.isfunction(it)]
    if len(classes) == 1:
        return classes[0]
    if classes or not functions:
        raise ConfigError(f"say which class in {Path(module.__file__).name} is the plugin, as in file.py:Class")
    return [it for it in functions if hasattr(it, "__kernel_function__")] or functions
