"""The command does not exit in the middle of a blocking function."""

import signal
import subprocess
import sys
import time

import pytest

from kernel_app.testing import call

pytestmark = pytest.mark.slow
TOOLS = """
import time
from pathlib import Path
from kernel_app import tool

@tool(timeout={timeout})
def transfer() -> str:
    Path("debit").touch()
    while not Path("go on").exists():
        time.sleep(0.01)
    Path("credit").touch()
"""


@pytest.fixture
def waiting(scripted, team_file, tmp_path):
    def start(*, interrupt):
        (tmp_path / "bank.py").write_text(TOOLS.format(timeout=60 if interrupt else 0.1))
        scripted.play(call("bank-transfer"), "It timed out.")
        words = [
            "run",
            team_file("agents: {A: {plugins: [bank.py]}}"),
            "go",
            "--model",
            "m",
            "--base-url",
            scripted.url,
        ]
        process = subprocess.Popen(
            [sys.executable, "-m", "kernel_app", *words],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A job in the background ignores it.
        )
        while interrupt and not (tmp_path / "debit").exists():
            time.sleep(0.01)
        if interrupt:
            process.send_signal(signal.SIGINT)
        assert any("waiting for transfer to finish" in line for line in process.stderr)
        return process

    return start


@pytest.mark.parametrize(("interrupt", "code"), [(False, 0), (True, 130)])
def test_it_waits_and_says_so(waiting, tmp_path, interrupt, code):
    with waiting(interrupt=interrupt) as process:
        (tmp_path / "go on").touch()
    assert (process.returncode, (tmp_path / "credit").exists()) == (code, True)


def test_a_second_interrupt_leaves(waiting, tmp_path):
    with waiting(interrupt=True) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(5) == 130
    assert not (tmp_path / "credit").exists()
