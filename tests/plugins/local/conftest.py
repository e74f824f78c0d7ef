import json
from importlib.util import find_spec

import numpy as np
import pytest

TEMPLATE = "{% for m in messages %}{{ m['role'] }}: {{ m['content'] }}\n{% endfor %}assistant:"


@pytest.fixture(scope="session")
def tiny_repository():
    """The files of a Llama with random weights: nonsense, but from the real converter and runtime."""
    if not (find_spec("xllamacpp") and find_spec("gguf")):
        pytest.skip('needs the "local" extra')
    from gguf.vocab import bytes_to_unicode

    pieces = [*bytes_to_unicode().values(), "ab", "<|im_end|>"]
    shapes = {"model.embed_tokens": (len(pieces), 64), "model.norm": (64,)}
    shapes |= {f"model.layers.0.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    shapes |= {f"model.layers.0.self_attn.{name}_proj": (64, 64) for name in "qkvo"}
    shapes |= {f"model.layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    index, data, random = {}, b"", np.random.default_rng(0)
    for name, shape in shapes.items():
        stored = (random.normal(size=shape).astype("f4").view("u4") >> 16).astype("<u2").tobytes()
        index[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [len(data), len(data + stored)]}
        data += stored
    header = json.dumps(index).encode()
    documents = {
        "config.json": {
            "model_type": "llama",
            "num_hidden_layers": 1,
            "max_position_embeddings": 2048,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 2,
            "rms_norm_eps": 1e-5,
            "vocab_size": len(pieces),
            "eos_token_id": len(pieces) - 1,
        },
        "tokenizer.json": {
            "added_tokens": [{"id": len(pieces) - 1, "content": pieces[-1], "special": True}],
            "pre_tokenizer": {"type": "ByteLevel"},
            "model": {"type": "BPE", "vocab": {piece: id for id, piece in enumerate(pieces)}, "merges": ["a b"]},
        },
        "tokenizer_config.json": {"chat_template": TEMPLATE},
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": len(header).to_bytes(8, "little") + header + data}


@pytest.fixture
def hub(monkeypatch, tmp_path, tiny_repository):
    """Stands in for the Hugging Face client of this process, with an empty cache. `fetched` lists the downloads."""

    class Hub:
        def __init__(self):
            self.files, self.fetched, self.failure, self.size = dict(tiny_repository), [], None, 1

        def download(self, repository, file, local_dir):
            if self.failure and file.endswith((".safetensors", ".gguf")):
                raise self.failure
            self.fetched.append(file)
            (local_dir / file).parent.mkdir(parents=True, exist_ok=True)
            (local_dir / file).write_bytes(self.files[file])
            return str(local_dir / file)

    hub = Hub()
    monkeypatch.setenv("KERNEL_APP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda repository: list(hub.files))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", hub.download)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url: hub)
    return hub
