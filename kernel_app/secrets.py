"""Keeping keys out of what is shown, logged and stored."""

import html
import logging
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from urllib.parse import quote, unquote, unquote_plus, urlsplit

_HIDDEN = "[hidden]"
_KEY_NAME = re.compile("(?i)auth|key|token|secret|cookie|passw|credential|signature")
_KEY_VARIABLE = re.compile("(?i)(key|token|secret|password|authorization)$")
_RANDOM = re.compile(r"(?i)(?=[a-z\d]*\d)[a-z\d]{6}|[a-z]{20}|key|token|secret")
# Shorter values are too likely to be ordinary text, such as "true" or "2".
_MIN_KEY, _MIN_SETTING, _MIN_RANDOM, _MIN_VARIABLE = 4, 6, 12, 16
# An escape such as %3D or \n ends in a letter or a digit, but is no part of the word after it.
_WORD = r"(?:(?<![^\W_])|(?<=%\w\w)|(?<=\\\w)){}(?![^\W_])"

_in_logs: ContextVar["Secrets | None"] = ContextVar("secrets", default=None)


class Secrets:
    """Replaces credentials with `[hidden]` in text that may quote them, such as a server's error.

    Each source is a key, or a mapping such as headers. `url` adds its login, its query values, and the parts of its
    path that look random. A value is also found without its `Bearer `, in a Basic login, and escaped for a URL, JSON
    or HTML. A short one is hidden only where it is a whole word, and a very short one not at all.

        Secrets(api_key, headers, url=base_url).hide(str(error))
    """

    def __init__(self, *sources: str | Mapping[str, str], url: str = "") -> None:
        keys, query = _in_url(url)
        keys += [it for it in sources if isinstance(it, str)]
        named = [*query, *(pair for it in sources if not isinstance(it, str) for pair in it.items())]
        self._keys = _forms(keys, _MIN_KEY) | _forms((it for name, it in named if _KEY_NAME.search(name)), _MIN_SETTING)
        self._settings = _forms((it for _, it in named), _MIN_SETTING)

    @classmethod
    def from_environment(cls) -> "Secrets":
        """The long values of the variables whose names end in KEY, TOKEN, SECRET, PASSWORD or AUTHORIZATION."""
        return cls(*(it for name, it in os.environ.items() if _KEY_VARIABLE.search(name) and len(it) >= _MIN_VARIABLE))

    def hide(self, text: str) -> str:
        """The text without any of the values. Cut a text short after this, or half a key may be left."""
        return self._any_value.sub(_HIDDEN, text) if self._keys or self._settings else text

    def hide_keys(self, text: str) -> str:
        """For results: leaves the values that are neither named nor shaped like keys, such as an API version."""
        return self._any_key.sub(_HIDDEN, text) if self._keys else text

    @contextmanager
    def hidden_in_logs(self, *packages: str) -> Iterator[None]:
        """Hide the values in what these imported packages log for the block, and for the tasks that it starts.

        Their loggers get a filter, which passes the records of all other code as they are.
        """
        for name, logger in logging.root.manager.loggerDict.copy().items():
            if isinstance(logger, logging.Logger) and any(f"{name}.".startswith(f"{it}.") for it in packages):
                logger.addFilter(_hide_in_record)
        token = _in_logs.set(self)
        try:
            yield
        finally:
            _in_logs.reset(token)

    @cached_property
    def _any_value(self) -> re.Pattern[str]:
        return _pattern(self._keys | self._settings)

    @cached_property
    def _any_key(self) -> re.Pattern[str]:
        return _pattern(self._keys)


def _hide_in_record(record: logging.LogRecord) -> bool:
    if secrets := _in_logs.get():
        text = logging.Formatter().format(record)  # With its traceback, if it has one.
        if (hidden := secrets.hide(text)) != text:
            record.msg, record.args, record.exc_info, record.exc_text, record.stack_info = hidden, (), None, None, None
    return True


def _in_url(url: str) -> tuple[list[str], list[tuple[str, str]]]:
    """An address's keys, and its query."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return [url], []
    pairs = [it.partition("=") for it in parts.query.split("&")]
    # Servers differ on whether a plus is a space.
    query = [(name, decode(value or name)) for name, _, value in pairs for decode in (unquote, unquote_plus)]
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    unnamed = [user, *map(unquote, parts.path.split("/")), *(value for _, value in query)]
    keys = [it for it in unnamed if len(it) >= _MIN_RANDOM and _RANDOM.search(it)]
    # What is too short to be hidden alone is still hidden where the address itself is quoted.
    keys += [f"{name}={it}" for name, it in query if _KEY_NAME.search(name) and 0 < len(it) < _MIN_SETTING]
    keys += [f"{user}:{password}@"] if 0 < len(password) < _MIN_KEY else []
    if user or password:
        keys += [password or user, b64encode(f"{user}:{password}".encode()).decode()]
    return keys, query


def _forms(values: Iterable[str], shortest: int) -> set[str]:
    return {form for value in values for form in _with_inner(value.strip()) if len(form) >= shortest}


def _with_inner(value: str) -> Iterator[str]:
    """A value, and the credentials inside it."""
    yield value
    scheme, _, token = value.rpartition(" ")
    if scheme.lower() in ("bearer", "basic", "token") or not token.isalpha() or _RANDOM.search(token):
        yield token
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(token).decode().partition(":")
            yield password or user
    yield from (it for it in re.findall(r"(?:^|; )[\w-]+=([^;\s]+)", value) if _RANDOM.search(it))  # Cookies


def _pattern(values: Iterable[str]) -> re.Pattern[str]:
    def spelt(value: str) -> str:
        pattern = "".join(map(_spellings, value))
        wordlike = len(value) < (_MIN_VARIABLE if value.isalpha() else _MIN_SETTING)
        return _WORD.format(pattern) if wordlike else pattern

    return re.compile("|".join(map(spelt, sorted(values, key=len, reverse=True))))


def _spellings(char: str) -> str:
    """Encoders differ in which characters they escape, so each character is matched in all its spellings."""
    if char.isascii() and char.isalnum():
        return char
    percent = "".join(f"%{byte:02x}" for byte in char.encode(errors="replace"))
    units = re.findall("....", char.encode("utf-16-be", "replace").hex())
    slashed = {"\n": "n", "\r": "r", "\t": "t"}.get(char, char)
    forms = [f"\\\\\\{slashed}", f"\\{slashed}", "".join(f"\\u{it}" for it in units), quote(percent), percent]
    forms += [html.escape(char), f"&#{ord(char)};", f"&#x{ord(char):x};", char, "+" if char == " " else char]
    return f"(?i:{'|'.join(map(re.escape, dict.fromkeys(forms)))})"
