"""Reading `--from`, which tells its kinds of input by their content."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import Settings, UsageError, files, layout, recording, terminal
from soma_bench import options as core
from soma_bench_lab import _options
from soma_bench_lab._sources import (
    agent_logs,
    atif,
    folders,
    mini_swe_agent,
    other_files,
    runs,
    swe_agent,
    transcripts,
)
from soma_bench_lab._sources.conversations import Conversation
from soma_bench_lab._sources.samples import samples

Json = Mapping[str, Any]

_SAMPLES = "These are the bundled samples, which are made up. Use --from for figures that matter."
_KINDS = (
    "--from takes a run's folder; a log of Claude Code, Codex, Copilot CLI or OpenClaw; a "
    'trajectory of SWE-agent, mini-swe-agent or Harbor; JSON Lines of {"messages": [...]}; '
    "or a folder of such files."
)


class Sources:
    """The conversations that the settings name. Each pass streams them from the disk again."""

    def __init__(self, settings: Settings, *, every_arm: bool = False) -> None:
        """Without `--arm`, only one arm of each run is read, unless `every_arm` is set."""
        runs.refuse_unknown_arms(settings)
        self._settings = settings
        self._every_arm = every_arm
        self._has_reported = False
        self.notes: list[str] = []
        """What the figures lack. It is known once a pass has ended."""

    def count(self) -> int:
        """Read everything once, so that bad input is refused before any work is done."""
        conversations = 0
        for conversation in self:
            conversations += 1
            for _ in conversation.requests:  # a row is checked only when it is read
                pass
        return conversations

    def __iter__(self) -> Iterator[Conversation]:
        paths = self._settings[_options.FROM]
        if not paths:
            yield from (evolve(each, notes=(_SAMPLES,)) for each in samples())
        reader = _Reader(self._settings, self._every_arm)
        taken = Counter[str]()
        for path in paths:
            if not path.exists():
                remedy = f"{_KINDS} Without --from, a few made-up conversations are used."
                raise UsageError(f"{path} does not exist.", remedy=remedy)
            has_calls = False
            for conversation in reader.read(path):
                requests = iter(conversation.requests)
                if first := next(requests, None):
                    has_calls = True
                    name = _distinct(conversation.id, taken)
                    yield evolve(conversation, id=name, requests=chain([first], requests))
                elif path.is_dir():
                    reader.left_out["with no model call"].append(conversation.id)
            # An agent's log may hold only calls that an earlier one has repeated.
            if not has_calls and taken and not path.is_dir() and agent_logs.is_log(path):
                reader.left_out["with no call of its own"].append(str(path))
            elif not has_calls and not reader.problems:
                reader.broken.raise_if_any()
                remedy = "\n".join([*reader.remarks(), _KINDS])
                raise UsageError(f"{path} holds no model call.", remedy=remedy)
        reader.problems.raise_if_any()
        self.notes = reader.notes()
        if not self._has_reported:
            self._has_reported = True
            for remark in reader.remarks():
                terminal.say(remark)


class _Reader:
    """One pass over the inputs, with what it could not read and what it passed over."""

    def __init__(self, settings: Settings, every_arm: bool) -> None:
        self.problems = files.Problems()
        self.broken = files.Problems()
        """The faults for which a file is only left out."""
        self.left_out = defaultdict[str, list[str]](list)
        """The names, by the words that say why."""
        self._settings = settings
        self._every_arm = every_arm
        self._logged_calls: set[Hashable] = set()

    def remarks(self) -> list[str]:
        said = [f"Left out, {why}: {terminal.some(names)}." for why, names in self.left_out.items()]
        if self.broken:
            said.append(f"Left out, as broken: {self.broken.listing()}")
        return said

    def notes(self) -> list[str]:
        if not self.broken:
            return []
        faults = terminal.some([str(each) for each in self.broken])
        return [f"Broken recordings are left out of the figures: {faults}."]

    def read(self, path: Path) -> Iterator[Conversation]:
        if path.name == layout.OUTPUT and (path.parent / layout.ATTEMPTS).is_dir():
            path = path.parent
        if not path.is_dir():
            yield from self._read_file(folders.Found(path, folders.name_of_file(path), "recording"))
        elif of_runs := runs.conversations_in(path, self._settings, every_arm=self._every_arm):
            yield from of_runs
        else:
            for found in folders.files_in(path):
                yield from self._read_file(found)

    def _read_file(self, found: folders.Found) -> Iterator[Conversation]:
        path = found.path
        if found.expected == "not opened":
            self._leave_out(found, "as other files of an agent whose calls are read")
            return
        if recording.is_recording(path):
            yield runs.from_recording(found.name, path.parent)
            return
        # These count only once it is clear that the file is meant to be read here.
        problems = files.Problems()
        records = files.read_records(path, problems)
        first = None
        with problems.collecting():
            first = next(records, None)
        if first and _is_to_be_read(first.data, found):
            with problems.collecting():
                yield from self._read_records(found, chain([first], records), problems)
            self._report(found, problems)
        elif log := self._agents_log(found):
            with self._faults(found).collecting():
                yield from log
        else:
            self._say_why_unread(found, first, problems)

    def _agents_log(self, found: folders.Found) -> Iterator[Conversation] | None:
        """A log among the plugins or workspaces of an agent's home is no session of this user."""
        if found.expected != "recording":
            return None
        return agent_logs.read(found.path, found.name, self._faults(found), self._logged_calls)

    def _say_why_unread(
        self, found: folders.Found, first: files.Record | None, problems: files.Problems
    ) -> None:
        row = first.data if first else {}
        if found.folder and (found.expected != "recording" or other_files.kind_of(row)):
            self._leave_out(found, _why_left_out(row))
        elif first:
            self._report(found, problems)
            self._faults(found).add(first.where, _why_refused(row))
        elif found.path.is_file() and (kind := other_files.kind_by_name(found.path)):
            self._faults(found).add(found.path, f"this seems to be {kind}. {_KINDS}")
        elif problems:
            self._report(found, problems)
        else:
            self._leave_out(found, "as empty")

    def _leave_out(self, found: folders.Found, why: str) -> None:
        path = found.path.relative_to(found.folder) if found.folder else found.path
        self.left_out[why].append(str(path))

    def _faults(self, found: folders.Found) -> files.Problems:
        return self.broken if found.may_be_broken else self.problems

    def _report(self, found: folders.Found, problems: files.Problems) -> None:
        with self._faults(found).collecting():
            problems.raise_if_any()

    def _read_records(
        self, found: folders.Found, records: Iterator[files.Record], problems: files.Problems
    ) -> Iterator[Conversation]:
        # The two kinds that make one conversation of a whole file take the rest of `records`.
        for number, record in enumerate(records, 1):
            row = record.data
            if "request_id" in row and "path" in row:
                protect = self._settings[core.PROTECT]
                yield transcripts.from_request_log(found.name, record, records, protect, problems)
                continue
            if "role" in row and number == 1:  # saved as a bare list of messages
                row = {"id": found.name, "messages": [row, *(each.data for each in records)]}
            else:
                row = transcripts.with_message_list(row)
            with problems.collecting(record.where):
                yield from _conversations(row, _name_of(row, found.name, number), found.path.parent)


