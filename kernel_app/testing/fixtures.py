"""The pytest plugin. It is loaded by every test run in the environment, so it imports little."""

import re
import zlib
from collections.abc import Generator, Iterator
from typing import get_args

import pytest

from kernel_app.testing.recording import Mode, Recording
from kernel_app.testing.server import ScriptedServer

_PASSED = pytest.StashKey[bool]()


@pytest.fixture
def scripted() -> Iterator[ScriptedServer]:
    """A scripted model. The test fails if it was sent a request that a strict server would refuse."""
    with ScriptedServer() as server:
        yield server
    assert not server.faults, f"invalid requests were sent: {server.faults}"


@pytest.fixture
def recording(request: pytest.FixtureRequest) -> Iterator[Recording]:
    """Records the test's model calls to `recordings/` beside it if it passes, and replays them from then on."""
    test = request.node.nodeid.partition("::")[2]
    name = re.sub(r"[^a-z0-9_]+", "-", test.lower())[:100].strip("-")
    if name != test:  # Two parameters must not share a file, on any file system.
        name += f"-{zlib.crc32(test.encode()):08x}"
    path = request.path.parent / "recordings" / request.path.stem / f"{name}.json"
    yield (made := Recording(path, request.config.getoption("--kernel-app-record")))
    made.close(failed=not request.node.stash.get(_PASSED, False))


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "which recordings to make with a real model: missing (the default), all or none"
    parser.getgroup("kernel-app").addoption(
        "--kernel-app-record", choices=get_args(Mode), default="missing", help=about
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    item.stash[_PASSED] = True
