"""The addresses. They need no extra, and a2a-sdk is not imported until somebody asks for one of them."""

import asyncio
from functools import cache
from importlib import import_module
from types import ModuleType

from fastapi import APIRouter, Request, Response

from kernel_app.errors import ConfigError, needs_extra
from kernel_app.serve.authentication import CurrentCaller
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.service import CurrentService

router = APIRouter(prefix="/a2a", include_in_schema=False)


@cache
def _import() -> ModuleType:
    with needs_extra("a2a", "A2A"):
        import_module("a2a.types")
        return import_module("kernel_app.serve.a2a.endpoint")


async def _endpoint() -> ModuleType:
    try:
        return _import() if _import.cache_info().currsize else await asyncio.to_thread(_import)
    except ConfigError as error:
        raise Refusal(404, error.code, str(error)) from None


@router.get("/{team:path}/.well-known/agent-card.json")
async def a2a_card(team: str, request: Request, service: CurrentService, caller: CurrentCaller) -> Response:
    response: Response = (await _endpoint()).card(service.team(team, "team"), request, caller)
    return response


@router.post("/{team:path}")
async def a2a_call(team: str, request: Request, service: CurrentService, caller: CurrentCaller) -> Response:
    response: Response = await (await _endpoint()).call(
        service, service.team(team.rstrip("/"), "team"), request, caller
    )
    return response
