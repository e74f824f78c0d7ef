"""Unit conversion, so that a model never does it from memory."""

import re
from contextlib import suppress
from typing import Annotated

import pint
from pydantic import Field, FiniteFloat

from kernel_app import ToolError, tool

# Pint works out any arithmetic in a unit, so only names with one-digit powers are let through.
_TERM = r"(?:[^\W\d]|[°%])[\w°]*(?:(?:\^|\*\*)-?\d)?"
_UNIT = re.compile(rf"{_TERM}(?:(?: ?[*/] ?| ){_TERM})*")

Unit = Annotated[str, Field(max_length=60), "Such as kg, mile, degF, cup, km/h or m^2."]


class UnitsPlugin:
    def __init__(self, digits: Annotated[int, Field(ge=1, le=15)] = 6) -> None:
        """`digits` is how many significant digits a result has."""
        self._digits = digits
        self._units: pint.UnitRegistry[float] = pint.UnitRegistry()

    @tool(name="Convert", idempotent=True)
    def convert(self, value: FiniteFloat, from_unit: Unit, to_unit: Unit) -> str:
        """Convert a quantity to another unit. Cups, pints and gallons are US ones, unless as in imperial_pint."""
        source, target = self._unit(from_unit), self._unit(to_unit)
        try:
            result = self._units.Quantity(value, source).to(target).magnitude
        except pint.PintError as error:
            raise ToolError(str(error)) from None
        return f"{value:.15g} {source} = {float(f'{result:.{self._digits}g}'):.15g} {target}"

    def _unit(self, name: str) -> pint.Unit:
        if _UNIT.fullmatch(name):
            with suppress(pint.PintError, ValueError, TypeError):
                return self._units.Unit(name)
        raise ToolError(f'"{name}" is not a unit that I know. Write it as in kg, degF or km/h.')
