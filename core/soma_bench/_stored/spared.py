"""Which attempts a run's decisions have made needless."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from soma_bench._model.stopping import Decision
from soma_bench._model.tasks import AttemptKey
from soma_bench.layout import BASELINE

if TYPE_CHECKING:
    from soma_bench._stored.record import StopRuleRecord


def spared_tasks(rules: Iterable[StopRuleRecord], arms: Collection[str]) -> dict[str, set[str]]:
    """By arm. The baseline is spared only the tasks that none of the other `arms` needs."""
    spared: dict[str, set[str]] = {}
    for rule in rules:
        for name, decision in rule.decisions.items():
            spared.setdefault(name, set()).update(rule.order[decision.tasks :])
    if others := [spared.get(name, set()) for name in arms if name != BASELINE]:
        spared[BASELINE] = set.intersection(*others)
    return spared


def settled_arms(decided: Collection[str], arms: Collection[str]) -> set[str]:
    """The decided arms, and the baseline if that is all of the others."""
    others = set(arms) - {BASELINE}
    if not others:
        return set(decided)
    if others <= set(decided):
        return {*decided, BASELINE}
    return others.intersection(decided)


def counted_tasks(
    record: StopRuleRecord, decision: Decision, keys: Iterable[AttemptKey]
) -> list[str]:
    """The tasks of those attempts that the decision has counted."""
    counted = set(record.order[: decision.tasks])
    return [task for task, arm, _ in keys if task in counted and arm in (decision.arm, BASELINE)]
