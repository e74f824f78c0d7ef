"""One operation: the arguments that a model may give, and where each of them goes."""

import re
from dataclasses import dataclass
from typing import Any

from kernel_app import ConfigError
from kernel_app_plugins.openapi.schemas import Schema

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
JSON = re.compile(r"application/(.+\+)?json|text/json")
PLACEHOLDER = re.compile(r"\{([^}]+)\}")
SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


class UnsupportedError(ConfigError):
    """The operation is valid, but cannot be offered."""


@dataclass(frozen=True, slots=True)
class Slot:
    """Where an argument goes: the `path`, `query`, `header`, `cookie`, a `field` of the body, or the whole `body`."""

    place: str
    name: str
    schema: Schema
    required: bool
    style: str = "form"
    explode: bool = True
    default: Any = None
    """Sent if the model leaves out a parameter that the request cannot do without."""
    segments: bool = False
    """Whether a path argument may be several parts of the path."""
    upload: bool = False
    """Whether the argument names files of the session, which are sent in its place."""


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    slots: dict[str, Slot]
    """By the argument's name."""
    media_type: str = ""
    body_required: bool = False
    accept: str = ""

    @property
    def parameters(self) -> Schema:
        required = [
            key for key, it in self.slots.items() if it.required and (it.place != "field" or self.body_required)
        ]
        properties = {key: slot.schema for key, slot in self.slots.items()}
        return {"properties": properties, "required": required, "additionalProperties": False}


def bare_type(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def described(schema: Schema, owner: dict[str, Any]) -> Schema:
    return schema | {"description": str(owner["description"])} if owner.get("description") else schema
