"""A team's card, and its JSON-RPC endpoint."""

from contextlib import suppress
from importlib.metadata import version
from urllib.parse import quote

from a2a import types as a2a
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from fastapi import Request, Response
from fastapi.responses import JSONResponse
from sse_starlette import EventSourceResponse

from kernel_app.serve.a2a.contexts import Contexts
from kernel_app.serve.a2a.handler import Handler
from kernel_app.serve.caller import Caller
from kernel_app.serve.inputs import examples_for
from kernel_app.serve.service import Service
from kernel_app.serve.streams import STALL_SECONDS
from kernel_app.team.team import Team
from kernel_app.values import well_formed

PING_SECONDS = 2
"""a2a-sdk's client gives up on a stream that is quiet for five."""
_MODES = ("text/plain", "application/json", "*/*")


def card(team: Team, request: Request, caller: Caller) -> Response:
    """Its address is the one that the caller used, so it is right behind a proxy or under a mount."""
    path = quote(request.scope["path"].removesuffix("/.well-known/agent-card.json"))
    url = f"{request.url.scheme}://{request.url.netloc}{path}"
    about = team.description or team.root.description or f"The team {team.name}."
    examples = examples_for(team)
    made = a2a.AgentCard(
        name=team.name,
        description=about,
        version=version("kernel-app"),
        supported_interfaces=[
            a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=it) for it in ("1.0", "0.3")
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[a2a.AgentSkill(id=team.name, name=team.name, description=about, tags=["team"], examples=examples)],
    )
    if caller.id:
        made.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
        made.security_requirements.add().schemes["bearer"].SetInParent()
    return JSONResponse(agent_card_to_dict(made))


async def call(service: Service, team: Team, request: Request, caller: Caller) -> Response:
    await request.body()  # One over the limit gets its 413 here, as on every other route.
    contexts = Contexts(service, team, caller)
    info = await contexts.find(await _context_named(request)) if service.siblings else None
    if info and (sibling := service.runner_of(info.id, request.scope)):
        return await sibling.answer(request)
    dispatcher = JsonRpcDispatcher(Handler(contexts), enable_v0_3_compat=True)
    response = await dispatcher.handle_requests(request)
    if isinstance(response, EventSourceResponse):
        response.ping_interval, response.send_timeout = PING_SECONDS, STALL_SECONDS
    return response


async def _context_named(request: Request) -> str:
    """The one that the request is about. If the request is malformed, the SDK will say how."""
    with suppress(ValueError, RecursionError):
        match await request.json():
            case {"params": {"id": str(task)} | {"message": {"taskId": str(task)}}} if task:
                return well_formed(task.partition(".")[2])
            case {"params": {"message": {"contextId": str(context)}}}:
                return well_formed(context)
    return ""
