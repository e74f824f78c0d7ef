"""Reading, just before a request is sent, as much of the session's files as that request shows."""

import asyncio
import codecs
from collections.abc import Sequence

from kernel_app.files import MAX_NATIVE_BYTES, File, FileInfo, default_name
from kernel_app.log.session_files import SessionFiles
from kernel_app.messages import FileRef, Message, Part, request_index
from kernel_app.models.media import as_text, heading, with_notes
from kernel_app.run.scope import Scope

EARLIER_BYTES = 5_000_000
"""How much of earlier turns' images and PDFs is sent again, so that a turn's cost does not grow with all of them."""
_MOST_NATIVE = 100


async def with_files_read(messages: Sequence[Message], scope: Scope) -> Sequence[Message]:
    """The messages with each text file as text, and each image or PDF as a `File`. Others are only named."""
    if not any(message.files for message in messages):
        return messages
    reader, native = _Reader(scope.log.files, await scope.team.takes_files()), _sent_as_they_are(messages)
    read = [await reader.message(it, at, native) if it.files else it for at, it in enumerate(messages)]
    scope.log.files.recent = reader.used
    return read


def _sent_as_they_are(messages: Sequence[Message]) -> set[tuple[int, str]]:
    """The images and PDFs of this turn and, of earlier ones, the last message's and as many more as fit."""
    request, chosen = request_index(messages), set[tuple[int, str]]()
    total = earlier = 0
    for at in range(len(messages) - 1, -1, -1):
        infos = [it.info for it in messages[at].files if isinstance(it, FileRef) and it.native]
        size = sum(it.size for it in infos)
        if at < request and earlier and earlier + size > EARLIER_BYTES:
            break
        earlier += size * (at < request)
        for info in infos:
            if at == request or (total + info.size <= MAX_NATIVE_BYTES and len(chosen) < _MOST_NATIVE):
                chosen.add((at, info.id))
                total += info.size
    return chosen


class _Reader:
    def __init__(self, files: SessionFiles, names_matter: bool) -> None:
        self._files, self._names_matter = files, names_matter
        self._latest = {it.name: it.id for it in files.infos}
        self.used: dict[object, File | str] = {}

    async def message(self, message: Message, at: int, native: set[tuple[int, str]]) -> Message:
        notes, media = list[str](), list[Part]()
        for file in message.files:
            if isinstance(file, File):
                media.append(file)
                continue
            info = file.info
            shown = await self._shown(file, (at, info.id) in native)
            if isinstance(shown, str):
                notes.append(shown)
            else:
                media.append(shown)
                if self._names_matter or message.answers or info.name != default_name(info.id, info.media_type):
                    notes.append(heading(info))
            if self._names_matter and self._latest.get(info.name, info.id) != info.id:
                notes.append(f"[A later file has taken that name. To a function, this one is {info.id}.]")
        return with_notes(message, notes, media)

    async def _shown(self, ref: FileRef, native: bool) -> File | str:
        key = ref, native
        known = self.used.get(key) or self._files.recent.get(key)
        self.used[key] = known or (await self._files.get(ref.info) if native else await self._text(ref.info, ref.limit))
        return self.used[key]

    async def _text(self, info: FileInfo, limit: int) -> str:
        if info.form == "text":
            data = await self._files.read(info, 4 * limit + 4)  # No encoding takes more for a byte of UTF-8.
            whole, decoder = len(data) == info.size, codecs.getincrementaldecoder(info.encoding or "utf-8")("replace")
            return as_text(info, decoder.decode(data, whole), limit, whole=whole)
        if info.form == "pdf":
            file = await self._files.get(info)
            return await asyncio.to_thread(lambda: as_text(info, file.text, limit))
        if info.form == "image":
            return heading(info, "The image is left out.")
        return heading(info, "You cannot read it, but a function that takes a file can.")
