"""`calls.jsonl`: every model call of an attempt, with each distinct message stored once.

A line is a part, `{"part": N, "value": ...}`, or a call. A call names its request as a part for
the body without its history, and the history as an edit of the last call's: keep the first K
parts, then add these.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import asdict, field, fields, frozen

from soma_bench._errors import UsageError
from soma_bench._model.usage import Usage
from soma_bench._model.work import Message, Wire
from soma_bench._wires import APIS
from soma_bench._wires.cache_marks import has_marks
from soma_bench.files import dumps, loads
from soma_bench.layout import ATTEMPTS, AttemptFolder
from soma_bench.messages import shared_prefix

_SIDES = ("request", "sent")
_PART_START = b'{"part":'


@frozen(kw_only=True)
class Call:
    """One request to the provider. Each retry is a call of its own.

    Calls share their message objects: copy one before changing it.
    """

    number: int
    """From 1, in order of arrival; behind a forwarder, in the order of the recording."""
    wire: Wire
    path: str
    """As a miner is told it when it is shown the API's own form."""
    started: str
    """ISO 8601, in UTC."""
    seconds: float = 0.0
    status: int | None = None
    """The provider's HTTP status; None if it never answered."""
    request: Mapping[str, Any] = field(repr=False)
    """The body as the agent sent it, or its translation, whose API `wire` then names."""
    sent: Mapping[str, Any] | None = field(default=None, repr=False)
    """The body as the provider got it; None if the call went no further than the proxy."""
    reply: Message | None = field(default=None, repr=False)
    """The assistant's message, in the form of `as_chat`."""
    response: Any = field(default=None, repr=False)
    """The provider's whole reply or error. A stream is joined into the body that it stands for."""
    finish_reason: str | None = None
    """Why the model stopped. An output limit is `length` in every API."""
    usage: Usage = Usage()
    provider: Mapping[str, Any] = field(factory=dict)
    """What the provider said of the call: its raw `usage`, `id`, `model` and upstream."""
    error: str | None = None
    miner: Literal["unchanged", "changed", "failed", "skipped", "cached", "unmetered"] | None = None
    """In the last two a forwarder answered: with an earlier reply, or from who knows where."""
    prefix_break: bool = False
    repeated: bool = False
    """The agent sent the same request as the one before."""
    relayed: bool = True
    """False if the agent never saw the answer: the proxy tried again, or it was a control."""
    control: bool = False
    """The request without the miner's change, sent to learn if that change caused a refusal."""
    forwarded: int | None = None
    """Which of a forwarder's requests to the meter this is a try of, from 1."""
    by_miner: bool = False
    """A forwarder made it beside the agent's calls, so `request` is the forwarder's."""
    sent_wire: Wire | None = None
    """The API of `sent` and `response`, if a forwarder used another than the agent's."""

    @property
    def provider_wire(self) -> Wire:
        """The API of `sent` and `response`."""
        return self.sent_wire or self.wire

    @property
    def is_step(self) -> bool:
        """Whether the agent got a whole reply. A good call may carry a failed miner's error."""
        is_whole = self.reply is not None and (not self.error or self.miner == "failed")
        return is_whole and self.relayed and not self.by_miner

    @property
    def marked_by_proxy(self) -> bool:
        """The model needs cache marks, and the agent sent none."""
        return self.sent is not None and has_marks(self.sent) and not has_marks(self.request)


_FIELDS = [sys.intern(each.name) for each in fields(Call)]


