"""Python values as JSON data, the only kind that a log or a model can hold."""

import hashlib
import unicodedata
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from typing import Any

from pydantic_core import from_json, to_json


def jsonable(value: Any) -> Any:
    """A copy of the value as it would come back from the store. Raises `ValueError` if it has no JSON form."""
    if isinstance(value, str):
        return well_formed(value)
    return from_json(to_json(value, inf_nan_mode="strings", fallback=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, deque | range | Set | ValuesView) else _from_numpy(value)


def _from_numpy(value: Any) -> Any:
    """A numpy scalar or array as Python values. It is known by its class, since numpy is slow to import."""
    if not any(it.__module__ == "numpy" and it.__name__ in ("generic", "ndarray") for it in type(value).__mro__):
        raise ValueError(f"{type(value).__name__} has no JSON form")
    # Left to `tolist`, nanoseconds become bare integers, a float32 gains digits, and a long double stays as it is.
    steps: dict[str, list[Any]] = {
        "M": [str],
        "m": ["timedelta64[us]"],
        "f": [] if value.dtype == float else [str, float],
    }
    for kind in steps.get(value.dtype.kind, ()):
        value = value[...].astype(kind)
    return value.tolist()


def as_text(value: Any) -> str:
    """JSON data as a model reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else to_json(value).decode()


def folded(text: str) -> str:
    """The text without its letter case, spacing, width and way of writing accents, for comparing it with another."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def well_formed(text: str) -> str:
    """The text with lone surrogates replaced, since no server or database takes them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def digest(text: str) -> str:
    """A short fingerprint, the same in every process."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
