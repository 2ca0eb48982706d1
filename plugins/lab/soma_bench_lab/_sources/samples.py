"""Made-up conversations in the shapes that real agents send, for `miner check`."""

from __future__ import annotations

import json
from collections.abc import Iterator

from soma_bench import Message
from soma_bench_lab._sources.conversations import Conversation, requests_of
from soma_bench_lab._sources.sample_claude_code import claude_code_requests
from soma_bench_lab._sources.sample_codex import codex_requests
from soma_bench_lab._sources.sample_work import FOLLOW_UP, SYSTEM, TASK, Turn, all_turns, sealed

_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def samples() -> Iterator[Conversation]:
    """The same work in Chat's form, Anthropic's, Claude Code's, Codex's, and in plain text."""
    work = all_turns()
    tool = {"name": "bash", "description": "Run a shell command."}
    chat = {"tools": [{"type": "function", "function": tool | {"parameters": _SCHEMA}}]}
    anthropic = {"system": SYSTEM, "tools": [tool | {"input_schema": _SCHEMA}]}
    yield Conversation("chat", requests_of(_chat(work), chat))
    yield Conversation("anthropic", requests_of(_anthropic(work), anthropic))
    yield Conversation("claude-code", claude_code_requests(work))
    yield Conversation("codex", codex_requests(work[:6]))
    yield Conversation("text-commands", requests_of(_text_commands(work[:8]), {}))


def _chat(turns: list[Turn]) -> list[Message]:
    """Some turns have the shapes that trip miners: content in parts, or none at all."""
    messages: list[Message] = [{"role": "system", "content": SYSTEM}, _user(TASK)]
    for number, turn in enumerate(turns):
        calls: list[Message] = []
        results = []
        for position, (command, output) in enumerate(turn.results.items()):
            name = f"call_{number}_{position}"
            function = {"name": "bash", "arguments": json.dumps({"command": command})}
            calls.append({"id": name, "type": "function", "function": function})
            content = [_text(output)] if number % 5 == 4 else output
            results.append({"role": "tool", "tool_call_id": name, "content": content})
        reply: Message = {"role": "assistant", "tool_calls": calls, "content": turn.thought}
        if number % 2:
            reply |= {"content": None, "reasoning_content": turn.thought}
        reply |= _providers_fields(number, turn)
        # Gemini signs the first call of a reply.
        calls[0]["extra_content"] = {"google": {"thought_signature": sealed(f"call {number}")}}
        messages += [reply, *results]
        if number == 3:
            messages.append(_user(FOLLOW_UP))
    return messages


def _providers_fields(number: int, turn: Turn) -> Message:
    """What OpenRouter and other gateways add to a reply, and want back."""
    if number % 4 == 0:
        details = [
            {"type": "reasoning.summary", "summary": turn.thought, "index": 0},
            {"type": "reasoning.encrypted", "data": sealed(f"turn {number}"), "index": 1},
        ]
        return {"reasoning": turn.thought, "reasoning_details": details}
    if number % 4 == 2:
        return {"provider_specific_fields": {"reasoning_id": f"rs_{number}"}}
    return {}


def _anthropic(turns: list[Turn]) -> list[Message]:
    """With signed reasoning, and a user's words in one message with tool results."""
    messages = [_user(TASK)]
    for number, turn in enumerate(turns):
        said = [_text(turn.thought)]
        results = []
        if number == 2:
            said = [{"type": "thinking", "thinking": turn.thought, "signature": sealed("2")}]
        if number == 5:
            said.insert(0, {"type": "redacted_thinking", "data": sealed("5")})
        for position, (command, output) in enumerate(turn.results.items()):
            name = f"toolu_{number}_{position}"
            call = {"id": name, "name": "bash", "input": {"command": command}}
            said.append({"type": "tool_use", **call, "caller": {"type": "direct"}})
            content = [_text(output)] if output and number % 2 else output
            results.append({"type": "tool_result", "tool_use_id": name, "content": content})
        if number == 3:
            results.append(_text(FOLLOW_UP))
        messages += [{"role": "assistant", "content": said}, _user(results)]
    return messages


def _text_commands(turns: list[Turn]) -> list[Message]:
    messages: list[Message] = [{"role": "system", "content": SYSTEM}, _user(TASK)]
    for turn in turns:
        command = " && ".join(turn.results)
        output = "\n".join(turn.results.values())
        messages += [
            {"role": "assistant", "content": f"{turn.thought}\n\n```bash\n{command}\n```"},
            _user(f"<returncode>0</returncode>\n<output>\n{output}\n</output>"),
        ]
    return messages


def _user(content: object) -> Message:
    return {"role": "user", "content": content}


def _text(text: str) -> Message:
    return {"type": "text", "text": text}
