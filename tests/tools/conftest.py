from types import SimpleNamespace

import pytest

from kernel_app.testing import Reply


@pytest.fixture
def attempt(scripted, chat_agent):
    """Has the model call the plugin's last function with arguments as written, and approves if the run waits."""

    async def run(plugin, written="{}", **options):
        scripted.respond(
            lambda request: (
                "done" if request.messages[-1]["role"] == "tool" else Reply(calls=[(request.tools[-1], written)])
            )
        )
        session = chat_agent(plugins=[plugin]).session(**options)
        first = await session.run("go")
        waited = first.reason == "awaiting_approval"
        events = [*first.events, *((await session.approve()).events if waited else ())]
        [outcome] = [it for it in events if it.type == "tool_result"]
        offered = scripted.requests[-1].body["tools"][-1]["function"]
        return SimpleNamespace(
            waited=waited,
            result=outcome.result,
            error=outcome.error,
            logged=[it.arguments for it in events if it.type in ("tool_call", "tool_result")],
            history=scripted.requests[-1].messages[-2]["tool_calls"][0]["function"]["arguments"],
            name=offered["name"],
            description=offered.get("description", ""),
            schema=offered["parameters"],
            fields=offered["parameters"]["properties"],
            session=session,
        )

    return run
