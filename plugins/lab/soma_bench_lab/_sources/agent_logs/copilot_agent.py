"""The history and calls of one agent in Copilot CLI's log, event by event."""

from __future__ import annotations

from functools import partial

from soma_bench import Message, Wire
from soma_bench.messages import text_of
from soma_bench_lab._sources import saved
from soma_bench_lab._sources.agent_logs import copilot_events as events
from soma_bench_lab._sources.agent_logs.copilot_usage import (
    Total,
    tokens_of,
    total_for,
)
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
from soma_bench_lab._sources.agent_logs.turns import Forms, Reply, Said, Turn

AGENT = "Copilot CLI"

_SYSTEM_FIELDS = {"anthropic": "system", "responses": "instructions"}
_ONLY_TOTALS = (
    "Some of {agent}'s logs have usage only as a session's totals, and not for each call."
)
_OTHER_CALLS = (
    "Some of {agent}'s totals are for more or fewer calls than their log holds, and are not used."
)
_NO_REPLY = "{agent} logged usage for some calls that it logged no reply of. They are left out."


class Agent:
    """The main agent, or a sub-agent."""

    def __init__(self, agent_id: str | None, model: str | None) -> None:
        self.id = agent_id
        self.model = model
        self.session = Session(agent=AGENT, sub_agent=f"agent-{agent_id}" if agent_id else None)
        self.totals: list[Total] = []
        self._asked: list[str] = []
        self._system = ""
        self._wire: Wire = "chat"
        self._history = History[Turn]()
        self._forms = Forms()
        self._unanswered: set[str] = set()
        self._tokens: Tokens | None = None
        """Logged ahead of the reply that they are for."""
        self._open: tuple[object, Call, History[Turn], Reply] | None = None
        """The id, call, history and reply so far, while more events may add to that reply."""
        self._summaries: list[Call] = []
        self._summarised: tuple[History[Turn], int] | None = None
        """The history and the number of calls when a summary was asked for."""

    @property
    def has_task(self) -> bool:
        return bool(self._asked)

    def add(self, row: Row, data: Row) -> None:
        match row["type"]:
            case "session.start" | "session.resume" | "session.model_change":
                named = data.get("newModel") or data.get("selectedModel")
                self.model = text_of(named) or self.model
            case "system.message":
                self._system = text_of(data["content"])
            case "user.message":
                self._asked.append(text_of(data["content"]))
                self._append(Said(data.get("transformedContent") or data["content"]))
            case "system.notification" | "skill.context_delivered":
                self._append(Said(data["content"]))
            case "assistant.turn_start":
                self._open = None
            case "session.usage_record":
                self._add_usage(data["usage"])
            case "session.shutdown":
                self._name_model(text_of(data.get("currentModel")))
            case "assistant.message":
                self._add_reply(row, data)
            case "tool.execution_complete" if data["toolCallId"] in self._unanswered:
                self._unanswered.remove(data["toolCallId"])
                self._append(events.result_of(data))
                self._name_model(text_of(data.get("model")))
            case "session.compaction_start":
                self._summarised = self._history, len(self.session.calls)
            case "session.compaction_complete":
                self._compact(row, data)
            case "session.context_cleared":
                self._history, self._asked = History(), []
            case "session.truncation" if data.get("messagesRemovedDuringTruncation"):
                self.session.notes.append(CUT_BY_THE_AGENT)

    def find_usage(self, stored: list[Tokens | None]) -> None:
        """For calls that the log has none for. Either source counts only if it has every call."""
        replies = [call for call in self.session.calls if call not in self._summaries]
        if len(stored) == len(replies):
            for call, tokens in zip(replies, stored, strict=True):
                call.tokens = call.tokens or tokens
        elif total := total_for(self.totals, len(replies), self._summaries):
            self.session.totals = total
            self.session.notes.append(_ONLY_TOTALS)
        elif any(each.usage.prompt_tokens for each in self.totals):
            self.session.notes.append(_OTHER_CALLS)

    def pass_over_usage(self) -> None:
        """That of a call whose reply should have been logged by now."""
        if self._tokens:
            self.session.notes.append(_NO_REPLY)

    def _append(self, turn: Turn) -> None:
        self._history, self._open = self._history.then(turn), None

    def _add_usage(self, usage: Row) -> None:
        if usage.get("initiator") != "compaction":  # which has an event of its own
            self.pass_over_usage()
            self._tokens, self._open = tokens_of(usage), None
            self._wire = events.wire_at(text_of(usage.get("apiEndpoint")))
            self.model = text_of(usage.get("model")) or self.model

    def _add_reply(self, row: Row, data: Row) -> None:
        self.model = text_of(data.get("model")) or self.model
        reply, reply_id = events.reply_of(data), data.get("apiCallId")
        self._unanswered.update(each.id for each in reply.calls)
        if self._open and self._open[0] == reply_id:
            _, call, history, begun = self._open
            reply = begun + reply
        else:
            history = self._history
            call = self._call(row, history, self._tokens)
            self.session.calls.append(call)
        call.reply = reply.in_chat()
        call.output = saved.count(data, "outputTokens") or call.output
        self._history = history.then(reply)
        self._open, self._tokens = (reply_id, call, history, reply), None

    def _name_model(self, model: str) -> None:
        """Some releases name it only after the calls."""
        if model and self.model is None:
            self.model = model
            for call in self.session.calls:
                call.model = model

    def _call(self, row: Row, history: History[Turn], tokens: Tokens | None) -> Call:
        convert, system = partial(self._forms.messages, self._wire, history), self._system
        opening: list[Message] = []
        preamble = {}
        if system and self._wire == "chat":
            opening = [{"role": "system", "content": system}]
        elif system:
            preamble = {_SYSTEM_FIELDS[self._wire]: system}
        return Call(
            wire=self._wire,
            messages=lambda: opening + convert(),
            model=self.model,
            marks={mark_of(row["id"], row.get("timestamp"), row["data"])} if "id" in row else set(),
            preamble=preamble,
            tokens=tokens,
        )

    def _compact(self, row: Row, data: Row) -> None:
        """Copilot works on while the summary is made, and keeps what it has done since."""
        history, place = self._summarised or (self._history, len(self.session.calls))
        self._summarised = None
        summary = text_of(data.get("summaryContent"))
        if tokens := tokens_of(data.get("compactionTokensUsed")):
            call = self._call(row, history, tokens)
            call.reply = Reply(summary).in_chat()
            self.session.calls.insert(place, call)
            self._summaries.append(call)
        elif data.get("success"):
            self.session.notes.append(SUMMARY_LEFT_OUT)
        if data.get("success"):
            since = self._history.items()[len(history.items()) :]
            self._history, self._open = History((Said([*self._asked, summary]), *since)), None
