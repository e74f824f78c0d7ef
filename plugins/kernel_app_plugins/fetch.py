"""The plugins' own HTTP requests. They go through aiohttp, which logs no address, and no error here quotes one."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from urllib.parse import quote

import aiohttp
import httpx
from yarl import URL

from kernel_app import ToolError

_certificates = cache(httpx.create_ssl_context)  # Some builds of Python find none of their own.


async def fetch(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | aiohttp.FormData | None = None,
    *,
    limit: int,
    seconds: float | None,
    before_hop: Callable[[aiohttp.ClientRequest], None],
) -> tuple[aiohttp.ClientResponse, bytes]:
    """The last response, of any status, and at most `limit` bytes of content. Any failure is a `ToolError`.

    `before_hop` gets the request, and each redirect before it is followed. It may change it, or raise to refuse it.
    """

    async def hop(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        # Only what cannot be sent as it is gets quoted, since encoding an address anew can break its signature.
        target = quote(request.url.raw_path_qs, safe="%/:=&?~+!$,;'@()*[]", errors="surrogateescape")
        request.url = URL(f"{request.url.origin()}{target}", encoded=True)
        before_hop(request)
        return await send(request)

    risk, code = ("", "") if method == "GET" else ("; the request may still take effect", "outcome_unknown")
    try:
        # A session for each call shares no cookie between users, and belongs to no event loop.
        async with (
            asyncio.timeout(seconds),
            aiohttp.ClientSession(
                middlewares=[hop],
                trust_env=True,
                timeout=aiohttp.ClientTimeout(),
                requote_redirect_url=False,
                max_field_size=65536,
            ) as session,
            session.request(method, url, headers=headers, data=body, ssl=_certificates()) as response,
        ):
            return response, await _content(response, limit)
    except ToolError as error:  # A refused redirect or too large an answer, either of which may follow a success.
        raise ToolError(f"{str(error).removesuffix('.')}{risk}.", code=code) from None
    except aiohttp.ClientConnectorError as error:
        cause = getattr(error.__cause__, "strerror", None) or type(error).__name__
        raise ToolError(f"Could not connect to {url.origin()} ({cause}).") from None
    except (aiohttp.ClientError, ValueError) as error:  # Its text may hold the address, keys and all.
        what = "The answer was cut short" if isinstance(error, aiohttp.ClientPayloadError) else "No proper answer came"
        raise ToolError(f"{what} ({type(error).__name__}){risk}.", code=code) from None
    except TimeoutError:
        raise ToolError(f"There was no answer within {seconds:g} s." if seconds else "There was no answer.") from None


async def _content(response: aiohttp.ClientResponse, limit: int) -> bytes:
    promised = 0 if response.content.at_eof() else response.content_length or 0
    content = bytearray()
    while max(promised, len(content)) <= limit:
        if not (chunk := await response.content.read(65536)):
            return bytes(content)
        content += chunk
    raise ToolError(f"The answer is larger than the limit of {limit:,} bytes.")
