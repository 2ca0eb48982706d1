"""The command or file whose output a part is."""

from __future__ import annotations

from collections.abc import Callable

from soma_bench.changes._parts import Part
from soma_bench.steps import Action, Step

_NAMING_FIELDS = ("file_path", "path", "pattern", "query", "url")
_LONGEST = 300


def source_of(part: Part, step: Step, redact: Callable[[str], str]) -> str:
    """Empty if the part is no output, or the conversation lacks the action that it answers."""
    for output in step.outputs:
        action = output.action
        if action and (action.id in part.ids or not (action.id or part.ids)):
            text = redact(_named(action))
            return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
    return ""


def _named(action: Action) -> str:
    if action.command:
        return action.command.strip()
    arguments = action.arguments
    named = [arguments[name] for name in _NAMING_FIELDS if name in arguments]
    texts = [each for each in named or arguments.values() if isinstance(each, str)]
    return " ".join([action.tool, *texts])
