"""Python values as JSON data, the only kind that a log or a model can hold."""

from typing import Any

import orjson
from pydantic_core import to_json

from kernel_app.models.messages import well_formed


def jsonable(value: Any) -> Any:
    """A copy of the value as it would come back from the store. Raises `ValueError` if it has no JSON form."""
    if isinstance(value, str):
        return well_formed(value)
    return orjson.loads(to_json(value, inf_nan_mode="strings"))
