"""A file's bytes, and what a session's log says of them."""

import base64
import hashlib
import mimetypes
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic_core import core_schema

from kernel_app.errors import ConfigError
from kernel_app.pdf import pdf_pages

MAX_FILE_BYTES = 100_000_000
MAX_FILES = 100
MAX_TOTAL_BYTES = 200_000_000
"""Of one message or one function's result, as is `MAX_FILES`."""
MAX_NATIVE_BYTES = 20_000_000
"""The largest image or PDF that a model is sent as it is."""
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
UNKNOWN = "application/octet-stream"

Form: TypeAlias = Literal["text", "image", "pdf", "data"]
"""How a model can read a file. Of `data`, it is told only the name."""

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF[\s\S]{4}WEBP",
    PDF: rb"%PDF-",
}
_UNSAFE = re.compile(r'[<>:"|?*]|^[.~-]|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))', re.IGNORECASE)
_NAME_BYTES = 200
_WESTERN = "Windows-1252"
_AMID_ASCII = (_WESTERN, "Windows-1250", "Windows-1254", "Windows-1257", "CP932", "Big5")
"""The encodings in which a word's other bytes can stand singly between those of ASCII letters."""
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff][\x80-\xff]")
_ACCENT = re.compile(rb"[\x80-\xff](?:[A-Za-z]|(?<=[A-Za-z].))")
"""Text with neither has only signs, such as the one in £5."""
_ONLY_TURKISH = re.compile(rb"[\xd0\xdd\xde\xf0\xfd\xfe]")
"""Ğ, İ and Ş. Windows-1252 has Icelandic's Ð, Ý and Þ in their places, and chardet confuses the two in a short text."""
_ICELANDIC = re.compile(
    rb"[\xc1\xc6\xc9\xcd\xd3\xda\xe1\xe6\xe9\xed\xf3\xfa]|[fgr]\xf0|\xf0(?![a-z\x80-\xff])|\xde[jrv]|\xfe[jv]"
)
"""An acute accent or Æ, or Ð or Þ in a place where Turkish seldom has its letter."""


