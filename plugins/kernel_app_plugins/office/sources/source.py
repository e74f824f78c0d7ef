"""What the agenda needs from a place that keeps a calendar."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime

from icalendar import Event

from kernel_app import ToolError

from ..document import Document


class Source(ABC):
    """A calendar, read-only unless a subclass says otherwise. `name` is shown to models and holds no secret."""

    name: str
    # A file's real path. Every process takes its locks in this order, so that no two wait for each other.
    place = ""

    @property
    def writable(self) -> bool:
        return False

    @abstractmethod
    def documents(self, start: datetime, stop: datetime) -> list[Document]:
        """Current documents that hold at least the events of the span."""

    def locked(self) -> AbstractContextManager[object]:
        """Keep other processes from writing."""
        return nullcontext()

    def add(self, event: Event) -> None:
        """Store a new event."""
        raise self.read_only()

    def replace(self, document: Document, data: bytes) -> None:
        """Store `data` in place of `document`, unless someone else has changed it since it was read."""
        raise self.read_only()

    def read_only(self) -> ToolError:
        return ToolError(f"The calendar {self.name} is read-only.")

    def changed_meanwhile(self) -> ToolError:
        return ToolError(f"Another program has just changed {self.name}, so nothing was written. Try again.")
