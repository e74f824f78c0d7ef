import errno
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from kernel_app import ConfigError, ModelError
from kernel_app_plugins.local.cache import cached


def test_a_model_is_fetched_once_and_only_the_converted_file_is_kept(hub, tmp_path):
    path = cached("owner/tiny")
    hub.files.clear()
    assert cached("owner/tiny") == path
    assert [it for it in tmp_path.rglob("*") if it.is_file() and it.suffix != ".lock"] == [path]


def test_simultaneous_first_runs_share_one_download(hub):
    with ThreadPoolExecutor() as pool:
        paths = set(pool.map(cached, ["owner/tiny"] * 3))
    assert len(paths) == hub.fetched.count("model.safetensors") == 1


def test_what_a_killed_first_run_left_is_not_taken_for_the_model(hub, tmp_path):
    left = tmp_path / "cache/models/owner--tiny.partial"
    left.mkdir(parents=True)
    (left / "model.gguf").write_bytes(b"half")
    assert cached("owner/tiny").read_bytes().startswith(b"GGUF")


@pytest.mark.parametrize(
    ("failure", "complaint"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), r"No space left on device.*KERNEL_APP_CACHE"),
        (ConnectionResetError(errno.ECONNRESET, "reset"), "download from Hugging Face failed"),
    ],
)
def test_a_failed_download_names_its_cause_and_can_be_tried_again(hub, failure, complaint):
    hub.failure = failure
    with pytest.raises(ModelError, match=complaint):
        cached("owner/tiny")
    hub.failure = None
    assert cached("owner/tiny").is_file()


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files["config.json"] = b'{"model_type": "qwen2"}'
    with pytest.raises(ConfigError, match=r"qwen2.*GGUF"):
        cached("owner/tiny")
    assert "model.safetensors" not in hub.fetched


def test_a_gguf_repository_gives_the_usual_quantisation_with_all_its_shards(hub):
    shards = ["m-Q4_K_M-00001-of-00002.gguf", "m-Q4_K_M-00002-of-00002.gguf"]
    hub.files = dict.fromkeys(["m-f16.gguf", "m-q8_0.gguf", *shards], b"GGUF")
    assert cached("owner/m").name == shards[0]
    assert hub.fetched == shards
    assert cached("owner/m/m-q8_0.gguf").name == "m-q8_0.gguf"
    with pytest.raises(ConfigError, match=r'Did you mean "m-f16\.gguf"'):
        cached("owner/m/m-fp16.gguf")


def test_what_the_model_needs_is_said_before_its_weights_are_fetched(hub, capsys):
    hub.size, hub.failure = 400_000_000, ConnectionError()
    with pytest.raises(ModelError):
        cached("owner/tiny")
    assert "0.6 GB of disk space now, 0.2 GB afterwards, and 0.3 GB of memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("disk", "memory", "complaint"),
    [(5e9, 16e9, r"needs 8\.5 GB of disk space.*has 5\.0 GB free"), (50e9, 2e9, r"needs 3\.5 GB of memory.*has 2\.0")],
)
def test_too_little_disk_or_memory_is_refused_before_the_download(hub, monkeypatch, disk, memory, complaint):
    hub.size = 6_000_000_000
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=disk))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=memory))
    monkeypatch.setattr("kernel_app_plugins.local.resources._container_memory", lambda: 1e12)
    with pytest.raises(ModelError, match=complaint):
        cached("owner/tiny")
    assert "model.safetensors" not in hub.fetched
