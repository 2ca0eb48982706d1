"""`--html`: one self-contained page with the figures, and what was cut from each call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import define, field

from soma_bench import Message
from soma_bench.recording import Change, ChangeTracker
from soma_bench_lab._pages import PageFile
from soma_bench_lab._replay import figures, tables
from soma_bench_lab._replay.conclusions import conclusions
from soma_bench_lab._replay.plot import Plot

_MOST_CHARACTERS = 10_000_000


@define
class Cuts:
    """What the page shows of one miner on one conversation."""

    by_call: dict[int, list[Change]] = field(factory=dict)
    """The changes that no earlier call had."""
    is_clipped: bool = False


class CutFinder:
    """Gathers one miner's `Cuts` in the process that replays the conversation."""

    def __init__(self) -> None:
        self.cuts = Cuts()
        self._tracker = ChangeTracker()
        self._room = _MOST_CHARACTERS

    def add(self, call: int, asked: list[Message], sent: list[Message]) -> None:
        """Note the next call."""
        if self._room < 0:
            self.cuts.is_clipped = True
            return
        for number in self._tracker.follow(asked, sent).new:
            change = self._tracker.changes[number]
            self._room -= len(change.diff)
            self.cuts.by_call.setdefault(call, []).append(change)


class Page:
    """Collects the changes while a replay goes on, until it has as many as a browser can show."""

    def __init__(self, path: Path) -> None:
        self._file = PageFile(path, "replay")
        self._cuts: dict[tuple[str, str], Cuts] = {}
        self._room = _MOST_CHARACTERS

    @property
    def has_room(self) -> bool:
        """Whether more cuts are worth finding."""
        return self._room >= 0

    def add(self, conversation: str, miners: Sequence[str], found: Mapping[str, Cuts]) -> None:
        """Note the next conversation. `found` may lack a miner only once there is no room."""
        for miner in miners:
            if not self.has_room:
                self._cuts[miner, conversation] = Cuts(is_clipped=True)
                continue
            shown = self._cuts[miner, conversation] = Cuts(is_clipped=found[miner].is_clipped)
            for call, changes in found[miner].by_call.items():
                if not self.has_room:
                    shown.is_clipped = True
                    break
                self._room -= sum(len(each.diff) for each in changes)
                shown.by_call[call] = changes

    def write(self, result: figures.Json) -> None:
        """Write the page for the finished replay."""
        self._file.write(
            report=result,
            conclusions=conclusions(result),
            plot=Plot.of(result),
            cuts_of=lambda miner, conversation: self._cuts[miner, conversation],
            tables=tables,
            caveat=figures.CAVEAT,
        )
