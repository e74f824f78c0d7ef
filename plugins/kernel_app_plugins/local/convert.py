"""Turns a folder of safetensors weights into one GGUF file, a tensor at a time and without torch."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from kernel_app import ConfigError
from kernel_app_plugins.local import six_bits
from kernel_app_plugins.local.vocabulary import add_vocabulary

_STORED = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_Q6, _Q8, _F32 = (gguf.GGMLQuantizationType[name] for name in ("Q6_K", "Q8_0", "F32"))
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3, "bert": gguf.MODEL_ARCH.BERT}
_ROWS_AT_ONCE = 64


def describe(folder: Path, target: Path) -> gguf.GGUFWriter:
    """A writer that holds all but the weights. It needs only the small files, so a refusal comes early."""
    config = json.loads((folder / "config.json").read_bytes())
    kind = config.get("model_type")
    if kind not in _ARCHITECTURES:
        raise ConfigError(f'its architecture, "{kind}", cannot be converted; name a repository of GGUF files instead')
    if unsupported := [key for key in ("rope_scaling", "quantization_config") if config.get(key)]:
        raise ConfigError(f"its {unsupported[0]} cannot be converted; name a repository of GGUF files instead")
    writer = gguf.GGUFWriter(target, kind)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    if kind != "bert":
        head = _head_size(config)
        writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
        writer.add_key_length(head)
        writer.add_value_length(head)
        writer.add_rope_dimension_count(head)
        writer.add_rope_freq_base(config.get("rope_parameters", config).get("rope_theta", 10000))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    else:
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)
        writer.add_token_type_count(config["type_vocab_size"])
    add_vocabulary(writer, folder, config)
    return writer


def write_weights(writer: gguf.GGUFWriter, folder: Path) -> None:
    """Finish the file, with a chat model's matrices at six bits. Eight are slower, and four broke calls."""
    config = json.loads((folder / "config.json").read_bytes())
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])
    tensors = {
        name: stored
        for source, stored in _tensors(folder)
        if "pooler" not in source and (name := names.get_name(source.removeprefix("bert."), (".weight", ".bias")))
    }
    kinds = {name: _kind(name, stored, chat=config["model_type"] != "bert") for name, stored in tensors.items()}
    for name, stored in tensors.items():
        kind = kinds[name]
        size = math.prod(gguf.quant_shape_to_byte_shape(stored.shape, kind))
        writer.add_tensor_info(name, stored.shape, np.dtype("f4"), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, stored in tqdm(tensors.items(), desc="Converting", unit="tensor", mininterval=1):
        if config["model_type"] != "bert" and (".attn_q." in name or ".attn_k." in name):
            # Rope pairs row i of a head with row i + half in transformers, and with its neighbour in llama.cpp.
            stored = (
                stored.reshape(-1, 2, _head_size(config) // 2, *stored.shape[1:]).swapaxes(1, 2).reshape(stored.shape)
            )
        parts = (_floats(stored[row : row + _ROWS_AT_ONCE]) for row in range(0, len(stored), _ROWS_AT_ONCE))
        writer.write_tensor_data(np.concatenate([_quantized(part, kinds[name]) for part in parts]))
    writer.close()


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _kind(name: str, stored: NDArray[Any], *, chat: bool) -> gguf.GGMLQuantizationType:
    if stored.ndim != 2 or stored.shape[1] % 32 or name.startswith(("position_embd", "token_types")):
        return _F32
    return _Q6 if chat and stored.shape[1] % six_bits.BLOCK == 0 else _Q8


def _quantized(rows: NDArray[np.float32], kind: gguf.GGMLQuantizationType) -> NDArray[Any]:
    return six_bits.quantized(rows) if kind == _Q6 else gguf.quantize(rows, kind)


def _floats(stored: NDArray[Any]) -> NDArray[np.float32]:
    """numpy has no bfloat16, which is the upper half of a float32."""
    return (stored.astype("u4") << 16).view("f4") if stored.dtype == "<u2" else stored.astype("f4")


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """A safetensors file is the length of its JSON index, the index, then the data."""
    for path in sorted(folder.glob("model*.safetensors")):
        data = np.asarray(np.memmap(path, mode="r"))
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        for name, entry in json.loads(data[8:start].tobytes()).items():
            if name != "__metadata__" and entry["dtype"] in _STORED:
                begin, end = entry["data_offsets"]
                yield name, data[start + begin : start + end].view(_STORED[entry["dtype"]]).reshape(entry["shape"])
