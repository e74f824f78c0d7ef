"""Where calendars are kept: files, feeds and CalDAV servers."""

from collections.abc import Mapping
from datetime import tzinfo
from pathlib import Path

from .file import CalendarFile
from .source import Source

__all__ = ["Source", "open_source"]


def open_source(setting: str | Path | Mapping[str, object], zone: tzinfo, base_dir: Path, refresh: float) -> Source:
    """The source that one item of the `calendars` setting names. Nothing is fetched yet."""
    if isinstance(setting, Mapping):
        from .dav import CalDavCalendar

        return CalDavCalendar(setting, zone)
    if isinstance(setting, str) and "://" in setting:
        from .feed import Feed

        return Feed(setting, zone, refresh)
    return CalendarFile(base_dir / Path(setting).expanduser(), zone)
