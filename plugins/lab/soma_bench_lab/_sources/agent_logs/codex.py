"""Codex's rollout: the items of a Responses history, with events between them."""

from __future__ import annotations

from pathlib import Path

from soma_bench import Message, files
from soma_bench.messages import as_chat, outline, text_of
from soma_bench_lab._sources.agent_logs.sessions import Call, History, Row, Session, Tokens
from soma_bench_lab._sources.agent_logs.storage import records_of

AGENT = "Codex"

_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_ROW_TYPES = ("session_meta", "response_item", "turn_context", "event_msg")
_NEVER_SENT = ("ghost_snapshot", "other")
_FOR_THE_LOG_ONLY = "internal_chat_message_metadata_passthrough"
# How Codex begins what it says in the user's name.
_CONTEXT = ("<", "# AGENTS.md instructions")
_NO_PARENT = (
    "Some of {agent}'s sessions were forked from one whose log was not found beside theirs, so "
    "miners get only the history since the fork."
)


def is_its_row(row: Row) -> bool:
    """Whether only Codex would have written it. Its first releases began with a bare heading."""
    if row.get("type") in _ROW_TYPES:
        return isinstance(row.get("payload"), dict)
    return "timestamp" in row and row.keys() - {"git", "instructions"} == {"id", "timestamp"}


class CodexLog:
    """A call's usage follows its reply's items, but in earlier releases it came before them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._session = Session(agent=AGENT)
        self._heading: Row | None = None
        self._family = ""
        """The id of the session that this one was forked from, or else its own."""
        self._turn = ""
        self._model: str | None = None
        self._instructions: list[Message] = []
        self._history = History[Message]()
        self._call: Call | None = None
        self._reply: list[Message] = []
        self._reply_has_ended = True
        self._usage_came_first = False
        self._total: Row = {}
        self._has_usage_records = False

    def add(self, row: Row) -> None:
        match row:
            case {"type": "session_meta", "payload": heading}:
                self._add_heading(heading)
            case {"type": "turn_context", "payload": context}:
                self._model = text_of(context.get("model")) or self._model
                self._turn = text_of(context.get("turn_id"))
                self._call = None
            case {"type": "response_item", "payload": item}:
                self._add_item(item)
            case {"type": "compacted", "payload": compacted}:
                self._compact(compacted)
            case {"type": "token_usage_record", "payload": record}:
                self._has_usage_records = True
                self._add_usage(record["usage"], record.get("thread_token_usage") or {})
            case {"type": "event_msg", "payload": {"type": "token_count", "info": dict(info)}}:
                self._add_count(info)
            case {"type": "event_msg", "payload": {"type": "thread_rolled_back"} as event}:
                self._roll_back(event["num_turns"])
            case {"type": _} if "payload" not in row:  # the first releases wrote bare items
                self._add_item(row)

    def sessions(self) -> list[Session]:
        calls = self._session.calls
        if self._heading and self._heading.get("forked_from_id"):
            # A sub-agent starts with some of its parent's replies, which were no calls of its own.
            del calls[: next((n for n, call in enumerate(calls) if call.tokens), len(calls))]
        return [self._session]

    def _add_heading(self, heading: Row) -> None:
        """A fork that copies its parent's log has that one's heading too, after its own."""
        if self._heading is None:
            if base := heading.get("history_base"):
                self._inherit(base["thread_id"], base["end_ordinal_exclusive"])
            self._heading = heading
            if text := (heading.get("base_instructions") or {}).get("text"):
                self._instructions = [_said("developer", text)]
        self._family = text_of(heading.get("forked_from_id") or heading.get("id"))

    def _inherit(self, thread: str, end: int) -> None:
        """A fork may only point to its parent's log. The calls in that stay the parent's."""
        path = self._log_of(thread)
        if path is None:
            self._session.notes.append(_NO_PARENT)
            return
        parent = CodexLog(path)
        for record in records_of(path, files.Problems()):
            if record.data.get("ordinal", 0) >= end:
                break
            parent.add(record.data)
        self._history, self._total, self._model = parent._history, parent._total, parent._model
        self._session.notes += parent._session.notes

    def _log_of(self, thread: str) -> Path | None:
        folders = [self._path.parent]
        for each in self._path.absolute().parents:
            if each.name in ("sessions", "archived_sessions"):
                folders += [each.with_name("sessions"), each.with_name("archived_sessions")]
                break
        logs = (path for folder in folders for path in folder.rglob("rollout-*.jsonl*"))
        # Its name has its time, and a parent is older. So a wrong log cannot lead in a circle.
        return next((each for each in logs if thread in each.name < self._path.name), None)

    def _add_item(self, logged: Row) -> None:
        if logged.get("type") in _NEVER_SENT:
            return
        item = _as_sent(logged)
        role = outline(item).role
        if role == "assistant":
            call = self._call
            if call is None or self._reply_has_ended:
                call = self._begin_call()
            self._reply.append(item)
            call.reply = as_chat("responses", {"input": self._reply})[0]
        # Where the usage came first, each of a reply's parallel calls is followed by its output.
        elif not (role == "tool" and self._usage_came_first):
            self._reply_has_ended = True
        self._history = self._history.then(item)

    def _begin_call(self) -> Call:
        instructions, history = self._instructions, self._history
        self._call = Call(
            wire="responses", messages=lambda: instructions + history.items(), model=self._model
        )
        self._session.calls.append(self._call)
        self._reply, self._reply_has_ended, self._usage_came_first = [], False, False
        return self._call

    def _add_count(self, info: Row) -> None:
        """The event comes again with each change of the rate limits, and then the total stands."""
        total, last_total = info.get("total_token_usage") or {}, self._total
        self._total = total
        is_repeated = total and all(total.get(name) == last_total.get(name) for name in _USAGE)
        if not (is_repeated or self._has_usage_records):
            growth = {name: total[name] - last_total.get(name, 0) for name in total.keys() & _USAGE}
            self._add_usage(info.get("last_token_usage") or growth, total)

    def _add_usage(self, usage: Row, total: Row) -> None:
        tokens = Tokens.of(usage, _USAGE, input_has_cached=True)
        if tokens is None:
            return
        call = self._call
        if call and not call.tokens:
            self._reply_has_ended = True
        else:
            call = self._begin_call()
            self._usage_came_first = True
        call.tokens = tokens
        if self._family:  # a copy's rows have new times
            call.identity = (self._family, self._turn, tokens, str(total.get("input_tokens")))

    def _compact(self, compacted: Row) -> None:
        if (items := compacted.get("replacement_history")) is not None:
            kept = [_as_sent(each) for each in items if each.get("type") not in _NEVER_SENT]
        else:  # earlier releases kept all but the model's work, and added the summary
            before = self._history.items()
            kept = [each for each in before if outline(each).role not in ("assistant", "tool")]
            kept.append(_said("user", compacted["message"]))
        self._history, self._call = History(tuple(kept)), None

    def _roll_back(self, turns: int) -> None:
        items = self._history.items()
        starts = [index for index, item in enumerate(items) if _is_from_the_user(item)]
        if turns > 0 and starts:
            self._history, self._call = History(tuple(items[: starts[-turns:][0]])), None


def _as_sent(logged: Row) -> Message:
    return {k: v for k, v in logged.items() if v is not None and k != _FOR_THE_LOG_ONLY}


def _is_from_the_user(item: Message) -> bool:
    return item.get("role") == "user" and not text_of(item.get("content")).startswith(_CONTEXT)


def _said(role: str, text: str) -> Message:
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
