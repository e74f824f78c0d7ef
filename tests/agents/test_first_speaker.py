import asyncio
import json

import numpy as np
import pytest

from kernel_app import AgentGroupChat, ChatCompletionAgent, Kernel, Team, hookimpl
from kernel_app.agents.speculation.first_speaker import FirstSpeaker
from kernel_app_plugins.local.embedder import LocalEmbedder
from kernel_app_strategies import Answered, Moderator, Router

DESCRIPTIONS = {
    "Writer": "Writes advertising copy and slogans. 撰寫廣告文案。キャッチコピーを書く。",
    "Secretary": "Looks up the schedule and meetings. 查詢行程、會議。予定を調べる。",
    "TaxAdviser": "",
}
ON_DISK = LocalEmbedder.on_disk
"""The real one, which the tests otherwise do without."""


class Meanings:
    """Knows that a dentist is a matter of meetings."""

    on_disk = True

    def __init__(self):
        self.texts, self.gate = [], asyncio.Event()
        self.gate.set()

    async def embed(self, texts):
        self.texts += texts
        await self.gate.wait()
        return np.array([[1.0, 0.0] if "dentist" in it or "meetings" in it else [0.0, 1.0] for it in texts])


@pytest.fixture
def model():
    return Meanings()


@pytest.fixture
async def kernel(model):
    class Hooks:
        @hookimpl
        def register_embedders(self, register):
            register(lambda: model, "meanings")

    async with Kernel() as kernel:
        kernel.registry.add(Hooks())
        yield kernel


@pytest.fixture
def guesser():
    return FirstSpeaker([ChatCompletionAgent(name=name, description=about) for name, about in DESCRIPTIONS.items()])


async def start_learning(guesser, embedder):
    guesser.note("A slogan, please", "Writer")
    await guesser.guess("Hm?", embedder)


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        ("Is the meeting on my schedule?", "Secretary"),
        ("明天有什麼會議", "Secretary"),
        ("明日の予定は何ですか", "Secretary"),
        ("幫我寫廣告", "Writer"),
        ("How much tax do I owe?", "TaxAdviser"),
    ],
)
async def test_it_guesses_from_names_and_descriptions(guesser, request_, name):
    assert await guesser.guess(request_, None) == name


async def test_it_learns_from_decisions(guesser):
    assert await guesser.guess("When is the dentist?", None) != "TaxAdviser"
    for day in ("Monday", "Tuesday", "Friday"):
        guesser.note(f"Pay the dentist on {day}", "TaxAdviser")
    await guesser.guess("Hm?", None)
    await guesser.learning
    assert await guesser.guess("When is the dentist?", None) == "TaxAdviser"


async def test_meaning_settles_a_doubt_and_a_slow_model_is_not_waited_for(guesser, kernel, model, monkeypatch):
    await start_learning(guesser, embedder := kernel.embedder("meanings"))
    await guesser.learning
    with monkeypatch.context() as patch:
        patch.setattr("kernel_app.agents.speculation.first_speaker._EMBEDDING_SECONDS", 10)
        assert await guesser.guess("dentist", embedder) == "Secretary"
    model.gate.clear()
    model.texts.clear()
    assert await asyncio.gather(*(guesser.guess("dentist", embedder) for _ in range(3))) == ["Writer"] * 3
    assert model.texts == ["dentist"]


async def test_no_model_is_started_for_a_first_request_or_fetched_for_a_guess(guesser, kernel, model):
    await guesser.guess("Hm?", embedder := kernel.embedder("meanings"))
    model.on_disk = False
    await start_learning(guesser, embedder)
    await guesser.learning
    assert model.texts == []


def test_the_local_model_is_not_on_disk_until_it_is_cached(monkeypatch, tmp_path):
    pytest.importorskip("xllamacpp")
    monkeypatch.setattr(LocalEmbedder, "on_disk", ON_DISK)
    monkeypatch.setenv("KERNEL_APP_CACHE", str(tmp_path))
    assert not LocalEmbedder("owner/model").on_disk
    (folder := tmp_path / "models/owner--model").mkdir(parents=True)
    (folder / "model.gguf").touch()
    assert LocalEmbedder("owner/model").on_disk


async def test_closing_ends_the_learning(guesser, kernel, model):
    model.gate.clear()
    await start_learning(guesser, kernel.embedder("meanings"))
    await kernel.aclose()
    assert guesser.learning.cancelled()


async def test_a_router_that_compares_wording_alone_keeps_the_guess_to_wording(scripted, chat_agent, monkeypatch):
    asked = []
    monkeypatch.setattr(LocalEmbedder, "on_disk", property(asked.append))
    scripted.respond(lambda request: "Writer")
    members = [chat_agent(name, description=about) for name, about in DESCRIPTIONS.items()]
    for selection, uses_the_model in [(Router(embeddings=False), False), (Moderator(), True)]:
        async with Team(AgentGroupChat(members, Answered(), selection, speculate=True)) as team:
            await team.run("Hm?")
            await team.run("Eh?")
        assert bool(asked) == uses_the_model


@pytest.mark.parametrize(("name", "share"), [("routing-clinc", 0.68), ("routing-xsid", 0.9)])
async def test_wording_alone_guesses_most_public_requests(shared_data, name, share):
    examples, requests = (
        [json.loads(line) for line in (shared_data / name / file).read_text("utf-8").splitlines()]
        for file in ("examples.jsonl", "test.jsonl")
    )
    names = dict.fromkeys(row["agent"] for row in examples)
    guesser = FirstSpeaker(
        [ChatCompletionAgent(name=it, examples=[row["text"] for row in examples if row["agent"] == it]) for it in names]
    )
    assert np.mean([await guesser.guess(row["text"], None) == row["agent"] for row in requests]) >= share
