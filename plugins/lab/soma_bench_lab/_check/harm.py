"""Edits that a provider takes, but that leave the model unable to work."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from attrs import evolve

from soma_bench import Message, files
from soma_bench.messages import outline, prompt_text, to_chat
from soma_bench.uses import readable, strings_in
from soma_bench_lab._check import markers
from soma_bench_lab._check.findings import Finding
from soma_bench_lab._check.origins import edited_pairs

# Each captures what is left of such a line when a miner shortens its paths or its end.
_ERROR_LINES = {
    "every frame of a traceback": re.compile(
        r'^  File ".*?([^/\\"]+", line \d+)|^[ \t]{1,4}at .*?([\w.-]+:\d+)(?::\d+)?\)?$',
        re.MULTILINE,
    ),
    "every error message of an output": re.compile(
        r"^(?:E {2,})?([\w.]*(?:Error|Exception)(?:: .{0,30}|$))|^E {2,}(\S.{0,30})"
        r"|^(?:\S+:\d+:(?:\d+:)? )?((?:error|fatal|panic)(?:\[\w+\])?: .{0,30})",
        re.MULTILINE,
    ),
}


def arguments(asked: list[Message], sent: list[Message]) -> Iterator[Finding]:
    """Tool calls whose arguments are no longer what the model wrote."""
    for index, old, new in edited_pairs(asked, sent):
        kept = _arguments_by_id(new)
        for call_id, before in _arguments_by_id(old).items():
            after = kept.get(call_id, before)
            if _value_of(after) != _value_of(before):
                is_newest = index >= _start_of_last_turn(asked)
                finding = _of_arguments(_value_of(before), _value_of(after), is_newest=is_newest)
                yield evolve(finding, message=index, excerpt=f"{before:.70} -> {after:.70}")


def _of_arguments(before: object, after: object, *, is_newest: bool) -> Finding:
    if isinstance(before, dict) and not isinstance(after, dict):
        cause = "left tool call arguments that are not a JSON object, which many providers refuse"
        return Finding(rule="arguments", cause=cause)
    if _has_text(after) or not _has_text(before):
        cause = "altered a tool call's arguments; the model takes them for its own, and copies them"
        return Finding(rule="arguments", severity="warning", cause=cause)
    if is_newest:
        cause = "blanked the newest tool call's arguments, so the model cannot tell what it ran"
        return Finding(rule="arguments", cause=cause)
    cause = "blanked a tool call's arguments; the model forgets what it did, and copies the blank"
    return Finding(rule="arguments", severity="warning", cause=cause)


def _arguments_by_id(message: Message) -> dict[str, str]:
    calls = [call for part in to_chat(message) for call in part.get("tool_calls", ())]
    return {call["id"]: call["function"]["arguments"] for call in calls}


def _value_of(arguments: str) -> object:
    """Their spacing is no part of it."""
    with contextlib.suppress(ValueError):
        return files.loads(arguments)
    return arguments


def _has_text(value: object) -> bool:
    """A marker, or dots, say as little as nothing."""
    return any(markers.PERMITTED.sub("", text).strip(" \n.…") for text in strings_in(value))


def _start_of_last_turn(messages: list[Message]) -> int:
    """The first item of the model's last reply."""
    start = _end_of_last_reply(messages)
    while start and outline(messages[start - 1]).role == "assistant":
        start -= 1
    return start


def _end_of_last_reply(messages: list[Message]) -> int:
    end = len(messages)
    while end and outline(messages[end - 1]).role != "assistant":
        end -= 1
    return end


def errors(asked: list[Message], sent: list[Message]) -> Iterator[Finding]:
    """Errors that the model never gets to see. Those that it has seen may be cut later."""
    for index in range(_end_of_last_reply(asked), len(asked)):
        if asked[index] in sent[index - len(asked) :]:
            continue
        for part in to_chat(asked[index]):
            for what, pattern in _ERROR_LINES.items():
                lines = list(pattern.finditer(readable(part["content"])))
                if lines and not _keeps_any(sent, lines):
                    cause = f"cut {what} before the model had seen it; it will run that again"
                    yield Finding(
                        rule="errors",
                        severity="warning",
                        cause=cause,
                        message=index,
                        excerpt=lines[-1][0],
                    )


def _keeps_any(sent: list[Message], lines: list[re.Match[str]]) -> bool:
    wanted = {_squeezed("".join(line.groups(""))) for line in lines}
    texts = (_squeezed(readable(prompt_text(message))) for message in reversed(sent))
    return any(each in text for text in texts for each in wanted)


def _squeezed(text: str) -> str:
    return "".join(text.split())
