import json
import subprocess
import sys

import pytest

from kernel_app import LoopAgent, ModelError, Team, Tool, load_team
from kernel_app.search.functions import FunctionIndex
from kernel_app.testing import Reply, call

VERBS = ["create", "delete", "list", "update", "archive", "export", "approve", "copy", "merge", "print"]
KINDS = ["invoice", "parcel", "ticket", "coupon", "customer", "refund", "webhook", "label", "branch", "device"]
NAMES = [f"{verb}_{age}_{kind}" for verb in VERBS for age in ("draft", "open", "old", "test") for kind in KINDS]


RAN = []


@pytest.fixture
def ran():
    RAN.clear()
    return RAN


@pytest.fixture(scope="module")
def tools():
    def make(name):
        async def body(arguments, run):
            RAN.append(name)
            return "done"

        about = f"Use this to {name.replace('_', ' ')}."
        return Tool.from_schema(name, about, {"properties": {"id": {"type": "string"}}}, body)

    return [make(name) for name in NAMES]


def offers(events):
    return [it.functions for it in events if it.type == "tools_offered"]


async def test_a_request_carries_the_few_that_fit(chat_agent, scripted, tools):
    scripted.respond(lambda request: "Done.")
    result = await Team(chat_agent(tools=tools)).run("Please archive my old invoices")
    await Team(chat_agent(tools=tools, max_tools=400)).run("Please archive my old invoices")
    few, every = scripted.requests
    assert few.tools[:2] == ["find_tools", "archive_old_invoice"]
    assert offers(result.events) == [tuple(few.tools[1:])]
    assert every.tools == NAMES
    assert len(json.dumps(few.body["tools"])) < 0.06 * len(json.dumps(every.body["tools"]))


async def test_up_to_the_limit_all_are_offered_and_nothing_is_logged(chat_agent, scripted, tools):
    scripted.play("Done.")
    result = await Team(chat_agent(tools=tools[:64])).run("Hello")
    assert (scripted.requests[0].tools, offers(result.events)) == (NAMES[:64], [])


