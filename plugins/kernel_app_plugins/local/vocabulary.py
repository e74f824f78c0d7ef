"""Restates a Hugging Face tokenizer in GGUF's terms."""

import json
from base64 import b64decode
from pathlib import Path
from typing import Any

import gguf

from kernel_app import ConfigError

_SPLITTERS = {("Digits", "ByteLevel"): "smollm", ("Split", "ByteLevel"): "llama-bpe", ("ByteLevel",): "gpt-2"}
"""llama.cpp's name for each way to cut text into words."""


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    """Add the tokens, the special ones' roles and the chat template."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    model, added = tokenizer["model"], {token["id"]: token for token in tokenizer["added_tokens"]}
    vocabulary = model["vocab"]
    if model["type"] == "Unigram":
        pieces = dict(enumerate(piece for piece, _ in vocabulary))
        _add_unigram(writer, tokenizer, config["vocab_size"])
    elif model["type"] == "WordPiece":
        # WordPiece marks the rest of a word, and llama.cpp its start.
        pieces = {id: piece[2:] if piece.startswith("##") else f"▁{piece}" for piece, id in vocabulary.items()}
        writer.add_tokenizer_model("bert")
    else:
        pieces = {id: piece for piece, id in vocabulary.items()}
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_splitter(tokenizer["pre_tokenizer"] or {}))
    pieces |= {id: token["content"] for id, token in added.items()}
    kinds = dict.fromkeys(pieces, gguf.TokenType.NORMAL)
    kinds |= {id: gguf.TokenType.CONTROL if it["special"] else gguf.TokenType.USER_DEFINED for id, it in added.items()}
    ids = range(config["vocab_size"])
    writer.add_token_list([pieces.get(id, f"[PAD{id}]") for id in ids])
    writer.add_token_types([kinds.get(id, gguf.TokenType.UNUSED) for id in ids])
    gguf.SpecialVocab(folder, load_merges=model["type"] == "BPE").add_to_gguf(writer, quiet=True)


def _add_unigram(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], size: int) -> None:
    scores = [float(score) for _, score in tokenizer["model"]["vocab"]]
    writer.add_tokenizer_model("t5")
    writer.add_token_scores(scores + [0.0] * (size - len(scores)))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    if table := (tokenizer["normalizer"] or {}).get("precompiled_charsmap"):
        writer.add_precompiled_charsmap(b64decode(table))


def _splitter(splitter: dict[str, Any]) -> str:
    steps = tuple(step.get("type") for step in splitter.get("pretokenizers", [splitter]))
    if steps not in _SPLITTERS:
        raise ConfigError("its tokenizer cannot be converted; name a repository of GGUF files instead")
    return _SPLITTERS[steps]
