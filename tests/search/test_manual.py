"""The examples of docs/search.md, which need a folder of articles and a server of embeddings."""

import re
import runpy
from pathlib import Path

import pytest
from openai.types import CreateEmbeddingResponse

from kernel_app.testing import call

PAGE = (Path(__file__).parents[2] / "docs/search.md").read_text("utf-8")


def block(language, holding):
    [code] = [it for it in re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.S | re.M) if holding in it]
    return code


@pytest.fixture
def run_example(tmp_path, monkeypatch, scripted):
    (tmp_path / "articles").mkdir()
    (tmp_path / "articles/refunds.md").write_text(
        "# Refunds\n\nFive days.\n\n## Gift cards\n\nA gift card cannot be exchanged."
    )
    (tmp_path / "articles/prices.xlsx").touch()
    monkeypatch.chdir(tmp_path)
    for name, value in {"BASE_URL": scripted.url, "API_KEY": "key", "CHAT_MODEL_ID": "scripted"}.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)

    def run(holding):
        (tmp_path / "example.py").write_text(block("python", holding), "utf-8")
        runpy.run_path("example.py")

    return run


def test_the_command_and_the_script_print_what_the_page_shows(run_example, team_file, command, capsys):
    shown = block("text", "[1]")
    team_file(block("yaml", "knowledge"))
    assert command("call", "Help.Search", "query=gift card", "--team", "team.yaml").out == shown
    run_example("KnowledgePlugin")
    assert capsys.readouterr().out.endswith(shown)


def test_a_vector_stores_search_function_is_a_plugin(run_example, scripted, monkeypatch):
    async def embeddings(self, input, **settings):
        rows = [[1.0, 0.1] if "refund" in text else [0.1, 1.0] for text in input]
        data = [{"embedding": row * 768, "index": at, "object": "embedding"} for at, row in enumerate(rows)]
        return CreateEmbeddingResponse(
            data=data, model="m", object="list", usage={"prompt_tokens": 1, "total_tokens": 1}
        )

    monkeypatch.setattr("openai.resources.embeddings.AsyncEmbeddings.create", embeddings)
    scripted.play(call("search_articles", query="refund", top=1), "Five days.")
    run_example("InMemoryCollection")
    assert scripted.requests[1].last == '["refunds.md: A refund takes five days."]'


def test_texts_are_ranked(run_example):
    run_example("rank(")
