"""The plugins of one kernel: built on first use, opened once, and closed with it."""

import asyncio
import inspect
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.registry.factories import accepts, call_factory
from kernel_app.registry.registry import Registry
from kernel_app.tools.sources import marked_methods, tools_of
from kernel_app.tools.tool import Tool


class NamedPlugin:
    def __init__(self, registry: Registry, name: str, settings: Mapping[str, Any], base_dir: Path) -> None:
        self._name = name
        settings = dict(settings)
        source = settings.pop("type", name)
        typed = source != name and source in registry.names("plugin_type")
        factory = registry.find("plugin_type" if typed else "plugin", source, base_dir)
        if inspect.ismodule(factory):
            factory = _plugin_in(factory)
        if typed and accepts(factory, "name"):
            settings["name"] = name
        is_tool = not typed and inspect.isfunction(factory) and hasattr(factory, "__kernel_function__")
        self._plugin = factory if is_tool else call_factory(factory, settings, base_dir)
        self._owner: asyncio.Task[None] | None = None
        self.known = None if isinstance(self._plugin, AbstractAsyncContextManager) else tools_of(self._plugin)
        """Its functions, if they can be known without opening it."""

    async def open(self) -> list[Tool]:
        if self.known is not None:
            return self.known
        if self._owner is None or self._owner.done():
            self._opened: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
            self._closing = asyncio.Event()
            self._owner = asyncio.create_task(self._own(), name=f"plugin {self._name}")
        return await asyncio.shield(self._opened)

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
            async with self._plugin as entered:
                self._opened.set_result(tools_of(self._plugin if entered is None else entered))
                await self._closing.wait()
        except Exception as error:
            if self._opened.done():
                raise
            failure = ConfigError(f'plugin "{self._name}" failed to open: {type(error).__name__}: {error}')
            self._opened.set_exception(error if isinstance(error, KernelAppError) else failure)
        finally:
            self._opened.cancel()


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
