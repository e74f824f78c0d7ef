"""Dates, times and zones, as people write them in English, Chinese and Japanese."""

from .plugin import DateTimePlugin

__all__ = ["DateTimePlugin"]
