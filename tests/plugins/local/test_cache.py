import errno
from concurrent.futures import ThreadPoolExecutor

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
