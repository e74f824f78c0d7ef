"""Who is asking."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Caller:
    """`id` owns the sessions that the caller creates. `values` are for the parameters of tools marked `Host()`."""

    id: str
    values: Mapping[str, Any] = field(default_factory=dict)
