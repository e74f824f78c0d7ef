import json
import socket
import threading

import pytest
import uvicorn
from mcp.server.fastmcp import FastMCP

from kernel_app import load_team
from kernel_app.testing import call


@pytest.fixture
async def team_with(team_file, scripted):
    teams = []

    def load(**servers):
        plugins = {name: {"type": "mcp", **settings} for name, settings in servers.items()}
        text = json.dumps({"plugins": plugins, "agents": {"A": {"plugins": list(plugins)}}})
        teams.append(load_team(team_file(text), "scripted", scripted.url))
        return teams[-1]

    yield load
    for team in teams:
        await team.aclose()


@pytest.fixture
def use(scripted):
    """Has the model call a function, and gives the result's event."""

    async def run(team, function, **arguments):
        scripted.play(call(function, **arguments), "Done.")
        return next(it for it in [it async for it in team.session().stream("Go.")] if it.type == "tool_result")

    return run


@pytest.fixture
def app():
    """The official server, for a test to give tools to. It listens at `url`."""
    app = FastMCP("shop", log_level="CRITICAL")
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = uvicorn.Server(
            uvicorn.Config(app.streamable_http_app(), log_config=None, ws="none", timeout_graceful_shutdown=0)
        )
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        app.url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        yield app
        server.should_exit = True
        thread.join()
