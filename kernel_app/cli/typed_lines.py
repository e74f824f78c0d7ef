"""The terminal chat's prompt: line editing, and the lines that were typed in recent sessions."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from platformdirs import user_data_path

_PROMPT = "You: "
_SESSIONS_KEPT = 50


def typed_lines(session: str, *, save: bool, is_choice: Callable[[str], bool] = lambda _: False) -> Iterator[str]:
    """Each message, until Ctrl-D or an `exit` that answers no question. Unless `save`, none is written to disk."""
    read = _editor(_history_file(session), save) if sys.stdout.isatty() else partial(input, _PROMPT)
    while True:
        print()
        try:
            line = read().strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if line in ("exit", "quit") and not is_choice(line):
            return
        if line:
            yield line


def forget_lines(session: str) -> None:
    _history_file(session).unlink(missing_ok=True)


def _history_file(session: str) -> Path:
    """A file for each session, so that deleting a session can delete what was typed in it."""
    name = sha256(session.encode(errors="replace")).hexdigest()
    return user_data_path("kernel-app", appauthor=False) / "history" / name


def _editor(file: Path, save: bool) -> Callable[[], str]:
    from prompt_toolkit import PromptSession  # It takes a tenth of a second, which only a chat should pay.
    from prompt_toolkit.history import FileHistory

    class PrivateHistory(FileHistory):
        """A folder that cannot be read or written costs the history, and not the chat."""

        def load_history_strings(self) -> Iterable[str]:
            with suppress(OSError):
                files = sorted(file.parent.iterdir(), key=lambda it: it.stat().st_mtime_ns, reverse=True)
                for old in files[_SESSIONS_KEPT:]:
                    old.unlink()
                for recent in files[:_SESSIONS_KEPT]:
                    yield from FileHistory(recent).load_history_strings()

        def store_string(self, string: str) -> None:
            if save:
                with suppress(OSError, UnicodeError):
                    file.parent.mkdir(0o700, parents=True, exist_ok=True)
                    file.touch(0o600)
                    super().store_string(string)

    return PromptSession[str](_PROMPT, history=PrivateHistory(file)).prompt
