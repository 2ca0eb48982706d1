"""Telling by its first rows which agent wrote a file, and reading it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from attrs import frozen

from soma_bench import UsageError, files
from soma_bench_lab._sources.agent_logs import (
    claude_code,
    codex,
    copilot,
    copilot_agent,
    openclaw,
    openclaw_database,
)
from soma_bench_lab._sources.agent_logs.sessions import Log, Row, Session
from soma_bench_lab._sources.agent_logs.storage import records_of
from soma_bench_lab._sources.conversations import Conversation

_ROWS_TO_TELL_BY = 50


@frozen
class _Format:
    agent: str
    is_its_row: Callable[[Row], bool]
    log: Callable[[Path], Log]


_OPENCLAW = _Format(openclaw.AGENT, openclaw.is_its_row, lambda _: openclaw.OpenClawLog())
_FORMATS = (
    _Format(claude_code.AGENT, claude_code.is_its_row, claude_code.ClaudeCodeLog),
    _Format(codex.AGENT, codex.is_its_row, codex.CodexLog),
    _Format(copilot_agent.AGENT, copilot.is_its_row, copilot.CopilotLog),
    _OPENCLAW,
)


def read(
    path: Path, name: str, problems: files.Problems, taken: set[Hashable] | None = None
) -> Iterator[Conversation] | None:
    """The conversations of an agent's log, some perhaps without a call. None for any other file.

    A resumed or forked session repeats the calls of an earlier log. Give all files of one pass the
    same `taken`, at first an empty set, and each call is counted once.
    """
    taken = set() if taken is None else taken
    if openclaw_database.is_one(path):
        return _read_database(path, problems, taken)
    if form := _format_of(path):
        return _read_file(form, path, name, problems, taken)
    return None


def is_log(path: Path) -> bool:
    """Whether `read` takes it."""
    return openclaw_database.is_one(path) or _format_of(path) is not None


def place_in_time(path: Path) -> str:
    """Sorts a log before those that repeat it: they begin later, though their copies do not."""
    if not openclaw_database.is_one(path):
        for row in _first_rows(path):
            if isinstance(time := row.get("timestamp"), str):
                return time
    return ""


def _format_of(path: Path) -> _Format | None:
    for row in _first_rows(path):
        for each in _FORMATS:
            if each.is_its_row(row):
                return each
        if "type" not in row:  # an agent's row that tells nothing has a type all the same
            break
    return None


def _first_rows(path: Path) -> Iterator[Row]:
    """Faults are left to whoever reads the file."""
    with suppress(UsageError):
        for record in islice(records_of(path, files.Problems()), _ROWS_TO_TELL_BY):
            yield record.data


def _read_file(
    form: _Format, path: Path, name: str, problems: files.Problems, taken: set[Hashable]
) -> Iterator[Conversation]:
    if name.rpartition("/")[2] == copilot.FILE_STEM:  # its folder has the session's name
        name = name.rpartition("/")[0] or path.absolute().parent.name
    for session in _sessions(form, path, records_of(path, problems), problems):
        yield session.conversation(name, taken)


def _read_database(
    path: Path, problems: files.Problems, taken: set[Hashable]
) -> Iterator[Conversation]:
    note = openclaw_database.note_on(path)
    for name, records in openclaw_database.transcripts(path, problems):
        for session in _sessions(_OPENCLAW, path, records, problems):
            if note:
                session.notes.append(note)
            yield session.conversation(name, taken)


def _sessions(
    form: _Format, path: Path, records: Iterable[files.Record], problems: files.Problems
) -> list[Session]:
    """A log with a fault gives no session, since each later call would have a wrong history."""
    faults_before = len(problems)
    log = form.log(path)
    for record in records:
        try:
            log.add(record.data)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            problems.add(record.where, f"not a row as {form.agent} writes them: {cause}")
    return log.sessions() if len(problems) == faults_before else []
