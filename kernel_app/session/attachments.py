"""The files that come with a message: guarded, and refused at once if nothing in the team could use them."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kernel_app.errors import ConfigError
from kernel_app.files import MAX_NATIVE_BYTES, PDF, File, FileInfo, check_limits, free_name, info_of, size_in_words
from kernel_app.messages import Message
from kernel_app.run.guardrails import guarded_file
from kernel_app.run.scope import TeamLike


def as_files(given: Iterable[File]) -> list[File]:
    if isinstance(given, str | bytes | File) or not isinstance(given, Iterable):
        raise ConfigError("files is a list of File, as in [File.from_path(path)]")
    for file in (files := list(given)):
        if not isinstance(file, File):
            raise ConfigError(f"files takes File(name, data) or File.from_path(path), not {type(file).__name__}")
    return files


@dataclass(slots=True)
class Attachments:
    """Those of one run's input. `data` is what must be stored, by id, ahead of the events."""

    team: TeamLike
    can_keep: bool
    data: dict[str, bytes] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)

    async def take(self, message: Message) -> tuple[tuple[str, ...], tuple[FileInfo, ...] | None]:
        """The images that stay URLs, and the files. An image at a `data:` URL becomes a file, if the store has any."""
        files, urls = [it for it in message.files if isinstance(it, File)], []
        for url in message.images:
            if self.can_keep and (image := await asyncio.to_thread(_image_at, url)):
                files.append(image)
            else:
                urls.append(url)
        check_limits(files)
        return tuple(urls), tuple(dict.fromkeys([await self._accepted(it) for it in files])) or None

    async def _accepted(self, file: File) -> FileInfo:
        file = await guarded_file(self.team.on_input, file) if self.team.on_input else file
        info = await asyncio.to_thread(info_of, file)
        if info.form != "text" and not await self.team.takes_files(by_any_code=True):
            await self.team.prepare()
            if problem := _problem(file, info, self.team.formats_read()):
                raise ConfigError(
                    f"{info} cannot be attached: {problem}, and no function of the team takes a File",
                    code="unsupported_file",
                )
        name = free_name(info.name, lambda it: self._names.get(it, info.id) != info.id)
        self._names[name], self.data[info.id] = info.id, file.data
        return replace(info, name=name)


def _image_at(url: str) -> File | None:
    with suppress(ConfigError):
        if url.startswith("data:") and info_of(file := File.from_url(url)).form == "image":
            return file
    return None


def _problem(file: File, info: FileInfo, read: Sequence[str]) -> str:
    if info.form == "image":
        return "" if "image" in read else "the team's model reads no images"
    if info.form == "pdf":
        usable = info.text_size or ("pdf" in read and info.size <= MAX_NATIVE_BYTES)
        return "" if usable else "it has no text, the team's model cannot be shown its pages"
    if file.media_type == PDF:
        try:
            return file.text[:0]
        except ConfigError as error:
            return str(error)
    if file.media_type.startswith("image/") and info.size > MAX_NATIVE_BYTES:
        return f"an image for a model may be up to {size_in_words(MAX_NATIVE_BYTES)}"
    return "a model reads only text, PDFs and PNG, JPEG, GIF or WebP images"
