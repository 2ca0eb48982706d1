"""The score of figures that a user brings, wherever they come from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from attrs import fields_dict, frozen

from soma_bench import UsageError
from soma_bench.fields import Form, read_fields, unknown_fields
from soma_bench.files import Problems
from soma_bench.metering import JEV_WEIGHT
from soma_bench_compare import _options, _stats
from soma_bench_compare._records import SomaScore
from soma_bench_compare._score.complexity import Labels, level_of
from soma_bench_compare._score.formulas import JudgedAttempt, TaskAttempts
from soma_bench_compare._score.total import score_of
from soma_bench_compare._spend import Bounds, Spend


def _amount(value: Any) -> float:
    """Any kind of number will do, such as NumPy's, and so will a CSV file's text."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise ValueError("expected a number of tokens, 0 or more")
    return number


def _truth(value: Any) -> bool:
    text = str(value).strip().lower().removesuffix(".0")
    if text not in ("true", "false", "1", "0"):
        raise ValueError("expected true or false")
    return text in ("true", "1")


_Tokens = Annotated[float, Form(_amount)]


@frozen(kw_only=True)
class _Figures:
    """One attempt."""

    task: Annotated[str, Form(str)]
    resolved: Annotated[bool, Form(_truth)]
    input_tokens: _Tokens
    output_tokens: _Tokens
    cache_read_tokens: _Tokens = 0
    cache_creation_tokens: _Tokens = 0
    jev_input_tokens: _Tokens = 0

    def judged(self, weigh: Callable[[Spend], float]) -> JudgedAttempt:
        spend = Spend(
            self.input_tokens,
            self.cache_read_tokens,
            self.cache_creation_tokens,
            self.output_tokens,
        )
        tokens = weigh(spend) + JEV_WEIGHT * self.jev_input_tokens
        return JudgedAttempt(self.resolved, Bounds.exactly(tokens))


def soma_score(
    baseline: Iterable[Mapping[str, Any]],
    miner: Iterable[Mapping[str, Any]],
    *,
    complexity: Mapping[str, str | None] | None = None,
    score_version: str = "A",
) -> SomaScore:
    """The SOMA network's score of a miner's attempts against the baseline's.

    An attempt has `task`, `resolved`, `input_tokens` and `output_tokens`, and may have
    `cache_read_tokens`, `cache_creation_tokens` and, for the miner, `jev_input_tokens`. The counts
    do not overlap. `complexity` gives tasks their labels. Bad input raises `UsageError`.
    """
    version = _options.SCORE_VERSION.parse(score_version, "score_version")
    problems = Problems()
    before, after = _read(baseline, "baseline", problems), _read(miner, "miner", problems)
    problems.raise_if_any()
    _check_pairing(before, after)

    def attempts(weigh: Callable[[Spend], float]) -> dict[str, TaskAttempts]:
        return {
            task: TaskAttempts(
                [each.judged(weigh) for each in before[task]],
                [each.judged(weigh) for each in after[task]],
            )
            for task in before
        }

    given = (complexity or {}).items()
    labels = Labels({str(task): level for task, value in given if (level := level_of(value))})
    as_the_network = attempts(lambda spend: spend.network_weighted)
    with_writes = attempts(lambda spend: spend.weighted)
    return score_of(as_the_network, with_writes, version, labels, _stats.CONFIDENCE)


def _read(
    attempts: Iterable[Mapping[str, Any]], side: str, problems: Problems
) -> dict[str, list[_Figures]]:
    by_task: dict[str, list[_Figures]] = {}
    for index, attempt in enumerate(attempts):
        where = f"{side}[{index}]"
        if not isinstance(attempt, Mapping):
            problems.add(where, f"expected a dict for each attempt, found {type(attempt).__name__}")
            continue
        # A misspelt count would otherwise be taken as 0.
        for name, _ in unknown_fields(attempt, _Figures):
            problems.add(where, f"{name}: unknown; use {', '.join(fields_dict(_Figures))}")
        # An empty cell of a CSV file is a value that was left out.
        given = {name: value for name, value in attempt.items() if str(value).strip()}
        if figures := read_fields(given, _Figures, problems, where):
            by_task.setdefault(figures.task, []).append(figures)
    return by_task


def _check_pairing(
    before: Mapping[str, list[_Figures]], after: Mapping[str, list[_Figures]]
) -> None:
    if not before and not after:
        raise UsageError("There is no attempt to score.")
    problems = Problems()
    for task in sorted(before.keys() ^ after.keys()):
        side = "miner" if task in before else "baseline"
        problems.add(side, f"no attempt at the task {task!r}; give each task on both sides")
    if any(each.jev_input_tokens for attempts in before.values() for each in attempts):
        problems.add("baseline", "jev_input_tokens: only a miner calls Jev; are the sides swapped?")
    problems.raise_if_any()
