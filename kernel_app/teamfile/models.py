"""A team file's `models`, under the model and address that the caller, or a stored session, asks for."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_app.errors import ConfigError, SettingError, unknown
from kernel_app.kernel import Kernel
from kernel_app.models.http import OPENAI
from kernel_app.registry.factories import accepts, takes
from kernel_app.secrets import Secrets
from kernel_app.sk.connectors import as_service
from kernel_app.sk.service import ChatService, Connector, chat_services
from kernel_app.teamfile.builder import Builder
from kernel_app.teamfile.environment import expand
from kernel_app.teamfile.spec import ModelSpec


@dataclass(frozen=True, slots=True)
class Choice:
    """The default model's name and address, where the file does not decide them. No `${VAR}` in them is expanded."""

    model: str | None = None
    base_url: str | None = None
    given: bool = False
    """True if the caller named either, and they are not just the environment's."""
    whole: bool = True
    """False if the address had a key in it, which is not kept."""

    def after(self, last: "Choice", kernel: Kernel) -> "Choice":
        """This choice, with what it leaves open taken from the one that a session last ran with."""
        kind = _prefix(self.model, kernel)
        keeps_address = not self.base_url and kind in (None, _prefix(last.model, kernel) or "openai")
        address = last.base_url if keeps_address else self.base_url
        if keeps_address and address and _bare(address) == _bare(_usual_address()):
            address = _usual_address()
        elif keeps_address and not last.whole:
            raise ConfigError(f"the session ran at {address}, with a key in the address. Give --base-url again.")
        model = self.model or last.model
        if keeps_address and address and not kind and (earlier := _prefix(last.model, kernel)) and self.model:
            model = f"{earlier}:{model}"  # That address speaks the earlier model's protocol.
        return Choice(model, address, self.given or last.given)

    def left_open_by(self, settings: dict[str, Any], kernel: Kernel) -> "Choice":
        """What the environment once chose gives way to what the file has come to say since."""
        if self.given:
            return self
        decided = "base_url" in settings or _type_of(settings, kernel) != "openai"
        named = "name" in settings or "type" in settings
        return Choice(None if named else self.model, None if decided else self.base_url)


def add_models(build: Builder, choice: Choice) -> Choice | None:
    """Give the kernel its services. Returns what a session needs to go on with the same default model."""
    kernel, hosts, made = build.kernel, chat_services(build.kernel), None
    models = {id: ModelSpec(name=it) if isinstance(it, str) else it for id, it in build.spec.models.items()}
    default = "default" if "default" in models or not models else next(iter(models))
    fallbacks: dict[str, list[str]] = {}
    specs = {default: ModelSpec()} | models
    filed = specs[default].given()
    choice = choice.left_open_by(filed, kernel)
    # The models that name no address share the default one's, if they speak its protocol.
    shared = _type_of(_under(choice.model, filed, kernel) if choice.model else filed, kernel) == "openai"
    for id, spec in specs.items():
        name = choice.model if id == default else None
        if not name and (id in hosts or (hosts and id not in models)):
            continue
        with build.at("models", id, only_if=id in models):
            written = expand(_under(name, spec.given(), kernel) if name else spec.given())
            chosen = name or written.get("name") or ("" if "type" in written else kernel.default_model_name())
            settings = {**written, "name": chosen}
            kind = _type_of(settings, kernel)
            if choice.base_url and (id == default or (shared and "base_url" not in settings and kind == "openai")):
                settings = _at(choice.base_url, settings, kernel)
            fallbacks[id] = settings.pop("fallback", [])
            service = _add(build, id, settings, Path() if name else build.folder)
        if id == default:
            from_environment = "base_url" not in written and kind == "openai"
            address = choice.base_url or (_usual_address() if from_environment and service.service_url() else None)
            kept = address and _bare(address)
            own = None if written.get("name") == chosen and not name else chosen or None
            made = Choice(own, kept, choice.given, whole=kept == (address and address.strip().rstrip("/")))
    for id, names in fallbacks.items():
        with build.at("models", id, "fallback"):
            _set_fallback(kernel, id, names)
    return made if made and (made.model or made.base_url) else None


def _add(build: Builder, id: str, settings: dict[str, Any], base_dir: Path) -> Connector:
    """A `context` or a `price` that the type has no parameter for is set afterwards."""
    for key in settings.keys() & {"service_id", "base_dir"}:
        raise SettingError(f'no setting "{key}": a model\'s id is its key, and its paths start at this file', [key])
    factory = build.kernel.registry.find("model", _type_of(settings, build.kernel), build.folder)
    later = {key: settings.pop(key) for key in ("context", "price") if key in settings and not accepts(factory, key)}
    service = build.kernel.add_model(service_id=id, base_dir=base_dir, **settings)
    for key, value in later.items():
        setattr(_as_ours(build.kernel, id), key, value)
    return service


def _under(name: str, settings: dict[str, Any], kernel: Kernel) -> dict[str, Any]:
    """Another model on the file's server keeps that server's address and key. Another type keeps only the fallback."""
    old, new = _type_of(settings, kernel), _prefix(name, kernel) or settings.get("type") or "openai"
    if name == settings.get("name"):
        return settings
    if new != old or old == kernel.registry.default("model"):
        return {key: value for key, value in settings.items() if key == "fallback"} | {"name": name}
    dropped = ("context", "price", *(["type"] if _prefix(name, kernel) else []))
    return {key: value for key, value in settings.items() if key not in dropped} | {"name": name}


def _at(base_url: str, settings: dict[str, Any], kernel: Kernel) -> dict[str, Any]:
    """A key goes only to the address that it was given with."""
    kind = _type_of(settings, kernel)
    if kind in kernel.registry.names("model") and not takes(kernel.registry.find("model", kind), "base_url"):
        raise ConfigError("a base URL needs a model's name too: give --model or OPENAI_CHAT_MODEL_ID")
    own = settings.get("base_url") or (_usual_address() if kind == "openai" else "")
    if _bare(own) != _bare(base_url):
        settings = {key: it for key, it in settings.items() if key not in ("api_key", "headers")}
        if isinstance(sent := settings.get("settings"), dict):
            settings["settings"] = {key: it for key, it in sent.items() if key not in ("extra_headers", "extra_query")}
    return settings | {"base_url": base_url}


def _set_fallback(kernel: Kernel, id: str, names: list[str]) -> None:
    services = chat_services(kernel)
    for index, name in enumerate(names):
        if name == id or name not in services:
            raise SettingError(unknown("other model", name, services.keys() - {id}), [index])
    if names:
        _as_ours(kernel, id).fallback = [services[name] for name in names]


def _as_ours(kernel: Kernel, id: str) -> ChatService:
    """A Semantic Kernel connector has no place for a context, a price or a fallback, so it is wrapped."""
    service = kernel.services[id] = as_service(chat_services(kernel)[id])
    return service


def _type_of(settings: dict[str, Any], kernel: Kernel) -> str:
    return settings.get("type") or _prefix(settings.get("name"), kernel) or "openai"


def _prefix(name: str | None, kernel: Kernel) -> str | None:
    """The TYPE of `TYPE:NAME`."""
    prefix = (name or "").partition(":")[0]
    return prefix if prefix in kernel.registry.names("model") else None


def _usual_address() -> str:
    return os.environ.get("OPENAI_BASE_URL") or OPENAI


def _bare(address: str) -> str:
    """The address with no login, query or other key in it."""
    scheme, _, rest = address.strip().partition("?")[0].rpartition("://")
    return Secrets(url=address).hide_keys(f"{scheme}://{rest.rpartition('@')[2]}".rstrip("/"))
