"""The scorecard as rows of text, which the terminal, Markdown and the report all show."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from attrs import frozen

from soma_bench_compare import _figures as spell
from soma_bench_compare._blockers import ABOUT_WHOLE_ARMS
from soma_bench_compare._records import (
    ArmSummary,
    Blocker,
    ComparedTotals,
    Comparison,
    Estimate,
    Scorecard,
)

T = TypeVar("T")

SCRIPTED = "These are a scripted model's figures. They say nothing about a real model."
VERDICTS = {
    "better": "Better",
    "no_worse": "No worse",
    "worse": "Worse",
    "inconclusive": "Inconclusive",
}
SPEND_VERDICTS = {"cheaper": "Cheaper", "dearer": "Dearer"}
KINDS = {"matched_model": "Matched-model comparison", "product_trial": "Product trial"}
_NONE = "-"
_ROWS_NAMED = 5
_TOO_SMALL_TO_SHOW = 5e-4


@frozen
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    """Each starts with its label."""


def tables(card: Scorecard) -> list[Table]:
    arms, comparisons = list(card.arms.values()), list(card.comparisons.values())
    label = " (scripted model)" if card.scripted else ""
    found = [Table(f"Arms{label}", list(card.arms), list(_arm_rows(arms)))]
    if comparisons:
        rows, against = list(_comparison_rows(comparisons)), card.baseline
        if any(each.baseline != card.baseline for each in comparisons):
            rows.insert(0, _row("Baseline", comparisons, lambda c: c.baseline))
            against = "their baselines"
        found.append(Table(f"Against {against}{label}", list(card.comparisons), rows))
    return found


def verdict(card: Scorecard, comparison: Comparison) -> str:
    spend = SPEND_VERDICTS.get(comparison.spend_verdict)
    words = VERDICTS[comparison.verdict] + (f"; {spend.lower()}" if spend else "")
    return words if card.comparison_ready else f"{words} (provisional)"


def rows_named(blocker: Blocker) -> str:
    if blocker.code in ABOUT_WHOLE_ARMS:
        return ""
    named = [f"{row.arm}: {row.task} #{row.repetition}" for row in blocker.rows[:_ROWS_NAMED]]
    more = len(blocker.rows) - len(named)
    return ", ".join(named) + (f" and {more:,} more" if more else "")


def footnotes(card: Scorecard) -> list[str]:
    method = "Brackets hold 95% intervals over tasks"
    if len(card.comparisons) > 1:
        method += f", widened against the baseline so that all {len(card.comparisons)} hold at once"
    return [
        f"{method}. Failed attempts count in tokens and cost, and never as a saving.",
        *card.notes,
    ]


def _row(label: str, items: Sequence[T], cell: Callable[[T], str]) -> list[str]:
    return [label, *map(cell, items)]


def _arm_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    if len({(arm.backend, arm.model) for arm in arms}) > 1:
        yield _row("Agent", arms, lambda a: a.backend)
        yield _row("Model", arms, lambda a: a.model or _NONE)
    yield _row("Tasks / attempts", arms, lambda a: f"{a.tasks:,} / {a.attempts:,}")
    if any(arm.judged for arm in arms):
        yield _row("Solved", arms, lambda a: f"{a.solved:,} of {a.judged:,}")
        first = next(filter(None, (arm.only_the_first for arm in arms)), None)
        label = f"Resolve rate of the first {first} tasks" if first else "Resolve rate"
        yield _row(label, arms, lambda a: spell.interval(a.resolve_rate, spell.percent))
    if (k := min(len(arm.pass_at_k) for arm in arms)) > 1:
        yield [f"pass@{k}", *(spell.percent(arm.pass_at_k[k]) for arm in arms)]
        yield [f"pass^{k}", *(spell.percent(arm.pass_all_k[k]) for arm in arms)]
    for name in dict.fromkeys(name for arm in arms for name in arm.scores):
        yield [name, *(spell.interval(arm.scores.get(name), "{:.3f}".format) for arm in arms)]
    if any(arm.tokens.input is not None for arm in arms):
        yield from _token_rows(arms)
    else:
        yield _row("Tokens", arms, lambda a: spell.UNKNOWN)
    yield _row("Cost", arms, lambda a: _cost(a.cost, a.known_cost))
    yield _row(
        "Cost per solved task",
        arms,
        lambda a: spell.dollars(a.cost_per_solved) if a.solved else _NONE,
    )
    if any((arm.total_spend, arm.known_spend) != (arm.cost, arm.known_cost) for arm in arms):
        yield _row("Spend with earlier tries", arms, lambda a: _cost(a.total_spend, a.known_spend))
    yield from _compared_rows(arms)
    yield _row("Model calls", arms, lambda a: spell.whole(a.calls))
    if any(arm.provider_retries for arm in arms):
        yield _row("Retries at the proxy", arms, lambda a: spell.whole(a.provider_retries))
    if any(arm.hosts for arm in arms):
        yield _row("Served by", arms, lambda a: spell.host_shares(a.hosts) or _NONE)
    if any(arm.summaries for arm in arms):
        yield _row("Agent's own summaries", arms, lambda a: spell.whole(a.summaries))
    if any(arm.miner_calls for arm in arms):
        yield _row(
            "Changed by the miner",
            arms,
            lambda a: f"{a.miner_changed:,} of {a.miner_calls:,}" if a.miner else _NONE,
        )
        yield _row("Prefix breaks", arms, lambda a: f"{a.prefix_breaks:,}" if a.miner else _NONE)
    yield _row("Median time", arms, lambda a: spell.duration(a.median_seconds))
    yield _row(
        "Failures",
        arms,
        lambda a: ", ".join(f"{n:,} {kind}" for kind, n in sorted(a.failures.items())) or "none",
    )


def _token_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    yield _row("Input tokens", arms, lambda a: spell.whole(a.tokens.input))
    yield _row("Cache reads", arms, lambda a: spell.whole(a.tokens.cache_read))
    if any(arm.tokens.cache_creation for arm in arms):
        yield _row("Cache writes", arms, lambda a: spell.whole(a.tokens.cache_creation))
    yield _row("Output tokens", arms, lambda a: spell.whole(a.tokens.output))
    yield _row("Weighted tokens", arms, lambda a: spell.whole(a.tokens.weighted))
    yield _row(
        "Cache hit rate",
        arms,
        lambda a: _NONE if a.tokens.total == 0 else spell.percent(a.cache_hit_rate),
    )


def _compared_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    """Only where they differ from what was billed."""

    def row(label: str, cell: Callable[[ComparedTotals], str]) -> list[str]:
        return _row(label, arms, lambda a: cell(a.compared) if a.compared else spell.UNKNOWN)

    known = [(arm, arm.compared) for arm in arms if arm.compared]
    if any(compared.borrowed_tokens for _, compared in known):
        yield row("Borrowed cache reads", lambda c: spell.whole(c.borrowed_tokens))
    if any(compared.estimated_share for _, compared in known):
        yield row("Estimated, for lack of usage", lambda c: spell.percent(c.estimated_share))
    if any(_differ(arm.tokens.weighted, compared.tokens.weighted) for arm, compared in known):
        yield row("Weighted tokens as compared", lambda c: spell.whole(c.tokens.weighted))
    if any(_differ(arm.cost, compared.cost) for arm, compared in known):
        yield row("Cost as compared", lambda c: spell.dollars(c.cost))


def _differ(billed: float | None, compared: float | None) -> bool:
    if billed is None or compared is None:
        return billed != compared
    return not math.isclose(billed, compared, rel_tol=_TOO_SMALL_TO_SHOW)


def _ratio_rows(
    label: str, pairs: Sequence[tuple[Estimate | None, Estimate | None]]
) -> Iterator[list[str]]:
    """From each comparison's compared and billed ratio."""
    yield _row(label, pairs, lambda pair: spell.times(pair[0]))
    if any(
        billed and compared and _differ(billed.value, compared.value) for compared, billed in pairs
    ):
        yield _row(f"{label} as billed", pairs, lambda pair: spell.times(pair[1]))


