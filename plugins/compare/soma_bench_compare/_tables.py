"""The scorecard as rows of text, which the terminal, Markdown and the report all show."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from attrs import frozen

from soma_bench import ServiceUsage, terminal
from soma_bench.metering import CACHED_WEIGHT, OUTPUT_WEIGHT
from soma_bench_compare import _formats, _scripted, _setup_blockers, _steps
from soma_bench_compare._records import (
    ArmSummary,
    Blocker,
    ComparedTotals,
    Comparison,
    Estimate,
    Place,
)
from soma_bench_compare._score.words import SCORE_MEANING, score_rows

if TYPE_CHECKING:
    from soma_bench_compare._scorecard import Scorecard

T = TypeVar("T")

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
    """Text alone."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    """Each starts with its label."""


def tables(card: Scorecard) -> list[Table]:
    """The arms, and then the comparisons if there are any. Each has a column per arm."""
    label = _scripted.LABEL if card.scripted else ""
    arm_rows = list(_arm_rows(list(card.arms.values())))
    found = [Table(f"Arms{label}", list(card.arms), arm_rows)]
    comparisons = list(card.comparisons.values())
    if comparisons:
        rows = list(_comparison_rows(comparisons))
        against = card.baseline
        if any(each.baseline != card.baseline for each in comparisons):
            rows.insert(0, _row("Baseline", comparisons, lambda c: c.baseline))
            against = "their baselines"
        found.append(Table(f"Against {against}{label}", list(card.comparisons), rows))
        steps = list(_steps.step_rows(comparisons))
        found.append(Table(f"Steps against {against}{label}", list(card.comparisons), steps))
    return found


def ranking_tables(card: Scorecard) -> list[Table]:
    """One for each baseline that has several arms, with a row for each of those."""
    label = _scripted.LABEL if card.scripted else ""
    found = []
    for baseline in dict.fromkeys(place.baseline for place in card.ranking):
        places = [place for place in card.ranking if place.baseline == baseline]
        columns = dict(_ranking_columns(card, places))
        rows = [[place.arm, *(cell(place) for cell in columns.values())] for place in places]
        found.append(Table(f"Ranking against {baseline}{label}", list(columns), rows))
    return found


def _ranking_columns(
    card: Scorecard, places: Sequence[Place]
) -> Iterator[tuple[str, Callable[[Place], str]]]:
    yield "Rank", _rank
    yield "Verdict", lambda p: verdict(card, card.comparisons[p.arm])
    if any(place.resolve_difference for place in places):
        yield "Resolve rate", lambda p: _formats.points(p.resolve_difference)
    if any(place.score_difference for place in places):
        yield "Score", lambda p: _formats.score_difference(p.score_difference)
    if any(place.cost_ratio for place in places):
        yield "Cost", lambda p: _formats.change(p.cost_ratio)
    if not all(place.cost_ratio for place in places):
        yield "Weighted tokens", lambda p: _formats.change(p.weighted_token_ratio)


def _rank(place: Place) -> str:
    if place.rank is None:
        return "none"
    if place.rank == place.lowest_rank:
        return str(place.rank)
    return f"{place.rank} to {place.lowest_rank}"


def verdict(card: Scorecard, comparison: Comparison) -> str:
    """Both of a comparison's verdicts, as in `No worse; cheaper (provisional)`."""
    words = VERDICTS[comparison.verdict]
    if comparison.spend_verdict in SPEND_VERDICTS:
        words += f"; {comparison.spend_verdict}"
    if not card.comparison_ready:
        words += " (provisional)"
    return words


def rows_named(blocker: Blocker) -> str:
    """The first few of a blocker's attempts; nothing if it is about whole arms."""
    if blocker.code in _setup_blockers.CODES:
        return ""
    names = [f"{row.arm}: {row.task} #{row.repetition}" for row in blocker.rows]
    return terminal.some(names, _ROWS_NAMED)


def footnotes(card: Scorecard) -> list[str]:
    """How to read the tables, and then the scorecard's notes."""
    method = "Brackets show 95% confidence intervals"
    # An arm that was decided before others came keeps the intervals that it had.
    error = sum(1 - each.confidence for each in card.comparisons.values())
    if len(card.comparisons) > 1 and round(error, 9) <= 0.05:
        method += f", widened to allow for {len(card.comparisons)} comparisons"
    found = [
        f"{method}. Weighted tokens count cache reads at {CACHED_WEIGHT} and output at "
        f"{OUTPUT_WEIGHT}."
    ]
    if (k := _common_repetitions(card.arms.values())) > 1:
        found.append(
            f"pass@{k} is the chance that any of {k} attempts solves a task, and pass^{k} is the "
            "chance that all of them do."
        )
    if card.comparisons:
        found.append(
            "A ratio is the arm's figure divided by the baseline's, so below 1 is a saving. Failed "
            "attempts count in tokens and cost, but never as a saving."
        )
        found.append(_steps.MEANINGS)
    if card.ranking:
        found.append(
            "Arms are ranked by solved tasks, and then by spending. Arms that the results cannot "
            "separate share a range of ranks, and an arm that is worse gets no rank."
        )
    if any(each.soma_score for each in card.comparisons.values()):
        found.append(SCORE_MEANING)
    return [*found, *card.notes]


