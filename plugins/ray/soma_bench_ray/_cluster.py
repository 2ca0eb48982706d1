"""The nodes of a cluster as a run's `Workers`: which are there, and which gets each attempt."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import ray

from soma_bench import (
    Attempt,
    Context,
    Environment,
    InfrastructureError,
    Ledger,
    Result,
    SomaBenchError,
    Task,
    UsageError,
    options,
)
from soma_bench_ray._briefing import Briefing
from soma_bench_ray._link import THREAD_PATIENCE, Link, NodeLost

_SURVEY_SECONDS = 2.0
_PATIENCE_SECONDS = 60.0
_STARTS_PER_NODE = 3
_TASKS_CHECKED = 3


class Cluster:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger
        self._changed = threading.Condition()
        self._links: list[Link] = []
        self._opening: set[Link] = set()
        self._ready: list[Link] = []
        self._refusals: list[str] = []
        self._checked = False
        self._closed = False
        self._surveyed = -math.inf
        self._running: Counter[Link] = Counter()
        self._holders: defaultdict[str, set[Link]] = defaultdict(set)
        """The nodes that have each task's files and images."""
        self._last_try: dict[tuple[str, str, int], Link] = {}

    def check(self, attempts: Sequence[Attempt]) -> None:
        self._briefing = Briefing.of(self._context, attempts)
        self._samples = _samples(attempts)
        with self._changed:
            self._survey()
            if not self._links:
                raise UsageError("No node of the Ray cluster has CPUs. Add one with `ray start`.")
            self._changed.wait_for(lambda: not self._opening)
            if self._refusals:
                raise UsageError("\n".join(self._refusals))
            self._checked = True
        self._context.notify(f"Running on {len(self._ready)} Ray node(s)")

    def prefetch(self, task: Task) -> None:
        with self._changed:
            held = Counter(itertools.chain.from_iterable(self._holders.values()))
            link = min(self._alive(), key=lambda each: held[each] / each.cpus, default=None)
            if link is None or self._holders[task.benchmark_id]:
                return
            self._holders[task.benchmark_id].add(link)
        with contextlib.suppress(SomaBenchError):  # the attempt meets it again, and reports it
            link.prefetch(task)

    def run(self, attempt: Attempt) -> Result:
        with self._node_for(attempt) as link, self._context.stop.calling(link.stop):
            return link.run(attempt)

    def discard(self, environment: Environment) -> None:
        for link in self._alive():
            with contextlib.suppress(SomaBenchError):  # an image that stays must not halt the run
                link.discard(environment)

    def close(self) -> None:
        with self._changed:
            self._closed = True
        closing = [threading.Thread(target=link.close, daemon=True) for link in self._links]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()
        with self._changed:
            self._changed.wait_for(lambda: not self._opening, THREAD_PATIENCE)

    def _alive(self) -> list[Link]:
        return [link for link in self._ready if not link.gone]

    def _survey(self) -> None:
        """Put a worker on each node that has none: a new node, or one whose worker has died."""
        if self._closed or time.monotonic() - self._surveyed < _SURVEY_SECONDS:
            return
        self._surveyed = time.monotonic()
        for node in ray.nodes():  # type: ignore[no-untyped-call]
            earlier = [link for link in self._links if link.id == node["NodeID"]]
            vacant = len(earlier) < _STARTS_PER_NODE and all(link.gone for link in earlier)
            if vacant and node["Alive"] and node["Resources"].get("CPU"):
                link = Link(node, self._context, self._ledger, self._briefing)
                self._links.append(link)
                self._opening.add(link)
                threading.Thread(target=self._open, args=(link,), daemon=True).start()

    def _open(self, link: Link) -> None:
        try:
            link.open(self._samples)
            self._ready.append(link)
        except Exception as error:  # noqa: BLE001 (one node's trouble is reported, not raised)
            self._refusals.append(refusal := f"The Ray node {link.name}: {error}")
            if self._checked and not self._closed:
                if not isinstance(error, NodeLost):
                    self._context.notify(f"Going on without it. {refusal}")
                link.close()
        finally:
            with self._changed:
                self._opening.discard(link)
                self._changed.notify_all()

    @contextlib.contextmanager
    def _node_for(self, attempt: Attempt) -> Iterator[Link]:
        with self._changed:
            link = self._choose(attempt, self._wait_for_nodes())
            self._running[link] += 1
            self._holders[attempt.task.benchmark_id].add(link)
            self._last_try[attempt.key] = link
        try:
            yield link
        finally:
            with self._changed:
                self._running[link] -= 1

    def _choose(self, attempt: Attempt, links: Sequence[Link]) -> Link:
        """Nodes share `--concurrency` by their CPUs. A second try goes elsewhere if it can."""
        per_cpu = self._context.settings[options.CONCURRENCY] / sum(link.cpus for link in links)

        def cost(link: Link) -> tuple[bool, bool, bool, float]:
            return (
                link is self._last_try.get(attempt.key),
                self._running[link] >= per_cpu * link.cpus,
                link not in self._holders[attempt.task.benchmark_id],
                self._running[link] / link.cpus,
            )

        return min(links, key=cost)

    def _wait_for_nodes(self) -> list[Link]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._context.stop.is_set():
            self._survey()
            if links := self._alive():
                return links
            if time.monotonic() > deadline and not self._opening:
                message = "No Ray node is left. Bring one back, and run the same command to resume."
                raise InfrastructureError(message, fatal=True)
            self._changed.wait(_SURVEY_SECONDS)
        raise InfrastructureError("The run was interrupted.", retryable=False)


def _samples(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Every arm and the first few tasks: enough to check a node without sending it all tasks."""
    by_arm = {attempt.arm.name: attempt for attempt in reversed(attempts)}
    by_task: dict[str, Attempt] = {}
    for attempt in attempts:
        by_task.setdefault(attempt.task.benchmark_id, attempt)
    chosen = [*itertools.islice(by_task.values(), _TASKS_CHECKED), *by_arm.values()]
    return list({attempt.key: attempt for attempt in chosen}.values())
