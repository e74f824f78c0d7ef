"""Files in a request, in the form that a model takes them: as they are, as text, or by name alone."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from kernel_app.errors import ConfigError
from kernel_app.files import PDF, File, FileInfo, info_of
from kernel_app.log.transcript import unlabelled
from kernel_app.messages import WHOLE_BYTES, FileRef, Image, Message, Part

EVERYTHING = ("text", "image", "pdf", "results")
"""What a service may say that it `reads`. `results` means that images and PDFs may stand in a function's result."""

_LOOKING = Message("assistant", "(I will look at what was returned.)")


def heading(info: FileInfo, remark: str = "") -> str:
    return f"[File: {info}. {remark}]" if remark else f"[File: {info}]"


def as_text(info: FileInfo, text: str, limit: int, *, whole: bool = True) -> str:
    """The file's text, or its start, up to `limit` bytes. `whole` is false if `text` is only the start."""
    if info.form == "pdf" and not text:
        return heading(info, "It has no text, and its pages cannot be shown to you.")
    start = text[:limit].encode(errors="replace")[:limit].decode(errors="ignore")
    end = f"[End of {info.name}]"
    if len(start) < len(text) or not whole:
        start = start[: start.rfind("\n", len(start) // 2) + 1] or start  # Half a row would pass for a whole one.
        end = f"[Only the start of {info.name} is shown. A function that takes a file gets the whole, by its name.]"
    lines = start.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd").removesuffix("\n")
    remark = f"It is not Unicode. It was read as {info.encoding}, so a symbol may be wrong."
    return f"{heading(info, remark if info.encoding_is_guess else '')}\n{unlabelled(lines)}\n{end}"


def with_notes(message: Message, notes: Sequence[str], media: Sequence[Part]) -> Message:
    """The message with those notes and parts in place of its files."""
    others = [part for part in message.parts if not isinstance(part, File | FileRef)]
    return replace(message, parts=(*others, *media), text="\n\n".join(filter(None, [message.text, *notes])))


def written_out(message: Message) -> Message:
    """The message with its text files as text, and its images as URLs. Only PDFs are left as files. This blocks."""
    notes, media = list[str](), list[Part]()
    for file in message.files:
        if isinstance(file, FileRef):
            notes.append(heading(file.info, "It can be read only within a run."))
        elif file.media_type == PDF:
            media.append(file)
        elif (info := info_of(file)).form == "image":
            media.append(Image(file.url))
        elif info.form == "text":
            notes.append(as_text(info, file.text, FileRef.of(info).limit))
        else:
            raise ConfigError(f"no model can read {info}", code="unsupported_file")
    return with_notes(message, notes, media)


def pdfs_in(message: Message) -> list[File]:
    return [it for it in message.files if isinstance(it, File) and it.media_type == PDF]


def for_model(messages: Sequence[Message], reads: Collection[str], refused: Callable[[File], bool]) -> list[Message]:
    """The messages with only such files as the model reads, and has not `refused`. This blocks."""
    return [written_out(_without_unread(it, reads_in(it, reads), refused)) if it.files else it for it in messages]


def reads_in(message: Message, reads: Collection[str]) -> Collection[str]:
    return reads if "results" in reads or not message.answers else ()


def media_after_results(messages: Sequence[Message]) -> list[Message]:
    """For chat completions, where a result is text alone: its images and PDFs follow, on the user's side."""
    sent: list[Message] = []
    returned: list[Message] = []
    for message in messages:
        if returned and not message.answers:
            sent, returned = [*sent, _LOOKING, *returned], []
        if message.answers and (message.files or message.images):
            media = [part for part in message.parts if isinstance(part, File | Image)]
            returned.append(Message("user", f"[{message.answers.name} returned this.]", message.name, parts=media))
            message = Message("tool", message.text, message.name, answers=message.answers)
        sent.append(message)
    return [*sent, _LOOKING, *returned] if returned else sent


def _without_unread(message: Message, reads: Collection[str], refused: Callable[[File], bool]) -> Message:
    notes, kept = list[str](), list[Part]()
    for file in message.files:
        if isinstance(file, FileRef):
            kept.append(file)
        elif file.media_type == PDF and ("pdf" not in reads or refused(file)):
            notes.append(as_text(info_of(file), file.text, WHOLE_BYTES))
        elif ("image" not in reads or refused(file)) and info_of(file).form == "image":
            notes.append(f"[{file.name} is kept, but cannot be shown to you.]")
        else:
            kept.append(file)
    return with_notes(message, notes, kept)
