"""`--attach`, and `kernel-app sessions files`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.driver import with_store
from kernel_app.cli.terminal import as_json, note
from kernel_app.errors import ConfigError
from kernel_app.files import File, check_limits
from kernel_app.inert import unbroken

if TYPE_CHECKING:
    from kernel_app.store.sql import SqlStore

Attach = Annotated[list[Path] | None, typer.Option(metavar="PATH", help="Attach a file. Repeat it for more.")]
Save = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the files into this folder.")]


def attached(paths: list[Path] | None) -> list[File]:
    files: list[File] = []
    for path in paths or ():
        files.append(File.from_path(path))
        check_limits(files)
    return files


def saved(file: File, folder: Path) -> str:
    try:
        return str(file.save(folder))
    except OSError as error:
        raise ConfigError(f'cannot write "{file.name}" into {folder}: {error.strerror}') from None


def files(id: options.SessionId, save: Save = None, store: options.Store = None, json: options.Json = False) -> None:
    """List a session's files, or save them. No file in the folder is overwritten."""
    from kernel_app.log.session_files import SessionFiles, files_in

    async def listed(sessions: SqlStore) -> list[tuple[str, dict[str, object]]]:
        session, events = await sessions.require(id), await sessions.load(id)
        kept, returned = SessionFiles(id, session.team, session.source, sessions), files_in(events, returned=True)
        found, lines = files_in(events), {}
        for info in reversed(found):  # So that the latest file of a name is the one to keep it.
            origin = "returned" if info in returned else "attached"
            path = {"path": saved(await kept.get(info), save)} if save else {}
            lines[info] = path.get("path", f"{info}, {origin}"), {**asdict(info), "origin": origin, **path}
        return [lines[info] for info in found]

    rows = with_store(store, listed)
    if json:
        print(as_json([data for _, data in rows], indent=2))
    elif rows:
        print("\n".join(unbroken(line) for line, _ in rows))
    else:
        note(f"session {id} has no files")
