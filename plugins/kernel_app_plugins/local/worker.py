"""The process that fetches and serves one model.

It reads a `Job` on standard input, answers with one JSON line, and lives until its input closes. Being a process,
it can be stopped in mid-download, keeps llama.cpp's log and crashes from the host, and gives all its memory back.
"""

import hashlib
import json
import logging
import os
import sys
import tempfile
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from kernel_app import ConfigError, KernelAppError, ModelError, needs_extra

_PROMPT_CACHE_MIB = 1024


@dataclass(frozen=True)
class Job:
    """What to serve. `model` is the absolute path of a GGUF file, or a name on Hugging Face."""

    model: str
    key: str
    context: int
    embedding: bool = False
    template: str = ""
    """A chat template to use in place of the model's own."""

    def call(self, url: str, body: object = None) -> Any:
        """One JSON exchange with the server. It is on this machine, so no proxy applies."""
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        request = Request(url, None if body is None else json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
            return json.load(response)


def main() -> None:
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    logging.disable()
    warnings.simplefilter("ignore")
    job = Job(**json.loads(orders.readline()))
    watcher = threading.Thread(target=lambda: (orders.read(), os._exit(0)))
    watcher.start()
    try:
        server, folder = _serve(job)
        answer = _described(job, server.listening_address) | {"prefix_folder": folder}
    except Exception as error:
        text = str(error) if isinstance(error, KernelAppError) else f"{type(error).__name__}: {error}"
        answer = {"error": " ".join(text.split()), "config": isinstance(error, ConfigError)}
    os.dup2(nothing, 2)
    print(json.dumps(answer), file=answers, flush=True)
    watcher.join()


def _described(job: Job, url: str) -> dict[str, object]:
    about = job.call(f"{url}/props")
    abilities, file = about.get("chat_template_caps", {}), Path(about["model_path"]).stat()
    identity = about["model_path"], file.st_size, file.st_mtime_ns, about.get("build_info"), about.get("chat_template")
    return {
        "url": url,
        "renders_calls": bool(abilities.get("supports_tools") and abilities.get("supports_tool_calls")),
        "model_id": hashlib.sha256(repr(identity).encode()).hexdigest(),
    }


def _serve(job: Job) -> tuple[Any, str]:
    """The server, and the folder where it saves prefixes."""
    # Threads that spin for long starve the host, and each other, when cores are few. A short spin saves a tenth.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        with needs_extra("local", "it"):
            import xllamacpp

            from kernel_app_plugins.local.cache import cached, prefix_folder
            from kernel_app_plugins.local.resources import check_memory, core_limit

            path = Path(job.model) if Path(job.model).is_absolute() else cached(job.model)
    except ImportError as error:
        fix = " Install it: apt install libgomp1, or dnf install libgomp." if "libgomp" in str(error) else ""
        raise ConfigError(f"llama.cpp cannot be loaded: {error}.{fix}") from error
    check_memory(path.stat().st_size)
    os.umask(0o077)
    folder = "" if job.embedding else prefix_folder()
    params = _configure(xllamacpp.CommonParams(), job, path, folder)
    params.fit_params = len(xllamacpp.get_device_info()) > 1  # It takes a second, and only serves a GPU.
    if cores := core_limit():
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = cores
    with tempfile.TemporaryFile() as log:
        sys.stderr.flush()
        os.dup2(log.fileno(), 2)
        try:
            return xllamacpp.Server(params), folder
        except RuntimeError as error:
            log.seek(0)
            said = next((line for line in log.read().decode(errors="replace").splitlines() if "error" in line), error)
            raise ModelError(
                f"llama.cpp cannot load {path}: {str(said).rpartition('error')[2].lstrip(': ')}"
            ) from error


def _configure(params: Any, job: Job, path: Path, prefix_folder: str) -> Any:
    params.model.path = str(path)
    params.hostnames, params.port, params.api_keys, params.ui = ["127.0.0.1"], 0, [job.key], False
    params.n_ctx, params.n_parallel, params.warmup = job.context, 1, False
    if job.embedding:
        params.embedding, params.n_batch, params.n_ubatch, params.cache_ram_mib = True, job.context, job.context, 0
    else:
        # With no similarity rule, each prompt is put aside when another comes: agents do not evict each other's.
        params.cache_ram_mib, params.slot_prompt_similarity = _PROMPT_CACHE_MIB, 0
        params.chat_template, params.slot_save_path = job.template, prefix_folder and prefix_folder + os.sep
    return params


if __name__ == "__main__":
    main()
