"""A selection that needs no model: the user says who answers."""

import re

from kernel_app import Choice, Floor, Selection


class Mention(Selection):
    """Each member that the request names as @Name speaks once, in that order. If it names none, `fallback` does."""

    finishes = True

    fallback: str | None = None

    async def choose(self, floor: Floor) -> Choice:
        members = {member.name.casefold(): member for member in floor.members}
        words = re.findall(r"(?<!\w)@(\w+)", floor.run.request.casefold())
        named = [members[word] for word in dict.fromkeys(words) if word in members]
        speakers = named or [floor.member(self.fallback or floor.members[0])]
        if len(floor.turns) >= len(speakers):
            return Choice(None, "mention", "everyone has answered")
        return Choice(speakers[len(floor.turns)], "mention", "named by the user" if named else "nobody was named")
