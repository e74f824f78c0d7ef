"""A secretary's tools, over .ics files, calendar feeds and CalDAV servers."""

from .plugin import OfficePlugin

__all__ = ["OfficePlugin"]
