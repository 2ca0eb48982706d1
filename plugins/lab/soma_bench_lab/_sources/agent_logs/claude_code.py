"""Claude Code's log: a tree of lines, in which each block of a reply has a line of its own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from attrs import define, evolve, field

from soma_bench import Message
from soma_bench.messages import prompt_text, text_of, to_chat
from soma_bench_lab._sources.agent_logs.claude_code_messages import between_replies, content_blocks
from soma_bench_lab._sources.agent_logs.sessions import (
    CUT_BY_THE_AGENT,
    SUMMARY_LEFT_OUT,
    Call,
    History,
    Row,
    Session,
    Tokens,
    mark_of,
)
from soma_bench_lab._sources.conversations import CLAUDE_CODES_PATH

AGENT = "Claude Code"

_USAGE = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_NO_MODEL = "<synthetic>"
_LOW_OUTPUT = (
    "Some of {agent}'s logs have each reply's output tokens as counted at its start, which is far "
    "too few."
)
_SUB_AGENTS = (
    "Each sub-agent of {agent} has a log of its own, which is read if --from names the project's "
    "folder."
)
_MOST_CHARACTERS_A_TOKEN = 20


def is_its_row(row: Row) -> bool:
    """Whether only Claude Code would have written it."""
    match row:
        case {"type": "user" | "assistant", "message": {"content": _}}:
            # What `claude -p` prints has a `uuid` too.
            is_logged = "uuid" in row and "session_id" not in row
            return is_logged or "parentUuid" in row or "sessionId" in row
        case {"type": "summary", "leafUuid": _} | {"type": "queue-operation", "operation": _}:
            return True
        case {"type": "file-history-snapshot"} | {"type": _, "parentUuid": _, "isSidechain": _}:
            return True
    return False


@define(eq=False)
class _Reply:
    """What the lines of one reply add up to, and the results of its tool calls."""

    id: object
    message: Message = field(factory=lambda: {"role": "assistant", "content": []})
    results: list[Message] = field(factory=list)
    call: Call | None = None


@define(eq=False)
class _Thread:
    """The main agent, or a sub-agent."""

    session: Session
    preamble: dict[str, Any] = field(factory=dict)
    last_line: _Line | None = None
    last_reply: _Reply | None = None
    askers: dict[str | None, _Reply] = field(factory=dict)
    """The reply that made each tool call."""


@define(eq=False, repr=False)
class _Line:
    """What one line adds to the history that leads to it."""

    thread: _Thread
    parent: _Line | None
    uuid: str | None
    said: list[Message] = field(factory=list)
    notes: list[tuple[str, Message]] = field(factory=list)
    reply: _Reply | None = None
    """Only on a reply's first line."""
    before_reply: History[Message] = field(factory=History)


