"""From a team file to a `Team`."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernel_app.errors import ConfigError, unknown
from kernel_app.kernel import Kernel
from kernel_app.run.limits import Limits
from kernel_app.team.team import Team
from kernel_app.teamfile import samples
from kernel_app.teamfile.builder import Builder
from kernel_app.teamfile.environment import expand
from kernel_app.teamfile.models import Choice, add_models
from kernel_app.teamfile.spec import TeamSpec


def load_team(
    team: str | Path,
    model: str | None = None,
    base_url: str | None = None,
    *,
    kernel: Kernel | None = None,
    inputs: Iterable[str] = (),
    last_model: Mapping[str, Any] | None = None,
) -> Team:
    """Load a team file, or the bundled sample of that name. A mistake raises `ConfigError`, with file and line.

    `model` and `base_url` replace those of the file's default model. `kernel` brings the host's own services,
    plugins and filters. `inputs` are state keys that the host will supply. `last_model` is the `model` of a stored
    session's events, and stands where neither `model` nor `base_url` says otherwise.
    """
    if not isinstance(kernel, Kernel | None):
        raise ConfigError("a team file needs a kernel_app.Kernel, which takes the same arguments as Semantic Kernel's")
    path, source = samples.locate(team)
    build = Builder(path, kernel or Kernel())
    spec = build.spec
    choice = Choice(model, base_url, given=bool(model or base_url))
    made = add_models(build, choice.after(Choice(**last_model), build.kernel) if last_model else choice)
    for name, settings in spec.plugins.items():
        with build.at("plugins", name):
            if "type" not in (settings or {}) and name not in build.kernel.plugins:
                build.kernel.registry.find("plugin", name, build.folder)
            build.kernel.configure_plugin(name, expand(settings or {}), build.folder)
    for index, each in enumerate(spec.filters):
        with build.at("filters", index):
            build.kernel.add_filters(build.component("filter", each, ("filters", index)))
    with build.at("agents"):
        loaded = Team(
            build.agent(_root_of(build)),
            kernel=build.kernel,
            name=spec.name or path.stem,
            description=spec.description,
            limits=Limits(**spec.limits.given()),
            global_instructions=spec.global_instructions,
            state=spec.state,
        )
        loaded.inputs = [*spec.inputs, *inputs]
        # A key that nothing writes may still come from the host, so that is judged when a run starts.
        for read in loaded.data_flow.unmet([*spec.state, *loaded.inputs]):
            if read.writer:
                raise read.error
    for name in spec.agents.keys() - loaded.agents.keys():
        build.agent(name)  # Out of the root's reach, but checked all the same.
    loaded.source, loaded.places = source, {name: build.file.place(("agents", name)) for name in spec.agents}
    loaded.model_choice = asdict(made) if made else None
    return loaded


def _root_of(build: Builder) -> str:
    spec: TeamSpec = build.spec
    if spec.root:
        if spec.root not in spec.agents:
            raise build.file.error(("root",), unknown("agent", spec.root, spec.agents))
        return spec.root
    tops = [name for name in spec.agents if name not in build.placed]
    peers = {name for agent in spec.agents.values() for name in agent.transfer_to or ()}
    if len(starts := [name for name in tops if name not in peers] or tops) == 1:
        return starts[0]
    for name in spec.agents:
        build.agent(name)  # A misspelt member or a cycle is the likelier mistake, so it is reported first.
    raise ConfigError(f"{', '.join(starts)} are all nobody's member. Name the one to start with as root.")
