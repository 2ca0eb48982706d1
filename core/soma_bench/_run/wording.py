"""Figures and outcomes as short text for a terminal."""

import re

from soma_bench._model.results import Result, Usage


def tokens(usage: Usage) -> str:
    if usage.total_tokens is not None:
        return f"{usage.total_tokens:,}"
    return f"at least {usage.known_tokens:,}" if usage.known_tokens else "unknown"


def cost(usage: Usage) -> str:
    dollars = f"${usage.known_cost:,.{2 if usage.known_cost >= 1 else 4}f}"
    if usage.cost is not None:
        return dollars
    return f"at least {dollars}" if usage.known_cost else "unknown"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def outcome(result: Result) -> str:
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
