import gc
import itertools
import os
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernel_app import ChatCompletionAgent, ConfigError

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    """No test reads the developer's keys, or writes to their sessions."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "OTEL_")) or name == "KERNEL_APP_STORE"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
    if sys.platform != "linux":
        monkeypatch.setenv("KERNEL_APP_STORE", f"sqlite:///{tmp_path_factory.mktemp('store')}/sessions.db")


@pytest.fixture(autouse=True)
def _no_embedding_model(request, monkeypatch):
    """Search would download one wherever the `local` extra is installed."""

    async def not_installed(self, texts):
        raise ConfigError('the tests do without the "local" extra', code="missing_extra")

    if not request.node.get_closest_marker("real_model"):
        monkeypatch.setattr("kernel_app_plugins.local.embedder.LocalEmbedder.embed", not_installed)
        monkeypatch.setattr("kernel_app_plugins.local.embedder.LocalEmbedder.on_disk", False)


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not at ../shared/data")
    return SHARED_DATA


@pytest.fixture
def chat_agent(scripted):
    """Makes agents on the scripted model, whose instructions start with their name."""
    service = scripted.service()

    def make(name="A", **fields):
        return ChatCompletionAgent(**{"name": name, "instructions": f"You are {name}.", "service": service, **fields})

    return make


@pytest.fixture
def team_file(tmp_path):
    numbers = itertools.count()

    def write(text, name=None):
        number = next(numbers)
        path = tmp_path / (name or f"team{number or ''}.yaml")
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return path

    return write


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `kernel-app` in this process."""
    from kernel_app.cli import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kernel-app", *map(str, words)])
        thresholds = gc.get_threshold()
        with pytest.raises(SystemExit) as stopped:
            main()
        gc.set_threshold(*thresholds)
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err)

    return run


@pytest.fixture
def pdf():
    """Makes a PDF with a page for each text."""

    def make(*pages):
        kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
        objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
        font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
        for page in pages:
            stream = f"BT /F 12 Tf 14 TL 50 700 Td {' '.join(f'({line}) Tj T*' for line in page.splitlines())} ET"
            objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{font}/Contents {len(objects) + 2} 0 R>>")
            objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
        body = "".join(f"{number} 0 obj\n{it}\nendobj\n" for number, it in enumerate(objects, 1))
        return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()

    return make
