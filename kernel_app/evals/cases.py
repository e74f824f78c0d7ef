"""A request, and what a team is expected to do with it."""

import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import from_json

MAX_CALLS = 128
EXPECTATIONS = ("agent", "function", "calls", "state", "contains", "matches", "avoids", "returns")


class _Cells(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @field_validator("arguments", "calls", "state", "given", mode="before", check_fields=False)
    @classmethod
    def _from_cell(cls, given: Any) -> Any:
        """A table's cell holds these as JSON."""
        try:
            return from_json(given) if isinstance(given, str) else given
        except ValueError as error:
            raise ValueError(f"it must be JSON ({error})") from None


class ExpectedCall(_Cells):
    """`function` is `Plugin.Function`, or the function's name alone. Arguments that are not listed may be anything."""

    model_config = ConfigDict(extra="forbid")

    function: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class Case(_Cells):
    """One request. It passes if the run does not fail and all that is given here holds."""

    text: str
    conversation: str | None = None
    """Cases with the same value are the turns of one session, in order. Any other case has a session of its own."""
    agent: str | None = None
    """Who should get the request."""
    function: str | None = None
    """A function that should be called, with `arguments`."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    calls: list[ExpectedCall] | None = Field(default=None, max_length=MAX_CALLS)
    """All the calls that should be made, in any order. Empty means that nothing should be called."""
    state: dict[str, Any] = Field(default_factory=dict)
    """Values that the state should end with. A key may reach into a value: `review.score`."""
    contains: list[str] = Field(default_factory=list)
    """Text that the last reply should hold, in any letter case."""
    matches: list[str] = Field(default_factory=list)
    """Regular expressions that should each be found in the last reply."""
    avoids: list[str] = Field(default_factory=list)
    """Regular expressions that should be found in no reply of this turn."""
    returns: list[str] = Field(default_factory=list)
    """Text that the results of this turn's calls should hold."""
    given: dict[str, Any] = Field(default_factory=dict)
    """State to start with."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """A file's other columns."""
    place: str = ""
    """`file:line`."""

    @property
    def expects(self) -> bool:
        """True if the case has anything to check."""
        return any(getattr(self, name) for name in EXPECTATIONS) or self.calls is not None

    def column(self, name: str) -> Any:
        """The value under that heading, in any letter case."""
        columns = {**self.extra, "agent": self.agent, "function": self.function, "conversation": self.conversation}
        return next((value for key, value in columns.items() if key.casefold() == name.casefold()), None)

    @field_validator("text", "agent", "function", "conversation")
    @classmethod
    def _trimmed(cls, given: str | None) -> str | None:
        return given and given.strip()

    @field_validator("contains", "matches", "avoids", "returns", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        if isinstance(given, str) and re.match(r'\s*\[\s*"', given):
            return from_json(given)
        return given if isinstance(given, list | tuple) else [given.strip() if isinstance(given, str) else given]

    @field_validator("matches", "avoids")
    @classmethod
    def _patterns(cls, given: list[str]) -> list[str]:
        for pattern in given:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f'"{pattern}" is not a regular expression ({error})') from None
        return given

    @model_validator(mode="after")
    def _arguments_have_a_function(self) -> Self:
        if self.arguments and not self.function:
            raise ValueError('"arguments" needs a "function"')
        return self
