"""Conversations from rows of `{"messages": [...]}`: whole transcripts, or a log of requests."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from attrs import evolve

from soma_bench import Message, UsageError, files
from soma_bench.messages import messages_of, unseen_history
from soma_bench_lab._sources import saved
from soma_bench_lab._sources.conversations import (
    CLAUDE_CODES_PATH,
    Conversation,
    Request,
    requests_of,
    wire_of,
)
from soma_bench_lab._sources.counts import with_usage

_PROMPT_COUNTS = {"input_tokens", "prompt_tokens"}
# As mini-swe-agent and SWE-agent do it, in the JSON of a reply.
_SUBMISSION = re.compile(
    r"echo (COMPLETE_TASK_AND_SUBMIT|MINI_SWE_AGENT)_FINAL_OUTPUT"
    r'|"name": ?"submit"|<function=submit>|```\\nsubmit\\n```'
)
_STRIPPED = (
    "messages-in.jsonl lacks the protected messages and tool schemas, so its percentages "
    "overstate the saving, and miners get a stand-in for the task."
)


def with_message_list(row: Mapping[str, Any]) -> dict[str, Any]:
    """Data sets store the messages as JSON in a text, or call them the trajectory."""
    if "messages" in row:
        return {**row, "messages": saved.decoded(row["messages"])}
    match saved.decoded(row.get("trajectory")):
        case [{"role": _, "content": _}, *_] as messages:
            return {**row, "messages": messages}
    return dict(row)


def from_transcript(name: str, row: Mapping[str, Any]) -> Conversation:
    """One row that holds a whole conversation. Raises `UsageError` if it is not valid."""
    if wire_of([], row) == "responses":
        history = _items(row)
    else:
        history = saved.checked(row.get("messages"), "messages")
    requests = list(requests_of(history, row))
    usages = saved.decoded(row.get("usage"))
    if requests and usages and isinstance(usages, list):
        return Conversation(name, _with_usages(requests, usages))
    if len(requests) > 1 and requests[-1].reply is None and _submits(requests[-2].reply):
        requests.pop()
    return Conversation(name, requests)


def _with_usages(requests: list[Request], usages: list[Any]) -> list[Request]:
    """The list has an entry for each call that was made, and so tells if the end was sent."""
    if requests[-1].reply is None and len(usages) < len(requests):
        requests = requests[:-1]
    if len(usages) != len(requests):
        raise UsageError(
            f'"usage" has {len(usages)} entries for {len(requests)} calls; '
            "give one for each reply of the model, or null where it is unknown"
        )
    counted = []
    for index, (request, usage) in enumerate(zip(requests, usages, strict=True)):
        if usage and not (isinstance(usage, dict) and usage.keys() & _PROMPT_COUNTS):
            raise UsageError(f'entry {index} of "usage" has no input_tokens or prompt_tokens')
        counted.append(with_usage(request, usage or {}))
    return counted


def _submits(reply: Message | None) -> bool:
    """Whether it hands in the work. The patch that comes back is then sent to no model."""
    return bool(_SUBMISSION.search(files.dumps(reply).decode()))


def from_request_log(
    name: str,
    first: files.Record,
    rest: Iterable[files.Record],
    protect: str,
    problems: files.Problems,
) -> Conversation:
    """The rows of a `messages-in.jsonl`, each of which is one call as the miner was shown it."""
    # The earliest releases hid nothing, so their logs have the system prompt.
    is_whole = any(each["role"] == "system" for each in _messages(first, files.Problems()))
    # A stand-in for the task, so that the user message after it is not hidden in its place.
    opening: list[Message] = []
    if not is_whole and protect != "none":
        opening = [{"role": "user", "content": "task"}]
    requests = (
        _logged_request(opening + _messages(row, problems), row.data)
        for row in chain([first], rest)
    )
    return Conversation(name, _with_replies(requests), () if is_whole else (_STRIPPED,))


def _logged_request(messages: list[Message], row: Mapping[str, Any]) -> Request:
    wire = wire_of(messages, row, path=str(row.get("path")))
    path = CLAUDE_CODES_PATH if row.get("path") == CLAUDE_CODES_PATH else None
    return Request(wire=wire, messages=messages, body=row, as_sent=False, path=path)


def _with_replies(requests: Iterable[Request]) -> Iterator[Request]:
    """The log has no replies, but each is the first new message of the next request."""
    last = None
    for request in requests:
        if last:
            match request.messages[len(last.messages) :]:
                case [{"role": "assistant"} as reply, *_]:
                    yield evolve(last, reply=reply)
                case _:
                    yield last
        last = request
    if last:
        yield last


def _items(row: Mapping[str, Any]) -> list[Message]:
    """The history of a row in the form of a Responses request."""
    items = messages_of("responses", row)
    if cause := unseen_history("responses", row):
        raise UsageError(cause)
    if not items or not all(isinstance(each, dict) for each in items):
        raise UsageError('expected "input" with a text or a list of items')
    return items


def _messages(record: files.Record, problems: files.Problems) -> list[Message]:
    with problems.collecting(record.where):
        return saved.checked(saved.decoded(record.data.get("messages")), "messages")
    return []