def test_a_small_team_does_not_import_search(scripted):
    scripted.play("Done.")
    code = f"""if True:
        import sys, kernel_app as k
        service = k.OpenAIChatService("scripted", base_url={scripted.url!r})
        k.Team(k.ChatCompletionAgent(name="A", service=service, ask_user=True)).run_sync("Hello")
        print([name for name in sys.modules if name.startswith(("kernel_app.search", "pypdfium2"))])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_what_find_tools_finds_is_added_at_the_end(chat_agent, scripted, tools, ran):
    scripted.play(call("find_tools", query="merge test branch"), call("merge_test_branch"), "Done.")
    await Team(chat_agent(tools=tools)).run("Print the open ticket")
    first, second, third = (it.tools for it in scripted.requests)
    assert scripted.requests[1].last.startswith("merge_test_branch: Use this to merge test branch.\n")
    assert "merge_test_branch" not in first
    assert second[: len(first) + 1] == [*first, "merge_test_branch"]
    assert (third, ran) == (second, ["merge_test_branch"])


async def test_any_given_function_can_be_called_and_then_stays_on_offer(chat_agent, scripted, tools, ran):
    scripted.play(call("copy_old_device"), "Done.", "Done.", "Done.")
    session = Team(chat_agent(tools=tools)).session()
    for request in ("Print the open ticket", "Export a draft coupon", "List test webhooks"):
        await session.run(request)
    assert ran == ["copy_old_device"]
    assert ["copy_old_device" in it.tools for it in scripted.requests] == [False, True, True, True]
    assert max(len(it.tools) for it in scripted.requests) <= 21


async def test_no_other_is_found_or_called_and_the_error_is_short(chat_agent, scripted, tools, ran):
    scripted.play(call("find_tools", query="print test device"), call("print_test_device"), "No.")
    await Team(chat_agent(tools=tools[:-1], sub_agents=[chat_agent("B", tools=tools)])).run("Hello")
    assert "print_test_device" not in scripted.requests[1].last
    error = scripted.requests[2].last
    assert error.startswith('Error: There is no function "print_test_device". You can call: print_')
    assert "find_tools" in error and len(error) < 300 and not ran


async def test_a_follow_up_keeps_the_offer_as_it_is(chat_agent, scripted, tools):
    scripted.play("Shall I delete the draft coupon?", "Done.")
    session = Team(chat_agent(tools=tools)).session()
    await session.run("Delete the draft coupon")
    await session.run("Yes, go ahead")
    assert scripted.requests[0].tools == scripted.requests[1].tools


async def test_what_another_agent_said_and_what_the_instructions_name_are_offered(chat_agent, scripted, tools):
    scripted.play("Someone should export the old labels.", "Done.")
    second = chat_agent("B", tools=tools, instructions="End with approve_test_refund.")
    await Team(LoopAgent(name="Loop", sub_agents=[chat_agent(), second], max_iterations=1)).run("Go")
    assert {"export_old_label", "approve_test_refund", "exit_loop"} <= {*scripted.requests[1].tools}


async def test_the_functions_that_steer_are_always_offered_within_the_limit(chat_agent, scripted, tools):
    scripted.play("Done.")
    await Team(chat_agent(tools=tools, max_tools=8, ask_user=True, sub_agents=[chat_agent("B")])).run("Copy a label")
    assert scripted.requests[0].tools[:3] == ["transfer_to_agent", "ask_user", "find_tools"]
    assert len(scripted.requests[0].tools) == 8


async def test_looking_for_a_function_is_not_the_required_call(chat_agent, scripted, tools, ran):
    scripted.play(call("find_tools", query="label"), "I would rather not.", call("copy_old_label"), "Done.")
    await Team(chat_agent(tools=tools, tool_choice="required")).run("Hello")
    assert ran == ["copy_old_label"]
    assert len(scripted.requests[2].last) < 300


@pytest.mark.parametrize("stop", ["failure", "approval"])
async def test_a_resumed_run_offers_the_same(chat_agent, scripted, tools, monkeypatch, stop):
    refused = Reply("No.", status=400)
    finding = call("find_tools", query="merge test branch")
    scripted.play(*([refused] if stop == "failure" else [finding, call("merge_test_branch")]), "Done.")
    session = Team(chat_agent(tools=tools, approve=["merge_test_branch"])).session()
    try:
        await session.run("Print the open ticket")
    except ModelError:
        assert stop == "failure"
    logged = offers(session.events)

    async def ranks_otherwise(*arguments):
        return ["copy_old_device"]

    monkeypatch.setattr(FunctionIndex, "search", ranks_otherwise)
    assert (await (session.resume() if stop == "failure" else session.approve())).text == "Done."
    assert scripted.requests[-1].tools == scripted.requests[-2].tools
    assert offers(session.events) == logged


async def test_a_retried_turn_offers_the_same(chat_agent, scripted, tools):
    scripted.play(call("find_tools", query="merge"), Reply("No.", status=400), "Done.")
    result = await Team(chat_agent(tools=tools, retry={"times": 1, "backoff": 0})).run("Print the open ticket")
    assert scripted.requests[2].tools == scripted.requests[1].tools
    assert len(offers(result.events)) == 2


async def test_meaning_chooses_too_and_its_vectors_are_kept(chat_agent, scripted, tools, kernel, embedded):
    scripted.respond(lambda request: "Done.")
    for _ in range(2):
        embedded.clear()
        await Team(chat_agent(tools=tools, tool_embeddings="topics"), kernel=kernel).run("我要退款")
        assert {name.rpartition("_")[2] for name in scripted.requests[-1].tools[1:]} == {"refund"}
    assert len(embedded) < 5


async def test_a_cache_that_cannot_be_written_is_done_without(chat_agent, scripted, tools, kernel, cache):
    (cache / "search").write_text("in the way")
    scripted.play("Done.")
    await Team(chat_agent(tools=tools, tool_embeddings="topics"), kernel=kernel).run("我要退款")
    assert "create_draft_refund" in scripted.requests[0].tools


async def test_a_team_file_sets_the_limit(scripted, team_file, tmp_path):
    (tmp_path / "shop.py").write_text("".join(f"def {name}() -> str: ...\n" for name in NAMES[:10]))
    scripted.play("Done.")
    file = team_file("agents: {A: {plugins: [shop.py], max_tools: 4, tool_embeddings: false}}")
    async with load_team(file, "scripted", scripted.url) as team:
        await team.run("A coupon, please")
    assert scripted.requests[0].tools == ["find_tools", "shop-create_draft_coupon"]
