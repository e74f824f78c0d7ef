"""Whose calendars they are."""

import re
from dataclasses import dataclass, replace
from datetime import tzinfo
from urllib.parse import unquote

from kernel_app import ConfigError

_ADDRESS = re.compile(r"[\w.+'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})*")
_DECLINED = re.compile(r';PARTSTAT="?DECLINED\b', re.I)
_WHO = re.compile(r';EMAIL="?([^";:]+)|:(?:mailto:)?([^":]+)$', re.I)


@dataclass(frozen=True, slots=True)
class User:
    """Their zone, and the e-mail addresses under which they are invited."""

    zone: tzinfo
    addresses: frozenset[str] = frozenset()
    is_set: bool = False

    @classmethod
    def from_settings(cls, zone: tzinfo, addresses: list[str]) -> "User":
        for address in addresses:
            if not _ADDRESS.fullmatch(address):
                raise ConfigError(f'user is "{address}". Write an e-mail address, such as mei@example.com.')
        return cls(zone, frozenset(map(str.lower, addresses)), bool(addresses))

    def of_calendar(self, name: str) -> "User":
        """Unless the settings say who they are, an address in a calendar's name or path is theirs."""
        found = _ADDRESS.findall(unquote(name[:2000]).lower().removesuffix(".ics"))
        return self if self.is_set else replace(self, addresses=self.addresses.union(found))

    def has_declined(self, attendee: str) -> bool:
        """Whether this ATTENDEE line is their refusal."""
        return bool(_DECLINED.search(attendee)) and any(
            "".join(who).strip().lower() in self.addresses for who in _WHO.findall(attendee)
        )
