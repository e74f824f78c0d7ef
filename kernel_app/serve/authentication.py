"""Finding out who is asking."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, TypeAlias

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer

from kernel_app.errors import ConfigError
from kernel_app.serve.caller import Caller, MayApprove
from kernel_app.serve.refusals import Refusal

MIN_TOKEN_CHARS = 16


Authenticate: TypeAlias = Callable[[Request], Awaitable[Caller | str | None] | Caller | str | None]
"""Returns the caller or the caller's id, or None to answer 401."""

ANYONE = Caller("")
"""The caller of a server that has no authentication."""


def callers_of(tokens: Iterable[str]) -> set[str]:
    """Each token is a caller of its own. Only digests are kept, compared and stored."""
    given = [tokens] if isinstance(tokens, str) else list(tokens)
    if not given or not all(len(it) >= MIN_TOKEN_CHARS and it.isascii() and it.split() == [it] for it in given):
        raise ConfigError(
            f"a token is at least {MIN_TOKEN_CHARS} ASCII characters with no space. Make one with: openssl rand -hex 24"
        )
    return set(map(_digest, given))


def by_approvers(approvers: set[str]) -> MayApprove:
    """They may approve every call but their own."""
    return lambda caller, call: caller.id in approvers and caller.id != call.owner


def by_tokens(known: set[str]) -> Authenticate:
    async def authenticate(request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        id = _digest(token.strip())
        return id if scheme.lower() == "bearer" and id in known else None

    return authenticate


def _digest(token: str) -> str:
    return "token:" + hashlib.sha256(token.encode()).hexdigest()[:32]


async def identify(authenticate: Authenticate | None, request: Request) -> Caller:
    if authenticate is None:
        return ANYONE
    blocking = not inspect.iscoroutinefunction(authenticate)
    found = await run_in_threadpool(authenticate, request) if blocking else authenticate(request)
    found = await found if inspect.isawaitable(found) else found
    caller = Caller(found) if isinstance(found, str) else found
    if caller is not None and not isinstance(caller, Caller):
        raise TypeError(f"authenticate must return a Caller, text or None, not {type(caller).__name__}")
    if caller is None or not caller.id:
        raise Refusal(401, "invalid_api_key", "The token is missing or wrong. Send: Authorization: Bearer TOKEN")
    return caller


async def _caller(request: Request, _for_the_docs: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Caller:
    caller: Caller = request.scope["kernel_app.caller"]
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]
