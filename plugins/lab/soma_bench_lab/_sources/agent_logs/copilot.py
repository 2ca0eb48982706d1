"""Copilot CLI's log: a list of events, in which those of sub-agents lie among the main agent's."""

from __future__ import annotations

from pathlib import Path

from soma_bench.messages import text_of
from soma_bench_lab._sources.agent_logs import copilot_events as events
from soma_bench_lab._sources.agent_logs.copilot_agent import Agent
from soma_bench_lab._sources.agent_logs.copilot_usage import (
    Total,
    stored_usage,
)
from soma_bench_lab._sources.agent_logs.sessions import (
    Row,
    Session,
)

FILE_STEM = "events"

_SURE_SIGNS = ("session.start", "user.message", "assistant.message", "assistant.turn_start")


def is_its_row(row: Row) -> bool:
    """Whether only Copilot would have written it."""
    if row.get("type") in _SURE_SIGNS:
        return isinstance(row.get("data"), dict)
    return "chatMessages" in row and "sessionId" in row


class CopilotLog:
    """Hands each event to the agent that it is about."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._session_id = ""
        self._main = Agent(None, None)
        self._sub_agents: dict[str, Agent] = {}
        self._briefs: dict[str, str] = {}
        """By the tool call that gave each."""

    def add(self, row: Row) -> None:
        if "chatMessages" in row:
            for event in events.events_of(row):
                self.add(event)
            return
        data = row.get("data") or {}
        match row["type"]:
            case "session.start":
                self._session_id = text_of(data.get("sessionId"))
            case "tool.execution_start" if isinstance(data.get("arguments"), dict):
                self._briefs[data["toolCallId"]] = text_of(data["arguments"].get("prompt"))
            case "session.shutdown":
                self._add_totals(data.get("accountingSnapshot") or data)
        self._agent_of(row, data).add(row, data)

    def sessions(self) -> list[Session]:
        agents = [self._main, *self._sub_agents.values()]
        for agent in agents:
            agent.pass_over_usage()
            if not all(call.tokens for call in agent.session.calls):
                agent.find_usage(stored_usage(self._path, self._session_id, agent.id))
        return [agent.session for agent in agents]

    def _agent_of(self, row: Row, data: Row) -> Agent:
        """Earlier releases name a sub-agent by the call that started it, and omit its brief."""
        name = row.get("agentId") or data.get("parentToolCallId")
        if not name:
            return self._main
        if name not in self._sub_agents:
            self._sub_agents[name] = Agent(name, self._main.model)
        agent = self._sub_agents[name]
        if row["type"] == "assistant.message" and not agent.has_task:
            brief = {"content": self._briefs.get(str(data.get("parentToolCallId")))}
            if brief["content"]:
                agent.add({"type": "user.message"}, brief)
        return agent

    def _add_totals(self, totals: Row) -> None:
        by_agent = totals.get("agentMetrics") or {"main": totals}
        for name, own in by_agent.items():
            agent = self._main if name == "main" else self._sub_agents.get(name)
            if agent:
                agent.totals.append(Total.of(own.get("modelMetrics") or {}))
