"""What every framework is given. It is imported in each one's own environment, so it needs the standard library alone.

The mock tells from a request's model name what part to play.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol

ASSISTANT, TALKER, SPEAKER, DECIDER, JUDGE = "assistant", "talker", "speaker", "decider", "judge"
RESPONDER = "responder"
"""The assistant, asked through the Responses API."""
KEY = "not-a-key"
INSTRUCTIONS = "You are a helpful assistant."
QUESTION = "What is the forecast for Oslo?"
CHUNKS, TURNS = 1000, 6
DONE = "DONE"

Desk = Mapping[str, Sequence[str]]
"""The agents among whom a request is routed, each with its examples."""
WARM_UP = "A first request, to open the connections"
ROUTE = "Hand the request to the right agent."

STUDIO = {"Writer": "Writes and revises the draft.", "Reviewer": "Reviews the draft."}
BRIEF = "Write an advertisement for a bicycle."
MODERATE = f"Say who speaks next, Writer or Reviewer, or {DONE} once the draft is approved."

Say = Callable[[str], Awaitable[str]]
"""Sends a message, and returns the last reply."""
Stream = Callable[[str], AsyncIterator[str]]
"""Sends a message, and yields the pieces of the answer."""


class Framework(Protocol):
    """What a `with_*` module offers. Each function builds its agents once, for the server at `url`."""

    ROUTE_CALLS: int
    REVIEW_CALLS: int

    def assistant(self, url: str, crowded: bool = False, model: str = ASSISTANT) -> Callable[[], Say]:
        """One agent with `tools()`. What is returned starts a conversation, which remembers its turns.

        `crowded` says that very many will run at once.
        """

    def stored(self, url: str, file: str) -> Callable[[], Say]:
        """The same, with each conversation kept in that SQLite file. Not every framework has it."""

    def talker(self, url: str) -> Stream:
        """One agent with `tools()`, whose answer is streamed."""

    def desk(self, url: str, team: Desk) -> Stream:
        """A model picks one of the team, who answers."""

    def studio(self, url: str) -> Say:
        """Before each turn a model picks one of `STUDIO`, or ends the conversation."""


def tools() -> list[Any]:
    def make(number: int) -> Any:
        async def lookup(city: str, days: int) -> str:
            return forecast(city, days)

        lookup.__name__ = lookup.__qualname__ = f"lookup_{number}"
        lookup.__doc__ = f"Looks up the forecast for a city in source {number}."
        return lookup

    return [make(number) for number in range(10)]


def described(team: Desk) -> dict[str, str]:
    """For a framework whose agents have a description and no examples."""
    return {name: f"Takes requests such as: {'; '.join(examples)}" for name, examples in team.items()}


def forecast(city: str, days: int) -> str:
    return f"sun in {city} for {days} days"


def answer(messages: int, result: str = forecast("Oslo", 3)) -> str:
    """The assistant's reply, which shows that the tool ran and that the whole history was sent."""
    return f"After {messages} messages: {result}."


def speech(turn: int, name: str) -> str:
    """A speaker's reply, which shows that it was sent the turn before."""
    return f"[turn {turn}] This is what {name} has to say."


def instructions(name: str) -> str:
    return f"You speak as {name}."
