"""The standing in words: plain lines for a log, and a table that fits a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence

from attrs import astuple, evolve, frozen

from soma_bench import terminal
from soma_bench._run.standing import ArmStanding, Standing

_SHORTEST_NAME = 12
_SECONDS_PER_PAGE = 4


@frozen
class ArmLine:
    """The cells of one arm."""

    arm: str
    resolved: str
    cost: str
    cache_hits: str
    left: str

    def sentence(self) -> str:
        """All of it, for where no heading says what a cell is."""
        figures = f"resolved {self.resolved}, cost {self.cost}, cache hits {self.cache_hits}"
        return f"{self.arm}: {figures}, {self.left}"


_HEADINGS = ArmLine("arm", "resolved", "cost", "cache hits", "attempts")


def arm_lines(standing: Standing, left: Mapping[str, str]) -> list[ArmLine]:
    """`left` says what is left of the arms that this start runs."""
    lines, only_scores = [], standing.scores.only_scores
    for name, arm in standing.arms.items():
        resolved = f"{arm.solved} of {arm.judged}" if arm.judged and not only_scores else "unknown"
        cost, hits = terminal.cost(arm.total), _cache_hits(arm)
        lines.append(ArmLine(name, resolved, cost, hits, left.get(name, "not in this run")))
    return lines


def fitted(lines: Sequence[ArmLine], width: int, height: int, seconds: float) -> list[str]:
    """No figure is ever cut. Arms for which there is no room take turns as the `seconds` pass."""
    heading, *rows = _table(lines, width)
    head, blocks = [heading], [[row] for row in rows]
    if max(map(len, [heading, *rows])) > width:
        head = []
        blocks = [textwrap.wrap(line.sentence(), width, subsequent_indent=" ") for line in lines]
    room, tallest = height - len(head), max(map(len, blocks))
    if sum(map(len, blocks)) > room:
        size = max(1, (room - 1) // tallest)
        starts = range(0, len(blocks), size)
        first = starts[int(seconds / _SECONDS_PER_PAGE) % len(starts)]
        page = blocks[first : first + size]
        blocks = [*page, [f"arms {first + 1} to {first + len(page)} of {len(lines)}"]]
    return head + [text for block in blocks for text in block]


def _table(lines: Sequence[ArmLine], width: int) -> list[str]:
    def render(name_width: int) -> list[str]:
        named = [evolve(line, arm=_shortened(line.arm, name_width)) for line in lines]
        return terminal.columns([astuple(line) for line in [_HEADINGS, *named]]).split("\n")

    longest = max(len(line.arm) for line in lines)
    excess = max(map(len, render(longest))) - width
    return render(max(_SHORTEST_NAME, longest - excess))


def _shortened(name: str, width: int) -> str:
    """The variants of a miner differ at the end of their names."""
    if len(name) <= width:
        return name
    start = (width - 2) // 3
    return f"{name[:start]}..{name[start + 2 - width :]}"


def _cache_hits(arm: ArmStanding) -> str:
    usage = arm.agents
    if usage.prompt_tokens == 0 and not arm.unknown_calls:
        return "none"
    if not usage.prompt_tokens or usage.cache_read_tokens is None:
        return "unknown"
    rate = f"{usage.cache_read_tokens / usage.prompt_tokens:.1%}"
    return f"about {rate}" if arm.unknown_calls else rate
