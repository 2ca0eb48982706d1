"""The command or file whose output a part is."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from soma_bench._model.work import Message
from soma_bench.changes._parts import Part
from soma_bench.messages import call_ids
from soma_bench.steps import Action, steps_of

_NAMING_FIELDS = ("file_path", "path", "pattern", "query", "url")
_LONGEST = 300


def source_of(part: Part, earlier: Sequence[Message], redact: Callable[[str], str]) -> str:
    """Empty if the part is no output, or the messages before it lack the action that it answers."""
    action = _action_of(part, earlier)
    text = redact(_named(action)) if action else ""
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def _action_of(part: Part, earlier: Sequence[Message]) -> Action | None:
    """Only the message with the action is read, since most of a history is never changed."""
    if part.role == "tool":
        for message in reversed(earlier):
            if isinstance(message, dict) and part.ids[0] in call_ids(message):
                actions = steps_of([message])[0].actions
                return next((each for each in actions if each.id == part.ids[0]), None)
    elif part.role in ("user", "function") and earlier:
        _, step = steps_of([earlier[-1], {"role": part.role, "content": part.text}])
        return next((output.action for output in step.outputs), None)
    return None


def _named(action: Action) -> str:
    if action.command:
        return action.command.strip()
    arguments = action.arguments
    named = [arguments[name] for name in _NAMING_FIELDS if name in arguments]
    texts = [each for each in named or arguments.values() if isinstance(each, str)]
    return " ".join([action.tool, *texts])
