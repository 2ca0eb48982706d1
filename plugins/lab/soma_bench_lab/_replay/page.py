"""`--html`: one self-contained page with the figures, and what was cut from each call."""

from __future__ import annotations

from pathlib import Path

from attrs import define, field

from soma_bench import Message, UsageError, __version__, files
from soma_bench.recording import Change, ChangeTracker
from soma_bench_lab import _options
from soma_bench_lab._replay import figures, tables

_TITLE = "SOMA Bench replay"
_MOST_CHARACTERS = 10_000_000


@define
class _Cuts:
    """What the page shows of one miner on one conversation."""

    by_call: dict[int, list[Change]] = field(factory=dict)
    """The changes that no earlier call had."""
    is_clipped: bool = False


class Page:
    """Collects the changes while a replay goes on, until it has as many as a browser can show."""

    def __init__(self, path: Path) -> None:
        _refuse_to_overwrite(path)
        self.path = path
        self._cuts: dict[tuple[str, str], _Cuts] = {}
        # Only of each miner's latest conversation, since a tracker holds on to its messages.
        self._trackers: dict[str, ChangeTracker] = {}
        self._room = _MOST_CHARACTERS

    def add(
        self, miner: str, conversation: str, call: int, asked: list[Message], sent: list[Message]
    ) -> None:
        """Note one call. A miner's conversations come one after another."""
        if (miner, conversation) not in self._cuts:
            self._cuts[miner, conversation] = _Cuts()
            self._trackers[miner] = ChangeTracker()
        cuts = self._cuts[miner, conversation]
        if self._room < 0:
            cuts.is_clipped = True
            return
        tracker = self._trackers[miner]
        for number in tracker.follow(asked, sent).new:
            change = tracker.changes[number]
            self._room -= len(change.diff)
            cuts.by_call.setdefault(call, []).append(change)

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
            # A miner that fails at a conversation's first call has sent nothing.
            cuts_of=lambda miner, conversation: self._cuts.get((miner, conversation), _Cuts()),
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
