"""`Search`, as a model sees it."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Self

from kernel_app import ConfigError, Hit, Kernel, Run, ToolError, tool
from kernel_app_plugins.knowledge.library import Library

_MAX_CHARS = 7_600
"""Under 8,000 with room for line ends, should the result be written as JSON."""
_MAX_PASSAGES = 20
_NAMED = 5
_DESCRIPTION = "Search the documents. Returns the passages that fit best, each with the file that is its source."


class KnowledgePlugin:
    """Searches the Markdown, text, HTML and PDF files under `path`.

    `description` tells a model what they are about. `embeddings` is true to compare meaning as well as words where the
    `local` extra is installed, false for words alone, or the name of an embedder.
    """

    def __init__(
        self,
        path: Path,
        *,
        name: str = "Knowledge",
        description: str = "",
        passages: int = 8,
        embeddings: bool | str = True,
    ) -> None:
        if not (folder := Path(path).expanduser().absolute()).is_dir():
            raise ConfigError(f"path: there is no folder {folder}")
        if not 1 <= passages <= _MAX_PASSAGES:
            raise ConfigError(f"passages must be from 1 to {_MAX_PASSAGES}")
        self.name = name
        self._library, self._passages, self._embeddings = Library(folder), passages, embeddings
        if description:
            vars(self)["search"] = tool(description=f"{description.strip()}\n{_DESCRIPTION}")(self.search)

    @tool(name="Search", description=_DESCRIPTION, idempotent=True, timeout=None)
    async def search(self, query: Annotated[str, "A question, or its key words."], run: Run | None = None) -> str:
        """The passages that best fit the query, each with its file and place."""
        if not query.strip():
            raise ToolError("The query is empty. Say what to look for.")
        embedder = (run.kernel if run else self._kernel).embedder(self._embeddings)
        with run.untimed() if run else nullcontext():  # A first indexing is not the run's doing.
            hits = await self._library.search(query, self._passages, embedder)
        return _result(hits, self._library.unreadable)

    async def index(self, kernel: Kernel | None = None) -> dict[str, str]:
        """Index every file now, vectors included, with the kernel's embedder. Returns why any file is not searched."""
        await self._library.index((kernel or self._kernel).embedder(self._embeddings))
        return dict(self._library.unreadable)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._library.aclose()
        if "_kernel" in vars(self):
            await self._kernel.aclose()

    @cached_property
    def _kernel(self) -> Kernel:
        """For a search that is part of no run."""
        return Kernel()


def _result(hits: Sequence[Hit], unreadable: Mapping[str, str]) -> str:
    named = [f"{name[-150:]} ({why[:100]})" for name, why in islice(unreadable.items(), _NAMED)]
    more = [f"and {len(unreadable) - _NAMED:,} more"] if len(unreadable) > _NAMED else []
    note = [f"Not searched: {'; '.join([*named, *more])}."] if named else []
    shown: list[str] = []
    for number, hit in enumerate(hits, 1):
        entry = f"[{number}] {', '.join(filter(None, [hit.source, hit.passage.place]))}\n{hit.passage.text}"
        if len("\n\n".join([*shown, entry, *note])) > _MAX_CHARS:
            break
        shown.append(entry)
    return "\n\n".join([*(shown or ["No passage fits. Try other words, or say that you found nothing."]), *note])
