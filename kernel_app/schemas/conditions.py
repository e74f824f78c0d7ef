"""The one grammar of conditions, which `until`, `cases` and `approve` share."""

import math
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from kernel_app.errors import ConfigError, refuse_unknown
from kernel_app.schemas.wording import bare, means, plain, yes_or_no
from kernel_app.values import as_text


class Condition(BaseModel):
    """A value `equals` another, or is `at_least` or `at_most` a number. With none of these, it is true."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    equals: Any = None
    at_least: float | None = None
    at_most: float | None = None

    def holds(self, value: Any) -> bool:
        """Raises `ValueError` if a number is needed and the value is none."""
        if self.at_least is not None or self.at_most is not None:
            if (number := _number(value)) is None:
                raise ValueError(value)
            too_low = self.at_least is not None and number < self.at_least
            return not too_low and (self.at_most is None or number <= self.at_most)
        if "equals" in self.model_fields_set:
            same_number = type(self.equals) in (int, float) and _number(value) == self.equals
            return same_number or bool(value == self.equals) or means(as_text(value), as_text(self.equals))
        text = as_text(value)
        return bool(value and plain(text)) and _number(value) != 0 and yes_or_no(text) is not False

    def about(self, subject: str) -> str:
        """The condition in words, such as "review.score is at least 7"."""
        limits = {"at least": self.at_least, "at most": self.at_most}
        bounds = " and ".join(f"{words} {limit:.15g}" for words, limit in limits.items() if limit is not None)
        return f"{subject} is {bounds or (as_text(self.equals) if 'equals' in self.model_fields_set else 'true')}"

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):  # A condition on the state takes `key` for `state` too.
            refuse_unknown("key", [it for it in given if it != "key"], cls.model_fields)
        return given

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if "equals" in (given := self.model_fields_set) and (bounds := sorted(given & {"at_least", "at_most"})):
            raise ConfigError(f"give equals or {bounds[0]}, not both")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ConfigError("at_least is more than at_most, so this can never hold")
        return self


def _number(value: Any) -> float | None:
    """Models reply in text, and a `Decimal` is logged as text, so `"100.00"` is a number too."""
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return _number(kind(bare(value)))
    return value if isinstance(value, int) or (isinstance(value, float) and not math.isnan(value)) else None
