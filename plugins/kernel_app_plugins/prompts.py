"""Semantic Kernel's prompt folders and YAML prompt functions."""

import json
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError
from semantic_kernel.exceptions import KernelException
from semantic_kernel.functions import KernelFunctionFromPrompt
from semantic_kernel.prompt_template import PromptTemplateConfig

from kernel_app import ConfigError, Prompt, YamlFile, unknown

MAX_BYTES, MAX_PROMPTS = 1_000_000, 500
_TEMPLATE, _CONFIG = "skprompt.txt", "config.json"
_FORMATS = ("semantic-kernel", "handlebars", "jinja2")
_KEYS = (*PromptTemplateConfig.model_fields, "output_variable", "output_variables")


class _Settings(BaseModel, extra="allow"):
    """Those that must reach a server as numbers, however they were typed."""

    max_tokens: int | None = None
    temperature: FiniteFloat | None = None
    top_p: FiniteFloat | None = None
    presence_penalty: FiniteFloat | None = None
    frequency_penalty: FiniteFloat | None = None


def prompts_plugin(
    path: Path | list[Path] | None = None, folder: Path | None = None, directory: Path | None = None
) -> list[KernelFunctionFromPrompt]:
    """The prompts in `path`: a function's folder, a YAML file, a folder of either, or a list of these.

    `folder` and `directory` are other names for `path`.
    """
    if not (given := path or folder or directory):
        raise ConfigError('"path" is missing: a prompt folder or a YAML file')
    sources = [source for each in (given if isinstance(given, list) else [given]) for source in _sources(Path(each))]
    if len(sources) > MAX_PROMPTS:
        raise ConfigError(f"{given}: more than the limit of {MAX_PROMPTS} prompts")
    functions: dict[str, tuple[Path, KernelFunctionFromPrompt]] = {}
    for source in sources:
        data = _from_folder(source) if source.is_dir() else YamlFile(source).data
        name, function = _function(data, source)
        if name in functions:
            raise ConfigError(f'{functions[name][0].name} and {source.name} are both called "{name}"')
        functions[name] = source, function
    return [function for _, function in functions.values()]


def _sources(path: Path) -> list[Path]:
    if not path.exists():
        raise ConfigError(f"{path}: no such file or folder")
    if path.name in (_TEMPLATE, _CONFIG):
        return [path.parent]
    if path.is_file() or (path / _TEMPLATE).exists():
        return [path]
    inside = [it for it in sorted(path.iterdir()) if not it.name.startswith(".")]
    holds_one = [it for it in inside if it.is_dir() and ((it / _TEMPLATE).exists() or (it / _CONFIG).exists())]
    if found := [*holds_one, *(it for it in inside if it.suffix.lower() in (".yaml", ".yml"))]:
        return found
    plugins = sorted({it.parent.parent.name for it in path.glob(f"*/*/{_TEMPLATE}")})
    hint = f" Name one of the plugins in it: {', '.join(plugins)}." if plugins else ""
    raise ConfigError(f"{path} holds no {_TEMPLATE}, no folder with one, and no YAML file.{hint}")


def _from_folder(folder: Path) -> Any:
    config = folder / _CONFIG
    try:
        data = json.loads(_text(config)) if config.exists() else {}
    except json.JSONDecodeError as error:
        raise ConfigError(f"{folder.name}/{_CONFIG}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ConfigError(f"{folder.name}/{_CONFIG}: nested too deeply") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{folder.name}/{_CONFIG} must hold a JSON object")
    return data | {"name": folder.resolve().name, "template": _text(folder / _TEMPLATE)}


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path}: save it as UTF-8 text") from None
    return text


def _function(data: Any, source: Path) -> tuple[str, KernelFunctionFromPrompt]:
    try:
        config = _config(data)
        name = config.name or source.stem
        function = KernelFunctionFromPrompt(
            re.sub(r"[^0-9A-Za-z_-]", "_", name),
            description=config.description,
            template_format=config.template_format,
            prompt_template_config=config,
        )
        Prompt(function)  # Compiles the template, so that a mistake in it is reported with its file.
    except ValidationError as error:
        problem = error.errors()[0]
        raise ConfigError(f"{source.name}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except (ConfigError, KernelException, TypeError, AttributeError) as error:
        raise ConfigError(f"{source.name}: {' '.join(str(error).split())[:300]}") from error
    function.metadata.additional_properties = {"title": name}
    return name, function


def _config(data: Any) -> PromptTemplateConfig:
    if not isinstance(data, dict) or not str(data.get("template") or "").strip():
        raise ConfigError('not a prompt: its "template" is missing or empty')
    # Other tools add keys of their own, so only what looks like a slip is refused.
    if stray := next((key for key in data if key not in _KEYS and get_close_matches(key, _KEYS, cutoff=0.8)), None):
        raise ConfigError(unknown("key", stray, _KEYS))
    data = {key: value for key, value in data.items() if value is not None}
    if (kind := str(data.get("template_format", _FORMATS[0])).lower()) not in _FORMATS:
        raise ConfigError(
            f'the template format "{kind}" is not supported. Rewrite it in one of: {", ".join(_FORMATS)}.'
        )
    # Before version 1, Semantic Kernel called these `completion` and `input.parameters`.
    settings = data.get("execution_settings") or {"default": data.get("completion", {})}
    variables = data.get("input_variables") or data.get("input", {}).get("parameters", ())
    return PromptTemplateConfig.model_validate(
        data
        | {
            "template_format": kind,
            "execution_settings": {id: _settings(it or {}) for id, it in settings.items()},
            "input_variables": [_variable(it) for it in variables],
        }
    )


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """Without those that choose a model or offer it functions: the team decides that."""
    settings = _Settings.model_validate(given)
    return settings.model_dump(exclude_none=True, exclude={"model_id", "function_choice_behavior"})


def _variable(given: dict[str, Any]) -> dict[str, Any]:
    default = given.get("default", given.get("defaultValue"))
    # Most published prompts give even their main input an empty default, which is not meant to be used.
    required = given.get("is_required", default is None or given.get("name") == "input")
    texts = {"default": default, "json_schema": given.get("json_schema")}
    as_text = {key: it if isinstance(it, str) else json.dumps(it) for key, it in texts.items() if it is not None}
    return given | as_text | {"is_required": required}
