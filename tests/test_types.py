"""The manual's examples, and what it promises of types, under both type checkers."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SOURCES = os.pathsep.join(str(ROOT / it) for it in (".", "plugins", "strategies", "samples/kernel-app-units"))

PROMISES = """
from typing import assert_type

from pydantic import BaseModel
from semantic_kernel import agents as sk

from kernel_app import ChatCompletionAgent, SequentialAgent, Team, events


class Review(BaseModel):
    score: int


critic = ChatCompletionAgent(output_schema=Review)
team: Team[Review] = Team(critic)
members = [ChatCompletionAgent(), ChatCompletionAgent()]
pipeline = Team(SequentialAgent(sub_agents=members))
Team(sk.ChatCompletionAgent())


async def main() -> None:
    assert_type((await critic.session().run("go")).output, Review)
    assert_type((await team.session().approve()).output, Review)
    assert_type((await pipeline.run("go")).output_as(Review), Review)
    async for event in pipeline.session().stream("go"):
        if event.type == "text_delta":
            assert_type(event, events.TextDelta)
        elif event.type == "run_ended":
            assert_type(event.usage, events.Usage)
"""


@pytest.fixture
def examples(tmp_path):
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M), 1):
            (tmp_path / f"{page.stem.replace('-', '_')}_{number}.py").write_text(code, "utf-8")
    (tmp_path / "promises.py").write_text(PROMISES, "utf-8")
    return tmp_path


def checked(folder, checker, *options, **variables):
    pytest.importorskip(checker)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    command = [sys.executable, "-m", checker, *options, "."]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_examples_pass_mypy(examples):
    unannotated = ("--allow-untyped-defs", "--allow-incomplete-defs", "--allow-untyped-calls")
    done = checked(examples, "mypy", "--strict", *unannotated, "--follow-imports=silent", MYPYPATH=SOURCES)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("node"), reason="pyright would download Node")
def test_the_examples_pass_pyright(examples):
    # With --outputjson it does not look for a newer version of itself.
    done = checked(examples, "pyright", "--outputjson", "--pythonpath", sys.executable, PYTHONPATH=SOURCES)
    report = json.loads(done.stdout)
    assert [(Path(it["file"]).name, it["message"]) for it in report["generalDiagnostics"]] == []
    assert report["summary"]["filesAnalyzed"] == len(list(examples.glob("*.py")))