class File:
    """A file to attach to a message or return from a function. A parameter of this type takes one of the session's.

    `name` is cut down to a plain file name, with no folder and no control characters. Text as `data` is kept as UTF-8.
    `media_type` and `encoding` are worked out, unless they are given.
    """

    opaque = None

    def __init__(
        self, name: str | os.PathLike[str], data: bytes | str, media_type: str = "", *, encoding: str | None = None
    ) -> None:
        if isinstance(data, str):
            data, encoding = data.encode(errors="replace"), "utf-8"
        if not isinstance(data, bytes | bytearray | memoryview) or not isinstance(name, str | os.PathLike):
            raise ConfigError(f"a File takes a name and bytes, not {type(name).__name__} and {type(data).__name__}")
        self.data, self.name = bytes(data), plain_name(os.fspath(name))
        self.media_type = _media_type(self.name, self.data, media_type)
        self.name = self.name or default_name(self.id, self.media_type)
        if encoding:
            vars(self).update(encoding=_known(encoding), encoding_is_guess=False)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, encoding: str | None = None) -> Self:
        """Read a file from disk. Raises `ConfigError` if that fails, or if it is over the limit."""
        try:
            with Path(path).open("rb") as opened:
                check_size(plain_name(os.fspath(path)), os.fstat(opened.fileno()).st_size)
                file = cls(path, opened.read(MAX_FILE_BYTES + 1), encoding=encoding)  # A pipe states no size.
        except OSError as error:
            raise ConfigError(f"cannot read {os.fspath(path)!r}: {error.strerror}", code="unreadable_file") from None
        check_size(file.name, len(file.data))
        return file

    @classmethod
    def from_url(cls, url: str) -> Self:
        """From a `data:TYPE;base64,...` URL."""
        about, _, content = url.partition(",")
        try:
            if about.startswith("data:") and about.endswith(";base64"):
                return cls("", base64.b64decode(content + "=="), about.removeprefix("data:"))
        except ValueError:
            pass
        raise ConfigError("that is not a data: URL in base64", code="unreadable_file")

    @cached_property
    def id(self) -> str:
        """The SHA-256 of its bytes."""
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def encoding(self) -> str | None:
        """None if it is not text."""
        return None if self.media_type in _SIGNATURES else _likeliest_encoding(self.data)

    @cached_property
    def encoding_is_guess(self) -> bool:
        """True for text that is neither ASCII nor Unicode, unless its encoding was given. A symbol may be misread."""
        return not ((self.encoding or "utf").lower().startswith("utf") or self.data.isascii())

    @cached_property
    def text(self) -> str:
        """The text of a text file or a PDF. Raises `ConfigError` for any other."""
        if self.media_type == PDF:
            pages = enumerate(pdf_pages(self.data), 1)
            return "\n\n".join(f"[Page {number}]\n{text}" for number, text in pages if text)
        if self.encoding is None:
            raise ConfigError(f'"{self.name}" is not text', code="unreadable_file")
        return self.data.decode(self.encoding, errors="replace")

    @cached_property
    def url(self) -> str:
        """A `data:` URL."""
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write it into the folder, and return its path. Where another file has its name, it gets a number."""
        Path(folder).mkdir(parents=True, exist_ok=True)

        def is_another(name: str) -> bool:
            path = Path(folder, name)
            alike = not path.is_symlink() and path.is_file() and path.stat().st_size == len(self.data)
            return os.path.lexists(path) and not (alike and path.read_bytes() == self.data)

        if not (path := Path(folder, free_name(plain_name(self.name), is_another))).exists():
            with path.open("xb") as new:
                new.write(self.data)
        return path

    def data_for(self, provider: str) -> None:
        """As on the other parts of a message. No provider signs a file."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (self.name, self.data) == (other.name, other.data)

    def __hash__(self) -> int:
        return hash((self.name, self.data))

    def __repr__(self) -> str:
        return f"File({self.name!r}, {self.media_type}, {size_in_words(len(self.data))})"

    @classmethod
    def model_validate(cls, given: object) -> Self:
        """What Semantic Kernel's own `invoke` puts an argument through."""
        if not isinstance(given, cls):
            raise ConfigError(f"outside a run, pass a File and not {type(given).__name__}")
        return given

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        def validate(given: Any, as_text: Callable[[Any], str]) -> File:
            return given if isinstance(given, File) else Named(as_text(given))

        written = core_schema.plain_serializer_function_ser_schema(lambda file: file)  # Which has no JSON form.
        return core_schema.no_info_wrap_validator_function(validate, core_schema.str_schema(), serialization=written)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": "string", "description": "The name of a file in this conversation."}


