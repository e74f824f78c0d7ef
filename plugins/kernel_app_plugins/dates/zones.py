"""Finds a time zone from its name or its city."""

from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from kernel_app import ConfigError, KernelAppError, unknown

_REGIONS = ("Africa", "America", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific")


@cache
def _names() -> dict[str, str]:
    """Each zone under its name and its city. Bare names such as EST and CET are left out: people mean other things."""
    zones = sorted(name for name in available_timezones() if "/" in name)
    cities = {name.rpartition("/")[2]: name for name in zones if name.startswith(_REGIONS)}
    names = {name: name for name in zones} | {"UTC": "UTC", "GMT": "UTC"}
    return {key.lower(): name for key, name in (cities | names).items()}


@lru_cache(maxsize=256)
def iana_zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def find_zone(name: str, error: type[KernelAppError]) -> ZoneInfo:
    """The zone called `name`: "Asia/Tokyo", "tokyo" or "UTC". Raises `error` if there is none."""
    if ("/" in name or name == "UTC") and (exact := iana_zone(name)):  # This spares listing every zone.
        return exact
    if found := _names().get(name.strip().lower().replace(" ", "_")):
        return ZoneInfo(found)
    complaint = unknown("time zone", name[:100], set(_names().values()))
    is_typo = "Did you mean" in complaint and not any(map(str.isdigit, name))  # UTC+8 is no slip for UTC.
    raise error(complaint if is_typo else f'no time zone "{name[:100]}". Use a name like Asia/Tokyo.')


def user_zone(setting: str | None) -> ZoneInfo:
    """The zone that a plugin's `timezone` setting names, or else the machine's."""
    if setting:
        return find_zone(setting, ConfigError)
    import tzlocal

    try:
        return tzlocal.get_localzone()
    except (LookupError, ValueError, OSError) as error:
        raise ConfigError("Cannot tell this machine's time zone. Set `timezone`, such as Asia/Taipei.") from error
