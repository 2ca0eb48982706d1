"""The totals of a run, as `evaluation-summary.json` has them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

from attrs import asdict, define, field

from soma_bench._model.older_formats import TEST_GROUPS
from soma_bench._model.results import Result
from soma_bench._model.row_format import usage_to_json
from soma_bench._model.tasks import AttemptKey
from soma_bench._model.usage import ServiceUsage, Usage, add_services
from soma_bench._stored.record import RunRecord
from soma_bench._stored.spared import settled_arms
from soma_bench.scores import ScoreSheet


def _no_tests() -> Counter[str]:
    names = (f"{group}_{part}" for group in TEST_GROUPS for part in ("success", "total"))
    return Counter(dict.fromkeys(names, 0))


@define
class _Tally:
    statuses: Counter[str] = field(factory=Counter)
    failures: Counter[str] = field(factory=Counter)
    set_aside: Counter[str] = field(factory=Counter)
    evaluations: Counter[str] = field(factory=Counter)
    counts: Counter[str] = field(factory=Counter)
    tests: Counter[str] = field(factory=_no_tests)
    has_gaps: bool = False
    usage: Usage = Usage()
    services: dict[str, ServiceUsage] = field(factory=dict)

    def add(self, result: Result, *, is_settled: bool) -> None:
        if not is_settled and (result.set_aside_for or result.evaluation.status == "error"):
            self.has_gaps = True
        self.statuses[result.status] += 1
        self.evaluations[result.evaluation.status] += 1
        if result.failure:
            self.failures[result.failure.kind] += 1
        if result.set_aside_for:
            self.set_aside[result.set_aside_for] += 1
        self.usage += result.usage
        self.services = add_services([self.services, result.service_usage])
        self.counts["resolved_count"] += result.solved is True
        self.counts["unresolved_count"] += result.solved is False
        self.counts["rows_with_changes"] += result.capture.has_changes is True
        self.counts["rows_without_changes"] += result.capture.has_changes is False
        for name, group in result.evaluation.tests.items():
            self.tests[f"{name}_success"] += group.passed
            self.tests[f"{name}_total"] += group.total

    def to_json(self) -> dict[str, Any]:
        def counted(*names: str) -> dict[str, int]:
            return {name: self.counts[name] for name in names}

        return {
            "row_count": self.statuses.total(),
            "status_counts": dict(self.statuses),
            "failure_counts": dict(self.failures),
            "set_aside_counts": dict(self.set_aside),
            "has_gaps": self.has_gaps,
            "patch_capture": counted("rows_with_changes", "rows_without_changes"),
            "patch_evaluation": {
                "status_counts": dict(self.evaluations),
                **counted("resolved_count", "unresolved_count"),
                **self.tests,
            },
            "cost_usd": self.usage.with_cost_of(self.services.values()).cost,
            "token_usage": usage_to_json(self.usage),
            "service_usage": {name: asdict(used) for name, used in self.services.items()},
        }


def summarise(results: Iterable[Result], record: RunRecord) -> dict[str, Any]:
    """The totals of all rows, and the same for each arm."""
    whole, earlier, sheet = _Tally(), Usage(), ScoreSheet()
    arms = defaultdict(_Tally, {name: _Tally() for name in record.arms})
    settled = settled_arms(record.decisions, record.arms)
    stored: set[AttemptKey] = set()
    for result in results:
        stored.add(result.key)
        # A decision that has counted an attempt holds whether or not that has an outcome.
        is_settled = result.arm in settled and not record.is_spared(result.key)
        whole.add(result, is_settled=is_settled)
        arms[result.arm].add(result, is_settled=is_settled)
        sheet.add(result.arm, result)
        earlier += result.earlier_usage

    def scores(arm: str) -> dict[str, float]:
        return {name: fmean(tasks.values()) for name, tasks in sheet.by_task(arm).items()}

    spent = whole.usage.with_services(whole.services.values()) + earlier
    return whole.to_json() | {
        "arms": {name: tally.to_json() | {"scores": scores(name)} for name, tally in arms.items()},
        "main_score": sheet.main and sheet.main.name,
        "only_scores": sheet.only_scores,
        "only_the_first": record.only_the_first,
        "skipped_tasks": record.skipped_tasks,
        # The record also knows of attempts that were cut short and have no row yet.
        "total_spent": record.total_spent or usage_to_json(spent),
        "halted": record.halted,
        "decisions": {arm: asdict(decision) for arm, decision in record.decisions.items()},
        "spared_count": sum(key not in stored for key in _spared(record)),
    }


def _spared(record: RunRecord) -> Iterator[AttemptKey]:
    for name, arm in record.arms.items():
        for task in record.tasks:
            if record.is_spared((task, name, 1)):
                yield from ((task, name, n) for n in range(1, arm.repetitions + 1))
