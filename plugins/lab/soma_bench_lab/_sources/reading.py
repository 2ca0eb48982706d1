"""Reading `--from`, which tells its kinds of input by their content."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from attrs import evolve

from soma_bench import Settings, UsageError, files, layout, recording
from soma_bench import options as core
from soma_bench_lab import _options
from soma_bench_lab._sources import atif, runs, transcripts
from soma_bench_lab._sources.conversations import Conversation
from soma_bench_lab._sources.samples import samples

_SAMPLES = "These are the bundled samples, which are made up. Use --from for figures that matter."
_KINDS = 'a run\'s folder, messages-in.jsonl, an ATIF file, or JSON Lines of {"messages": [...]}'


class Sources:
    """The conversations that the settings name. Each pass streams them from the disk again."""

    def __init__(self, settings: Settings) -> None:
        self._paths = settings[_options.FROM]
        self._protect = settings[core.PROTECT]

    def count(self) -> int:
        """Read everything once, so that bad input is refused before any work is done."""
        conversations = 0
        for conversation in self:
            conversations += 1
            for _ in conversation.requests:  # a row is checked only when it is read
                pass
        return conversations

    def __iter__(self) -> Iterator[Conversation]:
        if not self._paths:
            yield from (evolve(each, note=_SAMPLES) for each in samples())
        problems = files.Problems()
        taken = Counter[str]()
        for path in self._paths:
            has_calls = False
            for conversation in self._read(path, problems):
                requests = iter(conversation.requests)
                if first := next(requests, None):
                    has_calls = True
                    name = _distinct(conversation.id, taken)
                    yield evolve(conversation, id=name, requests=chain([first], requests))
            if not has_calls and not problems:
                raise UsageError(f"{path} holds no model call. --from takes {_KINDS}.")
        problems.raise_if_any()

    def _read(self, path: Path, problems: files.Problems) -> Iterator[Conversation]:
        if path.name == layout.OUTPUT and (path.parent / layout.ATTEMPTS).is_dir():
            path = path.parent
        if path.is_dir():
            for file in runs.records_in(path):
                yield from self._read_file(file, _name_of(file, path), problems)
        else:
            yield from self._read_file(path, path.stem, problems)

    def _read_file(self, path: Path, name: str, problems: files.Problems) -> Iterator[Conversation]:
        if recording.is_recording(path):
            yield runs.from_recording(name, path.parent)
            return
        records = files.read_records(path, problems)
        # The two kinds that make one conversation of a whole file take the rest of `records`.
        for number, record in enumerate(records, 1):
            row = record.data
            if "request_id" in row and "path" in row:
                yield transcripts.from_request_log(name, record, records, self._protect, problems)
            elif "steps" in row and "agent" in row:
                yield atif.from_trajectory(name, record, problems)
            elif "role" in row and number == 1:  # saved as a bare list of messages
                messages = [row, *(each.data for each in records)]
                whole = files.Record(record.where, {"messages": messages})
                yield transcripts.from_transcript(name, whole, problems)
            else:
                own_name = row.get("id") or row.get("instance_id") or f"{name}:{number}"
                yield transcripts.from_transcript(str(own_name), record, problems)


def _name_of(file: Path, folder: Path) -> str:
    """A file's path from the folder, less what all such paths have."""
    place = file.parent if file.name in runs.RECORD_NAMES else file.with_suffix("")
    if place == folder:
        return folder.name
    return place.relative_to(folder).as_posix().removeprefix(f"{layout.ATTEMPTS}/")


def _distinct(name: str, taken: Counter[str]) -> str:
    taken[name] += 1
    if taken[name] > 1:
        name += f" ({taken[name]})"
    # An id may hold half a surrogate pair, which could not be printed.
    return name.encode(errors="backslashreplace").decode()