class CallWriter:
    """Appends one attempt's calls to its recording."""

    def __init__(self, folder: Path, *, of_miner: bool = False) -> None:
        files = AttemptFolder(folder)
        self._path = files.miner_calls if of_miner else files.calls
        self._numbers: dict[bytes, int] = {}
        self._last: dict[str, list[Any]] = {side: [] for side in _SIDES}

    def write(self, call: Call) -> None:
        """Append the call, after those of its parts that the file lacks."""
        lines: list[bytes] = []
        row = asdict(call, recurse=False) | {"usage": asdict(call.usage)}
        for side in _SIDES:
            if row[side] is not None:
                row[side] = self._body(side, _history_field(row, side), row[side], lines)
        with self._path.open("ab") as file:
            file.write(b"\n".join([*lines, dumps(row), b""]))

    def _body(self, side: str, key: str, body: Mapping[str, Any], lines: list[bytes]) -> Any:
        history = body.get(key)
        if not isinstance(history, list):
            return {"body": self._part(body, lines)}
        keep = shared_prefix(self._last[side], history, exact=True)
        added = [self._part(message, lines) for message in history[keep:]]
        self._last[side] = history
        return {"body": self._part({**body, key: None}, lines), "keep": keep, "add": added}

    def _part(self, value: object, lines: list[bytes]) -> int:
        """The number of the part with this value. A new one is added to `lines`."""
        data = dumps(value)
        digest = hashlib.blake2b(data, digest_size=16).digest()
        if digest not in self._numbers:
            self._numbers[digest] = len(self._numbers)
            lines.append(b'%s%d,"value":%s}' % (_PART_START, self._numbers[digest], data))
        return self._numbers[digest]


def _history_field(row: Mapping[str, Any], side: str) -> str:
    if side == "sent" and row.get("sent_wire"):
        return APIS[row["sent_wire"]].history_field
    return APIS[row["wire"]].history_field


def is_recording(path: Path) -> bool:
    """Whether it is the file that `read_calls` reads in its folder, and not just named alike."""
    if path != AttemptFolder(path.parent).calls or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_PART_START)) == _PART_START


def read_calls(attempt_folder: Path) -> Iterator[Call]:
    """An attempt's calls in the order that they ended; nothing if it made none.

    It takes the attempt's folder, or the file of its calls. A mistyped path, or the folder of a
    whole run, is a `UsageError`.
    """
    path = _file_of_calls(Path(attempt_folder))
    if not path.exists():
        return
    parts: dict[int, Any] = {}
    last: dict[str, list[Any]] = {side: [] for side in _SIDES}
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):  # the run was killed while writing it
                return
            try:
                row = loads(line)
                if "part" in row:
                    parts[row["part"]] = row["value"]
                else:
                    yield _call(row, parts, last)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise UsageError(
                    f"the recording is damaged: {error}", where=f"{path}:{number}"
                ) from error


def _file_of_calls(given: Path) -> Path:
    """An attempt that made no call has no such file, and perhaps not even a folder."""
    if given.is_file():
        return given
    calls, place = AttemptFolder(given).calls, given.absolute()
    is_at_an_attempt = ATTEMPTS in place.parts[:-2]
    holds_attempts = (place / ATTEMPTS).is_dir() or ATTEMPTS in place.parts[-2:]
    if calls.exists() or is_at_an_attempt or (given.is_dir() and not holds_attempts):
        return calls
    raise UsageError(
        f"{given} is neither an attempt's folder nor its {calls.name}.",
        remedy="`run.attempt_folder(result)` gives the folder of each of a run's results.",
    )


def _call(row: dict[str, Any], parts: Mapping[int, Any], last: dict[str, list[Any]]) -> Call:
    for side in _SIDES:
        stored = row[side]
        if stored is None:
            continue
        row[side] = dict(parts[stored["body"]])
        if "keep" in stored:
            last[side] = last[side][: stored["keep"]] + [parts[n] for n in stored["add"]]
            row[side][_history_field(row, side)] = last[side]
    # Python finds a keyword argument much sooner by its own copy of the name than by JSON's.
    row["usage"] = Usage(**{sys.intern(name): count for name, count in row["usage"].items()})
    # Other releases wrote fewer fields, or more.
    return Call(**{name: row[name] for name in _FIELDS if name in row})
