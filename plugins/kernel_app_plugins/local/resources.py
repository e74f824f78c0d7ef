"""Whether this machine has room for a model, asked before the long wait."""

import math
import shutil
from pathlib import Path

import psutil

from kernel_app import ModelError

_CGROUP = Path("/sys/fs/cgroup")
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
    if (total := min(psutil.virtual_memory().total, _container_memory())) < memory_for(weights):
        raise ModelError(
            f"it needs {gigabytes(memory_for(weights))} of memory, and this machine has {gigabytes(total)}. "
            "Name a smaller model, such as local:HuggingFaceTB/SmolLM2-1.7B-Instruct."
        )


def core_limit() -> int | None:
    """How many cores this process may use, if that is fewer than the machine has.

    llama.cpp counts the machine's, and crawls when its threads have to share the few that a container is given.
    """
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else math.inf
    limit = min(allowed, _container_cores())
    return max(1, int(limit)) if limit < (psutil.cpu_count(logical=False) or math.inf) else None


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def _container_memory() -> float:
    try:
        return int((_CGROUP / "memory.max").read_text())
    except (OSError, ValueError):
        return math.inf


def _container_cores() -> float:
    try:
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
    except (OSError, ValueError):
        return math.inf
    return quota / period