def _is_to_be_read(row: Json, found: folders.Found) -> bool:
    return _is_trajectory(row) or (found.expected != "trajectory or other" and _is_transcript(row))


def _is_trajectory(row: Json) -> bool:
    return atif.wrote(row) or swe_agent.wrote(row) or mini_swe_agent.wrote(row)


def _is_transcript(row: Json) -> bool:
    row = transcripts.with_message_list(row)
    return bool(row.keys() & {"messages", "input", "role"}) and not other_files.kind_of(row)


def _conversations(row: Json, name: str, folder: Path) -> Iterable[Conversation]:
    if atif.wrote(row):
        return atif.conversations(name, row, folder)
    if swe_agent.wrote(row):
        return swe_agent.conversations(name, row)
    if mini_swe_agent.wrote(row):
        return mini_swe_agent.conversations(name, row)
    return [transcripts.from_transcript(name, row)]


def _why_left_out(row: Json) -> str:
    if _is_transcript(row):
        return "as transcripts below the folder, which need a --from of their own"
    return "as files that are not recordings" if row else "as not readable as JSON objects"


def _why_refused(row: Json) -> str:
    if kind := other_files.kind_of(row):
        return f"this seems to be {kind}. {_KINDS}"
    keys = terminal.some([f"{key!r:.40}" for key in row], 6)
    return f'expected "messages" with a list of messages, but the keys are {keys}. {_KINDS}'


def _name_of(row: Json, files_name: str, number: int) -> str:
    """The row's own, unless the file's path has that and tells runs of one task apart."""
    if own := row.get("id") or row.get("instance_id"):
        return files_name if files_name.endswith(f"/{own}") else str(own)
    return files_name if number == 1 and _is_trajectory(row) else f"{files_name}:{number}"


def _distinct(name: str, taken: Counter[str]) -> str:
    # An id may hold half a surrogate pair, which could not be printed.
    name = distinct = name.encode(errors="backslashreplace").decode()
    while distinct in taken:
        taken[name] += 1
        distinct = f"{name} ({taken[name]})"
    taken[distinct] = 1
    return distinct