def _cost(cost: float | None, at_least: float) -> str:
    if cost is None and at_least:
        return f"unknown, at least {spell.dollars(at_least)}"
    return spell.dollars(cost)


def _comparison_rows(found: Sequence[Comparison]) -> Iterator[list[str]]:
    if any(each.resolve_difference for each in found):
        yield _row("Resolve rate", found, lambda c: spell.points(c.resolve_difference))
        label = "p-value" if len(found) == 1 else "p-value (Holm)"
        yield _row(label, found, lambda c: f"{c.p_value_adjusted:.2g}" if c.tasks else _NONE)
        yield _row(
            "Solved by both / neither", found, lambda c: f"{c.pairs.both} / {c.pairs.neither}"
        )
        yield _row(
            "Tasks gained / lost", found, lambda c: f"{c.pairs.only_arm} / {c.pairs.only_baseline}"
        )
    for name in dict.fromkeys(name for each in found for name in each.score_differences):
        differences = (each.score_differences.get(name) for each in found)
        yield [name, *(spell.interval(d, lambda v: spell.signed(v, 3)) for d in differences)]
    yield _row("Token ratio", found, lambda c: spell.times(c.token_ratio))
    weighted = [(each.weighted_token_ratio, each.billed_weighted_token_ratio) for each in found]
    yield from _ratio_rows("Weighted token ratio", weighted)
    yield from _ratio_rows("Cost ratio", [(c.cost_ratio, c.billed_cost_ratio) for c in found])
    scores = [each.soma_score for each in found]
    if known := next(filter(None, scores), None):
        label = f"SOMA score (estimate, formula {known.version})"
        yield [label, *(f"{s.value:.4f}" if s else spell.UNKNOWN for s in scores)]
        words = {True: "passes", False: "fails", None: spell.UNKNOWN}
        for n, gate in enumerate(known.gates):
            yield [f"Gate, {gate.name}", *(words[s.gates[n].passed if s else None] for s in scores)]
