import threading

import pytest

from kernel_app import AgentGroupChat, Kernel, Team
from kernel_app.testing import Reply, ScriptedServer, call
from kernel_app_strategies import Answered, KernelFunctionSelectionStrategy, KernelFunctionTerminationStrategy


@pytest.fixture
def office(chat_agent):
    def make(termination=None, **secretary):
        members = [
            chat_agent("Writer", description="Writes slogans."),
            chat_agent("Secretary", examples=["my schedule"], **secretary),
        ]
        return AgentGroupChat(members, termination or Answered(), KernelFunctionSelectionStrategy(), speculate=True)

    return make


def discarded(result):
    return [event.agent for event in result.events if event.type == "model_call" and event.outcome == "discarded"]


async def test_a_right_guess_is_asked_while_the_selector_decides(scripted, office):
    both = threading.Barrier(2, timeout=10)
    scripted.respond(lambda request: both.wait() * "" + ("Secretary" if request.choices else "Free all day."))
    events = [event async for event in office().session().stream("What is on my schedule?")]
    kinds = [event.type for event in events]
    assert kinds.index("selected") < kinds.index("text_delta")
    assert (events[-2].type, events[-1].usage.model_calls) == ("judged", 2)


async def test_a_wrong_guess_is_counted_and_never_shown_or_executed(scripted, office):
    ran = []

    def cancel_all():
        ran.append(True)

    answers = {"You are Writer.": "A slogan.", "You are Secretary.": call("cancel_all")}
    scripted.respond(lambda request: Reply("Writer", delay=0.1) if request.choices else answers[request.system])
    result = await office(plugins=[cancel_all]).session().run("my schedule")
    assert (result.text, result.usage.model_calls, discarded(result), ran) == ("A slogan.", 3, ["Secretary"], [])
    assert "cancel_all" not in repr(result.events)


async def test_judge_selector_and_next_speaker_are_asked_at_once(scripted, office):
    all_three = threading.Barrier(3, timeout=10)

    @scripted.respond
    def answer(request):
        if "first draft" in request.text and "second" not in request.text:
            all_three.wait()
        if "yes" in request.choices:
            return "yes" if "second" in request.text else "no"
        if request.choices:
            return "Secretary" if "first draft" in request.text else "Writer"
        return "first draft" if request.system == "You are Writer." else "second"

    result = await office(KernelFunctionTerminationStrategy()).session().run("a slogan")
    assert [message.content for message in result.messages] == ["first draft", "second"]


async def test_guessing_stops_where_it_keeps_failing(scripted, office, monkeypatch):
    async def always_the_writer(self, request, embedder):
        return "Writer"

    monkeypatch.setattr("kernel_app.agents.speculation.first_speaker.FirstSpeaker.guess", always_the_writer)
    scripted.respond(lambda request: "Secretary" if request.choices else "ok")
    team = Team(office())
    assert [len(discarded(await team.run("Hello"))) for _ in range(8)] == [1] * 5 + [0] * 3


async def test_a_transfers_target_is_asked_while_the_coordinator_decides(scripted, chat_agent):
    both = threading.Barrier(2, timeout=10)

    @scripted.respond
    def answer(request):
        both.wait()
        return call("transfer_to_agent", agent_name="Tech") if request.system == "You are Desk." else "Reboot."

    specialists = [chat_agent("Sales", description="Prices."), chat_agent("Tech", description="Broken printers.")]
    result = await chat_agent("Desk", sub_agents=specialists, speculate=True).session().run("My printer is broken")
    assert (result.text, result.usage.model_calls) == ("Reboot.", 2)


async def test_nothing_is_guessed_on_another_server(scripted, office):
    scripted.respond(lambda request: Reply("Writer", delay=0.05))
    with ScriptedServer() as other:
        await office(service=other.service()).session().run("my schedule")
        assert other.requests == []


@pytest.mark.parametrize("kind", ["model_call", "prompt_rendering"])
async def test_nothing_is_guessed_under_a_filter(scripted, office, kind):
    async def watch(context, next):
        await next(context)

    kernel = Kernel()
    kernel.add_filter(kind, watch)
    scripted.respond(lambda request: "Writer")
    assert (await Team(office(), kernel=kernel).run("my schedule")).usage.model_calls == 2


async def test_nothing_is_guessed_on_a_model_that_serves_one_request_at_a_time(scripted, office, monkeypatch):
    monkeypatch.setattr(type(scripted.service()), "speculative", False)
    scripted.respond(lambda request: "Writer")
    assert (await office().session().run("my schedule")).usage.model_calls == 2
