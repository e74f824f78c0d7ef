"""What an interrupted run had already done. Resuming plays the team again and takes these in place of the work."""

from collections import defaultdict, deque
from collections.abc import Sequence

from kernel_app.events import Event, Path
from kernel_app.log.paths import standing


class Journal:
    def __init__(self, run: Sequence[Event] = ()) -> None:
        self._queues: defaultdict[tuple[Path, str, str], deque[Event]] = defaultdict(deque)
        self._under: defaultdict[Path, list[Event]] = defaultdict(list)
        for event in standing(run):
            self._queues[event.path, event.type, event.slot].append(event)
            for depth in range(1, len(event.path) + 1):
                self._under[event.path[:depth]].append(event)

    def __bool__(self) -> bool:
        return bool(self._queues)

    def take(self, path: Path, type: str, slot: str) -> Event | None:
        """The next logged event of this kind at this place. Each is given once."""
        queue = self._queues.get((path, type, slot))
        return queue.popleft() if queue else None

    def under(self, path: Path) -> list[Event]:
        """Everything that was logged at this place and below it."""
        return self._under.get(path, [])
