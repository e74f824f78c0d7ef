"""Facts about a user that last from one session to the next."""

from typing import Annotated

from pydantic import Field

from kernel_app import Run, ToolError, folded, rank, tool

KEY = "user:memory"
MAX_FACTS, MAX_CHARS, RECALLED = 1000, 500, 8

Fact = Annotated[str, Field(max_length=MAX_CHARS, description="One short sentence that is clear on its own.")]


class MemoryPlugin:
    """Keeps facts in the state key `user:memory`, so they are the user's alone, and are erased with that user."""

    def __init__(self, embeddings: bool = True) -> None:
        """Without `embeddings`, facts are found by their words alone."""
        self._embeddings = embeddings

    @tool(name="Remember", idempotent=True)
    async def remember(self, run: Run, fact: Fact) -> str:
        """Keep a lasting fact about the user, such as a preference, for later conversations."""
        if not (fact := " ".join(fact.split())):
            raise ToolError("The fact is empty.")
        if not _matching(fact, _facts(run)):
            if len(_facts(run)) >= MAX_FACTS:
                raise ToolError(f"{MAX_FACTS:,} facts are kept already. Forget one first.")
            run.state.setdefault(KEY, []).append(fact)
        return "Remembered."

    @tool(name="Recall", idempotent=True)
    async def recall(self, run: Run, query: Annotated[str, "What you want to know about the user."] = "") -> list[str]:
        """Find what is remembered about the user. The latest facts come last."""
        facts = list(dict.fromkeys(_facts(run)))
        if len(facts) <= RECALLED or not query.strip():
            return facts[-RECALLED:]
        return [facts[at] for at in sorted(await self._ranked(run, query, facts))]

    @tool(name="Forget", idempotent=True)
    async def forget(self, run: Run, fact: Annotated[str, "The fact, as Recall gave it."]) -> str:
        """Remove a remembered fact that is wrong, or that the user wants forgotten."""
        facts = _facts(run)
        if not (wanted := _matching(fact, facts)):  # A near match may be another fact, so it is only offered.
            near = [facts[at] for at in await self._ranked(run, fact, facts)] or facts[-RECALLED:]
            raise ToolError(f"No fact is worded so. Call again with one of these, if it is meant: {near}")
        for each in wanted:
            run.state[KEY].remove(each)
        return f"Forgot: {wanted[0]}"

    async def _ranked(self, run: Run, query: str, facts: list[str]) -> list[int]:
        with run.untimed():
            return await rank(
                query, facts, limit=RECALLED, embedder=run.kernel.embedder() if self._embeddings else None
            )


def _facts(run: Run) -> list[str]:
    return list(run.state.get(KEY, ()))


def _matching(wanted: str, facts: list[str]) -> list[str]:
    return [fact for fact in facts if _plain(fact) == _plain(wanted)]


def _plain(fact: str) -> str:
    return folded(fact).rstrip(".。")
