"""Cuts iCalendar bytes into components without parsing them.

That is what lets a query parse only the events near its days, and a write leave every other byte as it was.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

# Lines end in CRLF, LF or CR.
_END = rb"(?:\r++\n?|\n)"
_BOUNDARY = re.compile(
    rb"[\r\n](?=((?:\xef\xbb\xbf)?(?i:(BEGIN|END):([\w-]{1,40})[ \t]*(?:%b|\Z)|X-WR-(TIMEZONE|CALNAME))))" % _END
)
_DEPTHS = {b"VCALENDAR": [0], b"VEVENT": [1], b"VTIMEZONE": [1]}
_LINE = re.compile(rb"((?:([\w-]++)(?=[:;]))?[^\r\n]*+(?:%b[ \t][^\r\n]*+)*+%b?)" % (_END, _END))
_FOLD = re.compile(rb"(?<!\r)%b[ \t]" % _END)
_NAME = re.compile(rb"([\w-]++)[:;]")


@dataclass(frozen=True, slots=True)
class Block:
    """One component, from its BEGIN line to its END line, and where it lies in the file."""

    offset: int
    data: bytes

    def properties(self, names: Collection[bytes]) -> list[tuple[bytes, bytes]]:
        """The name and the unfolded line of each of its own properties that is among `names`."""
        return [(name, unfolded(line)) for name, line in self.lines() if name and name in names]

    def edited(self, drop: Collection[bytes], add: list[bytes]) -> bytes:
        """Its bytes without the properties named in `drop`, and with the lines in `add`."""
        begin, *rest = (line for name, line in self.lines() if name not in drop)
        return b"".join([begin, *(in_style(line + b"\r\n", begin) for line in add), *rest])

    def lines(self) -> Iterator[tuple[bytes | None, bytes]]:
        """Each logical line, after its name: empty if it is no property, and None in a component such as an alarm."""
        depth = 0
        for line, name in _LINE.findall(self.data):
            if not name and (folded := _NAME.match(unfolded(line))):
                name = folded[1]
            name = name.upper()
            depth += name == b"BEGIN"
            yield name if depth == 1 else None, line
            depth -= name == b"END"


@dataclass(slots=True)
class Outline:
    """One VCALENDAR: its events, its zones, and the offset of its END line."""

    events: list[Block] = field(default_factory=list)
    zones: list[Block] = field(default_factory=list)
    default_zone: str = ""
    name: str = ""
    end: int = 0


def outlines(data: bytes) -> list[Outline]:
    """The calendars in `data`. A file that was cut short is refused, or its missing events would read as free time."""
    found: list[Outline] = []
    opened: list[tuple[bytes, int]] = []
    for match in _BOUNDARY.finditer(b"\n" + data):  # With that byte more, a match starts where its line does in `data`.
        edge, kind = (match[2] or b"").upper(), (match[3] or b"").upper()
        if not edge:
            if len(opened) == 1 and (line := _LINE.match(data, match.start())):
                value = unfolded(line[0]).partition(b":")[2].strip().decode(errors="replace")
                setattr(found[-1], "name" if match[4].upper() == b"CALNAME" else "default_zone", value)
        elif edge == b"BEGIN" and len(opened) in _DEPTHS.get(kind, range(1, 8)):
            opened.append((kind, match.start()))
            if kind == b"VCALENDAR":
                found.append(Outline())
        elif edge == b"END" and opened and opened[-1][0] == kind:
            _, start = opened.pop()
            if kind == b"VCALENDAR":
                found[-1].end = match.start()
            elif kind in _DEPTHS:
                blocks = found[-1].events if kind == b"VEVENT" else found[-1].zones
                blocks.append(Block(start, data[start : match.start() + len(match[1])]))
        else:
            raise ValueError(f"line {line_at(data, match.start())} has an unexpected {edge.decode()}:{kind.decode()}")
    if opened:
        raise ValueError(f"it is cut short: END:{opened[-1][0].decode()} is missing")
    if not found:
        raise ValueError("it is not an iCalendar (.ics) file in UTF-8: no line says BEGIN:VCALENDAR")
    return found


def unfolded(line: bytes) -> bytes:
    line = line.rstrip()
    return _FOLD.sub(b"", line) if b"\n" in line or b"\r" in line else line


def line_at(data: bytes, offset: int) -> int:
    """The number of the line that starts at `offset`."""
    return len(data[:offset].splitlines()) + 1


def in_style(lines: bytes, model: bytes) -> bytes:
    """CRLF `lines` with the line ending that `model` starts with."""
    ending = re.search(rb"\r\n|\r(?!\r\n)|\n", model)
    return lines.replace(b"\r\n", ending[0]) if ending else lines
