"""The order in which tasks run, and in which a stop rule is shown their results."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from soma_bench import options
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.stopping import Schedule, in_random_order
from soma_bench._model.tasks import AttemptKey, Task
from soma_bench._registry import Registry


def order_seed(registry: Registry, settings: Settings) -> int | None:
    """The seed of the tasks' random order; None if no stop rule asks for one."""
    if any(in_random_order(rule) and rule.is_on(settings) for rule in registry.stop_rules):
        return settings[options.SEED]
    return None


def ordered(names: Iterable[str], seed: int | None) -> list[str]:
    """Each task draws its place alone, so neither the source's order nor other tasks move it."""
    if seed is None:
        return list(names)
    # Unlike the draw of `--sample`, or a sample's tasks would be the first of every larger one.
    return sorted(
        names, key=lambda name: hashlib.sha256(ascii(("order", seed, name)).encode()).digest()
    )


def in_running_order(tasks: Sequence[Task], registry: Registry, settings: Settings) -> list[Task]:
    """As their source has them, unless a stop rule asks for a random order."""
    names = ordered((task.benchmark_id for task in tasks), order_seed(registry, settings))
    if names == [task.benchmark_id for task in tasks]:
        return list(tasks)
    places = {name: place for place, name in enumerate(names)}
    return sorted(tasks, key=lambda task: places[task.benchmark_id])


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
