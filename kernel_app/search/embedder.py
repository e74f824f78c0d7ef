"""The embedding model that the router and every search of one kernel share."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernel_app.errors import KernelAppError

logger = logging.getLogger("kernel_app")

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
        self.available = True
        if hasattr(self._model, "aclose"):
            await self._model.aclose()
