"""Which attempts a run's decisions have made needless."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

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
