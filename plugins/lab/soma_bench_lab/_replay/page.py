"""`--html`: one self-contained page with the figures, and what was cut from each call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import define, field

from soma_bench import Message, UsageError, __version__, files
from soma_bench.recording import Change, ChangeTracker
from soma_bench_lab import _options
from soma_bench_lab._replay import figures, tables

_TITLE = "SOMA Bench replay"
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
        _refuse_to_overwrite(path)
        self.path = path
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
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        templates = jinja2.Environment(
            loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
        )
        html = templates.get_template("page.html").render(
            title=_TITLE,
            report=result,
            cuts_of=lambda miner, conversation: self._cuts[miner, conversation],
            tables=tables,
            caveat=figures.CAVEAT,
            version=__version__,
        )
        try:
            files.write_atomically(self.path, html.encode(errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None


def _refuse_to_overwrite(path: Path) -> None:
    """Only an empty file or an earlier page may be replaced."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file.", where=_options.HTML.flag)
    if not path.is_file():
        return
    content = path.read_bytes()
    if content and f"<title>{_TITLE}</title>".encode() not in content:
        raise UsageError(f"{path} is a file of yours. Name another.", where=_options.HTML.flag)
