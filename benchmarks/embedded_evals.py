"""Scores a model on seeded samples of two public data sets: `python benchmarks/embedded_evals.py DATA`.

DATA holds `routing-clinc/{examples,test}.jsonl` (CLINC150: Larson et al. 2019, CC BY 3.0) and
`function-calling/cases.jsonl` (Berkeley Function Calling Leaderboard: Yan et al., Apache-2.0).
docs/testing.md describes their lines.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from kernel_app import Case, ChatCompletionAgent, Kernel, Report, Run, Team, Tool, evaluate

Row = dict[str, Any]
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def grouped(path: Path, key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in map(json.loads, path.read_text("utf-8").splitlines()):
        groups[row[key]].append(row)
    return groups


def sample(path: Path, key: str, each: int, seed: int) -> list[Row]:
    chance = random.Random(seed)
    return [row for _, rows in sorted(grouped(path, key).items()) for row in chance.sample(rows, each)]


def routing_team(examples: Path) -> Row:
    """An agent for each domain, described by the names of its intents."""
    agents: Row = {}
    for name, rows in grouped(examples, "agent").items():
        intents = ", ".join(dict.fromkeys(row["intent"].replace("_", " ") for row in rows))
        about = "Anything that no other agent covers" if name == "general" else intents
        agents[name] = {"description": about, "examples": [row["text"] for row in rows]}
    return {"agents": {**agents, "Desk": {"type": "group_chat", "members": list(agents), "selection": "prompt"}}}


def score_routing(options: argparse.Namespace) -> None:
    data = options.data / "routing-clinc"
    rows = sample(data / "test.jsonl", "agent", options.per_agent, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "team.yaml").write_text(json.dumps(routing_team(data / "examples.jsonl")))
        Path(folder, "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
        flags = ["--model", options.model, *(["--base-url", options.base_url] if options.base_url else [])]
        command = [sys.executable, "-m", "kernel_app", "eval", "team.yaml", "cases.jsonl", "--routing-only", *flags]
        subprocess.run(command, cwd=folder, check=True)


def json_schema(schema: Row) -> Row:
    """The leaderboard writes Python's names for types."""
    fixed: Row = {key: schema[key] for key in ("description", "enum", "required") if key in schema}
    if (kind := schema.get("type", "any")) != "any":
        fixed["type"] = _TYPES.get(kind, kind)
    if "items" in schema:
        fixed["items"] = json_schema(schema["items"])
    if "properties" in schema:
        fixed["properties"] = {name: json_schema(it) for name, it in schema["properties"].items()}
    return fixed


def accepted(value: Any) -> Any:
    """Each key lists its accepted values, among which "" means that it may be left out."""
    if isinstance(value, dict):
        return {key: {"one_of": [None if it == "" else accepted(it) for it in each]} for key, each in value.items()}
    return [accepted(it) for it in value] if isinstance(value, list) else value


def function_case(row: Row, kernel: Kernel) -> tuple[Team, Case]:
    """Each case has its own functions. They need approval, so a run ends at the model's first valid calls."""

    async def never_run(arguments: Row, run: Run | None) -> None:
        raise AssertionError("an eval approves nothing")

    tools = [
        Tool.from_schema(it["name"], it["description"], json_schema(it["parameters"]), never_run, approval=True)
        for it in row["function"]
    ]
    agent = ChatCompletionAgent(name="Assistant", kernel=kernel, tools=tools, settings={"max_tokens": 256})
    calls = [{"function": name, "arguments": accepted(it)} for call in row["ground_truth"] for name, it in call.items()]
    fields = {"text": row["question"][0][-1]["content"], "calls": calls, "extra": {"category": row["category"]}}
    return Team(agent), Case.model_validate({**fields, "place": row["id"]})


async def score_functions(options: argparse.Namespace) -> None:
    rows = sample(options.data / "function-calling/cases.jsonl", "category", options.per_category, options.seed)
    reports = []
    async with Kernel() as kernel:
        kernel.add_model(options.model, base_url=options.base_url)
        for row in rows:
            team, case = function_case(row, kernel)
            reports.append(report := await evaluate(team, [case]))
            print(case.place, "; ".join(report.outcomes[0].faults) or "passed", flush=True)
    whole = Report([it.outcomes[0] for it in reports], sum(it.seconds for it in reports))
    for name, part in {**whole.by("category"), "all": whole}.items():
        print(f"{name}: {part.passed} of {len(part.outcomes)}")
    print(f"{whole.usage}, median {whole.latency['median']:.1f} s a case, {whole.seconds:.0f} s in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--per-agent", type=int, default=4, help="routing cases for each agent; 0 for none")
    parser.add_argument("--per-category", type=int, default=3, help="function cases of each kind; 0 for none")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.per_agent:
        score_routing(options)
    if options.per_category:
        asyncio.run(score_functions(options))


if __name__ == "__main__":
    main()
