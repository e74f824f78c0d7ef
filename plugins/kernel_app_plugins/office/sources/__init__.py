"""Where calendars are kept: files, feeds and CalDAV servers."""

from collections.abc import Mapping
from pathlib import Path

from ..user import User
from .file import CalendarFile
from .sample import SampleCalendar, is_sample
from .source import Source

__all__ = ["Source", "open_source"]


def open_source(setting: str | Path | Mapping[str, object], user: User, base_dir: Path, refresh: float) -> Source:
    """The source that one item of the `calendars` setting names. Nothing is fetched yet."""
    if isinstance(setting, Mapping):
        from .dav import CalDavCalendar

        return CalDavCalendar(setting, user)
    if isinstance(setting, str) and "://" in setting:
        from .feed import Feed

        return Feed(setting, user, refresh)
    path = base_dir / Path(setting).expanduser()
    return SampleCalendar(path, user) if is_sample(path) else CalendarFile(path, user)
