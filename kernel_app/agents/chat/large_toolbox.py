"""An agent with more functions than a request should carry is offered those that fit, and can look for the rest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kernel_app import events as ev
from kernel_app.messages import Message, request_index
from kernel_app.models.request import ToolSpec
from kernel_app.run.run import Run
from kernel_app.tools.tool import Tool
from kernel_app.tools.toolbox import ApprovalRule, Toolbox
from kernel_app.values import as_text

if TYPE_CHECKING:
    from kernel_app.search.functions import FunctionIndex

FIND_TOOLS = "find_tools"

_FEWEST, _MOST = 8, 16
"""How many are chosen for a request. Past the fewest, they must fit in a share of the size of all, or else be small."""
_SHARE, _SMALL_CHARS = 0.05, 6_000
_FOR_CONTEXT = 3
"""How many more are chosen for what was said around the request, which may be only "Yes, do that"."""
_SURE = 8
"""If this many of the best are on offer already, the offer stays as it is, and so does a server's cached prefix."""
_FOUND = 8
_LATEST_USED, _LATEST_FOUND = 64, 24
_PLUGINS_NAMED = 20


class LargeToolbox(Toolbox):
    """Any of its functions can be called, on offer or not. The `controls`, such as a transfer, are always on offer."""

    def __init__(
        self,
        tools: Sequence[tuple[str, Tool]],
        controls: Sequence[tuple[str, Tool]],
        approve: Collection[str | ApprovalRule],
        max_tools: int,
        embeddings: bool | str,
    ) -> None:
        super().__init__([*tools, *controls, ("", self._finder(tools))], approve)
        given = len(self.specs) - len(controls) - 1
        self._given, self._always = {spec.name: spec for spec in self.specs[:given]}, self.specs[given:]
        self._room, self._embeddings = max(max_tools - len(self._always), 1), embeddings

    async def choose(self, run: Run, instructions: Sequence[str]) -> None:
        """Log what the next request offers, unless that is as it was earlier in the turn."""
        place, name = run.place, run.agent.name
        if logged := place.scope.journal.peek(place.path, ev.ToolsOffered, name):
            await place.emit(logged)
            return
        chosen, this_turn = await self._choice(run, instructions), _offer_in_turn(run)
        if this_turn is None or chosen != this_turn.functions:
            await place.emit(ev.ToolsOffered(name, chosen))

    async def on_offer(self, run: Run, instructions: Sequence[str]) -> tuple[ToolSpec, ...]:
        """What was chosen for this turn or, ahead of the turn, what will be."""
        names = logged.functions if (logged := _offer_in_turn(run)) else await self._choice(run, instructions)
        return (*self._always, *(self._given[name] for name in names if name in self._given))

    def listing(self, near: str = "") -> str:
        return f"{super().listing(near)}, which {FIND_TOOLS} looks through"

    async def _choice(self, run: Run, instructions: Sequence[str]) -> tuple[str, ...]:
        """Those that stay keep their order, and new ones go last."""
        view, latest = run.transcript.view(run.agent.name), run.transcript.latest(ev.ToolsOffered, run.agent.name)
        before = self._known(latest.functions if latest else ())
        used = self._known(call.name for message in reversed(view) for call in message.calls)[:_LATEST_USED]
        if _offer_in_turn(run):
            wanted = [*self._found_in(view), *before]
        else:
            wanted = [*self._named_in(instructions), *await self._fitting(run, view, before, used)]
        unused = [name for name in dict.fromkeys(wanted) if name not in used]
        chosen = [*unused[: max(self._room - len(used), min(self._room, _FOR_CONTEXT))], *used]
        return tuple(dict.fromkeys([*(name for name in before if name in chosen), *chosen]))

    async def _fitting(self, run: Run, view: Sequence[Message], before: list[str], used: list[str]) -> list[str]:
        start = request_index(view)
        best = self._affordable(await self._search(run, run.request, _MOST))
        said = [it.text for it in (*view[max(start - 12, 0) : start], *view[start + 1 :]) if it.text and not it.answers]
        around = await self._search(run, "\n".join(said[:-3:-1]), _FOR_CONTEXT) if said else []
        first = [*best[:_FOR_CONTEXT], *around, *best[:_SURE]]
        kept = [name for name in before if name not in used]
        if {*first} <= {*before, *used} and len(kept) <= _MOST + _FOR_CONTEXT:
            return [*first, *kept]
        return list(dict.fromkeys([*first, *best, *kept]))[: max(len(best), _FEWEST) + len(around)]

    async def _search(self, run: Run, query: str, limit: int) -> list[str]:
        with run.untimed():  # A first download is not the run's doing.
            return await self._index.search(query, limit, run.kernel.embedder(self._embeddings))

    def _affordable(self, names: list[str]) -> list[str]:
        budget = max(sum(self._sizes.values()) * _SHARE, _SMALL_CHARS)
        while len(names) > _FEWEST and sum(self._sizes[name] for name in names) > budget:
            names = names[:-1]
        return names

    def _known(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name in self._given]

    def _found_in(self, view: Sequence[Message]) -> list[str]:
        """What `find_tools` has given for this request, the latest first."""
        results = [it.text for it in view[request_index(view) :] if it.answers and it.answers.name == FIND_TOOLS]
        names = (line.partition(":")[0] for result in reversed(results) for line in result.splitlines())
        return self._known(names)[:_LATEST_FOUND]

    def _named_in(self, instructions: Sequence[str]) -> list[str]:
        """A name that is also a plain word, such as `Search`, counts only with its plugin's."""
        words = {*re.findall(r"\w(?:[\w./-]*\w)?", " ".join(instructions))}
        words = {word for word in words if not (word.isalpha() and word[1:].islower())}
        named = (it.name for it in self._offered.values() if not words.isdisjoint((it.name, it.label, it.tool.title)))
        return self._known(named)[:_MOST]

    def _finder(self, tools: Sequence[tuple[str, Tool]]) -> Tool:
        plugins = [name for name, _ in Counter(name for name, _ in tools if name).most_common(_PLUGINS_NAMED)]
        among = f", from {', '.join(plugins)}" if plugins else ""
        return Tool.from_schema(
            FIND_TOOLS,
            f"Search all {len(tools)} of your functions{among}. Only a few"
            " are shown, so use this before you say that you cannot do something. Then call one that it finds.",
            {
                "properties": {"query": {"type": "string", "description": "Keywords for the action and its object."}},
                "required": ["query"],
            },
            self._find,
            idempotent=True,
            timeout=None,
            guard_result=False,
        )

    async def _find(self, arguments: Mapping[str, Any], run: Run | None) -> str:
        assert run
        names = await self._search(run, arguments["query"], min(_FOUND, self._room))
        lines = [f"{name}: {' '.join(self._given[name].description.split())[:160]}" for name in names]
        return "\n".join(lines) or "No function fits. Try other words, in the language of the functions' names."

    @cached_property
    def _index(self) -> FunctionIndex:
        from kernel_app.search.functions import FunctionIndex

        return FunctionIndex([*self._given.values()])

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: len(name + it.description + as_text(it.parameters)) for name, it in self._given.items()}


def _offer_in_turn(run: Run) -> ev.ToolsOffered | None:
    latest = run.transcript.latest(ev.ToolsOffered, run.agent.name)
    return latest if latest and (latest.run, latest.path) == (run.place.scope.id, run.path) else None
