import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernel_app import Kernel

_STAND_INS = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("stand_ins.py")), run_name=__name__))
_SERVERS = {it.type: it for it in (_STAND_INS.AnthropicStandIn, _STAND_INS.GeminiStandIn, _STAND_INS.BedrockStandIn)}
_SDKS = {"anthropic": "anthropic", "google": "google.genai", "bedrock": "boto3"}


@pytest.fixture(autouse=True)
def _no_cloud(monkeypatch, tmp_path):
    """No SDK finds the developer's credentials, or asks a metadata service for some."""
    for name in [it for it in os.environ if it.startswith(("ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_", "AZURE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


@pytest.fixture
def stand_ins():
    return _STAND_INS


@pytest.fixture
def start():
    """Starts a provider's stand-in. The test fails if a request broke a rule."""
    started = []

    def start(provider, *answers, **options):
        for module in ("pydantic_ai", _SDKS[provider]):
            pytest.importorskip(module, reason=f'needs the "{provider}" extra')
        started.append(_SERVERS[provider](*answers, **options))
        return started[-1]

    yield start
    for server in started:
        server.__exit__()
    assert not [fault for server in started for fault in server.faults]


@pytest.fixture(params=list(_SERVERS))
def server(request, start):
    return start(request.param)


@pytest.fixture
async def connect():
    """Makes the service for a stand-in, as a team file would. It does not retry."""
    async with Kernel() as kernel:

        def connect(server, **keys):
            keys = {**server.model, "max_retries": 0, **keys}
            return kernel.add_model(**keys, service_id=str(len(kernel.services)))

        yield connect
