"""The transcripts in OpenClaw's database, which has taken the place of its files."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from soma_bench import files
from soma_bench_lab._sources.agent_logs.storage import database, unpacked

NAME = "openclaw-agent.sqlite"

# The agent's keys are in the same file, so no other table is read.
_SESSIONS = "SELECT session_id FROM transcript_events GROUP BY 1 ORDER BY min(created_at), 1"
_EVENTS = "SELECT * FROM transcript_events WHERE session_id = ? ORDER BY seq"
_HAS_COLD_STORAGE = "SELECT 1 FROM sqlite_master WHERE name = 'session_transcript_cold_archives'"
_IN_COLD_STORAGE = "SELECT session_id FROM session_transcript_cold_archives"


def is_one(path: Path) -> bool:
    """By its name, or by the ending that a copy would keep."""
    return path.suffix == Path(NAME).suffix


def transcripts(
    path: Path, problems: files.Problems
) -> Iterator[tuple[str, Iterator[files.Record]]]:
    """Each session's id and rows, the oldest first."""
    with database(path) as connection:
        for (session,) in connection.execute(_SESSIONS).fetchall():
            rows = connection.execute(_EVENTS, [session]).fetchall()
            yield session, _records(rows, f"{path}, session {session}", problems)


def note_on(path: Path) -> str | None:
    """What a reader of the figures should know of the sessions that are not among them."""
    with database(path) as connection:
        has_table = connection.execute(_HAS_COLD_STORAGE).fetchone()
        if has_table and connection.execute(_IN_COLD_STORAGE).fetchone():
            return "The sessions that OpenClaw has moved to its cold storage are left out."
    return None


def _records(
    rows: list[sqlite3.Row], session: str, problems: files.Problems
) -> Iterator[files.Record]:
    for row in rows:
        where = f"{session}, event {row['seq']}"
        try:
            event = files.loads(row["event_json"] or unpacked(row["event_zstd"]))
        except ValueError as error:
            problems.add(where, f"not valid JSON: {error}")
        else:
            yield files.Record(where, event)
