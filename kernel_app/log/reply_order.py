"""Replies that are written at once, put one after another for a reader."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernel_app import events as ev


@dataclass(slots=True)
class Block:
    """One agent's reply or, with no agent, an aside. `begun` is true once any of its text has been read."""

    agent: str | None
    unread: list[str] = field(default_factory=list)
    begun: bool = False
    finished: bool = False
    end: ev.AgentMessage | None = None


class ReplyOrder:
    """Only the first block is being read, so that parallel branches do not mix."""

    def __init__(self) -> None:
        self._blocks: deque[Block] = deque()
        self._writing: dict[ev.Path, Block] = {}

    def write(self, event: ev.TextDelta | ev.AgentMessage) -> None:
        streamed = event.path in self._writing
        if not streamed:
            self._blocks.append(self._writing.setdefault(event.path, Block(event.agent)))
        block = self._writing[event.path]
        if isinstance(event, ev.TextDelta) or not streamed:
            block.unread.append(event.text)
        if isinstance(event, ev.AgentMessage):
            block.finished, block.end = True, event
            del self._writing[event.path]

    def is_writing(self, path: ev.Path) -> bool:
        return path in self._writing

    def aside(self, text: str) -> None:
        self._blocks.append(Block(None, [text], finished=True))

    def finish(self) -> None:
        for block in self._blocks:
            block.finished = True
        self._writing.clear()

    def read(self) -> Iterator[tuple[Block, str]]:
        """The text that is ready, with the block that it belongs to."""
        while self._blocks:
            block = self._blocks[0]
            text = "".join(block.unread)
            block.unread.clear()
            yield block, text
            block.begun = block.begun or bool(text)
            if not block.finished:
                return
            self._blocks.popleft()