def _common_repetitions(arms: Iterable[ArmSummary]) -> int:
    return min(len(arm.pass_at_k) for arm in arms)


def _row(label: str, items: Sequence[T], cell: Callable[[T], str]) -> list[str]:
    return [label, *map(cell, items)]


def _arm_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    """A row that would say nothing about any arm is left out."""
    if len({(arm.backend, arm.model) for arm in arms}) > 1:
        yield _row("Agent", arms, lambda a: a.backend)
        yield _row("Model", arms, lambda a: a.model or _NONE)
    for name in dict.fromkeys(name for arm in arms for name in arm.under_test):
        yield [f"Under test: {name}", *(arm.under_test.get(name, _NONE) for arm in arms)]
    yield _row("Tasks / attempts", arms, lambda a: f"{a.tasks:,} / {a.attempts:,}")
    yield from _outcome_rows(arms)
    yield from _token_rows(arms)
    yield from _cost_rows(arms)
    yield from _compared_rows(arms)
    yield from _call_rows(arms)
    yield _row("Median time", arms, lambda a: _formats.seconds(a.median_seconds))
    yield _row("Failures", arms, _failures)


def _outcome_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    if any(arm.judged for arm in arms):
        yield _row("Solved", arms, lambda a: f"{a.solved:,} of {a.judged:,}")
        first = next(filter(None, (arm.only_the_first for arm in arms)), None)
        label = f"Resolve rate of the first {first} tasks" if first else "Resolve rate"
        yield _row(label, arms, lambda a: _formats.interval(a.resolve_rate, _formats.percent))
    if (k := _common_repetitions(arms)) > 1:
        yield _row(f"pass@{k}", arms, lambda a: _formats.percent(a.pass_at_k[k]))
        yield _row(f"pass^{k}", arms, lambda a: _formats.percent(a.pass_all_k[k]))
    for name in dict.fromkeys(name for arm in arms for name in arm.scores):
        yield _row(name, [arm.scores.get(name) for arm in arms], _formats.decimal)


def _token_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    if all(arm.tokens.input is None for arm in arms):
        yield _row("Tokens", arms, lambda a: _formats.UNKNOWN)
        if any(arm.cache_hit_rate is not None for arm in arms):
            yield _row("Cache hit rate", arms, _cache_hit_rate)
        return
    yield _row("Input tokens", arms, lambda a: _formats.whole(a.tokens.input))
    yield _row("Cache reads", arms, lambda a: _formats.whole(a.tokens.cache_read))
    if any(arm.tokens.cache_creation for arm in arms):
        yield _row("Cache writes", arms, lambda a: _formats.whole(a.tokens.cache_creation))
    yield _row("Output tokens", arms, lambda a: _formats.whole(a.tokens.output))
    yield _row("Weighted tokens", arms, lambda a: _formats.whole(a.tokens.weighted))
    yield _row("Cache hit rate", arms, _cache_hit_rate)


def _cache_hit_rate(arm: ArmSummary) -> str:
    if arm.tokens.total == 0:
        return _NONE
    rate = _formats.percent(arm.cache_hit_rate)
    return f"about {rate}" if arm.cache_hit_rate is not None and arm.tokens.total is None else rate


def _cost_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    yield _row("Cost", arms, lambda a: _cost(a.cost, a.known_cost))
    for service in dict.fromkeys(service for arm in arms for service in arm.service_usage):
        usages = [arm.service_usage.get(service) for arm in arms]
        yield _row(f"Of that, calls to {_formats.service_name(service)}", usages, _service_usage)
    yield _row("Cost per solved task", arms, _cost_per_solved)
    if any((arm.total_spend, arm.known_spend) != (arm.cost, arm.known_cost) for arm in arms):
        yield _row("Cost with earlier tries", arms, lambda a: _cost(a.total_spend, a.known_spend))


def _cost(cost: float | None, at_least: float) -> str:
    if cost is None and at_least:
        return f"unknown, at least {_formats.dollars(at_least)}"
    return _formats.dollars(cost)


def _service_usage(usage: ServiceUsage | None) -> str:
    return _formats.service_usage(usage) if usage else _NONE


def _cost_per_solved(arm: ArmSummary) -> str:
    return _formats.dollars(arm.cost_per_solved) if arm.solved else _NONE


