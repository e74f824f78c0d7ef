"""Python values as JSON data, the only kind that a log or a model can hold."""

from typing import Any

from pydantic_core import from_json, to_json

from kernel_app.models.messages import well_formed


def jsonable(value: Any) -> Any:
    """A copy of the value as it would come back from the store. Raises `ValueError` if it has no JSON form."""
    if isinstance(value, str):
        return well_formed(value)
    return from_json(to_json(value, inf_nan_mode="strings"))
