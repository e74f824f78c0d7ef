"""Serves team files with guardrails, which only Python can set: `python -m side_by_side.guarded STORE TOKEN FILE...`"""

import re
import socket
import sys
from pathlib import Path

import uvicorn

from kernel_app import Team, create_app, load_team


def hide_cards(text: str) -> str:
    return re.sub(r"\b(?:\d[ -]?){13,16}\b", "[card]", text)


def load_guarded(path: Path) -> Team:
    team = load_team(path)
    team.on_input = team.on_output = hide_cards
    return team


if __name__ == "__main__":
    store, token, *files = sys.argv[1:]
    app = create_app([load_guarded(Path(it)) for it in files], store=store, tokens=[token])
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"serving guarded teams at http://127.0.0.1:{listener.getsockname()[1]} now", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