def _compared_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    """Only where they differ from what was billed."""

    def row(label: str, cell: Callable[[ComparedTotals], str]) -> list[str]:
        return _row(label, arms, lambda a: cell(a.compared) if a.compared else _formats.UNKNOWN)

    known = [(arm, arm.compared) for arm in arms if arm.compared]
    if any(compared.borrowed_tokens for _, compared in known):
        yield row("Borrowed cache reads", lambda c: _formats.whole(c.borrowed_tokens))
    if any(compared.estimated_share for _, compared in known):
        yield row("Estimated, for lack of usage", lambda c: _formats.percent(c.estimated_share))
    if any(_differ(arm.tokens.weighted, compared.tokens.weighted) for arm, compared in known):
        yield row("Weighted tokens as compared", lambda c: _formats.whole(c.tokens.weighted))
    if any(_differ(arm.cost, compared.cost) for arm, compared in known):
        yield row("Cost as compared", lambda c: _formats.dollars(c.cost))


def _differ(billed: float | None, compared: float | None) -> bool:
    if billed is None or compared is None:
        return billed != compared
    return not math.isclose(billed, compared, rel_tol=_TOO_SMALL_TO_SHOW)


def _call_rows(arms: Sequence[ArmSummary]) -> Iterator[list[str]]:
    def miners_row(label: str, cell: Callable[[ArmSummary], str]) -> list[str]:
        return _row(label, arms, lambda a: cell(a) if a.miner else _NONE)

    yield _row("Model calls", arms, lambda a: _formats.whole(a.calls))
    if any(arm.provider_retries for arm in arms):
        yield _row("Retries at the proxy", arms, lambda a: _formats.whole(a.provider_retries))
    if any(arm.hosts for arm in arms):
        yield _row("Served by", arms, lambda a: _formats.host_shares(a.hosts) or _NONE)
    if any(arm.summaries for arm in arms):
        yield _row("Agent's own summaries", arms, lambda a: _formats.whole(a.summaries))
    if any(arm.miner_calls for arm in arms):
        yield miners_row(
            "Requests that the miner changed", lambda a: f"{a.miner_changed:,} of {a.miner_calls:,}"
        )
        yield miners_row("Prefix breaks", lambda a: f"{a.prefix_breaks:,}")
    if any(arm.forwarding for arm in arms):
        yield _row("Forwarding proxy changed", arms, _forwarded_parts)


def _forwarded_parts(arm: ArmSummary) -> str:
    if arm.forwarding is None:
        return _NONE
    if arm.forwarding.unmetered:
        return "unknown"
    return ", ".join(arm.forwarding.changed) or "nothing"


def _failures(arm: ArmSummary) -> str:
    counts = [f"{count:,} {kind}" for kind, count in sorted(arm.failures.items())]
    return ", ".join(counts) or "none"


def _comparison_rows(found: Sequence[Comparison]) -> Iterator[list[str]]:
    if any(each.resolve_difference for each in found):
        yield _row("Resolve rate", found, lambda c: _formats.points(c.resolve_difference))
        label = "p-value" if len(found) == 1 else "p-value (Holm)"
        if any(each.stopping for each in found):
            label = "p-value (allowing for stopping)"
        yield _row(label, found, lambda c: f"{c.p_value_adjusted:.2g}" if c.tasks else _NONE)
        pairs = [each.pairs for each in found]
        yield _row("Solved by both / neither", pairs, lambda p: f"{p.both} / {p.neither}")
    if any(each.tasks for each in found):
        yield _row(
            "Tasks gained / lost", found, lambda c: f"{len(c.tasks_gained)} / {len(c.tasks_lost)}"
        )
    for name in dict.fromkeys(name for each in found for name in each.score_differences):
        differences = [each.score_differences.get(name) for each in found]
        yield _row(name, differences, _formats.score_difference)
    yield _row("Token ratio", found, lambda c: _formats.decimal(c.token_ratio))
    yield from _ratio_rows(
        "Weighted token ratio",
        [each.weighted_token_ratio for each in found],
        [each.billed_weighted_token_ratio for each in found],
    )
    yield from _ratio_rows(
        "Cost ratio",
        [each.cost_ratio for each in found],
        [each.billed_cost_ratio for each in found],
    )
    yield from score_rows([each.soma_score for each in found])


def _ratio_rows(
    label: str, compared: Sequence[Estimate | None], billed: Sequence[Estimate | None]
) -> Iterator[list[str]]:
    """The compared ratios, and the billed ones too if any differs."""
    yield _row(label, compared, _formats.decimal)
    pairs = zip(billed, compared, strict=True)
    if any(_differ(one.value, other.value) for one, other in pairs if one and other):
        yield _row(f"{label} as billed", billed, _formats.decimal)
