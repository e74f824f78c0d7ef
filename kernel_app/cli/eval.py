"""`kernel-app eval`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.display import dollars
from kernel_app.cli.driver import announce_model, event_loop
from kernel_app.cli.terminal import as_json, complain, console, note, table
from kernel_app.errors import ConfigError, unknown
from kernel_app.inert import one_line

if TYPE_CHECKING:
    from kernel_app.evals.cases import Case
    from kernel_app.evals.report import Report
    from kernel_app.team.team import Team

_SHOWN_FAILURES = 30


def evaluate(
    team: options.Team,
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="CSV, JSON Lines or YAML: text, what to expect.")],
    routing_only: Annotated[bool, typer.Option("--routing-only", help="Stop at the selection or transfer.")] = False,
    min_accuracy: Annotated[float, typer.Option(help="Exit with 1 below this share, from 0 to 1.")] = 0,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Also score by this column's values.")] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Cases at once: 8, or 1 on an embedded model.")] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Score a team on a file of cases. Functions really run, except those that need approval."""
    from kernel_app.evals.case_file import read_cases

    if not 0 <= min_accuracy <= 1:
        raise ConfigError(f"--min-accuracy is a share from 0 to 1, such as 0.9, not {min_accuracy:g}")
    listed, initial = read_cases(cases), options.state_of(state)
    for column in by or ():
        if all(case.column(column) is None for case in listed):
            raise ConfigError(f"{cases}: {unknown('column', column, {key for it in listed for key in it.extra})}")

    from kernel_app.evals.runner import runnable
    from kernel_app.teamfile.loader import load_team

    loaded = load_team(team, model, base_url, inputs={*initial, *(key for case in listed for key in case.given)})
    wanted = (case for case in listed if case.expects or case.conversation)
    ready = runnable(loaded, wanted, routing_only=routing_only, state=initial)
    announce_model(loaded)
    if len(ready) < len(listed):
        note(f"left out, having nothing to check: {len(listed) - len(ready)} of {len(listed)} cases")
    report = _run(loaded, ready, routing_only, concurrency)
    print(as_json(report.to_dict(by or ())) if json else "\n\n".join(filter(None, _sections(report, by or []))))
    if report.errors == len(report.outcomes):
        complain(f"every run failed: {report.outcomes[0].error}")
        raise typer.Exit(1)
    if report.accuracy < min_accuracy:
        complain(f"accuracy {report.accuracy:.4g} is below --min-accuracy {min_accuracy:g}")
        raise typer.Exit(1)


def _run(team: Team, cases: list[Case], routing_only: bool, concurrency: int | None) -> Report:
    from rich.progress import MofNCompleteColumn, Progress

    from kernel_app.evals import runner
    from kernel_app.sk.service import ChatService

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    task = bar.add_task("cases", total=sum(runner.is_scored(case, routing_only) for case in cases))
    with event_loop(team) as loop:
        if isinstance(service := team.model(), ChatService):
            loop.run(service.prepare())  # Loading a model is not part of the first case's latency.
        with bar:
            return loop.run(
                runner.evaluate(
                    team,
                    cases,
                    routing_only=routing_only,
                    concurrency=concurrency,
                    on_outcome=lambda _: bar.advance(task),
                )
            )


def _sections(report: Report, by: list[str]) -> list[str]:
    usage, latency = report.usage, ", ".join(f"{name} {value:.2f} s" for name, value in report.latency.items())
    totals = [
        f"accuracy: {report.accuracy:.1%} ({report.passed} of {len(report.outcomes)})"
        + (f"; failed runs: {report.errors}" if report.errors else ""),
        f"model calls: {usage.model_calls:,}; tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out"
        + ("" if usage.cost is None else f"; cost: {dollars(usage.cost)}"),
        f"latency: {latency}; {report.seconds:.1f} s in all",
    ]
    return [_failures(report), _confusion(report), *(_groups(report, column) for column in by), "\n".join(totals)]


def _failures(report: Report) -> str:
    lines = []
    for outcome in report.failures[:_SHOWN_FAILURES]:
        lines.append(f"FAILED {one_line(outcome.case.place)}: {one_line(outcome.case.text, 100)}")
        lines += [f"  {one_line(fault, 300)}" for fault in outcome.faults]
    if (more := len(report.failures) - _SHOWN_FAILURES) > 0:
        lines.append(f"and {more} more failures; --json lists them all")
    return "\n".join(lines)


def _confusion(report: Report) -> str:
    rows = [
        [name, sum(got.values()), got.get(name, 0), ", ".join(f"{it} {n}" for it, n in got.items() if it != name)]
        for name, got in report.confusion.items()
    ]
    return table(["expected", "cases", "right", "went instead to"], *rows) if rows else ""


def _groups(report: Report, column: str) -> str:
    groups = report.by(column).items()
    rows = [[value, len(it.outcomes), it.passed, f"{it.accuracy:.1%}"] for value, it in groups]
    return table([column, "cases", "passed", "accuracy"], *rows)
