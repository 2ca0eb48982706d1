"""The sentences of a comparison's summary."""

from __future__ import annotations

from soma_bench_compare import _formats, _verdict
from soma_bench_compare._records import Estimate, Shortfall, Verdict


def on_solving(
    arm: str, baseline: str, verdict: Verdict, difference: Estimate, margin: float
) -> str:
    """The verdict by the resolve rate, with its interval."""
    within = f"{margin * 100:g} points"
    claims = {
        "better": f"{arm} solves more tasks than {baseline}",
        "no_worse": f"{arm} is no worse than {baseline}, within {within}",
        "worse": f"{arm} solves fewer tasks than {baseline}",
        "inconclusive": f"Too little evidence to say that {arm} is within {within} of {baseline}",
    }
    return f"{claims[verdict]}: resolve rate {_formats.points(difference)}."


def on_scoring(arm: str, baseline: str, verdict: Verdict, name: str, figure: str) -> str:
    """The verdict by the grader's score of this name, where tasks are only scored."""
    claims = {
        "better": f"{arm} scores better than {baseline}",
        "no_worse": f"{arm} scores no worse than {baseline}, within the margin",
        "worse": f"{arm} scores worse than {baseline}",
        "inconclusive": f"Too little evidence to say that {arm} scores as well as {baseline}",
    }
    return f"{claims[verdict]}: {name} {figure}."


def on_no_verdicts(arm: str, baseline: str, *, scored: bool) -> str:
    """Why there is no verdict at all."""
    if scored:
        return f"These tasks are scored, not solved: compare {arm} and {baseline} by score."
    return f"No task has a verdict in both {arm} and {baseline}."


def on_spend(cost: Estimate | None, weighted: Estimate | None) -> str:
    """From the ratio of cost, or else that of weighted tokens."""
    ratio = cost or weighted
    if ratio is None:
        return "Its spending cannot be compared."
    verdict = _verdict.on_spend(ratio)
    if verdict == "inconclusive":
        what = "cost" if cost else "weighted tokens"
        return f"No clear change in {what}: {_formats.change(ratio)}."

    size = f"{abs(ratio.value - 1):.1%}"
    least, most = sorted(abs((end or 0) - 1) for end in (ratio.low, ratio.high))
    # An interval that reaches 0 was cut off there, and "to 100%" would mislead.
    span = f"({least:.1%} to {most:.1%})" if ratio.low else f"(at least {least:.1%})"
    if cost:
        direction = "less" if verdict == "cheaper" else "more"
        return f"It costs {size} {direction} {span}."
    direction = "fewer" if verdict == "cheaper" else "more"
    return f"It uses {size} {direction} weighted tokens {span}."


def on_only_failures(arm: str) -> str:
    """In place of a ratio that is 1 only because a failure never counts as a saving."""
    return f"Every attempt of {arm} failed, so the results say nothing about cost."


def on_unknown_cost_with_services(weighted: Estimate) -> str:
    """Why weighted tokens give no verdict."""
    return (
        f"Its cost is unknown. Weighted tokens changed by {_formats.change(weighted)}, but they "
        "cannot stand for the cost of calls to services."
    )


def on_shortfall(needed: Shortfall) -> str:
    """What would settle an inconclusive comparison."""
    sentence = (
        f"Roughly {needed.more_attempts:,} more attempts, on "
        f"{_formats.count(needed.more_tasks, 'new task')}, would settle the resolve rate."
    )
    if needed.repetitions:
        sentence += f" Or try --repetitions {needed.repetitions} on the same tasks."
    return sentence
