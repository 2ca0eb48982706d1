"""Codex's rollout: the items of a Responses history, with events between them."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from pathlib import Path

from soma_bench import Message, files
from soma_bench.messages import as_chat, outline, text_of
from soma_bench_lab._sources.agent_logs import codex_items as items
from soma_bench_lab._sources.agent_logs.sessions import Call, History, Row, Session, Tokens, mark_of
from soma_bench_lab._sources.agent_logs.storage import records_of

AGENT = "Codex"
LOG_FOLDERS = ("sessions", "archived_sessions")

_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_ROW_TYPES = ("session_meta", "response_item", "turn_context", "event_msg")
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

    def __init__(self, path: Path, *forks: Path) -> None:
        """`forks` are the logs for whose sake this one is read."""
        self._paths = (path.absolute(), *forks)
        self._session = Session(agent=AGENT)
        self._has_heading = False
        self._is_forked_sub_agent = False
        self._family = ""
        """The id of the session that this one was forked from, or else its own."""
        self._turn = ""
        self._model: str | None = None
        self._longest_output: int | None = None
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
                self._longest_output = items.limit_of_turn(context)
                self._call = None
            case {"type": "response_item", "payload": item}:
                self._add_logged(item, items.limit_of_item(row))
            case {"type": "compacted", "payload": compacted}:
                self._compact(compacted)
            case {"type": "token_usage_record", "payload": record}:
                self._has_usage_records = True
                self._add_usage(record["usage"], record.get("thread_token_usage") or {})
            case {"type": "event_msg", "payload": {"type": "token_count", "info": dict(info)}}:
                self._add_count(info)
            case {"type": "event_msg", "payload": {"type": "thread_rolled_back"} as event}:
                self._start_from(items.rolled_back(self._history.items(), event["num_turns"]))
            case {"type": _} if "payload" not in row:  # the first releases wrote bare items
                self._add_logged(row, None)

    def sessions(self) -> list[Session]:
        calls = self._session.calls
        if self._is_forked_sub_agent:
            # It starts with some of its parent's replies, which were no calls of its own.
            del calls[: next((n for n, call in enumerate(calls) if call.tokens), len(calls))]
        return [self._session]

    def _add_heading(self, heading: Row) -> None:
        """A fork that copies its parent's log has that one's heading too, after its own."""
        parent = text_of(heading.get("forked_from_id"))
        self._family = parent or text_of(heading.get("id"))
        if not self._has_heading:
            self._has_heading = True
            self._is_forked_sub_agent = bool(parent) and "subagent" in str(heading.get("source"))
            if text := (heading.get("base_instructions") or {}).get("text"):
                self._instructions = [items.said("developer", text)]
            if base := heading.get("history_base"):
                self._inherit(base["thread_id"], base["end_ordinal_exclusive"])

    def _inherit(self, thread: str, end: int) -> None:
        """A fork may only point to its parent's log. The calls in that stay the parent's."""
        logs = _logs_of(thread, self._paths[0])
        path = next((each for each in logs if each not in self._paths), None)
        if path is None:
            self._session.notes.append(_NO_PARENT)
            return
        parent = CodexLog(path, *self._paths)
        for record in records_of(path, files.Problems()):
            if record.data.get("ordinal", 0) >= end:
                break
            parent.add(record.data)
        self._history, self._instructions = parent._history, parent._instructions
        self._total, self._model = parent._total, parent._model
        self._session.notes += parent._session.notes

    def _add_logged(self, item: Row, longest_output: int | None) -> None:
        for each in self._as_sent([item], longest_output or self._longest_output):
            self._add_item(each)

    def _add_item(self, item: Message) -> None:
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
        elif not self._history.items():  # a fork may begin with its parent's last count
            return
        else:
            call = self._begin_call()
            self._usage_came_first = True
        call.tokens = tokens
        if self._family:  # a copy's rows have new times
            call.marks = {mark_of(self._family, self._turn, tokens, total.get("input_tokens"))}

    def _compact(self, compacted: Row) -> None:
        if (logged := compacted.get("replacement_history")) is None:
            self._start_from(items.summarised(self._history.items(), compacted["message"]))
        else:
            self._start_from(self._as_sent(logged, self._longest_output))

    def _start_from(self, history: list[Message]) -> None:
        self._history, self._call = History(tuple(history)), None

    def _as_sent(self, logged: list[Row], longest_output: int | None) -> list[Message]:
        sent = items.as_sent(logged, longest_output)
        if any(
            each.get("content") == own["content"] for each in sent for own in self._instructions
        ):
            self._instructions = []  # for some models they are an item too
        return sent


def _logs_of(thread: str, beside: Path) -> Iterator[Path]:
    """In the folder of another log, or anywhere among the sessions of its home."""
    folders = [beside.parent]
    if top := next((each for each in beside.parents if each.name in LOG_FOLDERS), None):
        folders += [top.with_name(name) for name in LOG_FOLDERS]
    for folder in folders:
        yield from folder.rglob(f"rollout-*{glob.escape(thread)}.jsonl*")
