"""The pytest plugin. It is loaded by every test run in the environment, so it imports little."""

from collections.abc import Iterator

import pytest

from kernel_app.testing.server import ScriptedServer


@pytest.fixture
def scripted() -> Iterator[ScriptedServer]:
    """A scripted model. The test fails if it was sent a request that a strict server would refuse."""
    with ScriptedServer() as server:
        yield server
    assert not server.faults, f"invalid requests were sent: {server.faults}"
