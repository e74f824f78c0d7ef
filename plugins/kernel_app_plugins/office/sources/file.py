"""A calendar in an .ics file."""

import os
import shutil
import tempfile
import threading
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path

from icalendar import Event

from kernel_app import ConfigError, ToolError

from ..blocks import outlines
from ..document import Document
from ..edits import added
from ..limits import MAX_BYTES, MAX_SECONDS, TOO_BIG
from ..user import User
from .source import Source


class CalendarFile(Source):
    """Read again for every query, which is cheap, and indexed again only when its bytes differ."""

    def __init__(self, path: Path, user: User) -> None:
        self.name, self.path, self._user = path.name, path.resolve(), user.of_calendar(path.name)
        self.place = str(self.path)
        self._document: Document | None = None
        self._indexing = threading.Lock()
        if not self._stored.is_file():
            raise ConfigError(f"The calendar {path} {'is not a file' if self.path.exists() else 'does not exist'}.")
        try:
            outlines(self._read())
        except ValueError as error:
            raise ConfigError(f"Cannot read the calendar {path}: {error}.") from None
        except ToolError as error:
            raise ConfigError(str(error)) from None

    @property
    def writable(self) -> bool:
        return os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)

    def documents(self, start: datetime, stop: datetime) -> list[Document]:
        return [self._current()]

    def locked(self) -> AbstractContextManager[object]:
        from filelock import FileLock, Timeout

        try:
            return FileLock(self.path.with_name(f".{self.path.name}.lock")).acquire(MAX_SECONDS)
        except Timeout:
            raise ToolError(f"Another process has kept {self.name} locked for {MAX_SECONDS} seconds.") from None
        except OSError as error:
            raise ToolError(f"Cannot lock the calendar {self.name}: {error.strerror}.") from error

    def add(self, event: Event) -> None:
        document = self._current()
        self.replace(document, added(document, event))

    def replace(self, document: Document, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise ToolError(f"With this change the calendar {self.name} {TOO_BIG}.")
        try:
            with tempfile.TemporaryDirectory(dir=self.path.parent, prefix=f".{self.path.name}.") as folder:
                draft = Path(folder, "draft")
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                self._set_rights(draft)
                if self._read() != document.data:  # calendar programs do not take our lock
                    raise self.changed_meanwhile()
                draft.replace(self.path)
        except OSError as error:
            raise ToolError(f"Cannot write the calendar {self.name}: {error.strerror}.") from error

    @property
    def _stored(self) -> Path:
        """The file that holds the events at present."""
        return self.path

    def _set_rights(self, draft: Path) -> None:
        shutil.copymode(self.path, draft)
        if hasattr(os, "chown"):
            status = self.path.stat()
            with suppress(PermissionError):
                os.chown(draft, -1, status.st_gid)
                os.chown(draft, status.st_uid, -1)

    def _current(self) -> Document:
        with self._indexing:
            data = self._read()
            if self._document is None or self._document.data != data:
                self._document = Document(self.name, data, self._user)
            return self._document

    def _read(self) -> bytes:
        try:
            if self._stored.stat().st_size > MAX_BYTES:
                raise ToolError(f"The calendar {self.name} {TOO_BIG}.")
            return self._stored.read_bytes()
        except OSError as error:
            raise ToolError(f"Cannot read the calendar {self.name}: {error.strerror}.") from error
