"""`--html`: one self-contained page with the figures, and what was changed at each call."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from attrs import define, evolve, field

from soma_bench import changes
from soma_bench.changes import CallChanges, Change, ChangeTracker, Entry, Prompt
from soma_bench_lab._pages import PageFile
from soma_bench_lab._replay import figures, tables
from soma_bench_lab._replay.conclusions import conclusions
from soma_bench_lab._replay.figures import Json
from soma_bench_lab._replay.plot import Plot
from soma_bench_lab._sources.conversations import Request

_MOST_CHARACTERS = 20_000_000
_CHARACTERS_OF_A_CHANGE = 100
"""About what one takes beside its texts."""


@define
class Cuts:
    """What the page shows of one miner on one conversation."""

    by_call: dict[int, CallChanges] = field(factory=dict)
    entries: dict[int, Entry] = field(factory=dict)
    """Those that were changed, by their index."""


class CutFinder:
    """Gathers one miner's `Cuts` in the process that replays the conversation."""

    def __init__(self) -> None:
        self.cuts = Cuts()
        self._tracker = ChangeTracker()

    def add(self, call: int, asked: Request, sent: Request) -> None:
        """Note the next call. The replay's figures will say whether it broke the cache."""
        prompts = (Prompt(each.wire, each.messages, each.body) for each in (asked, sent))
        found = self._tracker.follow(call, *prompts, breaks_cache=True)
        self.cuts.by_call[call] = evolve(found, entries=[], held=[])
        for change in found.changes:
            self.cuts.entries[change.entry] = self._tracker.entries[change.entry]


@define
class _Shown:
    """What there was room for of one miner's `Cuts`."""

    calls: dict[int, CallChanges] = field(factory=dict)
    changes: list[Json] = field(factory=list)
    is_clipped: bool = False


class Page:
    """Collects the changes while a replay goes on, until it has as many as a browser can show."""

    def __init__(self, path: Path) -> None:
        self._file = PageFile(path, "replay")
        self._shown: dict[tuple[str, str], _Shown] = {}
        self._entries: dict[str, dict[Entry, int]] = {}
        """By conversation. Its miners change the same messages, which the page holds once."""
        self._room = _MOST_CHARACTERS

    @property
    def has_room(self) -> bool:
        """Whether more cuts are worth finding."""
        return self._room >= 0

    def add(self, conversation: str, miners: Sequence[str], found: Mapping[str, Cuts]) -> None:
        """Note the next conversation. `found` may lack a miner only once there is no room."""
        entries = self._entries.setdefault(conversation, {})
        for miner in miners:
            shown = self._shown[miner, conversation] = _Shown(is_clipped=not self.has_room)
            if shown.is_clipped:
                continue
            for number, call in found[miner].by_call.items():
                if not self.has_room and call.changes:
                    shown.is_clipped = True
                    break
                shown.calls[number] = evolve(call, changes=[])
                for change in call.changes:
                    entry = found[miner].entries[change.entry]
                    shown.changes.append(self._stored(change, entry, entries))

    def write(self, result: Json) -> None:
        """Write the page for the finished replay."""
        own_script = files("soma_bench_lab._pages").joinpath("replay.js").read_text("utf-8")
        script = f"{changes.page_script()}\n{own_script}"
        self._file.write(
            report=result,
            conclusions=conclusions(result),
            plot=Plot.of(result),
            tables=tables,
            caveat=figures.CAVEAT,
            views=[changes.script_json(each).decode() for each in self._views(result)],
            view_numbers={name: number for number, name in enumerate(self._entries)},
            changes_style=changes.page_style(),
            script=script,
            # The page's security policy lets only the script with this hash run.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def _stored(self, change: Change, entry: Entry, entries: dict[Entry, int]) -> Json:
        if entry not in entries:
            entries[entry] = len(entries)
            self._room -= len(entry.part.text)
        edits = [edit for each in change.texts for edit in each.edits]
        self._room -= _CHARACTERS_OF_A_CHANGE + sum(len(repr(tuple(each))) for each in edits)
        return changes.change_json(change, entry) | {"of": entries[entry]}

    def _views(self, result: Json) -> Iterator[Json]:
        """For each conversation its changed messages, and by miner the rest of a view."""
        by_miner: dict[str, list[Json]] = {name: [] for name in self._entries}
        for miner in result["miners"]:
            for replayed in miner["conversations"]:
                shown = self._shown[miner["name"], replayed["id"]]
                by_miner[replayed["id"]].append(
                    {
                        "changes": shown.changes,
                        "calls": list(_calls(shown, replayed)),
                        "isClipped": shown.is_clipped,
                    }
                )
        for name, entries in self._entries.items():
            messages = list(map(changes.entry_json, entries))
            yield {"messages": messages, "miners": by_miner[name]}


def _calls(shown: _Shown, replayed: Json) -> Iterator[Json]:
    """Those with a new change, a break or a fault. Even a full page has all breaks and faults."""
    breaks = {each["call"]: each for each in replayed["breaks"]}
    faults = {each["call"]: each["message"] for each in replayed["faults"]}
    for number in sorted({*breaks, *faults, *(each["call"] for each in shown.changes)}):
        call = shown.calls.get(number, CallChanges([], []))
        row: Json = {"number": number, "standing": call.standing, "error": faults.get(number)}
        if counted := breaks.get(number):
            row["break"] = {"number": counted["message"], "tokens": counted["tokens"]}
            row["break"] |= changes.break_json(call.cache_break)
        yield row
