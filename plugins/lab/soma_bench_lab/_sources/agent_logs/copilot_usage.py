"""Copilot's usage where its log has none for each call: in its database, or else as totals."""

from __future__ import annotations

from pathlib import Path

from attrs import frozen

from soma_bench import Usage
from soma_bench_lab._sources.agent_logs.sessions import Call, Row, Tokens
from soma_bench_lab._sources.agent_logs.storage import database

_USAGE = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
_EARLIER_USAGE = ("input", "output", "cachedInput", "cacheWrite")
_COLUMNS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_HAS_USAGE = "SELECT 1 FROM sqlite_master WHERE name = 'assistant_usage_events'"
_CALLS = "SELECT * FROM assistant_usage_events WHERE session_id = ? ORDER BY id"


def tokens_of(usage: Row | None) -> Tokens | None:
    """Whatever the API, Copilot's count of the input holds the cached tokens."""
    names = _EARLIER_USAGE if usage and "input" in usage else _USAGE
    return Tokens.of(usage, names, input_has_cached=True)


@frozen
class Total:
    """What Copilot adds up as it ends."""

    calls: int
    usage: Usage

    @classmethod
    def of(cls, by_model: Row) -> Total:
        """From an event's `modelMetrics`."""
        counted = (tokens_of(each.get("usage")) for each in by_model.values())
        return cls(
            sum(each["requests"]["count"] for each in by_model.values()),
            sum((each.as_usage() for each in counted if each), Usage(cost=None)),
        )


def total_for(totals: list[Total], replies: int, summaries: list[Call]) -> Usage | None:
    """The usage of exactly these calls, if the totals are of no more and no fewer.

    After a resume, some releases count on and others start anew. Some leave summaries out.
    """
    added = Total(
        sum(each.calls for each in totals), sum((each.usage for each in totals), Usage(cost=None))
    )
    for total in [*totals[-1:], added]:
        if not total.usage.prompt_tokens:
            continue
        if total.calls == replies + len(summaries):
            return total.usage
        if total.calls == replies:
            return sum((each.tokens.as_usage() for each in summaries if each.tokens), total.usage)
    return None


def stored_usage(log: Path, session_id: str, agent_id: str | None) -> list[Tokens | None]:
    """For each call of one agent but its summaries, if the log still lies in Copilot's home."""
    sessions = log.absolute().parent.parent
    path = sessions.parent / "session-store.db"
    if sessions.name != "session-state" or not path.is_file():
        return []
    with database(path) as connection:
        if not connection.execute(_HAS_USAGE).fetchone():
            return []
        rows = [dict(row) for row in connection.execute(_CALLS, [session_id])]
    return [
        Tokens.of(row, _COLUMNS, input_has_cached=True)
        for row in rows
        if row.get("agent_id") == agent_id and row.get("initiator") != "compaction"
    ]
