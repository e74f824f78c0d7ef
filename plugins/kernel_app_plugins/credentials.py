"""Checking the address and the headers that a remote plugin is given, and keeping them out of what it shows."""

import re
from collections.abc import Mapping
from contextlib import suppress

from yarl import URL

from kernel_app import ConfigError, File, Secrets


def web_address(text: str, setting: str) -> URL:
    """The error leaves the text out, since an address may hold a key."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{setting} must be a whole address that starts with http:// or https://")
    return url


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Refused here, since an HTTP library would quote the value in its complaint."""
    for name, value in (headers or {}).items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value.strip()):
            raise ConfigError(f'headers: "{name}" must be a header name, with one line of ASCII text as its value')
    return {name: value.strip() for name, value in (headers or {}).items()}


def file_without_keys(name: str, data: bytes, media_type: str, secrets: Secrets) -> File:
    """A file of text reaches the model as any other result does."""
    with suppress(UnicodeError):
        data = secrets.hide_keys(data.decode()).encode()
    return File(secrets.hide_keys(name), data, media_type)
