"""The office conversation on the embedded model, two ways: `python benchmarks/embedded_office.py`.

Each team has a model process of its own. A first conversation loads it and fills its prompt cache. The second, with
other requests, is the warm one.
"""

import asyncio
from time import perf_counter

from kernel_app import Team, load_team

COLD = ("Write advertising copy for our new phone.", "What is on my schedule tomorrow?")
WARM = ("Write advertising copy for our new laptop.", "What is on my schedule on Thursday?")


async def converse(team: Team, requests: tuple[str, str]) -> float:
    session, started = team.session(), perf_counter()
    speakers = [[reply.name for reply in (await session.run(request)).messages] for request in requests]
    if speakers != [["CopyWriterAgent"], ["OfficeSecretaryAgent"]]:
        raise AssertionError(f"{team.name} was answered by {speakers}")
    return perf_counter() - started


async def main() -> None:
    print("| Sample | First conversation (s) | Warm (s) |\n| --- | --- | --- |")
    for name in ("office", "office_fast"):
        async with load_team(name, "local") as team:
            print(f"| `{name}` | {await converse(team, COLD):.1f} | {await converse(team, WARM):.1f} |")


if __name__ == "__main__":
    asyncio.run(main())
