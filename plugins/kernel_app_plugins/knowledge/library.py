"""A folder's index, kept in step with its files."""

import asyncio
import logging
import math
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any

from filelock import AsyncFileLock

from kernel_app import Embedder, Hit, SearchIndex, Source, StoreError, exclusive, index_file
from kernel_app_plugins.knowledge.folder import Listing

logger = logging.getLogger("kernel_app")

_FORMAT = 2
"""Raise this when files are read or cut in another way, and each index is made again."""
_ALWAYS_LISTED = 1_000
"""A folder of up to this many files is listed for every search."""
_LISTING_SECONDS = 0.0001
"""For each of its files, how long a larger folder's listing is trusted: one second for 10,000."""
_BATCH_FILES, _BATCH_SECONDS = 500, 0.5
_WAITED_FOR = 300
"""A search waits for up to this many passages to be embedded. More are embedded in the background."""


class Library:
    def __init__(self, folder: Path) -> None:
        self.unreadable: dict[str, str] = {}
        """Why, by the file's name."""
        self._folder = folder
        self._file: Path | None = index_file("knowledge", f"{_FORMAT} {folder}")
        self._index = SearchIndex(self._file)
        self._listing: Listing | None = None
        self._listed = 0.0
        self._unread: dict[str, Source] = {}
        self._embedding: asyncio.Task[None] | None = None

    async def search(self, query: str, limit: int, embedder: Embedder | None) -> list[Hit]:
        """A damaged index is made again, and one that cannot be kept on disk is kept in memory."""
        for last_try in (False, True):
            try:
                return await self._search(query, limit, embedder)
            except (StoreError, OSError) as error:
                self._listing = None
                if last_try:
                    logger.warning("The index of %s is kept in memory: %s", self._folder, error)
                    self._file, self._index = None, SearchIndex()
        return await self._search(query, limit, embedder)

    async def index(self, embedder: Embedder | None) -> None:
        await self.search("", 1, None)
        if embedder:
            await (asyncio.shield(self._embedding) if self._embedding else self._embed_all(embedder))

    async def aclose(self) -> None:
        if (task := self._embedding) and not task.done():
            task.cancel()
            await asyncio.wait([task])
        self._embedding = self._listing = None
        await asyncio.to_thread(self._index.close)

    async def _search(self, query: str, limit: int, embedder: Embedder | None) -> list[Hit]:
        """Where a listing is trusted, the files that were found are checked, so that no old text is ever given."""
        async with exclusive(self):
            trusted = await asyncio.to_thread(self._trusted_listing)
            if not trusted:
                await self._follow_changes()
        hits = await self._index.search(query, limit=limit, embedder=await self._if_ready(embedder))
        if trusted is None:
            return hits
        if await asyncio.to_thread(trusted.is_stale, self._folder, [hit.source for hit in hits]):
            self._listed = -math.inf
            return await self._search(query, limit, embedder)
        return hits

    def _trusted_listing(self) -> Listing | None:
        """A file that is added, removed or renamed shows in its folder's timestamp."""
        if not (listing := self._listing) or len(listing.files) <= _ALWAYS_LISTED:
            return None
        is_recent = time.monotonic() - self._listed < len(listing.files) * _LISTING_SECONDS
        return listing if is_recent and not listing.is_stale(self._folder, [*listing.folders]) else None

    async def _follow_changes(self) -> None:
        listing = await asyncio.to_thread(Listing.of, self._folder)
        failed = any(not source.version for source in self._unread.values())
        if failed or not self._listing or listing.files != self._listing.files:
            self._listing = None  # In case this is cancelled half done.
            async with self._lock("files"):
                listing = await self._update(listing)
        self._listing, self._listed = listing, time.monotonic()
        problems = {name: source.problem for name, source in self._unread.items() if source.problem} | listing.problems
        for name in sorted(problems.keys() - self.unreadable.keys()):
            logger.warning("%s is not searched: %s", self._folder / name, problems[name])
        self.unreadable = dict(sorted(problems.items()))

    async def _update(self, listing: Listing) -> Listing:
        """Another process may have indexed later changes while this one waited, so any difference is listed again."""
        stored = await asyncio.to_thread(self._index.sources)
        if listing.files != {name: source.version for name, source in stored.items()}:
            listing = await asyncio.to_thread(Listing.of, self._folder)
            changed = [name for name, it in listing.files.items() if name not in stored or stored[name].version != it]
            pending = sorted([*changed, *(stored.keys() - listing.files.keys())], reverse=True)
            while pending:
                await asyncio.to_thread(self._update_some, listing, pending)
            stored = await asyncio.to_thread(self._index.sources)
        self._unread = {name: source for name, source in stored.items() if source.problem}
        return listing

    def _update_some(self, listing: Listing, pending: list[str]) -> None:
        """Short batches bound the memory, keep what was done if the run is cancelled, and let others search."""
        batch: dict[str, Source | None] = {}
        deadline = time.monotonic() + _BATCH_SECONDS
        while pending and len(batch) < _BATCH_FILES and time.monotonic() < deadline:
            name = pending.pop()
            batch[name] = listing.read(name) if name in listing.files else None
        self._index.update(batch)

    async def _if_ready(self, embedder: Embedder | None) -> Embedder | None:
        """Until every passage has its vector, words alone are compared."""
        if task := self._embedding:
            if not task.done():
                return None
            self._embedding = None
            if not task.cancelled():
                task.result()
        if not (embedder and embedder.available):
            return None
        if await self._index.embed(embedder, at_most=_WAITED_FOR):
            return embedder
        self._embedding = self._embedding or asyncio.create_task(self._embed_all(embedder))
        return None

    async def _embed_all(self, embedder: Embedder) -> None:
        async with self._lock("vectors"):
            await self._index.embed(embedder)

    def _lock(self, work: str) -> AbstractAsyncContextManager[Any]:
        """So that processes do not all do the same work."""
        if not self._file:
            return nullcontext()
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return AsyncFileLock(self._file.with_suffix(f".{work}.lock"), mode=0o600, run_in_executor=False)
