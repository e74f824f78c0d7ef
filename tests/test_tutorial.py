"""docs/tutorial.md works as it is printed: its files are saved, and its `$` commands are run in their order."""

import re
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from kernel_app.testing import call

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text("utf-8")
FILES = dict(re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)^```", PAGE, re.M | re.S))
COMMANDS = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", PAGE, re.M)


def storekeeper(request):
    if request.choices:
        return "Storekeeper"
    if request.after_result:
        return f"I was told: {request.last}"
    return call("Pantry-order", item="coffee", packs=40) if "40" in request.last else call("Pantry-count", item="tea")


def ask_while_serving(serve, client):
    """The server takes a free port in place of 8000."""
    words = [sys.executable, "-m", "kernel_app", *shlex.split(serve.replace("8000", "0"))[1:]]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[1] for line in server.stderr if (found := re.search(r"serving .* at (\S+)", line)))
            Path("client.py").write_text(FILES["client.py"].replace("http://127.0.0.1:8000", address), "utf-8")
            runpy.run_path(shlex.split(client)[1])
        finally:
            server.send_signal(signal.SIGTERM)


def test_the_tutorial_goes_from_nothing_to_a_served_team(scripted, command, tmp_path, monkeypatch, capsys):
    scripted.respond(storekeeper)
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    monkeypatch.setenv("OPENAI_CHAT_MODEL_ID", "scripted")
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")
    *own, (test, _), (serve, _), (client, _) = COMMANDS

    check, count, ask, order, approve, show = done = [command(*shlex.split(line)[1:]) for line, _ in own]

    assert [it.code for it in done] == [0, 0, 0, 3, 0, 0]
    assert [check.out, count.out] == [shown for _, shown in COMMANDS if shown]
    assert all(mark in ask.out for mark in ("→", "⚙", "←", "I was told: 12"))
    assert ("Ordered" in order.out, "Ordered 20 packs of coffee." in approve.out) == (False, True)
    assert "approved by sue at" in show.out
    tested = subprocess.run([sys.executable, "-m", *shlex.split(test)], capture_output=True, text=True)
    assert "1 passed" in tested.stdout, tested.stdout
    ask_while_serving(serve, client)
    assert "I was told: 12" in capsys.readouterr().out
