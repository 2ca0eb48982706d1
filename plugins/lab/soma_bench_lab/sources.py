"""Reading `--from`: run folders, `messages-in.jsonl`, ATIF and conversations, told by content."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from attrs import evolve

from soma_bench import Settings, UsageError, files, recording
from soma_bench.messages import messages_of
from soma_bench.options import PROTECT
from soma_bench_lab import options
from soma_bench_lab.atif import atif_requests
from soma_bench_lab.conversations import (
    Conversation,
    Recorded,
    Request,
    Wire,
    requests_of,
    wire_of,
)
from soma_bench_lab.samples import samples
from soma_bench_miner.messages import Message

_SAMPLES = "These are the bundled samples, which are made up. Use --from for figures that matter."
_MINED = "Some conversations were recorded with a miner, which shaped what the agent did."
_STRIPPED = (
    "messages-in.jsonl lacks the protected messages and tool schemas, so its percentages "
    "overstate the saving."
)
_KINDS = 'a run\'s folder, messages-in.jsonl, an ATIF file, or JSON Lines of {"messages": [...]}'


class Sources:
    """The conversations that the settings name. Each pass streams them from the disk again."""

    def __init__(self, settings: Settings) -> None:
        self._paths = settings[options.FROM]
        self._protect = settings[PROTECT]

    def count(self) -> int:
        """Read everything once, so that bad input is refused before any work is done."""
        return sum(1 for each in self if sum(1 for _ in each.requests))

    def __iter__(self) -> Iterator[Conversation]:
        if not self._paths:
            yield from (evolve(each, note=_SAMPLES) for each in samples())
        problems, seen = files.Problems(), Counter[str]()
        for path in self._paths:
            found = False
            for conversation in self._read(path, problems):
                requests = iter(conversation.requests)
                if first := next(requests, None):
                    found = True
                    seen[conversation.id] += 1
                    copy = f" ({seen[conversation.id]})" if seen[conversation.id] > 1 else ""
                    name = (conversation.id + copy).encode(errors="backslashreplace").decode()
                    yield Conversation(name, chain([first], requests), conversation.note)
            if not found and not problems:
                raise UsageError(f"{path} holds no model call. --from takes {_KINDS}.")
        problems.raise_if_any()

    def _read(self, path: Path, problems: files.Problems) -> Iterator[Conversation]:
        if path.name == "output.jsonl" and (path.parent / "instances").is_dir():
            path = path.parent
        if not path.is_dir():
            yield from self._file(path, path.stem, problems)
            return
        for file in _recordings(path):
            place = file.parent if file.stem in _NAMED_BY_FOLDER else file.with_suffix("")
            name = place.relative_to(path).as_posix().removeprefix("instances/")
            yield from self._file(file, path.name if name == "." else name, problems)

    def _file(self, path: Path, name: str, problems: files.Problems) -> Iterator[Conversation]:
        if _is_recording(path):
            mined = any(call.miner == "changed" for call in recording.read_calls(path.parent))
            yield Conversation(name, _calls(path.parent), _MINED if mined else None)
            return
        records = files.read_records(path, problems)
        for number, record in enumerate(records, 1):
            data = record.data
            if "request_id" in data and "path" in data:
                # The earliest releases hid nothing, so their logs have the system prompt.
                whole = any(
                    each["role"] == "system" for each in _messages(record, files.Problems())
                )
                logged = self._logged(chain([record], records), whole, problems)
                yield Conversation(name, logged, None if whole else _STRIPPED)
            elif "steps" in data and "agent" in data:
                yield Conversation(name, _checked_atif(record, problems))
            elif "role" in data and number == 1:  # one conversation, saved as a bare list
                listed = [data, *(each.data for each in records)]
                bare = files.Record(record.where, {"messages": listed})
                yield Conversation(name, requests_of(_messages(bare, problems), {}))
            else:
                own = data.get("id") or data.get("instance_id") or f"{name}:{number}"
                yield Conversation(str(own), requests_of(_messages(record, problems), data))

    def _logged(
        self, rows: Iterable[files.Record], whole: bool, problems: files.Problems
    ) -> Iterator[Request]:
        # A stand-in for the task, so that the user message after it is not hidden in its place.
        task = [] if whole or self._protect == "none" else [{"role": "user", "content": "task"}]
        waiting = None
        for row in rows:
            messages = task + _messages(row, problems)
            anthropic = str(row.data.get("path")).endswith("/messages")
            wire: Wire = "anthropic" if anthropic else wire_of(messages, {})
            if waiting:
                after = messages[len(waiting.messages) :][:1]
                reply = after[0] if after and after[0]["role"] == "assistant" else None
                yield evolve(waiting, reply=reply)
            waiting = Request(wire=wire, messages=messages, body=row.data, as_sent=False)
        if waiting:
            yield waiting


_NAMED_BY_FOLDER = ("calls", "messages-in", "trajectory")


def _recordings(folder: Path) -> Sequence[Path]:
    """The fullest kind of record that a folder has."""
    if (folder / "instances").is_dir():
        if attempts := sorted(folder.glob("instances/*/*/calls.jsonl")):
            return attempts
    elif (folder / "calls.jsonl").is_file():
        return [folder / "calls.jsonl"]
    for pattern in ("calls.jsonl", "messages-in.jsonl", "trajectory.json"):
        if found := sorted(folder.rglob(pattern)):
            return found
    if (folder / "output.jsonl").exists():
        return []
    return sorted(
        each
        for each in folder.iterdir()
        if each.suffix in (".json", ".jsonl") and not each.name.startswith(".")
    )


def _is_recording(path: Path) -> bool:
    if path.name != "calls.jsonl" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8) == b'{"part":'


def _calls(folder: Path) -> Iterator[Request]:
    for call in sorted(recording.read_calls(folder), key=lambda call: call.number):
        messages = messages_of(call.wire, call.request)
        if not call.relayed:  # the proxy's own retry, of which agent and miner knew nothing
            continue
        if (call.sent is None and call.miner is None) or not _are_objects(messages):
            continue
        usage, recorded = call.usage, None
        if call.sent is not None and usage.prompt_tokens:
            recorded = Recorded(
                messages=messages_of(call.wire, call.sent),
                prompt=usage.prompt_tokens,
                output=usage.output_tokens,
                cache_read=usage.cache_read_tokens,
                cache_write=usage.cache_creation_tokens,
                was_unpriced=usage.cost is None,
            )
        yield Request(
            wire=call.wire,
            messages=messages,
            body=call.request,
            reply=call.reply,
            recorded=recorded,
            billed=usage.calls > 0,
            marked_by_proxy=call.marked_by_proxy,
        )


def _are_objects(messages: Sequence[object]) -> bool:
    return all(isinstance(each, dict) for each in messages)


def _checked_atif(record: files.Record, problems: files.Problems) -> list[Request]:
    try:
        return list(atif_requests(record.data))
    except KeyError as error:
        problems.add(record.where, f"not a valid ATIF trajectory: {error} is missing")
    except (TypeError, AttributeError) as error:
        problems.add(record.where, f"not a valid ATIF trajectory: {error}")
    return []


def _messages(record: files.Record, problems: files.Problems) -> list[Message]:
    messages = record.data.get("messages")
    if isinstance(messages, str):  # as data sets often store it
        try:
            messages = files.loads(messages)
        except ValueError:
            messages = None
    if not isinstance(messages, list):
        problems.add(record.where, 'expected "messages" with a list of messages')
        return []
    for index, message in enumerate(messages):
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ("system", "developer", "user", "assistant", "tool", "function"):
            cause = f"has the role {role!r:.40}" if role else "is not an object with a role"
            problems.add(record.where, f"message {index} {cause}; use the OpenAI or Anthropic form")
            return []
    return messages
