"""The sample in the shape that Claude Code sends. The wording of its notes is made up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from soma_bench import Message
from soma_bench_lab._sources.conversations import CLAUDE_CODES_PATH, Request, requests_of
from soma_bench_lab._sources.sample_work import SYSTEM, TASK, Turn

_TOOLS = ("Bash", "Edit", "Glob", "Grep", "Read")
_PADDING = re.compile(r"^ +(?=\d+\t)", re.MULTILINE)
_SEARCH = Turn("Who rounds down?", {"grep ROUND_DOWN": "ledger/invoice.py:9:    ROUND_DOWN)"})
_REMINDER = "<system-reminder>\nThe command that you left running has ended.\n</system-reminder>"
# Of one transparent pixel.
_IMAGE = {
    "type": "base64",
    "media_type": "image/gif",
    "data": "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==",
}


def claude_code_requests(turns: list[Turn]) -> Iterator[Request]:
    """With a `system` note after each turn, reminders inside results, and a moving cache mark."""
    body = {
        "system": [{"type": "text", "text": SYSTEM}],
        "tools": [{"name": name, "input_schema": {"type": "object"}} for name in _TOOLS],
    }
    messages: list[Message] = [
        {"role": "user", "content": [{"type": "text", "text": TASK}]},
        {"role": "system", "content": "The working folder is /repo, on Linux."},
    ]
    for number, turn in enumerate([_SEARCH, *turns]):
        messages += _turn(number, turn)
    for request in requests_of(messages, body):
        yield evolve(
            request, messages=_marked(request.messages), as_sent=True, path=CLAUDE_CODES_PATH
        )


def _turn(number: int, turn: Turn) -> list[Message]:
    said = [{"type": "thinking", "thinking": turn.thought, "signature": f"c2lnbmVk{number:04}"}]
    uses, results = [], []
    for position, (command, output) in enumerate(turn.results.items()):
        call_id = f"toolu_{number}_{position}"
        tool, arguments, result = _tool_for(command, output)
        uses.append({"type": "tool_use", "id": call_id, "name": tool, "input": arguments})
        results.append({"type": "tool_result", "tool_use_id": call_id, **result})
    last = results[-1]
    if number % 4 == 0:
        last["content"] += f"\n\n{_REMINDER}"
    if number == 5:
        parts = [{"type": "text", "text": last["content"]}, {"type": "image", "source": _IMAGE}]
        last["content"] = parts
    return [
        {"role": "assistant", "content": [*said, *uses]},
        {"role": "user", "content": results},
        {"role": "system", "content": f"You have taken {number + 1} turns."},
    ]


def _tool_for(command: str, output: str) -> tuple[str, dict[str, str], dict[str, Any]]:
    """The tool that does a command's work, its arguments, and the fields of its result."""
    match command.split():
        case ["cat", "-n", path, *_]:
            return "Read", {"file_path": f"/repo/{path}"}, {"content": _PADDING.sub("", output)}
        case ["sed", *_, path]:
            change = {"old_string": "=ROUND_DOWN", "new_string": "=ROUND_HALF_EVEN"}
            return "Edit", {"file_path": f"/repo/{path}", **change}, {"content": "It is edited."}
        case ["ls", pattern]:
            return "Glob", {"pattern": pattern}, {"content": output}
        case ["grep", pattern]:
            return "Grep", {"pattern": pattern, "output_mode": "content"}, {"content": output}
    has_failed = "FAILED" in output or "Traceback" in output
    content = f"Exit code 1\n{output}" if has_failed else output
    return (
        "Bash",
        {"command": command},
        {"content": content or "No output.", "is_error": has_failed},
    )


def _marked(messages: list[Message]) -> list[Message]:
    """With the mark on the last block of the last user message, which a note follows."""
    *earlier, user, note = messages
    *blocks, last = user["content"]
    content = [*blocks, last | {"cache_control": {"type": "ephemeral"}}]
    return [*earlier, user | {"content": content}, note]
