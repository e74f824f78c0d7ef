import asyncio
import json

import numpy as np
import pytest

from kernel_app import (
    AgentGroupChat,
    ChatCompletionAgent,
    Classifier,
    ConfigError,
    Kernel,
    ModelError,
    RoundRobin,
    Team,
    hookimpl,
    load_team,
)
from kernel_app_strategies import Answered, Moderator, Router

EXAMPLES = {
    "Writer": ["Write a slogan for our new coffee", "I need an ad for these running shoes", "幫新手機寫廣告文案"],
    "Secretary": ["What meetings do I have on Monday?", "Am I busy this afternoon?", "明天有什麼會議"],
}


@pytest.fixture
def office(chat_agent, scripted):
    scripted.respond(lambda request: "Secretary" if request.choices else "Here you are.")

    def make(**options):
        members = [chat_agent(name, examples=texts) for name, texts in EXAMPLES.items()]
        router = Router(**{"embeddings": False, **options})
        chat = {"agents": members, "selection_strategy": router, "termination_strategy": Answered()}
        if "otherwise" not in options:
            router.otherwise.kernel = members[0].kernel
        return AgentGroupChat(**chat)

    return make


async def choices(chat, request):
    return [(event.agent, event.by) async for event in chat.session().stream(request) if event.type == "selected"]


@pytest.mark.parametrize(
    ("request_", "agent"),
    [
        ("Write a slogan for a tea", "Writer"),
        ("What meetings do I have today?", "Secretary"),
        ("今天有什麼會議", "Secretary"),
    ],
)
async def test_a_request_like_the_examples_is_routed_with_no_model_call(office, scripted, request_, agent):
    assert await choices(office(), request_) == [(agent, "router")]
    assert len(scripted.requests) == 1


@pytest.mark.parametrize(
    "request_", ["Who won the cup?", "And on Friday?", "Write a slogan about Monday meetings", "?"]
)
async def test_an_unlike_or_mixed_request_goes_to_the_prompt_selection(office, request_):
    assert await choices(office(), request_) == [("Secretary", "prompt")]


async def test_agents_without_examples_leave_everything_to_otherwise(chat_agent, scripted):
    scripted.play("Hello.")
    router = Router(otherwise=RoundRobin())
    chat = AgentGroupChat(
        [chat_agent("A"), chat_agent("B")], selection_strategy=router, termination_strategy=Answered()
    )
    assert await choices(chat, "Hello") == [("A", "round_robin")]


async def test_later_turns_belong_to_otherwise_which_may_end_the_chat(team_file, scripted):
    scripted.play("Tea. Calm.", "DONE")
    text = """
        agents:
          Team:
            type: group_chat
            members: [Writer, Secretary]
            max_iterations: 1
            selection: {type: router, embeddings: false, otherwise: {type: moderator}}
          Writer: {examples: [Write a slogan for coffee, Write an ad for shoes]}
          Secretary: {examples: [What meetings do I have?, Am I busy today?]}
    """
    async with load_team(team_file(text), model="scripted", base_url=scripted.url) as team:
        assert isinstance(team.root.selection_strategy.otherwise, Moderator)
        result = await team.session().run("Write a slogan for tea")
    assert (result.text, result.reason, result.usage.model_calls) == ("Tea. Calm.", "completed", 2)


async def test_it_works_without_the_local_extra_unless_an_embedding_model_is_named(office, monkeypatch, caplog):
    monkeypatch.setattr("kernel_app_plugins.local.server.find_spec", lambda name: None)
    assert await choices(office(embeddings=True), "Write a slogan for a tea") == [("Writer", "router")]
    assert not caplog.records
    with pytest.raises(ConfigError, match="local"):
        await choices(office(embeddings="owner/model"), "Write a slogan for a tea")


async def test_a_failed_download_is_tried_and_reported_once_for_all_sessions(office, monkeypatch, caplog):
    async def offline(self, texts):
        await asyncio.sleep(0)
        raise ModelError("offline")

    monkeypatch.setattr("kernel_app_plugins.local.embedder.LocalEmbedder.embed", offline)
    chat = office(embeddings=True)
    routes = await asyncio.gather(*(choices(chat, "Write a slogan for a tea") for _ in range(3)))
    assert routes == [[("Writer", "router")]] * 3
    assert caplog.messages == ["Comparing words alone, and not meaning: offline"]


async def test_examples_that_contradict_each_other_make_it_unsure_even_of_a_close_match(scripted):
    scripted.respond(lambda request: "Done.")
    topics = ["invoice", "refund", "parcel", "password", "warranty", "discount", "account", "receipt"]
    given = {"A": [f"{it} question" for it in topics], "B": [f"{it} question please" for it in topics]}
    given["A"][::2], given["B"][::2] = given["B"][::2], given["A"][::2]
    members = [ChatCompletionAgent(name=it, examples=texts, service=scripted.service()) for it, texts in given.items()]
    router = Router(otherwise=RoundRobin(), embeddings=False)
    chat = AgentGroupChat(members, selection_strategy=router, termination_strategy=Answered())
    assert await choices(chat, "refund question") == [("A", "round_robin")]


def test_wording_alone_routes_most_chinese_and_japanese_requests_rightly(shared_data):
    rows = [json.loads(line) for line in (shared_data / "routing-xsid/examples.jsonl").read_text("utf-8").splitlines()]
    held_out = [row for row in rows[::5] if row["lang"] != "en"]
    known = [row for row in rows if row not in held_out]
    classifier = Classifier([row["text"] for row in known], [row["agent"] for row in known], None, 0.97)
    sure = [it.label == row["agent"] for row in held_out if (it := classifier.guess(row["text"], None)).sure]
    assert len(sure) >= 0.7 * len(held_out)
    assert sum(sure) >= 0.97 * len(sure)


@pytest.mark.real_model
async def test_embeddings_route_a_request_that_shares_no_words_with_the_examples(office):
    chat = office(embeddings=True)
    assert await choices(chat, "月曜日の会議は何ですか") == [("Secretary", "router")]
    assert await choices(chat, "How far away is the moon?") == [("Secretary", "prompt")]


@pytest.mark.parametrize(("named", "model"), [("mine", "usual"), ("mine:large", "large")])
async def test_a_packages_embedder_can_be_named(office, named, model):
    used = set()

    class Mine:
        def __init__(self, name: str = "usual"):
            self.name = name

        async def embed(self, texts):
            used.add(self.name)
            return np.array([[1.0, 0.0] if text in EXAMPLES["Writer"] else [0.0, 1.0] for text in texts])

    class Hooks:
        @hookimpl
        def register_embedders(self, register):
            register(Mine, "mine")

    (kernel := Kernel()).registry.add(Hooks())
    assert await choices(Team(office(embeddings=named), kernel=kernel), "Am I busy today?") == [("Secretary", "router")]
    assert used == {model}


def test_a_request_like_nothing_is_guessed_to_be_the_catch_alls_but_never_surely():
    things = ["red", "old", "big", "new", "cheap", "spare"]
    examples = {f"{verb} the {it} one": verb for verb in ("order", "return") for it in things}
    examples |= dict.fromkeys(["who won", "moon distance", "sing", "tell jokes", "capital of Peru"], "other")
    guess = Classifier([*examples], [*examples.values()]).guess("And the zebras?")
    assert (guess.label, guess.sure) == ("other", False)


@pytest.mark.parametrize("given", [([], []), (["a", "b"], ["A"]), (["a"], ["A"], np.eye(2))])
def test_a_classifier_refuses_examples_that_do_not_match_up(given):
    with pytest.raises(ConfigError, match="as many labels"):
        Classifier(*given)
