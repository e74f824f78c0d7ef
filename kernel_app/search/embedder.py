"""The embedding model that the router and every search of one kernel share."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kernel_app.concurrency import stop
from kernel_app.errors import KernelAppError

logger = logging.getLogger("kernel_app")

T = TypeVar("T")
Vectors = NDArray[np.float32]


class Embedder:
    """Get one from `kernel.embedder()`. The model is built on first use."""

    def __init__(self, name: str, build: Callable[[], Any], *, optional: bool) -> None:
        self.name = name
        self.available = True
        """False once an optional model has failed. Words alone are compared from then on."""
        self.remembered: dict[bytes, Vectors] = {}
        """The vectors of texts that were lately ranked in memory, by digest."""
        self._build, self._optional = build, optional
        self._model: Any = None
        self._jobs: set[asyncio.Task[Any]] = set()

    @property
    def on_disk(self) -> bool:
        """True if the model says that it runs on this machine and needs no download."""
        try:
            self._model = self._model or self._build()
        except KernelAppError:
            return False
        return self.available and getattr(self._model, "on_disk", False)

    def in_background(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a job that uses the model. Closing cancels it, or it would start the model again."""
        self._jobs.add(task := asyncio.create_task(job, context=Context()))
        task.add_done_callback(self._jobs.discard)
        return task

    async def embed(self, texts: Sequence[str]) -> Vectors | None:
        """A row for each text. A model that was asked for by name raises where the default one gives None."""
        if not self.available:
            return None
        try:
            self._model = self._model or self._build()
            return np.asarray(await self._model.embed(texts), dtype=np.float32)
        except KernelAppError as error:
            if not self._optional:
                raise
            if self.available and error.code != "missing_extra":
                logger.warning("Comparing words alone, and not meaning: %s", error)
            self.available = False
            return None

    async def aclose(self) -> None:
        """Stop the model. It starts again when next needed, and one that failed gets another try."""
        for job in list(self._jobs):
            if job.get_loop() is asyncio.get_running_loop():
                await stop(job)
            elif not job.get_loop().is_closed():
                job.get_loop().call_soon_threadsafe(job.cancel)
        self.available = True
        if hasattr(self._model, "aclose"):
            await self._model.aclose()
