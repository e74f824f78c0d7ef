"""The arguments that several commands take."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from kernel_app.errors import ConfigError
from kernel_app.values import well_formed

Team = Annotated[str, typer.Argument(metavar="TEAM", help="A team file, or the name of a bundled sample.")]
SessionId = Annotated[str, typer.Argument(metavar="ID", help="A session's id.")]
OtherTeam = Annotated[str | None, typer.Option(help="A team file or sample, in place of the one it remembers.")]
Model = Annotated[str | None, typer.Option(help="A model's name, TYPE:NAME such as anthropic:NAME, or local.")]
BaseUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible server, such as http://localhost:11434/v1.")]
Store = Annotated[
    str | None,
    typer.Option(envvar="KERNEL_APP_STORE", help="A SQLAlchemy URL. By default, SQLite in your data folder."),
]
State = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Set a state key. JSON, or else text.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show the replies alone, without routing and calls.")]


def pairs(words: list[str] | None) -> dict[str, str]:
    for word in words or ():
        if "=" not in word[1:]:
            raise ConfigError(f'expected key=value, not "{word}"')
    return dict(word.split("=", 1) for word in words or ())


def json_or_text(text: str) -> Any:
    """A number that would not print back the same, such as `1.10`, stays text."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    return text if isinstance(value, float) and repr(value) != text else value


def arguments_of(typed: Mapping[str, str], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Typed values as a function with that schema takes them: `007` or `true` stays text where text is asked for."""
    from kernel_app.schemas.arguments import parse_json
    from kernel_app.schemas.expected import Expected

    def read(name: str, text: str) -> Any:
        field = Expected(schema).field(name)
        if field.options("string"):
            takes_anything = field.options("object") and field.options("boolean")
            return json_or_text(text) if takes_anything else text
        try:
            return parse_json(text)
        except ValueError:
            return text  # The function's own check says what is wrong with it.

    return {name: read(name, well_formed(text)) for name, text in typed.items()}


def state_of(words: list[str] | None) -> dict[str, Any]:
    return {key: json_or_text(text) for key, text in pairs(words).items()}
