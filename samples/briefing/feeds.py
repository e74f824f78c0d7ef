"""A plugin in a local file. It reads the made-up reports beside it."""

from pathlib import Path

from kernel_app import tool


class SampleFeeds:
    @tool(name="Weather", idempotent=True)
    def weather(self) -> str:
        """Read the sample weather report."""
        return _read("weather.txt")

    @tool(name="News", idempotent=True)
    def news(self) -> str:
        """Read the sample news."""
        return _read("news.txt")

    @tool(name="Traffic", idempotent=True)
    def traffic(self) -> str:
        """Read the sample traffic report."""
        return _read("traffic.txt")


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
