"""The host's handle on a worker process."""

import asyncio
import json
import re
import secrets
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from weakref import finalize

from kernel_app import ConfigError, ModelError, needs_extra
from kernel_app_plugins.local.worker import Job

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*((/\w[\w.+-]*)+\.gguf)?")


@dataclass(frozen=True, slots=True)
class Listening:
    """A server that is up. `renders_calls` is false when the model's chat template would drop functions or calls."""

    url: str
    renders_calls: bool
    model_id: str
    """Changes with the weights, the template and the runtime: with all that a saved prefix depends on."""
    prefix_folder: str
    """Empty if prefixes cannot be saved."""


class LocalServer:
    """One model on a loopback port, started on demand. It belongs to no event loop, and ends with the host."""

    def __init__(self, name: str, base_dir: Path, context: int, *, embedding: bool = False, template: str = "") -> None:
        self.name = name
        self.job = Job(_locate(name, base_dir), secrets.token_urlsafe(), context, embedding, template)
        self._worker: _Worker | None = None

    async def start(self) -> Listening:
        """Return at once if it is up. When the last caller is cancelled, so is the download or conversion."""
        if not self._worker or self._worker.process.poll() is not None:
            self.stop()
            with needs_extra("local", "the embedded model"):
                if not find_spec("xllamacpp"):
                    raise ModuleNotFoundError(name="xllamacpp")
            self._worker = _Worker(self.job)
        worker = self._worker
        if not worker.answer.done():
            await worker.wait()
        answer = json.loads(worker.answer.result() or "{}")
        if "url" not in answer:
            worker.stop()
            cause = answer.get("error", f"its process ended with code {worker.process.returncode}. Is memory short?")
            raise (ConfigError if answer.get("config") else ModelError)(f'embedded model "{self.name}": {cause}')
        return Listening(**answer)

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = None


class _Worker:
    def __init__(self, job: Job) -> None:
        # In a session of its own, the Ctrl-C that cancels a turn does not reach it.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", Job.__module__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.stop = finalize(self, _end, self.process)
        self._waiting = 0
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
        reader = ThreadPoolExecutor(1)
        self.answer: Future[bytes] = reader.submit(self.process.stdout.readline)
        reader.shutdown(wait=False)

    async def wait(self) -> None:
        self._waiting += 1
        try:
            await asyncio.wait([asyncio.wrap_future(self.answer)])
        finally:
            self._waiting -= 1
            if not self._waiting and not self.answer.done():
                self.stop()


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


def _locate(name: str, base_dir: Path) -> str:
    """A file that exists wins over a file in a repository, whose name has the same shape."""
    file = (base_dir / Path(name).expanduser()).absolute()
    if name.endswith(".gguf") and (file.is_file() or name.count("/") < 2 or not _HUB_NAME.fullmatch(name)):
        if not file.is_file():
            raise ConfigError(f"no model file {file}")
        return str(file)
    if not _HUB_NAME.fullmatch(name):
        raise ConfigError(f'"{name}" names no embedded model. Give OWNER/REPO, OWNER/REPO/FILE.gguf or FILE.gguf.')
    return name
