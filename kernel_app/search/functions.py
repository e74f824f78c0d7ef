"""An index of function descriptions."""

import asyncio
from collections.abc import Sequence
from typing import Any

from kernel_app.errors import StoreError
from kernel_app.locks import exclusive
from kernel_app.models.request import ToolSpec
from kernel_app.search.embedder import Embedder
from kernel_app.search.index import SearchIndex, index_file
from kernel_app.search.tables import Passage, Source

_SUMMARY_CHARS = 300
_KEYWORD_CHARS = 2_000


class FunctionIndex:
    """Built on first use. With an embedder it is kept on disk, since vectors take seconds to make."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self._specs = specs
        self._index: SearchIndex | None = None

    async def search(self, query: str, limit: int, embedder: Embedder | None) -> list[str]:
        """The names of the functions that fit best."""
        try:
            return await self._search(query, limit, embedder, on_disk=True)
        except StoreError:  # The file only saves time, so a run can do without it.
            self._index = None
            return await self._search(query, limit, embedder, on_disk=False)

    async def _search(self, query: str, limit: int, embedder: Embedder | None, *, on_disk: bool) -> list[str]:
        async with exclusive(self):
            if (index := self._index) is None:
                on_disk = on_disk and embedder is not None and await embedder.embed(["Ready?"]) is not None
                index = self._index = await asyncio.to_thread(self._build, on_disk)
        return [hit.source for hit in await index.search(query, limit=limit, embedder=embedder)]

    def _build(self, on_disk: bool) -> SearchIndex:
        sources = {spec.name: Source([_passage(spec)]) for spec in self._specs}
        index = SearchIndex(index_file("functions", repr(sources)) if on_disk else None)
        if not index.sources():
            index.update(sources)
        return index


def _passage(spec: ToolSpec) -> Passage:
    description, title = " ".join(spec.description.split()), spec.name.replace("_", " ").replace("-", " ")
    keywords = " ".join([*_words_in(spec.parameters, depth=2), description[_SUMMARY_CHARS:]])
    return Passage(description[:_SUMMARY_CHARS], title, keywords=keywords[:_KEYWORD_CHARS])


def _words_in(schema: Any, depth: int) -> list[str]:
    """The names, descriptions and choices of the parameters."""
    if not isinstance(schema, dict):
        return []
    words = [str(schema.get("description", ""))[:_SUMMARY_CHARS], *map(str, schema.get("enum", ()))]
    for name, field in schema.get("properties", {}).items() if depth else ():
        words += [name, *_words_in(field, depth - 1)]
    return words + _words_in(schema.get("items"), depth)
