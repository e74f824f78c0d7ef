"""The files of a folder: which there are, and reading one. All of this blocks."""

import os
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path

from kernel_app import ConfigError, Source, ToolError
from kernel_app_plugins.knowledge.formats import READERS
from kernel_app_plugins.knowledge.sections import passages_of

MAX_FILES = 100_000
MAX_BYTES = 50_000_000

_ASSETS = {".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".ico", ".css", ".js", ".woff", ".woff2", ".ttf"}
"""What pages come with. Nobody expects these to be searched, so they are not reported."""
_LEADS_OUT = "it is a link that leads out of the folder"
_TICK_NS = 20_000_000
"""Two writes this close together may get the same timestamp."""


@dataclass(slots=True)
class Listing:
    """Files and folders by their names under the root. A version changes with any write, and with permissions."""

    root: Path
    files: dict[str, str] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    _links: list[str] = field(default_factory=list)
    _latest: int = 0

    @classmethod
    def of(cls, folder: Path) -> "Listing":
        """Hidden files and folders are left out."""
        listing = cls(folder.resolve())
        listing._walk("")
        if "" in listing.problems:
            raise ToolError(f'The folder "{folder.name}" cannot be read: {listing.problems[""]}.')
        listing._follow_links()
        if abs(time.time_ns() - listing._latest) < _TICK_NS:  # Or a second write might go unnoticed.
            time.sleep(_TICK_NS / 1e9)
        return listing

    def is_stale(self, folder: Path, names: list[str]) -> bool:
        """Whether those files or folders have changed."""
        try:
            known = (self.files.get(name) or self.folders.get(name) for name in names)
            return any(it != _version((folder / name).stat()) for name, it in zip(names, known, strict=True))
        except OSError:
            return True

    def read(self, name: str) -> Source:
        version = self.files[name]
        try:
            if not (path := (self.root / name).resolve()).is_relative_to(self.root):
                raise ConfigError(_LEADS_OUT)
            if path.stat().st_size > MAX_BYTES:
                raise ConfigError(f"it is over {MAX_BYTES // 1_000_000} MB")
            passages = list(passages_of(name, READERS[_suffix(name)](path.read_bytes())))
            return Source(passages, version, problem="" if passages else "it has no text")
        except OSError as error:  # This may pass, so with no version it is tried again.
            return Source(problem=_reason(error))
        except Exception as error:  # A parser's own failure on one file must not cost all the others.
            why = str(error) if isinstance(error, ConfigError) else f"it is malformed ({type(error).__name__})"
            return Source(version=version, problem=why)

    def _walk(self, top: str) -> None:
        pending = [top]
        while pending:
            folder = pending.pop()
            try:
                self.folders[folder] = self._noted((self.root / folder).stat())
                with os.scandir(self.root / folder) as entries:
                    for entry in entries:
                        pending += self._add(f"{folder}/{entry.name}" if folder else entry.name, entry)
            except OSError as error:
                self.problems[folder] = _reason(error)

    def _add(self, name: str, entry: os.DirEntry[str]) -> list[str]:
        """Returns its name if it is a folder."""
        if entry.name.startswith((".", "~$")):
            return []
        if not name.isprintable() and (shown := _printable(name)) != name:
            self.problems[shown] = "its name has a control character, or is not valid Unicode"
        elif entry.is_symlink():
            self._links.append(name)
        elif entry.is_dir():
            return [name]
        else:
            self._add_file(name, entry)
        return []

    def _add_file(self, name: str, file: os.DirEntry[str] | Path) -> None:
        if len(self.files) + len(self.problems) >= MAX_FILES:
            raise ToolError(f'The folder "{self.root.name}" has over {MAX_FILES:,} files, which is too many to search.')
        try:
            if (suffix := _suffix(name)) in READERS and stat.S_ISREG((status := file.stat()).st_mode):
                self.files[name] = self._noted(status)
            elif suffix not in _ASSETS:
                self.problems[name] = "it is not a Markdown, text, HTML or PDF file"
        except OSError as error:
            self.problems[name] = _reason(error)

    def _follow_links(self) -> None:
        """Only within the folder, and only to what is not listed under another name."""
        followed = set()
        while self._links:
            path = Path(os.path.realpath(self.root / (name := self._links.pop())))
            if not path.is_relative_to(self.root):
                self.problems[name] = _LEADS_OUT
                continue
            target = "/".join(path.relative_to(self.root).parts)
            if not (target in self.files or target in self.folders or target in followed):
                followed.add(target)
                self._walk(name) if path.is_dir() else self._add_file(name, path)

    def _noted(self, status: os.stat_result) -> str:
        self._latest = max(self._latest, status.st_ctime_ns)
        return _version(status)


def _version(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _printable(name: str) -> str:
    return "".join("?" if it < " " else it for it in name).encode(errors="replace").decode()


def _reason(error: OSError) -> str:
    return (error.strerror or type(error).__name__).lower()
