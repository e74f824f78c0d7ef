import pytest

from kernel_app_plugins.office import OfficePlugin


@pytest.fixture
def ics():
    """Builds a calendar. Each event is its lines with `|` between them, and gets a UID unless it has one."""

    def build(*events: str, head: str = "") -> bytes:
        lines = ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//tests//EN", *filter(None, head.split("|"))]
        for number, event in enumerate(events):
            uid = [] if "UID:" in event else [f"UID:event-{number}"]
            lines += ["BEGIN:VEVENT", *uid, *event.split("|"), "END:VEVENT"]
        return "\r\n".join([*lines, "END:VCALENDAR", ""]).encode()

    return build


@pytest.fixture
def path(tmp_path):
    return tmp_path / "work.ics"


@pytest.fixture
def office_with(ics, path):
    """Builds a plugin over a calendar of these events, saved at `path`."""

    def build(*events: str, head: str = "", timezone: str = "Asia/Taipei", **settings) -> OfficePlugin:
        path.write_bytes(ics(*events, head=head))
        return OfficePlugin([path], timezone, **settings)

    return build


@pytest.fixture
def brief():
    """Lists a plugin's events as "MM-DD HH:MM Title"."""

    def listing(office: OfficePlugin, first: str, last: str = "") -> list[str]:
        events = office.get_schedule_range(first, last)["events"]
        return [f"{event['start'][5:16].replace('T', ' ')} {event['summary']}" for event in events]

    return listing
