"""From a team file to a `Team`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kernel_app.errors import ConfigError, unknown
from kernel_app.kernel import Kernel, chat_services, default_model_name
from kernel_app.run.limits import Limits
from kernel_app.team.team import Team
from kernel_app.teamfile import samples
from kernel_app.teamfile.builder import Builder
from kernel_app.teamfile.environment import expand
from kernel_app.teamfile.spec import ModelSpec, TeamSpec


def load_team(
    team: str | Path,
    model: str | None = None,
    base_url: str | None = None,
    *,
    kernel: Kernel | None = None,
    inputs: Iterable[str] = (),
) -> Team:
    """Load a team file, or the bundled sample of that name. A mistake raises `ConfigError`, with file and line.

    `model` and `base_url` replace those of the file's default model. `kernel` brings the host's own services,
    plugins and filters. `inputs` are state keys that the host will supply.
    """
    path, source = samples.locate(team)
    build = Builder(path, kernel or Kernel())
    spec = build.spec
    _add_models(build, model, base_url)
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
    return loaded


def _add_models(build: Builder, name: str | None, base_url: str | None) -> None:
    kernel = build.kernel
    models = {id: ModelSpec(name=it) if isinstance(it, str) else it for id, it in build.spec.models.items()}
    default = "default" if "default" in models or not models else next(iter(models))
    hosts = chat_services(kernel)
    for id, spec in ({default: ModelSpec()} | models).items():
        overridden = id == default and bool(name)
        if not overridden and (id in hosts or (hosts and id not in models)):
            continue
        settings = _overridden(spec.given(), name or "", kernel) if overridden else spec.given()
        with build.at("models", id, only_if=id in models):
            if base_url and (id == default or "base_url" not in settings):
                settings["base_url"] = base_url
            settings = expand(settings)
            chosen = settings.pop("name", "") or ("" if "type" in settings else default_model_name())
            if _is_typed(chosen, settings, kernel) and base_url:
                if id == default and chosen.partition(":")[0] == "local":
                    raise ConfigError("a base URL needs a model's name too: give --model or OPENAI_CHAT_MODEL_ID")
                if id != default:
                    del settings["base_url"]
            kernel.add_model(chosen, service_id=id, base_dir=Path() if overridden else build.folder, **settings)


def _overridden(settings: dict[str, Any], name: str, kernel: Kernel) -> dict[str, Any]:
    """Another model on the file's server keeps that server's address and key. Another kind of model keeps nothing."""
    other_kind = _is_typed(name, {}, kernel) or _is_typed(settings.get("name", ""), {}, kernel)
    return {"name": name} if other_kind or settings.get("type") == "local" else settings | {"name": name}


def _is_typed(name: str, settings: dict[str, Any], kernel: Kernel) -> bool:
    return (settings.get("type") or name.partition(":")[0]) in set(kernel.registry.names("model")) - {"openai"}


def _root_of(build: Builder) -> str:
    spec: TeamSpec = build.spec
    if spec.root:
        if spec.root not in spec.agents:
            raise build.file.error(("root",), unknown("agent", spec.root, spec.agents))
        return spec.root
    for name in spec.agents:
        build.agent(name)  # A misspelt member or a cycle is the likelier mistake, so it is reported first.
    below = {child.name for name in spec.agents for child in build.agent(name).children}
    tops = [name for name in spec.agents if name not in below]
    if len(tops) != 1:
        raise ConfigError(f"{', '.join(tops)} are all nobody's member. Name the one to start with as root.")
    return tops[0]
