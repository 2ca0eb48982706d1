"""`--html`: one self-contained page with the figures, and what was cut from each call."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from attrs import define, evolve, field

from soma_bench import UsageError, __version__, files
from soma_bench.recording import Change, changes
from soma_bench_lab import replay_report
from soma_bench_miner.messages import Message, common_prefix

_MOST_CHARACTERS = 10_000_000
_LINE_CLASSES = {"+": "plus", "-": "minus", "@": "hunk"}


@define
class _History:
    cuts: dict[int, list[Change]] = field(factory=dict)
    """By call: the changes that no earlier call had."""
    clipped: bool = False


class Page:
    def __init__(self) -> None:
        self._histories = defaultdict[tuple[str, str], _History](_History)
        self._last: dict[str, tuple[list[Message], list[Message]]] = {}
        self._seen: dict[str, set[Change]] = {}
        self._room = _MOST_CHARACTERS

    def add(
        self, miner: str, conversation: str, call: int, asked: list[Message], sent: list[Message]
    ) -> None:
        if (miner, conversation) not in self._histories:
            self._last[miner], self._seen[miner] = ([], []), set()
        history = self._histories[miner, conversation]
        if self._room < 0:
            history.clipped = True
            return
        last_asked, last_sent = self._last[miner]
        self._last[miner] = asked, sent
        old = min(common_prefix(last_asked, asked), common_prefix(last_sent, sent))
        if len(asked) != len(sent):  # places no longer correspond
            old = 0
        for change in changes(asked[old:], sent[old:]):
            change = evolve(change, index=change.index + old)
            if change not in self._seen[miner]:
                self._seen[miner].add(change)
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
            line_classes=_LINE_CLASSES,
            version=__version__,
        )
        try:
            files.write_atomically(path, html.encode(errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
