"""Finding sessions by what was said in them."""

import json

import sqlalchemy as sa

from kernel_app.store.queries import INFO_COLUMNS, SessionInfo
from kernel_app.store.tables import events, sessions
from kernel_app.values import well_formed

_SAID = sa.or_(
    *(
        events.c.data.startswith(f'{{"type":"{it}"', autoescape=True)
        for it in ("user_message", "message", "input_given")
    )
)
_BEFORE, _AFTER = 12, 100


def search(connection: sa.Connection, text: str, owner: str, team: str, limit: int) -> list[tuple[SessionInfo, str]]:
    words = well_formed(text).lower().split()
    query = (
        sa.select(events.c.data, *INFO_COLUMNS)
        .join_from(sessions, events, events.c.session == sessions.c.id)
        .where(sessions.c.owner == owner, sessions.c.team == team, _SAID)
        .order_by(sessions.c.updated.desc(), sessions.c.id, events.c.seq)
    )
    # This only narrows the rows down: it sees their JSON, and SQLite knows the case of ASCII letters alone.
    for word in words:
        if all(it.isascii() or it == it.upper() for it in word):
            query = query.where(events.c.data.icontains(json.dumps(word, ensure_ascii=False)[1:-1], autoescape=True))
    found: dict[SessionInfo, str] = {}
    with connection.execute(query) as rows:
        for data, *columns in rows:
            if len(found) == limit:
                break
            if (info := SessionInfo(*columns)) not in found and (excerpt := _excerpt(json.loads(data)["text"], words)):
                found[info] = excerpt
    return list(found.items())


def _excerpt(said: str, words: list[str]) -> str:
    lowered = said.lower()
    if not words or not all(word in lowered for word in words):
        return ""
    at = lowered.index(words[0])
    return "…" * (at > _BEFORE) + " ".join(said[max(0, at - _BEFORE) : at + _AFTER].split())
