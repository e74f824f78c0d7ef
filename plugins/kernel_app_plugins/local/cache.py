"""Finds a model's GGUF file in the cache, fetching and converting it the first time."""

import re
import shutil
import sys
from pathlib import Path

from filelock import FileLock, Timeout

from kernel_app import ConfigError, ModelError, cache_folder, unknown
from kernel_app_plugins.local.resources import check_disk, check_memory, gigabytes, memory_for

_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_PREFERRED = ("q4_k_m", "q5_k_m", "q6_k", "q8_0")
_DESCRIPTIONS = re.compile(r"(config|tokenizer|tokenizer_config)\.json|chat_template\.jinja")
_WEIGHTS = re.compile(r"model[^/]*\.safetensors")
_CONVERTED_SHARE = 6.5625 / 16
"""Bits for a weight after conversion, and as most models are published."""


def cached(name: str) -> Path:
    """The file for `OWNER/REPO` or `OWNER/REPO/FILE.gguf`. Its folder appears whole or not at all."""
    root, folder = cache_folder(), _folder(name)
    try:
        if not _first_file(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with _lock(folder, name):
                if not _first_file(folder):
                    _install(name, folder)
    except OSError as error:
        cause = error.strerror or f"the disk seems full ({error})"
        raise ModelError(f"cannot write to {root}: {cause}. Make room, or set KERNEL_APP_CACHE.") from error
    return _first_file(folder) or folder


def is_cached(name: str) -> bool:
    return _first_file(_folder(name)) is not None


def prefix_folder() -> str:
    """Where prompt prefixes are saved, for this user alone to read. Empty if the cache cannot hold such a folder."""
    folder = cache_folder().absolute() / "prefixes"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError:
        return ""
    return str(folder)


def _folder(name: str) -> Path:
    return cache_folder() / "models" / name.replace("/", "--")


def _first_file(folder: Path) -> Path | None:
    return min(folder.glob("*.gguf"), default=None)


def _lock(folder: Path, name: str) -> FileLock:
    lock = FileLock(f"{folder}.lock")
    try:
        with lock.acquire(blocking=False):
            pass
    except Timeout:
        print(f"Waiting for another process that is fetching {name}", file=sys.stderr)
    return lock


def _install(name: str, folder: Path) -> None:
    """Finished downloads outlive an interruption; anything else is made again."""
    owner, repository, *path = name.split("/")
    hub = _Repository(f"{owner}/{repository}", Path(f"{folder}.download"))
    files, staged = hub.files(), Path(f"{folder}.partial")
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    try:
        if (weights := list(filter(_WEIGHTS.fullmatch, files))) and not path:
            from kernel_app_plugins.local.convert import describe, write_weights

            hub.fetch(list(filter(_DESCRIPTIONS.fullmatch, files)))
            try:
                writer = describe(hub.folder, staged / "model.gguf")
            except (FileNotFoundError, KeyError) as error:
                raise ConfigError(f"its configuration or tokenizer is incomplete ({error})") from error
            _check_room(hub, weights, converted=True)
            hub.fetch(weights)
            write_weights(writer, hub.folder)
        else:
            _check_room(hub, chosen := _choose(files, "/".join(path)), converted=False)
            for file in hub.fetch(chosen):
                file.rename(staged / file.name)
        shutil.rmtree(folder, ignore_errors=True)
        staged.rename(folder)
        shutil.rmtree(hub.folder, ignore_errors=True)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _check_room(hub: "_Repository", files: list[str], *, converted: bool) -> None:
    """Refuse before the download what would fail after it, and say what it takes."""
    sizes = hub.sizes(files)
    download = sum(sizes.values())
    kept = round(download * _CONVERTED_SHARE) if converted else download
    disk = sum(size for file, size in sizes.items() if not (hub.folder / file).exists()) + (kept if converted else 0)
    check_memory(kept)
    check_disk(hub.folder.parent, disk)
    needs = f"{gigabytes(disk)} of disk space now, {gigabytes(kept)} afterwards, and {gigabytes(memory_for(kept))}"
    print(f"Fetching {hub.name} ({gigabytes(download)}). It needs {needs} of memory.", file=sys.stderr)


def _choose(files: list[str], wanted: str) -> list[str]:
    """The GGUF file asked for, else the usual quantisation, with its sibling shards."""
    offered = [file for file in files if file.endswith(".gguf") and "mmproj" not in file]
    if not offered:
        raise ConfigError("the repository holds neither safetensors weights nor GGUF files")
    wanted = wanted or next((file for kind in _PREFERRED for file in offered if kind in file.lower()), offered[0])
    whole = _SHARD.sub("", wanted)
    chosen = [file for file in offered if file == whole] or [file for file in offered if _SHARD.sub("", file) == whole]
    if not chosen:
        raise ConfigError(unknown("file", wanted, offered))
    return chosen


class _Repository:
    """A repository on the Hugging Face hub. Its client is imported late: a cached model needs none of it."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder

    def files(self) -> list[str]:
        from huggingface_hub import list_repo_files

        try:
            return sorted(list_repo_files(self.name))
        except Exception as error:
            raise _hub_error(error) from error

    def sizes(self, files: list[str]) -> dict[str, int]:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        try:
            return {file: get_hf_file_metadata(hf_hub_url(self.name, file)).size or 0 for file in files}
        except Exception as error:
            raise _hub_error(error) from error

    def fetch(self, files: list[str]) -> list[Path]:
        from huggingface_hub import hf_hub_download

        try:
            return [Path(hf_hub_download(self.name, file, local_dir=self.folder)) for file in files]
        except Exception as error:
            if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
                raise
            raise _hub_error(error) from error


def _hub_error(error: Exception) -> Exception:
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
        return ConfigError("Hugging Face has no such repository, or refuses it. Check the name, or set HF_TOKEN.")
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return ModelError(f"it is not in the cache, and the download from Hugging Face failed: {cause}")
