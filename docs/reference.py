"""Writes reference.md from the signatures and docstrings of the public names: `python docs/reference.py`.

The sources are read and never imported, so the page is the same on every Python and needs no extra.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference.md"
PLUGINS = ("a2a", "dates", "knowledge", "local", "mcp", "memory", "office", "openapi", "prompts", "providers")
MODULES = (
    "kernel_app",
    "kernel_app.events",
    "kernel_app.testing",
    "kernel_app_strategies",
    *(f"kernel_app_plugins.{name}" for name in PLUGINS),
)
WIDTH = 110
PYDANTIC = ("model_config", "model_post_init")
OPENING = """\
# Reference

This page lists every public name with its signature and docstring. Use it to look up a parameter once another page has
shown you the idea. Import each name from the module that it is listed under:

```python
from kernel_app import Limits
from kernel_app.testing import call

print(Limits(model_calls=10), call("Pantry-count", item="tea"))
```

A class shows what it adds to its bases, so a method that it only overrides is described on the base. What a class
inherits from Semantic Kernel is in that project's manual. `python docs/reference.py` writes this page from the sources.
"""


@dataclass
class Reference:
    """The page's `text`, and the names that are `undocumented`."""

    text: str = OPENING
    undocumented: list[str] = field(default_factory=list)

    def add_module(self, module: Any, names: dict[str, Any]) -> None:
        self.text += f"\n## {module.path}\n\n{self._about(module).partition(chr(10))[0]}\n"
        for name, it in names.items():
            self.text += f"\n### {name}\n\n```text\n{_declaration(name, it, WIDTH)}\n```\n\n{self._about(it)}\n"
            if it.is_class and (lines := [self._member(*member) for member in _members(it)]):
                self.text += "\n" + "\n".join(lines) + "\n"

    def _member(self, name: str, it: Any) -> str:
        about = "" if _is_field(it) and not it.docstring else " ".join(self._about(it).split())
        return f"- `{_declaration(name, it)}`" + (f"<br>{about}" if about else "")

    def _about(self, it: Any) -> str:
        text = it.docstring.value if it.docstring else _tool_description(it)
        if not text:
            self.undocumented.append(it.path)
        return re.sub(r"`[^`]*`|<", lambda found: "&lt;" if found[0] == "<" else found[0], text)


def reference() -> Reference:
    loader = griffe.GriffeLoader(search_paths=[ROOT, ROOT / "plugins", ROOT / "strategies"], allow_inspection=False)
    for package in ("kernel_app", "kernel_app_plugins", "kernel_app_strategies"):
        loader.load(package)
    page, listed = Reference(), set()
    for path in MODULES:
        module = loader.modules_collection[path]
        names = {name: it for name, it in _public(module) if it.path not in listed}
        listed |= {it.path for it in names.values()}
        page.add_module(module, dict(sorted(names.items(), key=lambda item: (item[0].casefold(), item[0]))))
    return page


def _public(module: Any) -> Iterator[tuple[str, Any]]:
    """A package offers what it imports. A file offers its `__all__`, or else its own and re-exported definitions."""
    for name, member in module.members.items():
        defined = not member.is_alias or f"import {name} as {name}" in module.source
        offered = name in module.exports if module.exports else module.is_init_module or defined
        if name.startswith("_") or not offered:
            continue
        try:
            it = member.final_target if member.is_alias else member
        except griffe.AliasResolutionError:
            it = griffe.Attribute(name, parent=module, docstring=griffe.Docstring("Semantic Kernel's own class."))
        if not it.is_module and (module.is_init_module or not it.is_attribute):
            yield name, it


def _members(cls: Any) -> Iterator[tuple[str, Any]]:
    """Its own members and those of its unlisted bases, without the overrides that have nothing to add."""
    bases = cls.mro()
    described = {name for base in bases if _is_listed(base) for name in base.all_members}
    found: dict[str, Any] = {}
    for owner in (cls, *bases):
        for name, it in owner.members.items():
            if name.startswith("_") or name in PYDANTIC or it.is_alias:
                continue
            says_more = it.docstring or (_is_field(it) and (it.annotation or name == "type"))
            if (owner is cls and says_more) or (name not in described and (says_more or not _is_field(it))):
                found[name] = found[name] if name in found and (found[name].docstring or not it.docstring) else it
    yield from found.items()


def _is_field(it: Any) -> bool:
    return bool(it.is_attribute and "property" not in it.labels)


@cache
def _is_listed(cls: Any) -> bool:
    return any(it is cls for path in MODULES for _, it in _public(cls.modules_collection[path]))


def _declaration(name: str, it: Any, width: int | None = None) -> str:
    if it.is_class:
        bases = ", ".join(map(str, it.bases))
        made = it.members.get("__init__")
        written = f"\n{name}({_parameters(made, width)})" if made and made.lineno else ""
        return f"class {name}" + (f"({bases})" if bases else "") + written
    if it.is_function:
        return f"{'async ' * ('async' in it.labels)}{name}({_parameters(it, width)}) -> {it.returns}"
    is_set_in_init = it.parent.is_class and it.source.lstrip().startswith("self.")
    value = f" = {it.value}" if it.value is not None and not is_set_in_init and len(str(it.value)) < 100 else ""
    return name + (f": {it.annotation}" if it.annotation else "") + value


def _parameters(function: Any, width: int | None) -> str:
    """On one line or, if that is longer than `width`, on a line each."""
    kinds, written = griffe.ParameterKind, []
    stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    for it in function.parameters:
        if it.kind is kinds.keyword_only and not any(text.startswith("*") for text in written):
            written.append("*")
        default = f" = {it.default}" if it.default is not None and it.kind not in stars else ""
        if it.name not in ("self", "cls"):
            written.append(stars.get(it.kind, "") + it.name + (f": {it.annotation}" if it.annotation else "") + default)
    line = ", ".join(written)
    return "".join(f"\n    {it}," for it in written) + "\n" if width and len(line) > width else line


def _tool_description(it: Any) -> str:
    """What a plugin's function tells a model serves as its docstring."""
    for decorator in getattr(it, "decorators", ()):
        for keyword in getattr(ast.parse(str(decorator.value), mode="eval").body, "keywords", ()):
            if keyword.arg == "description" and isinstance(keyword.value, ast.Constant):
                return str(keyword.value.value)
    return ""


if __name__ == "__main__":
    made = reference()
    PAGE.write_text(made.text, "utf-8")
    for path in made.undocumented:
        print(f"{path} has no docstring")
