"""The attempts that a run has yet to finish, and how long they should take."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean

from soma_bench._model.results import Result
from soma_bench._model.tasks import AttemptKey


class WorkLeft:
    """Goes by the length of each arm's attempts.

    The rate at which they end would mislead, since many that started together end together.
    """

    def __init__(self, pending: Iterable[AttemptKey], concurrency: int) -> None:
        self.by_arm = Counter(arm for _, arm, _ in pending)
        """How many are waiting or running."""
        self._concurrency = concurrency
        self._running: dict[AttemptKey, float] = {}
        self._lengths: dict[str, list[float]] = defaultdict(list)
        self._earlier_lengths: dict[str, list[float]] = defaultdict(list)

    def learn_from(self, result: Result) -> None:
        """An earlier start's row, to go by until an attempt of this start has ended."""
        if result.seconds and not result.set_aside_for:
            self._earlier_lengths[result.arm].append(sum(result.seconds.values()))

    def begin(self, key: AttemptKey, now: float) -> None:
        """The attempt has started."""
        self._running[key] = now

    def end(self, key: AttemptKey, now: float) -> None:
        """It has ended, or is dropped before its start."""
        _, arm, _ = key
        self.by_arm[arm] -= 1
        if key in self._running:
            self._lengths[arm].append(now - self._running.pop(key))

    def seconds(self, now: float) -> float | None:
        """None while no attempt has shown how long one takes."""
        known = {arm: fmean(each) for arm, each in (self._earlier_lengths | self._lengths).items()}
        if not known:
            return None
        usual = {arm: known.get(arm, fmean(known.values())) for arm in self.by_arm}
        waiting = self.by_arm - Counter(arm for _, arm, _ in self._running)
        rests = [max(0, usual[arm] - (now - began)) for (_, arm, _), began in self._running.items()]
        work = sum(rests) + sum(usual[arm] * count for arm, count in waiting.items())
        # No number of workers shortens a single attempt.
        return max([work / self._concurrency, *rests, *(usual[arm] for arm in waiting)])
