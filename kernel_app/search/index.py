"""Finding passages by their words (BM25) and, with an embedder, by their meaning too."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernel_app.cache import cache_folder
from kernel_app.locks import exclusive
from kernel_app.search.embedder import Embedder, Vectors
from kernel_app.search.tables import Passage, Source, Tables, digest_of

_FORMAT = 1
"""Raise this when the tables, the words or the vectors change, and each index is made again."""
_QUERY_CHARS = 2_000
"""Of a longer query, the start and the end are used."""
_CANDIDATES = 100
_MEANING = 2.0
"""The weight of a cosine, beside a BM25 score that is scaled so that the best is 1."""
_RELATED = 0.25
"""The cosine at which a passage that has none of the query's words is still found."""
_PIECE_CHARS, _PIECES = 400, 3
"""Sentence models read little at a time, so a passage's vector is the mean of those of its first pieces."""
_BATCH = 16
_REMEMBERED = 4_096
_KEPT_SECONDS = 90 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage that a search found, and the name of the source that it is from."""

    source: str
    passage: Passage
    score: float
    """Higher is better. It compares the hits of one search, and nothing else."""


class SearchIndex:
    """Passages by source, in memory or in a `file` that only this user can read and that processes can share.

    A damaged file is deleted, and the call raises `StoreError` with the code `index_damaged`.
    """

    def __init__(self, file: Path | None = None) -> None:
        self._tables, self._in_memory = Tables(file), file is None
        self._loaded: tuple[object, list[int], Vectors] | None = None

    def sources(self) -> dict[str, Source]:
        """The `version` and `problem` of each source, without its passages. This blocks."""
        return self._tables.sources()

    def update(self, sources: Mapping[str, Source | None]) -> None:
        """Add or replace sources, and remove those that are None, in one transaction. This blocks."""
        self._tables.update(sources)

    def close(self) -> None:
        """An index in a file opens again when it is next used."""
        self._tables.close()

    async def embed(self, embedder: Embedder, *, at_most: int | None = None) -> bool:
        """Give a vector to each passage that lacks one, unless more than `at_most` do. True if all then have one."""
        tables, after = self._tables, 0
        if self._loaded and self._loaded[0] == (embedder.name, await asyncio.to_thread(tables.revision)):
            return True
        if at_most is not None:
            lacking = await asyncio.to_thread(tables.unembedded, embedder.name, 0, at_most + 1)
            if len(lacking) > at_most:
                return False
        async with exclusive(self):
            while batch := await asyncio.to_thread(tables.unembedded, embedder.name, after, _BATCH):
                known = embedder.remembered if self._in_memory else {}
                if (vectors := await _vectors_of([text for _, text in batch], embedder, known)) is None:
                    return False
                await asyncio.to_thread(tables.add_vectors, embedder.name, vectors)
                after = batch[-1][0]
            await asyncio.to_thread(self._load, embedder.name)
        return True

    async def search(self, query: str, *, limit: int = 10, embedder: Embedder | None = None) -> list[Hit]:
        """The passages that fit best, best first. With an `embedder`, those that lack a vector get one first."""
        if len(query) > _QUERY_CHARS:
            query = f"{query[: _QUERY_CHARS // 2]} {query[-_QUERY_CHARS // 2 :]}"
        query = query.encode(errors="replace").decode()
        scores, cosines = await asyncio.gather(
            asyncio.to_thread(self._tables.matching, query, max(limit, _CANDIDATES)), self._cosines(query, embedder)
        )
        best = max(scores.values(), default=1.0)
        scores = {id: score / best for id, score in scores.items()}
        if cosines:
            ids, values = cosines
            nearest = np.argsort(-values)[: max(limit, _CANDIDATES)]
            for row in {*nearest[values[nearest] >= _RELATED], *np.flatnonzero(np.isin(ids, list(scores)))}:
                scores[ids[row]] = scores.get(ids[row], 0.0) + _MEANING * float(values[row])
        ranked = sorted(scores, key=lambda id: (-scores[id], id))[:limit]
        found = await asyncio.to_thread(self._tables.passages, ranked)
        return [Hit(*found[id], scores[id]) for id in found]

    async def _cosines(self, query: str, embedder: Embedder | None) -> tuple[list[int], Vectors] | None:
        if not (embedder and embedder.available and query.strip() and await self.embed(embedder) and self._loaded):
            return None
        _, ids, matrix = self._loaded
        vectors = await _vectors_of([query], embedder, {}) if ids else None
        # Unlike `@`, this starts no threads, which would spin on the cores that the embedder needs.
        return (ids, np.einsum("ij,j->i", matrix, *vectors.values())) if vectors else None

    def _load(self, model: str) -> None:
        revision = model, self._tables.revision()
        if not (self._loaded and self._loaded[0] == revision):
            self._loaded = revision, *self._tables.vectors(model)


def index_file(kind: str, key: str) -> Path:
    """A place in the cache for the index of whatever `key` identifies. One not asked for in 90 days is deleted."""
    file = cache_folder() / "search" / kind / f"{digest_of(f'{_FORMAT} {key!r}').hex()}.db"
    with suppress(OSError):
        os.utime(file)
    with suppress(OSError):
        for old in [it for it in file.parent.glob("*.db") if it.stat().st_mtime < time.time() - _KEPT_SECONDS]:
            for part in file.parent.glob(f"{old.stem}.*"):
                part.unlink()
    return file


async def rank(query: str, texts: Sequence[str], *, limit: int = 10, embedder: Embedder | None = None) -> list[int]:
    """The positions of the texts that best fit the query, best first. Texts that do not fit at all are left out.

    Pass `run.kernel.embedder()` to compare meaning as well as words.
    """
    index = SearchIndex()
    try:
        await asyncio.to_thread(index.update, {str(at): Source([Passage(text)]) for at, text in enumerate(texts)})
        return [int(hit.source) for hit in await index.search(query, limit=limit, embedder=embedder)]
    finally:
        index.close()


async def _vectors_of(
    texts: Sequence[str], embedder: Embedder, known: dict[bytes, Vectors]
) -> dict[bytes, Vectors] | None:
    """Vectors of length 1, by digest. Those in `known` are used, and new ones are added to it."""
    by_digest = {digest_of(text): text for text in texts}
    vectors = {digest: vector for digest in by_digest if (vector := known.get(digest)) is not None}
    if pieces := {digest: _pieces(text) for digest, text in by_digest.items() if digest not in vectors}:
        if (rows := await embedder.embed([piece for own in pieces.values() for piece in own])) is None:
            return None
        for digest, own in pieces.items():
            total, rows = rows[: len(own)].sum(axis=0), rows[len(own) :]
            vectors[digest] = known[digest] = total / (np.linalg.norm(total) or np.float32(1))
        for digest in list(known)[:-_REMEMBERED]:
            known.pop(digest, None)
    return vectors


def _pieces(text: str) -> list[str]:
    """Of about equal length, so that each counts alike."""
    text = text[: _PIECE_CHARS * _PIECES] or " "
    count = -(-len(text) // _PIECE_CHARS)
    return [text[at * len(text) // count : (at + 1) * len(text) // count] for at in range(count)]
