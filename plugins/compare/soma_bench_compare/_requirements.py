"""`--require`: whether a scorecard meets the user's conditions, and the words for that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from attrs import asdict

from soma_bench import Conclusion, ExitCode
from soma_bench_compare import _formats
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._records import Blocker, Comparison, ConditionCheck, Requirements

if TYPE_CHECKING:
    from soma_bench_compare._scorecard import Scorecard

_MET_BY = {"no_worse": ("no_worse", "better"), "better": ("better",)}


def judge(
    card: Scorecard, arms: Sequence[ArmResults], conditions: Sequence[str], *, is_part: bool = False
) -> Requirements:
    """Each condition for each comparison of a scorecard, which is that of these arms."""
    checks = tuple(
        _check(condition, comparison, card.margin)
        for comparison in card.comparisons.values()
        for condition in conditions
    )
    blockers = (*card.comparison_blockers, *_miners_faults(arms))
    return Requirements(
        met=all(check.holds for check in checks) and not blockers,
        conditions=tuple(conditions),
        checks=checks,
        blockers=blockers,
        judged_apart=is_part,
    )


def unmet(conditions: Sequence[str], blocker: Blocker) -> Requirements:
    """For when there is nothing to judge."""
    return Requirements(met=False, conditions=tuple(conditions), checks=(), blockers=(blocker,))


def headline(requirements: Requirements) -> str:
    """As in `The requirements (no_worse, cheaper) are met.`"""
    outcome = "met" if requirements.met else "not met"
    return f"The requirements ({', '.join(requirements.conditions)}) are {outcome}."


def details(requirements: Requirements) -> Iterator[str]:
    """A sentence for each check, and for each blocker."""
    for check in requirements.checks:
        outcome = "holds" if check.holds else "fails"
        yield f"{check.condition} {outcome} for {check.arm}: {check.reason}"
    for blocker in requirements.blockers:
        whose = f" ({', '.join(blocker.arms)})" if blocker.arms else ""
        yield f"Blocked by {blocker.code}{whose}: {blocker.message}"
    if requirements.judged_apart:
        yield (
            "Only this command's arms and their baseline are judged, on its tasks. The scorecard "
            "covers the whole folder, so its intervals and blockers may differ."
        )


def conclusion(requirements: Requirements | None) -> Conclusion:
    """How a command ends with them."""
    if requirements is None:
        return Conclusion()
    json = {"requirements": asdict(requirements)}
    if requirements.met:
        return Conclusion(json=json)
    lines = map(_formats.one_line, [headline(requirements), *details(requirements)])
    return Conclusion(json=json, exit_code=ExitCode.UNMET, reason="\n  ".join(lines))


def _check(condition: str, comparison: Comparison, margin: float) -> ConditionCheck:
    if condition in _MET_BY:
        holds = comparison.verdict in _MET_BY[condition]
        reason = _on_solving(comparison, margin)
    else:
        holds = comparison.spend_verdict == condition
        reason = _on_spending(comparison)
    return ConditionCheck(
        arm=comparison.arm,
        baseline=comparison.baseline,
        condition=condition,
        holds=holds,
        reason=reason,
    )


def _on_solving(comparison: Comparison, margin: float) -> str:
    if not comparison.tasks:
        return f"no task has a verdict in both it and {comparison.baseline}."
    if comparison.resolve_difference:
        figures = f"resolve rate {_formats.points(comparison.resolve_difference)}"
    else:
        scores = comparison.score_differences.items()
        figures = ", ".join(f"{name} {_formats.score_difference(gap)}" for name, gap in scores)
    return (
        f"its verdict against {comparison.baseline} is {comparison.verdict}, with {figures} on "
        f"{_formats.count(comparison.tasks, 'task')} and a margin of {margin * 100:g} points."
    )


def _on_spending(comparison: Comparison) -> str:
    if comparison.spend_verdict == "unknown":
        return f"its spending cannot be compared with that of {comparison.baseline}."
    what = "cost" if comparison.cost_ratio else "weighted tokens"
    change = _formats.change(comparison.cost_ratio or comparison.weighted_token_ratio)
    return (
        f"its verdict on spending against {comparison.baseline} is {comparison.spend_verdict}, "
        f"with {what} {change}."
    )


def _miners_faults(arms: Sequence[ArmResults]) -> Iterator[Blocker]:
    """A scorecard counts them as losses. But they fail a run, so they must not pass its gate."""
    rows = tuple(
        arm.row_of(result)
        for arm in arms
        for result in arm.results
        if result.failure and result.failure.kind == "miner"
    )
    if rows:
        message = f"The miner failed in {_formats.count(len(rows), 'attempt')}."
        yield Blocker("miner_failed", message, tuple(dict.fromkeys(r.arm for r in rows)), rows)
