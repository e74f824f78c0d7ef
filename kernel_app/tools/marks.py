"""What a function can declare about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from semantic_kernel.functions import kernel_function

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Host:
    """Marks a parameter that the host supplies and the model never sees: `user_id: Annotated[str, Host()]`."""


@dataclass(frozen=True, slots=True)
class Policy:
    """How a function may be called. See `tool`."""

    approval: bool = False
    idempotent: bool = False
    timeout: float | None = 60
    max_chars: int = 20_000


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    approval: bool = ...,
    idempotent: bool = ...,
    timeout: float | None = ...,
    max_chars: int = ...,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, description: str | None = None, **policy: Any) -> Any:
    """Semantic Kernel's `@kernel_function`, with a say in how the function is called.

    `approval`: a person must say yes first. `idempotent`: it is safe to run again if a crash interrupts it.
    `timeout`: the seconds it may take (60). `max_chars`: how much of its result a model is sent (20,000).
    """

    def mark(target: Any) -> Any:
        target.__tool_policy__ = Policy(**policy)
        return kernel_function(target, name=name, description=description)

    return mark(function) if function else mark
