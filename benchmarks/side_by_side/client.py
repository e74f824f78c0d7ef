"""The `openai` client that every peer is given."""

from openai import AsyncOpenAI, DefaultAioHttpClient

from side_by_side import work


def client(url: str, crowded: bool = False) -> AsyncOpenAI:
    """The default one or, for many sessions at once, on the aiohttp transport that its README advises for that."""
    return AsyncOpenAI(base_url=url, api_key=work.KEY, http_client=DefaultAioHttpClient() if crowded else None)
