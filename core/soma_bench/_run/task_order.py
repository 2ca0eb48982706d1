"""The order in which tasks run, and in which a stop rule is shown their results."""

from __future__ import annotations

import hashlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Set

from soma_bench import options
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.stopping import Schedule, in_random_order
from soma_bench._model.tasks import Attempt, AttemptKey, Task
from soma_bench._registry import Registry


def order_seed(registry: Registry, settings: Settings) -> int | None:
    """The seed of the tasks' random order; None if no stop rule asks for one."""
    if any(in_random_order(rule) and rule.is_on(settings) for rule in registry.stop_rules):
        return settings[options.SEED]
    return None


def ordered(names: Iterable[str], seed: int | None) -> list[str]:
    """In the seed's random order, or without one as they are."""
    if seed is None:
        return list(names)
    return sorted(names, key=lambda name: _place(name, seed))


def in_running_order(tasks: Sequence[Task], registry: Registry, settings: Settings) -> list[Task]:
    """As their source has them, unless a stop rule asks for a random order."""
    seed = order_seed(registry, settings)
    if seed is None:
        return list(tasks)
    return sorted(tasks, key=lambda task: _place(task.benchmark_id, seed))


def _place(name: str, seed: int) -> bytes:
    """Each task draws alone, so neither the source's order nor other tasks move it.

    The draw is not that of `--sample`, whose tasks would then be the first of any larger sample.
    """
    return hashlib.sha256(ascii(("order", seed, name)).encode()).digest()


def with_retries_early(pending: Sequence[Attempt], failed: Set[AttemptKey]) -> list[Attempt]:
    """The tasks that the provider `failed` last time take turns with the others.

    If they came last, no rule could count past them. If they all came first and failed again, that
    would look like an outage, and halt every resume.
    """
    again: dict[str, list[Attempt]] = {}
    fresh: dict[str, list[Attempt]] = {}
    for attempt in pending:
        by_task = again if attempt.key in failed else fresh
        by_task.setdefault(attempt.task.benchmark_id, []).append(attempt)
    turns = itertools.zip_longest(again.values(), fresh.values(), fillvalue=())
    return [attempt for first, second in turns for attempt in (*first, *second)]


class ResultsInOrder:
    """Holds a result back until all earlier ones of its arm are in.

    Attempts that fail fast finish first, so the order of finishing is no random one.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._held: dict[AttemptKey, Result] = {}
        self._awaited = {
            name: deque(
                (task, name, repetition)
                for task in schedule.order
                for repetition in range(1, arm.repetitions + 1)
            )
            for name, arm in schedule.arms.items()
        }

    def add(self, result: Result) -> Iterator[Result]:
        """The results whose turn has come with this one."""
        self._held[result.key] = result
        awaited = self._awaited.get(result.arm)
        while awaited and awaited[0] in self._held:
            yield self._held.pop(awaited.popleft())
