"""What every framework is given. It is imported in each one's own environment, so it needs the standard library alone.

The mock tells from a request's model name what part to play.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol

ASSISTANT, TALKER, SPEAKER, DECIDER, JUDGE = "assistant", "talker", "speaker", "decider", "judge"
RESPONDER = "responder"
"""The assistant, asked through the Responses API."""
KEY = "not-a-key"
INSTRUCTIONS = "You are a helpful assistant."
QUESTION = "What is the forecast for Oslo?"
CHUNKS, TURNS = 1000, 6
DONE = "DONE"

DESK = {
    "Copywriter": "Writes advertising copy, slogans and taglines.",
    "Secretary": "Looks up the schedule, meetings, dates and times.",
    "Accountant": "Handles invoices, expenses and payments.",
}
ROUTES = {
    "Write a slogan for our tea": "Copywriter",
    "Which meetings do I have on Friday?": "Secretary",
    "Has the printer's invoice been paid?": "Accountant",
    "I need a tagline for the spring sale": "Copywriter",
    "What time is the dentist?": "Secretary",
    "File my taxi expenses": "Accountant",
    "Am I free tomorrow?": "Secretary",
    "How much do we owe the caterer?": "Accountant",
}
"""The last two share no word with a description, so a guess from the words has nothing to go on."""
WARM_UP = "Hello there"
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

    def desk(self, url: str) -> Stream:
        """A model picks one of `DESK`, who answers."""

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
