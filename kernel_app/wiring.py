"""The three places where a layer calls one that is built on it.

Each caller declares the protocol that it needs, and gets the implementation here, on first use.
"""

from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal

_IMPLEMENTATIONS = {
    "bridge": "kernel_app.sk_agents.bridge:BRIDGE",  # for `agent.session()` and `agent.invoke()`
    "store": "kernel_app.store.sql:SqlStore",  # for `team.session(store=URL)`
    "tracer": "kernel_app.tracing.spans:traced",
}


@cache
def wired(name: Literal["bridge", "store", "tracer"]) -> Any:
    return resolve_name(_IMPLEMENTATIONS[name])
