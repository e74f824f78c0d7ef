import base64

import pytest

from tests.store.fixtures import postgres_url, spawn, sqlite_url, teams, url

__all__ = ["postgres_url", "spawn", "sqlite_url", "teams", "url"]


@pytest.fixture
def png():
    return base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    )
