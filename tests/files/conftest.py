import base64

import pytest

from tests.store.fixtures import postgres_url, sqlite_url, url

__all__ = ["postgres_url", "sqlite_url", "url"]


@pytest.fixture
def png():
    return base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    )