class ClaudeCodeLog:
    """Each call's history is found through its line's parents, so a rewind drops what it should."""

    def __init__(self, path: Path) -> None:
        self._lines: dict[str, _Line] = {}
        self._threads: dict[str | None, _Thread] = {}
        self._kept: dict[str, list[_Line]] = {}
        """The lines that a compaction keeps, by the line that they are to follow."""
        self._has_boundaries = False
        self._path = path
        self._model = ""

    def add(self, row: Row) -> None:
        uuid = row.get("uuid")
        if uuid in self._lines or not (uuid or row.get("type") in ("user", "assistant")):
            return  # written again, or no part of any conversation
        line = self._line_for(row)
        match row:
            case {"type": "assistant"}:
                self._add_reply(line, row)
            case {"type": "user"}:
                self._add_users(line, row)
            case {"type": "attachment"}:
                _add_attachment(line, row)
            case {"type": "system", "subtype": "local_command"}:
                line.said = content_blocks(row["content"])
            case {"type": "system", "subtype": "compact_boundary"}:
                self._add_boundary(line, row.get("compactMetadata") or {})
            case {"type": "system", "subtype": "microcompact_boundary"}:
                line.thread.session.notes.append(CUT_BY_THE_AGENT)
        for kept in self._kept.pop(line.uuid or "", ()):
            line = evolve(kept, parent=line)
            if line.reply:
                line.before_reply = _history_at(line.parent, self._model)
            self._lines[line.uuid or ""] = line
        line.thread.last_line = line
        if uuid:
            self._lines[uuid] = line

    def sessions(self) -> list[Session]:
        sessions = [thread.session for thread in self._threads.values()]
        for session in filter(_has_too_little_output, sessions):
            session.notes.append(_LOW_OUTPUT)
        if sessions and (self._path.with_suffix("") / "subagents").is_dir():
            sessions[0].notes.append(_SUB_AGENTS)
        return sessions

    def _line_for(self, row: Row) -> _Line:
        parent = self._lines.get(row.get("parentUuid") or "")
        thread = self._thread_of(row, parent)
        is_root = row.get("parentUuid", "") is None
        if parent is None and not is_root:  # its parent is a line that was never written
            parent = thread.last_line
        return _Line(thread, parent, row.get("uuid"))

    def _thread_of(self, row: Row, parent: _Line | None) -> _Thread:
        """Earlier releases wrote sub-agents' lines among the main agent's, and with no name."""
        name = None
        if row.get("isSidechain") and not self._path.name.startswith("agent-"):
            parent = parent or self._lines.get(row.get("logicalParentUuid") or "")
            if parent and parent.thread.session.sub_agent:
                return parent.thread
            name = f"agent-{row.get('agentId') or len(self._threads)}"
        if name not in self._threads:
            session = Session(agent=AGENT, sub_agent=name, path=CLAUDE_CODES_PATH)
            self._threads[name] = _Thread(session)
        return self._threads[name]

    def _add_reply(self, line: _Line, row: Row) -> None:
        if row.get("isApiErrorMessage"):
            return
        message, thread = row["message"], line.thread
        blocks = content_blocks(message["content"])
        reply_id = message.get("id") or row.get("requestId") or line
        reply = thread.last_reply
        if reply is None or reply.id != reply_id:
            reply = thread.last_reply = line.reply = _Reply(reply_id)
            self._begin_reply(line, reply, row)
        reply.message["content"] += blocks
        tool_calls = [each for each in blocks if each.get("type") == "tool_use"]
        thread.askers |= {each.get("id"): reply for each in tool_calls}
        if call := reply.call:
            (call.reply,) = to_chat(reply.message)
            # Each line repeats the usage, and the later ones have counted more of the output.
            tokens = Tokens.of(message.get("usage"), _USAGE, input_has_cached=False)
            if tokens and (not call.tokens or (tokens.output or 0) >= (call.tokens.output or 0)):
                call.tokens = tokens

    def _begin_reply(self, line: _Line, reply: _Reply, row: Row) -> None:
        model = text_of(row["message"].get("model"))
        if model != _NO_MODEL:
            self._model = model
        line.before_reply = _history_at(line.parent, self._model)
        if model == _NO_MODEL:  # Claude Code's own words, which it sends on as the model's
            return
        # A copy keeps one of these. The id is not enough: a gateway may give it to every session.
        kept = filter(None, map(row.get, ("uuid", "timestamp", "requestId")))
        reply.call = Call(
            wire="anthropic",
            messages=line.before_reply.items,
            model=model or None,
            marks={mark_of(reply.id, row["message"]["content"], each) for each in kept},
            preamble=line.thread.preamble,
        )
        line.thread.session.calls.append(reply.call)

    def _add_users(self, line: _Line, row: Row) -> None:
        if row.get("isCompactSummary") and not self._has_boundaries:
            line.parent = None
            line.thread.session.notes.append(SUMMARY_LEFT_OUT)
        for block in content_blocks(row["message"]["content"]):
            if block.get("type") != "tool_result":
                line.said.append(block)
            # The results of parallel calls are on branches of their own, which nothing continues.
            elif asker := line.thread.askers.pop(block.get("tool_use_id"), None):
                asker.results.append(block)

    def _add_boundary(self, line: _Line, facts: Row) -> None:
        """The history starts anew. Its latest lines may be kept, and are not written again."""
        self._has_boundaries = True
        line.parent = None
        line.thread.session.notes.append(SUMMARY_LEFT_OUT)
        if segment := facts.get("preservedSegment"):
            kept = []
            each = self._lines.get(segment["tailUuid"])
            while each:
                kept.append(each)
                if each.uuid == segment["headUuid"]:
                    self._kept[segment["anchorUuid"]] = kept[::-1]
                    break
                each = each.parent


def _add_attachment(line: _Line, row: Row) -> None:
    """Only later releases log the text that they make of one."""
    attachment = row["attachment"]
    kind = attachment["type"]
    if rendered := row.get("rendered"):
        line.notes = [(kind, each) for part in rendered for each in content_blocks(part["content"])]
    elif kind == "queued_command":
        line.said = content_blocks(attachment["prompt"])
    elif kind == "prompt_snapshot" and "tools" not in line.thread.preamble:
        # The tools are logged only after the first call, which had them too.
        texts = (attachment.get("cliPrefix"), "\n\n".join(attachment["systemPrompt"]))
        line.thread.preamble["system"] = [{"type": "text", "text": each} for each in texts if each]
        if tools := attachment.get("tools"):
            line.thread.preamble["tools"] = [tool.get("schema", tool) for tool in tools]


def _has_too_little_output(session: Session) -> bool:
    counted = [(call.reply, call.tokens.output or 0) for call in session.calls if call.tokens]
    characters = sum(len(prompt_text(reply)) for reply, _ in counted)
    return characters > _MOST_CHARACTERS_A_TOKEN * sum(output for _, output in counted)


def _history_at(line: _Line | None, model: str) -> History[Message]:
    """What a call that follows this line is sent."""
    said: list[Message] = []
    notes: list[tuple[str, Message]] = []
    while line and not line.reply:
        said[:0], notes[:0] = line.said, line.notes
        line = line.parent
    if line and line.reply:
        after = between_replies(line.reply.results, notes, said, model)
        return line.before_reply.then(line.reply.message, *after)
    return History(tuple(between_replies([], notes, said, model)))
