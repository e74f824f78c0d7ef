"""What every request passes before it is read: where it comes from, who sent it, and how large it is."""

import ipaddress
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernel_app.serve.authentication import Authenticate, identify
from kernel_app.serve.refusals import Refusal, refusal_for
from kernel_app.serve.siblings import is_relayed

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"private, no-cache"),
]


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@dataclass(frozen=True, slots=True)
class Guard:
    """ASGI middleware. The API and MCP need a caller; the page, its files and `/healthz` hold no data."""

    app: ASGIApp
    authenticate: Authenticate | None
    hosts: Collection[str]
    origins: Collection[str]
    body_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, started = Request(scope), False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                own = () if is_relayed(scope) else _HEADERS  # The worker that passes the answer on adds them.
                started, message["headers"] = True, [*message.get("headers", ()), *own]
            await send(message)

        try:
            self._check_host(request)
            self._check_origin(request)
            limited = self._limited(request, receive)
            if scope["path"].removeprefix(scope.get("root_path", "")).startswith(("/v1/", "/mcp", "/a2a/")):
                scope["kernel_app.caller"] = await identify(self.authenticate, request)
            await self.app(scope, limited, send_with_headers)
        except Exception as error:
            refusal = refusal_for(error)
            if not started:
                await refusal.response()(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        """A page of another site can point its own name at this machine, but its requests still bear that name."""
        try:
            host = urlsplit("//" + request.headers.get("host", "")).hostname or ""
        except ValueError:
            host = ""
        if not (is_loopback(host) or host in self.hosts or (self.authenticate and not self.hosts)):
            raise Refusal(403, "host_not_allowed", f'This server does not answer to the host "{host}".')
        peer = _address(request.client.host) if request.client else None
        if self.authenticate is None and peer and not peer.is_loopback:
            raise Refusal(403, "needs_tokens", "This server has no authentication, so it serves its own machine alone.")

    def _check_origin(self, request: Request) -> None:
        origin, host = request.headers.get("origin"), request.headers.get("host", "")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self.origins):
            raise Refusal(403, "origin_not_allowed", f'Pages of "{origin}" may not use this server.')

    def _limited(self, request: Request, receive: Receive) -> Receive:
        """Refuse a body that is declared too large at once, and any other as it passes the limit."""
        declared, size = request.headers.get("content-length", ""), 0

        def check(bytes: int) -> None:
            if bytes > self.body_bytes:
                raise Refusal(413, "body_too_large", f"The body is larger than the limit of {self.body_bytes:,} bytes.")

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            check(size := size + len(message.get("body", b"")))
            return message

        check(int(declared) if declared.isdecimal() else 0)
        return counted
