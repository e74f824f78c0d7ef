"""Python values as JSON data, the only kind that a log or a model can hold."""

import hashlib
from typing import Any

from pydantic_core import from_json, to_json


def jsonable(value: Any) -> Any:
    """A copy of the value as it would come back from the store. Raises `ValueError` if it has no JSON form."""
    if isinstance(value, str):
        return well_formed(value)
    return from_json(to_json(value, inf_nan_mode="strings"))


def as_text(value: Any) -> str:
    """JSON data as a model reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else to_json(value).decode()


def well_formed(text: str) -> str:
    """The text with lone surrogates replaced, since no server or database takes them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def digest(text: str) -> str:
    """A short fingerprint, the same in every process."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
