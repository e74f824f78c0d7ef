"""`kernel-app call`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernel_app.cli import options
from kernel_app.cli.driver import event_loop
from kernel_app.cli.files import Attach, Save, attached, saved
from kernel_app.cli.terminal import as_json, tell
from kernel_app.errors import ConfigError, KernelAppError, ToolError
from kernel_app.inert import inert

if TYPE_CHECKING:
    from kernel_app.run.run import Run


def call(
    function: Annotated[str, typer.Argument(metavar="PLUGIN.FUNCTION")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    team: Annotated[str | None, typer.Option(help="The team file or sample that holds the plugin's settings.")] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    attach: Attach = None,
    save: Save = None,
    json: options.Json = False,
) -> None:
    """Run one function. Typing the call is its approval. Give an attached file by its name."""
    from kernel_app import Kernel, Team, agent, load_team
    from kernel_app.tools.files import WithFiles, kept

    kernel = load_team(team, model, base_url).kernel if team else Kernel()
    if (model or base_url) and not team:
        kernel.add_model(model or kernel.default_model_name(), base_url=base_url)
    results: list[Any] = []

    async def caller(run: Run) -> None:
        result = await _call(run, function, options.pairs(arguments))
        if isinstance(result, WithFiles):
            result, infos = await kept(result, run.place.scope)
            for info in infos:
                file = await run.place.scope.log.files.get(info)
                tell(f"saved {saved(file, save)}" if save else f"It returned {info}. To keep it, add --save DIR.")
        results.append(result)

    alone = Team(agent(caller, name=function), kernel=kernel)
    with event_loop(alone) as runner:
        if questions := runner.run(alone.run(function, files=attached(attach))).questions:
            raise ConfigError(f'{function} asks "{questions[0].question}". To answer, let a team call it in a session.')
    for result in results:
        print(inert(result) if isinstance(result, str) and not json else as_json(result, None if json else 2))


async def _call(run: Run, reference: str, typed: dict[str, str]) -> Any:
    from kernel_app.agents.chat.tools import pick
    from kernel_app.log.paths import CALL
    from kernel_app.run.run import Run
    from kernel_app.sk.results import as_result
    from kernel_app.sk.tool_kernel import kernel_for
    from kernel_app.tools.marks import within_timeout

    plugin, name = run.kernel.split_function(reference)
    tools = await run.kernel.named_plugin(plugin).open()
    if not name:
        raise ConfigError(f"name a function too: {', '.join(f'{plugin}.{tool.title}' for tool in tools)}")
    tool = pick(tools, plugin, name)[0]
    hosted = {key: typed.pop(key) for key in tool.hosted if key in typed}
    try:
        checked = tool.check(options.arguments_of(typed, tool.input_schema))
    except ToolError as error:
        raise ConfigError(f"{reference}: {error}") from None
    inside = Run(run.place.at(f"{CALL}1"))
    kernel = kernel_for(inside, approved=True) if tool.takes_kernel else run.kernel
    try:
        return as_result(await within_timeout(tool.policy, tool.body(checked | hosted, inside, kernel)))
    except KernelAppError:
        raise
    except Exception as error:
        raise ToolError(f"{reference} failed: {type(error).__name__}: {error}") from error