class Named(File):
    """The name that a model gave for a parameter. The bytes are read only when the function is about to get them."""

    def __init__(self, name: str) -> None:
        super().__init__("-", b"")
        self.name = name


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A session's file, without its bytes. `id` is their SHA-256, and `text_size` its text's length in UTF-8."""

    name: str
    media_type: str
    size: int
    id: str
    form: Form = "data"
    encoding: str | None = None
    text_size: int = 0
    encoding_is_guess: bool = False

    def __str__(self) -> str:
        return f"{self.name} ({self.media_type}, {size_in_words(self.size)})"

    def with_data(self, data: bytes) -> File:
        """The file that this describes, given its bytes."""
        file = File(self.name, data, self.media_type, encoding=self.encoding)
        file.encoding_is_guess = self.encoding_is_guess
        return file


def info_of(file: File) -> FileInfo:
    """Look the file through, which blocks. A PDF that cannot be read is `data`."""
    about = file.name, file.media_type, len(file.data), file.id
    if file.media_type == PDF:
        try:
            return FileInfo(*about, "pdf", text_size=len(file.text.encode(errors="replace")))
        except ConfigError:
            return FileInfo(*about)
    if file.media_type in IMAGES:
        return FileInfo(*about, "image" if 0 < len(file.data) <= MAX_NATIVE_BYTES else "data")
    if not file.encoding:
        return FileInfo(*about)
    return FileInfo(*about, "text", file.encoding, len(file.data), file.encoding_is_guess)


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ConfigError(f'"{name}" is over the limit of {size_in_words(MAX_FILE_BYTES)}', code="file_too_large")


def check_limits(files: list[File]) -> None:
    """For the files of one message or result."""
    for file in files:
        check_size(file.name, len(file.data))
    if len(files) > MAX_FILES or sum(len(it.data) for it in files) > MAX_TOTAL_BYTES:
        limit = f"{MAX_FILES} files and {size_in_words(MAX_TOTAL_BYTES)}"
        raise ConfigError(f"the files are over the limit of {limit} at a time", code="file_too_large")


def plain_name(name: str) -> str:
    """A name that is safe to show, and to write on any system. It is empty if nothing of it is left."""
    last = " ".join(re.split(r"[/\\]", name[-1000:])[-1].split()).rstrip(". ")
    stem, suffix = _split(_UNSAFE.sub("_", "".join(it if it.isprintable() else "_" for it in last)))
    return (stem.encode()[:_NAME_BYTES].decode(errors="ignore") + suffix).rstrip(". ")


def default_name(id: str, media_type: str) -> str:
    kind = "image" if media_type.startswith("image/") else "file"
    return f"{kind}-{id[:8]}{_types().guess_extension(media_type) or ''}"


def free_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """The name itself, or else the first of `chart-2.png`, `chart-3.png` and so on that is not taken."""
    stem, suffix = _split(name)
    return next(it for n in count(1) if not is_taken(it := f"{stem}-{n}{suffix}" if n > 1 else name))


def size_in_words(size: int) -> str:
    for unit, name in ((1_000_000, "MB"), (1000, "kB")):
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return f"{size} bytes"


def _split(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix) if stem and len(suffix) <= 10 else (name, "")


def _media_type(name: str, data: bytes, given: str) -> str:
    """Providers refuse an image of another type than it is said to be, so the bytes outrank the name."""
    if found := next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None):
        return found
    given = given.partition(";")[0].strip().lower()
    if given != UNKNOWN and re.fullmatch(r"[a-z0-9.+-]{1,40}/[a-z0-9.+-]{1,100}", given):
        return given
    return _types().types_map[True].get(_split(name)[1].lower(), UNKNOWN)


def _likeliest_encoding(data: bytes) -> str | None:
    """A few bytes give chardet too little to go by, so the commonest code page wins a near tie."""
    import chardet

    data, era = data.replace(b"\x1b[", b""), chardet.EncodingEra.MODERN_WEB  # A log's colours look binary.
    found = chardet.detect_all(data, True, encoding_era=era, max_bytes=len(data) or 1, prefer_superset=True)
    if len(found) > 1 and not _OTHER_SCRIPT.search(data):
        likely = _AMID_ASCII if _ACCENT.search(data) else (_WESTERN,)
        found = [it for it in found if it["encoding"] in likely] or found
    best = max(found, key=lambda it: it["confidence"] + 0.01 * (it["encoding"] == _WESTERN))["encoding"]
    return "Windows-1254" if best == _WESTERN and _ONLY_TURKISH.search(data) and not _ICELANDIC.search(data) else best


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ConfigError(f"there is no text encoding {encoding!r}") from None
    return encoding


@cache
def _types() -> mimetypes.MimeTypes:
    """Python's own table, since a system's differs from one machine to the next."""
    types = mimetypes.MimeTypes()
    for suffix, kind in {".webp": "image/webp", ".md": "text/markdown", ".yaml": "application/yaml"}.items():
        types.add_type(kind, suffix)
    return types
