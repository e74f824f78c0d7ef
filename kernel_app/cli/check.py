"""`kernel-app check`."""

from typing import Annotated

import typer

from kernel_app.cli import options
from kernel_app.cli.driver import event_loop
from kernel_app.inert import inert


def check(
    team: options.Team,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw the team as a Mermaid flowchart.")] = False,
    state: options.State = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
) -> None:
    """Validate a team, with no model call, and print its tree."""
    from kernel_app.team.outline import as_mermaid, as_tree, outline
    from kernel_app.teamfile.loader import load_team

    loaded = load_team(team, model, base_url, inputs=options.pairs(state))
    loaded.require([*loaded.state, *loaded.inputs])
    with event_loop(loaded) as runner:
        runner.run(loaded.prepare())
    print(inert((as_mermaid if mermaid else as_tree)(outline(loaded.root))))
