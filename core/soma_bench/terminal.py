"""Text for a terminal: figures, tables and remarks."""

import re
import sys
from collections.abc import Collection, Sequence

from soma_bench._model.results import Result
from soma_bench._model.usage import Usage
from soma_bench.files._json import ascii_text

__all__ = [
    "columns",
    "cost",
    "duration",
    "outcome",
    "print_json",
    "printable",
    "say",
    "some",
    "tokens",
    "warn",
]


def say(text: str) -> None:
    """Print a remark on stderr, which leaves stdout to the result."""
    print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    """Print a warning about a whole command. One about an attempt goes into its row."""
    say(f"Warning: {text}")


def print_json(value: object) -> None:
    """Print a command's result on stdout."""
    print(ascii_text(value), flush=True)


def columns(rows: Sequence[Sequence[str]], *, right: Collection[int] = ()) -> str:
    """Aligned plain text, which stays whole in a log. `right` has the columns of figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append("  ".join(cells).rstrip())
    return printable("\n".join(lines))


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names) or "none"


def tokens(usage: Usage) -> str:
    """The total, or what is known of it."""
    if usage.total_tokens is not None:
        return f"{usage.total_tokens:,}"
    return f"at least {usage.known_tokens:,}" if usage.known_tokens else "unknown"


def cost(usage: Usage) -> str:
    """The cost in dollars, or what is known of it."""
    decimals = 2 if usage.known_cost >= 1 else 4
    dollars = f"${usage.known_cost:,.{decimals}f}"
    if usage.cost is not None:
        return dollars
    return f"at least {dollars}" if usage.known_cost else "unknown"


def duration(seconds: float) -> str:
    """A length of time, in the unit that suits it."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def outcome(result: Result) -> str:
    """What an attempt came to, in a few words."""
    failure, evaluation = result.failure, result.evaluation
    if result.set_aside_for == "run_budget":
        return "cut short by the run's budget"
    if failure and (result.set_aside_for or failure.kind == "miner"):
        return f"{failure.kind} failure"
    if evaluation.status == "skipped-empty-patch":
        text = "unresolved (empty patch)"
    elif result.solved is not None:
        text = "resolved" if result.solved else "unresolved"
    else:
        text = "scored" if evaluation.status == "completed" else "not graded"
    if evaluation.score:
        text += f", {evaluation.score.name} {evaluation.score.value:.3g}"
    return f"{text}, {failure.kind} failure" if failure else text


def printable(text: str) -> str:
    """Agents' and tasks' text must not steer the terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
