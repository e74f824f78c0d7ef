"""Sentence embeddings on the embedded runtime."""

import asyncio
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kernel_app import ModelError
from kernel_app_plugins.local.server import LocalServer

DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_CONTEXT = 512
_CHARACTERS = 400
"""How much of a text is read. A character is at most about one token, so this fits the context."""


class LocalEmbedder:
    """A BERT sentence-embedding model, named like an embedded chat model. It is fetched and started on first use."""

    def __init__(self, name: str = "", *, base_dir: Path = Path()) -> None:
        self._server = LocalServer(name or DEFAULT_MODEL, base_dir, _CONTEXT, embedding=True)

    @property
    def on_disk(self) -> bool:
        """True if it can start without a download."""
        if not all(map(find_spec, ("xllamacpp", "psutil"))):
            return False
        from kernel_app_plugins.local.cache import is_cached

        return Path(self._server.job.model).is_absolute() or is_cached(self._server.job.model)

    async def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row of length 1 for each text."""
        listening = await self._server.start()
        body = {"input": [text[:_CHARACTERS] or " " for text in texts]}
        try:
            answer = await asyncio.to_thread(self._server.job.call, f"{listening.url}/v1/embeddings", body)
        except OSError as error:
            raise ModelError(f'embedded model "{self._server.name}" gave no embeddings: {error}') from error
        return np.array([row["embedding"] for row in answer["data"]], dtype=np.float32)

    async def aclose(self) -> None:
        """Stop the model's process. It starts again when next needed."""
        self._server.stop()
