"""`--html`: one self-contained page with the figures, and what was cut from each call."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from attrs import define, field

from soma_bench import UsageError, __version__, files
from soma_bench.recording import Change, ChangeTracker
from soma_bench_lab import replay_report
from soma_bench_miner.messages import Message

_MOST_CHARACTERS = 10_000_000


@define
class _History:
    cuts: dict[int, list[Change]] = field(factory=dict)
    """By call: the changes that no earlier call had."""
    clipped: bool = False


class Page:
    def __init__(self) -> None:
        self._histories = defaultdict[tuple[str, str], _History](_History)
        self._trackers: dict[str, ChangeTracker] = {}
        self._room = _MOST_CHARACTERS

    def add(
        self, miner: str, conversation: str, call: int, asked: list[Message], sent: list[Message]
    ) -> None:
        if (miner, conversation) not in self._histories:
            self._trackers[miner] = ChangeTracker()
        history = self._histories[miner, conversation]
        if self._room < 0:
            history.clipped = True
            return
        tracker = self._trackers[miner]
        for number in tracker.follow(asked, sent).new:
            change = tracker.changes[number]
            self._room -= len(change.diff)
            history.cuts.setdefault(call, []).append(change)

    def write(self, path: Path, report: replay_report.Json) -> None:
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        templates = jinja2.Environment(
            loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
        )
        html = templates.get_template("page.html").render(
            report=report,
            histories=self._histories,
            spell=replay_report,
            version=__version__,
        )
        try:
            files.write_atomically(path, html.encode(errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
