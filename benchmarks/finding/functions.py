"""How often the right function of a large toolbox is in the first request, and at what share of the size of all.

    python benchmarks/finding/functions.py [--meaning] [--tuning] --bfcl DIR --specs DIR

`--bfcl` is `bfcl_eval/data` of the bfcl-eval package. `--specs` holds the OpenAPI documents `github.json` and
`stripe.json`. The requests go to a scripted server; no language model is used.
"""

import argparse
import asyncio
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_app import ChatCompletionAgent, Team, Tool
from kernel_app.testing import ScriptedServer
from kernel_app_plugins.openapi import openapi_plugin

TUNING, HELD_OUT = ("multiple", "live_simple"), ("simple_python", "live_multiple")
FUNCTIONS = 400
Case = tuple[str, list[str]]
"""A request, and the titles of the functions that would serve it."""


async def nothing(arguments: dict[str, Any], run: Any) -> None:
    return None


def rows(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def bfcl_tool(function: dict[str, Any]) -> Tool:
    """Its types are Python's, so only the parameters' descriptions and choices are kept."""
    fields = function["parameters"]["properties"]
    kept = {name: {key: it[key] for key in ("description", "enum") if key in it} for name, it in fields.items()}
    return Tool.from_schema(function["name"], function["description"], {"properties": kept}, nothing)


def bfcl(folder: Path, name: str) -> tuple[list[Tool], list[Case]]:
    """The set's first 400 functions, filled up from `multiple`, and the requests whose function is among them."""
    cases = rows(folder / f"BFCL_v4_{name}.json")
    functions: dict[str, Any] = {}
    for case in [*cases, *rows(folder / "BFCL_v4_multiple.json")]:
        for function in case["function"]:
            if len(functions) < FUNCTIONS:
                functions.setdefault(function["name"], function)
    right = {it["id"]: [*it["ground_truth"][0]] for it in rows(folder / f"possible_answer/BFCL_v4_{name}.json")}
    asked = [(case["question"][0][-1]["content"], right[case["id"]]) for case in cases]
    return [bfcl_tool(it) for it in functions.values()], [case for case in asked if case[1][0] in functions]


def api(folder: Path, name: str) -> tuple[list[Tool], list[Case]]:
    tools = openapi_plugin(folder / f"{name}.json", base_url="http://127.0.0.1")  # No function is called.
    assert isinstance(tools, list)
    lines = [line.split("\t") for line in Path(__file__).with_name("requests.tsv").read_text("utf-8").splitlines()]
    return tools, [(line[1], line[2].split("|")) for line in lines if line[0] == name]


async def measure(name: str, tools: Sequence[Tool], cases: Sequence[Case], meaning: bool) -> None:
    with ScriptedServer(strict=False) as server:
        server.respond(lambda request: "Done.")
        given: dict[str, Any] = {"name": "A", "service": server.service(), "tools": [*tools]}
        async with Team(ChatCompletionAgent(**given, max_tools=len(tools))) as team:
            await team.run("Hello")
        every = server.requests.pop()
        names = dict(zip((tool.title for tool in tools), every.tools, strict=True))
        async with Team(ChatCompletionAgent(**given, tool_embeddings=meaning)) as team:
            for request, _ in cases:
                await team.run(request)
    sent = zip(server.requests, cases, strict=True)
    found = [any(names[title] in request.tools for title in right) for request, (_, right) in sent]
    shares = [len(json.dumps(it.body["tools"])) / len(json.dumps(every.body["tools"])) for it in server.requests]
    print(
        f"{name:14} {len(tools):5} functions {len(cases):5} requests: on offer {statistics.mean(found):.1%},"
        f" size {statistics.mean(shares):.1%} on average and {max(shares):.1%} at most"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bfcl", type=Path)
    parser.add_argument("--specs", type=Path)
    parser.add_argument("--meaning", action="store_true", help="use the embedder of the local extra too")
    parser.add_argument("--tuning", action="store_true", help="use the sets that the constants were chosen on")
    options = parser.parse_args()
    for name in (TUNING if options.tuning else HELD_OUT) if options.bfcl else ():
        await measure(name, *bfcl(options.bfcl, name), options.meaning)
    for name in ("github", "stripe") if options.specs else ():
        await measure(name, *api(options.specs, name), options.meaning)


if __name__ == "__main__":
    asyncio.run(main())
