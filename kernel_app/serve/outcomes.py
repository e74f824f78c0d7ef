"""How a run ended, in words that a remote caller may read.

An error's own text can hold an exception's message, a file's path or what a model server said. None of it is
passed on: the sentence is rebuilt from the few facts that are safe, and the whole text goes to the log.
"""

import json
import re
from collections.abc import Sequence

from kernel_app import events as ev

SEE_LOG = "The server's log has the details."

_BRANCHES = r'(?:branch "[^"]*" of "[^"]*": )*'
_CAUSES = (
    (r'agent "([^"]*)" failed', 'The agent "{}" failed.'),
    (r'model "[^"]*" at \S+: HTTP (\d{3})', "The model server answered HTTP {}."),
    (r'model "[^"]*" at \S+: no key', "The server has no key for its model."),
    (r'model "[^"]*" at \S+: the server cannot be reached', "The model server cannot be reached."),
    (r'model "', "A model call failed."),
    (r'"([^"]*)" gave no usable reply', 'The agent "{}" gave no usable reply.'),
)


def public_failure(error: object) -> str:
    """What to say of a run that failed with this error, or with this text of one."""
    for pattern, sentence in _CAUSES:
        if found := re.match(_BRANCHES + pattern, str(error)):
            return f"{sentence.format(*found.groups())} {SEE_LOG}"
    return f"The run failed. {SEE_LOG}"


def public_mistake(error: Exception) -> str:
    """What is wrong with a caller's input, less the place in the team file that needed it."""
    return re.sub(r"^.+?\.(?:ya?ml|json):\d+: ", "", str(error))


def waiting_calls(calls: Sequence[ev.ApprovalNeeded]) -> str:
    """Markdown that shows each call with its arguments, indented so that no argument can end the block."""
    blocks = []
    for call in calls:
        arguments = json.dumps(call.arguments, ensure_ascii=False, indent=2).replace("\n", "\n    ")
        blocks.append(f"{call.agent} needs approval to run `{call.function}` with:\n\n    {arguments}")
    return "\n\n".join(blocks)
