"""Whether this machine has room for a model, asked before the long wait."""

import shutil
from pathlib import Path

import psutil

from kernel_app import ModelError

_WORKING_BYTES = 1_000_000_000
"""Memory beside the weights, for the context and for computing."""


def check_disk(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise ModelError(
            f"fetching it needs {gigabytes(needed)} of disk space, and {folder} has {gigabytes(free)} free. "
            "Make room, or set KERNEL_APP_CACHE."
        )


def memory_for(weights: int) -> int:
    return weights + min(weights, _WORKING_BYTES)


def check_memory(weights: int) -> None:
    """Memory that other programs use now may be free in a moment, so only what the machine has in all counts."""
    if (total := min(psutil.virtual_memory().total, _container_limit())) < memory_for(weights):
        raise ModelError(
            f"it needs {gigabytes(memory_for(weights))} of memory, and this machine has {gigabytes(total)}. "
            "Name a smaller model, such as local:HuggingFaceTB/SmolLM2-1.7B-Instruct."
        )


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def _container_limit() -> float:
    try:
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        return float("inf")
