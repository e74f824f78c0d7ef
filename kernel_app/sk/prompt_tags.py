"""The `<message>` tags of a prompt. Only those that the template itself holds count, never one in a value."""

import re
import secrets
from collections.abc import Mapping
from typing import Any

from kernel_app.messages import Message

# The template's own tags get this invisible, unguessable mark before rendering. Only marked tags count after it.
_MARK = "".join(chr(0xFDD0 + secrets.randbelow(32)) for _ in range(16))
_CLOSE = f"{_MARK}</message>"

_CODE = r"\{\{[^{}]*\}\}|\{%[^{}]*%\}"
_OPENING = re.compile(rf"<message\s((?:{_CODE}|[^<>])*+)>\s*+(?:<text>)?")
_CLOSING = re.compile(r"(?:</text>|(?<!\s))\s*+</message\s*>")
_ROLE = re.compile(rf"""\brole\s*=\s*["']?((?:{_CODE}|\w)*+)""")
_MARKED = re.compile(rf'{_MARK}<message role="(\w*|{_MARK}.*?{_MARK})">|{_CLOSE}', re.DOTALL)
_ROLES: Mapping[str, Any] = {"system": "system", "developer": "system", "assistant": "assistant"}


def marked(template: str) -> str:
    """The template with its tags marked, and stripped of every attribute but the role."""

    def opening(tag: re.Match[str]) -> str:
        role = _ROLE.search(tag[1])
        return _opening(role[1], trusted="{" not in role[1]) if role else tag[0]

    tagged = _OPENING.sub(opening, template)
    return template if tagged == template else _CLOSING.sub(_CLOSE, re.sub(r"</?chat_history\s*>", "", tagged))


def tagged(role: object, text: object, *, trusted: bool = False) -> str:
    """One message, for a template's helper to insert. Unless `trusted`, it cannot be a system message."""
    return f"{_opening(str(getattr(role, 'value', role)), trusted)}{text}{_CLOSE}"


def messages_in(rendered: str) -> list[Message]:
    outside, *rest = _MARKED.split(rendered)
    if not rest:
        return [Message("user", outside.replace(_MARK, ""))]
    # As in Semantic Kernel, text ahead of the first tag is the system message and other loose text is the user's.
    parts = [("system", outside), *zip(rest[::2], rest[1::2], strict=True)]
    return [Message(_role(role or ""), text.replace(_MARK, "")) for role, text in parts if text.strip()]


def _opening(role: str, trusted: bool) -> str:
    return f'{_MARK}<message role="{role if trusted else _MARK + role + _MARK}">'


def _role(written: str) -> Any:
    role = _ROLES.get(written.replace(_MARK, "").lower().removeprefix("authorrole."), "user")
    return "user" if role == "system" and _MARK in written else role
