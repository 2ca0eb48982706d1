"""The sample in the shapes that Codex sends to the Responses API."""

from __future__ import annotations

import json
from collections.abc import Iterator

from soma_bench import Message
from soma_bench_lab._sources.conversations import Request, requests_of
from soma_bench_lab._sources.sample_work import SYSTEM, TASK, Turn

_CONTEXT = "<environment_context>\n  <cwd>/repo</cwd>\n</environment_context>"
_TOOLS = [
    {"type": "function", "name": "exec_command", "parameters": {"type": "object"}},
    {"type": "custom", "name": "exec"},
]


def codex_requests(turns: list[Turn]) -> Iterator[Request]:
    """With the task after a note on the machine, encrypted reasoning, and both kinds of call."""
    items = [_said("developer", SYSTEM), _said("user", _CONTEXT), _said("user", TASK)]
    for number, turn in enumerate(turns):
        step = _script if number % 3 == 2 else _command
        steps = [
            step(f"call_{number}_{position}", command, output)
            for position, (command, output) in enumerate(turn.results.items())
        ]
        reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
        items.append(reasoning | {"encrypted_content": f"c2VhbGVk{number:04}"})
        if number % 2:
            items.append(_said("assistant", turn.thought))
        items += [call for call, _ in steps] + [result for _, result in steps]
    return requests_of(items, {"input": items, "tools": _TOOLS})


def _command(call_id: str, command: str, output: str) -> tuple[Message, Message]:
    """A call and its result, as under a model that Codex does not know."""
    call = {"name": "exec_command", "arguments": json.dumps({"cmd": command})}
    heading = f"Chunk ID: {call_id}\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"
    return (
        {"type": "function_call", "call_id": call_id, **call},
        {"type": "function_call_output", "call_id": call_id, "output": heading + output},
    )


def _script(call_id: str, command: str, output: str) -> tuple[Message, Message]:
    """The same under a model from its catalogue, which writes JavaScript."""
    script = f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)"
    texts = ("Script completed\nWall time 0.1 seconds\nOutput:\n", output)
    parts = [{"type": "input_text", "text": text} for text in texts]
    return (
        {"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": script},
        {"type": "custom_tool_call_output", "call_id": call_id, "output": parts},
    )


def _said(role: str, text: str) -> Message:
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}
