"""OpenClaw's transcript: a tree of entries, with the usage on each of the model's messages."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from attrs import field, frozen

from soma_bench import Message, Wire, files
from soma_bench.messages import blocks, text_of
from soma_bench_lab._sources.agent_logs.sessions import (
    SUMMARY_LEFT_OUT,
    Call,
    History,
    Row,
    Session,
    Tokens,
    mark_of,
)
from soma_bench_lab._sources.agent_logs.turns import Forms, Reply, Result, Said, ToolCall, Turn

AGENT = "OpenClaw"

_USAGE = ("input", "output", "cacheRead", "cacheWrite")
_NO_MODELS = ("delivery-mirror", "gateway-injected")
_BROKEN_OFF = ("error", "aborted")


def is_its_row(row: Row) -> bool:
    """Whether only OpenClaw would have written it, or the library that it is built on."""
    match row:
        case {"type": "session", "id": str()}:
            return "version" in row or "cwd" in row
        case {"type": "message", "parentId": _, "message": {"role": _}}:
            return True
    return False


@frozen(eq=False)
class _Entry:
    """One row, and the history of a call that follows it."""

    id: str | None
    parent: _Entry | None = field(repr=False)
    turns: tuple[Turn, ...]
    history: History[Turn]


class OpenClawLog:
    """Each call's history is found through its entry's parents."""

    def __init__(self) -> None:
        self._session = Session(agent=AGENT)
        self._entries: dict[str | None, _Entry] = {}
        self._last: _Entry | None = None
        self._forms = Forms()

    def add(self, row: Row) -> None:
        parent = self._last
        link = "targetId" if row.get("type") == "leaf" else "parentId"
        if link in row:  # the first releases wrote a plain list
            parent = self._entries.get(row[link], parent) if row[link] else None
        history = parent.history if parent else History[Turn]()
        turns: tuple[Turn, ...] = ()
        match row:
            case {"type": "message"} if row["message"]["role"] == "assistant":
                turns = self._add_reply(row, history)
            case {"type": "message"}:
                turns = tuple(_turns_of(row["message"]))
            case {"type": "custom_message"}:
                turns = (Said(row["content"]),)
            case {"type": "branch_summary"}:
                turns = (Said(row["summary"]),)
            case {"type": "compaction"}:
                self._session.notes.append(SUMMARY_LEFT_OUT)
                history = History((Said(row["summary"]), *_kept(parent, row)))
            case {"type": "reset"}:
                history = History(tuple(_kept(parent, row)))
        self._last = _Entry(
            row.get("id"), parent, turns, history.then(*turns) if turns else history
        )
        self._entries[self._last.id] = self._last

    def sessions(self) -> list[Session]:
        return [self._session]

    def _add_reply(self, row: Row, history: History[Turn]) -> tuple[Turn, ...]:
        """A reply that broke off is not sent again, and was a call only if it was billed."""
        message = row["message"]
        if message.get("model") in _NO_MODELS:  # a copy of what was said to the user
            return ()
        tokens = Tokens.of(message.get("usage"), _USAGE, input_has_cached=False)
        is_whole = message.get("stopReason") not in _BROKEN_OFF
        reply, wire = _reply_of(message), _wire_of(text_of(message.get("api")))
        if is_whole or tokens:
            time = message.get("timestamp")
            call = Call(
                wire=wire,
                messages=partial(self._forms.messages, wire, history),
                model=text_of(message.get("model")) or None,
                marks={mark_of(row.get("id"), time, tokens)} if time else set(),
                reply=reply.in_chat(),
                tokens=tokens,
            )
            self._session.calls.append(call)
        return (reply,) if is_whole and (reply.text or reply.calls) else ()


def _wire_of(api: str) -> Wire:
    """An API that the proxy does not speak is shown as Chat Completions, as in a run."""
    if api == "anthropic-messages":
        return "anthropic"
    return "responses" if api.endswith("-responses") else "chat"


def _kept(entry: _Entry | None, boundary: Row) -> list[Turn]:
    """What stays of the history when it starts anew."""
    first = boundary.get("firstKeptEntryId")
    backwards: list[Turn] = []
    while entry and first:
        backwards += reversed(entry.turns)
        if entry.id == first:
            return backwards[::-1]
        entry = entry.parent
    return []


def _turns_of(message: Row) -> Iterator[Turn]:
    if message.get("excludeFromContext"):
        return
    match message["role"]:
        case "toolResult":
            yield Result(_call_id(message["toolCallId"]), message.get("content"))
        case "user" | "custom":
            yield Said(message["content"])
        case "bashExecution":  # a command that the user ran
            yield Said([message["command"], message.get("output")])


def _reply_of(message: Row) -> Reply:
    content = message["content"]
    thoughts = blocks(message, "thinking")
    return Reply(
        text_of(content if isinstance(content, str) else blocks(message, "text")),
        tuple(
            ToolCall(_call_id(each["id"]), each["name"], each.get("arguments"))
            for each in blocks(message, "toolCall")
        ),
        text_of([each.get("thinking") for each in thoughts]),
        tuple(_signed(each) for each in thoughts if each.get("thinkingSignature")),
    )


def _signed(thought: Row) -> Message:
    """For Responses, the signature is the JSON of the whole item."""
    signature = thought["thinkingSignature"]
    if signature.startswith("{"):
        return dict(files.loads(signature))
    if thought.get("redacted"):
        return {"type": "redacted_thinking", "data": signature}
    return {"type": "thinking", "thinking": thought.get("thinking", ""), "signature": signature}


def _call_id(logged: str) -> str:
    """For Responses, the item's own id follows it."""
    return logged.partition("|")[0]
