"""The files of one session: their names, which come from its log, and their bytes, which are kept apart from it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kernel_app import events as ev
from kernel_app.errors import ConfigError, StoreError, unknown
from kernel_app.files import File, FileInfo, free_name
from kernel_app.log.store import FileStore, Store
from kernel_app.messages import FileRef, Message


def files_in(events: Iterable[ev.Event], *, returned: bool = False) -> list[FileInfo]:
    """The files that came with these events, each once: all, or only those that functions `returned`."""
    made = ev.ToolResult, ev.FilesAttached
    kinds = made if returned else (*made, ev.UserMessage, ev.InputGiven)
    return [*dict.fromkeys(info for it in events if isinstance(it, kinds) for info in it.files or ())]


class SessionFiles:
    """Only what the log names can be read. Within a run a name means one file, and a later run's file takes it over."""

    def __init__(self, session: str, team: str, source: str, store: Store | None) -> None:
        self._session, self._store, self._about = session, store, {"team": team, "source": source}
        self.infos: dict[FileInfo, None] = {}
        """All of them, the latest last."""
        self.held: dict[str, bytes] = {}
        """The bytes by their id, if there is no store."""
        self.recent: dict[object, File | str] = {}
        """What the latest request showed of each, since the next one will probably show the same."""
        self.unsent: set[tuple[str, str]] = set()
        """The models that have refused a file as it is, each with that file's id."""
        self._run = ""
        self._names: dict[str, str] = {}

    @property
    def can_keep(self) -> bool:
        return self._store is None or isinstance(self._store, FileStore)

    def add(self, run: str, infos: Sequence[FileInfo]) -> None:
        """Take note of an event's files."""
        for info in infos:
            self.infos.pop(info, None)
            self.infos[info] = None
            self._names_in(run)[info.name] = info.id

    def claim(self, run: str, info: FileInfo) -> FileInfo:
        """The file, under a name that no other file of that run has."""
        names = self._names_in(run)
        names[name := free_name(info.name, lambda it: names.get(it, info.id) != info.id)] = info.id
        return replace(info, name=name)

    def find(self, name: str) -> FileInfo:
        """The latest file with that name, or the one with that id."""
        if found := next((it for it in reversed(self.infos) if name in (it.name, it.id)), None):
            return found
        names = [*dict.fromkeys(it.name for it in reversed(self.infos))]
        raise ConfigError(f"the session has {unknown('file', name[:300], names)}", code="unknown_file")

    def filled(self, message: Message) -> Message:
        """The message with the bytes of its files, if those are in memory."""
        if not (message.files and self.held):
            return message
        parts = [it.info.with_data(self.held[it.info.id]) if type(it) is FileRef else it for it in message.parts]
        return replace(message, parts=tuple(parts))

    async def get(self, info: FileInfo) -> File:
        return info.with_data(await self.read(info))

    async def read(self, info: FileInfo, limit: int | None = None) -> bytes:
        """All of its bytes, or the first `limit`."""
        if self._store is None:
            return self.held[info.id][:limit]
        data = await self._file_store.read_file(self._session, info.id, limit)
        if data is None or len(data) != min(info.size, limit or info.size):
            raise StoreError(f'the store no longer has "{info.name}" of session "{self._session}"')
        return data

    async def save(self, data: Mapping[str, bytes], owner: str | None = None) -> None:
        """Keep the bytes under their ids. This comes ahead of the events that name them and the `owner`."""
        if self._store is None:
            self.held |= data
        elif new := {id: data[id] for id in data.keys() - {it.id for it in self.infos}}:
            await self._file_store.save_files(self._session, new, owner=owner, **self._about)

    async def share(self, other: "SessionFiles", infos: Sequence[FileInfo], owner: str | None) -> None:
        """Have those files of the other session too: without a copy, if they have one store."""
        if self._store is not other._store:
            await self.save({it.id: await other.read(it) for it in infos}, owner)
        elif self._store is None:
            self.held |= {it.id: other.held[it.id] for it in infos}
        elif infos:
            ids = [*{it.id for it in infos}]
            await self._file_store.share_files(self._session, other._session, ids, owner=owner, **self._about)

    @property
    def _file_store(self) -> FileStore:
        if not isinstance(self._store, FileStore):
            raise ConfigError(
                f"the store ({type(self._store).__name__}) cannot keep files. "
                "Give it save_files, read_file and share_files, as in FileStore, or use SqlStore.",
                code="no_file_store",
            )
        return self._store

    def _names_in(self, run: str) -> dict[str, str]:
        if run != self._run:
            self._run, self._names = run, {}
        return self._names
