"""Running the application on uvicorn."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from kernel_app.errors import ConfigError
from kernel_app.serve.application import TeamApp
from kernel_app.serve.guard import is_loopback
from kernel_app.serve.pacing import Collector

_BACKLOG = 2048


@contextmanager
def listen(host: str, port: int, *, protected: bool) -> Iterator[tuple[socket.socket, str]]:
    """A bound socket, and its URL."""
    host = host.strip("[]")
    if not (protected or is_loopback(host)):
        raise ConfigError(
            f'other machines could reach "{host}", so it needs tokens: set KERNEL_APP_TOKENS or give --token-file'
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host.") from error
    with bound:
        # Connections inherit this. asyncio sets it only on sockets of its own, and without it tokens wait 40 ms.
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield bound, f"http://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}"


async def run_server(
    app: TeamApp, bound: socket.socket, on_ready: Callable[[], None], shared_folder: Path | None = None
) -> None:
    """Serve until SIGINT or SIGTERM. With a `shared_folder`, this process is one of several workers."""
    siblings, collector = app.join_workers(shared_folder) if shared_folder else None, Collector()

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            on_ready()

        async def on_tick(self, counter: int) -> bool:
            if counter % 10 == 0:  # Once a second.
                collector.step(len(self.server_state.tasks))
            return await super().on_tick(counter)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            self.servers[0].close()  # New connections are for the workers that go on.
            await app.stop()  # uvicorn waits for open streams before it tells the application.
            await super().shutdown(sockets)

    _allow_many_connections()
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again, before our stores would be closed.
        signal.signal(number, lambda *_: None)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, backlog=_BACKLOG, timeout_graceful_shutdown=5
    )
    await Server(config).serve([bound, siblings.socket] if siblings else [bound])


def _allow_many_connections() -> None:
    """A stream takes two sockets, and the usual allowance of open files is 256 or 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < 10_240:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(10_240, hard) if hard > 0 else 10_240, hard))
