"""Stop rules: what they are shown of a run, and how they end it or one of its arms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from attrs import field, frozen

from soma_bench._model.protocols import Component
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings

if TYPE_CHECKING:
    from soma_bench._stored.record import ArmRecord


@frozen
class Halt:
    """The run cannot go on, which is a failure. Attempts that are running still finish."""

    reason: str
    arm: str | None = field(default=None, kw_only=True)
    """The only arm to stop. The others go on."""
    corrected: Sequence[Result] = field(default=(), kw_only=True)
    """Rows to store in place of earlier ones, which the rule has found to be wrong."""


@frozen
class Decision:
    """An arm has given its answer, and needs no more attempts. An arm's first decision holds."""

    arm: str
    reason: str
    """What was decided, in a few words that can follow the arm's name and a colon."""
    tasks: int
    """It rests on this many tasks from the start of `Schedule.order`. The others are spared."""
    details: dict[str, Any] = field(factory=dict)
    """Plain JSON of the rule's own, which `run.json` keeps."""


@frozen(kw_only=True)
class Schedule:
    """What a run's folder is to hold, with whatever its earlier starts planned."""

    settings: Settings
    order: Sequence[str]
    """The `benchmark_id` of each task, in the order in which they run."""
    arms: Mapping[str, ArmRecord]
    """By name. Each has its number of `repetitions`."""
    watched_arms: Sequence[str]
    """Those that the rule may decide: all that have had attempts left while it was on."""
    decisions: Mapping[str, Decision] = field(factory=dict)
    """Those of the rule's earlier decisions that still stand, by arm."""
    withdrawn: Mapping[str, Decision] = field(factory=dict)
    """And those that this start has taken back, as when it runs one of their attempts again."""
    running_arms: Sequence[str] = ()
    """Those that this start names."""
    reach: Mapping[str, int] = field(factory=dict)
    """By arm: how many tasks from the start of the order are done, or planned by this start."""
    folder: Path = Path()
    """The run's. `load_run` can open it once there is a result."""


class StopRule(Component, Protocol):
    """Ends a run, or some of its arms, before the last attempt.

    With `in_random_order = True`, the tasks run in the random order that `--seed` gives, and the
    rule is shown each arm's results in that order, however they finish. A folder that has results
    then refuses another seed, or another value of any of the rule's options. With a method
    `asks_for_more(decision, settings)`, a start for which that is true takes the decision back.
    """

    def is_on(self, settings: Settings) -> bool:
        """Whether the user has asked for the rule."""

    def watch(self, schedule: Schedule) -> Watcher:
        """Begin with no result seen, or refuse the run with a `UsageError`.

        It may be called several times in a run, and in a dry run, so it must change nothing.
        """


class Watcher(Protocol):
    """Is shown the results that the folder already holds, and then each new one, one at a time."""

    def observe(self, result: Result) -> Iterable[Halt | Decision]:
        """What follows from the results so far, which is mostly nothing. It may be a generator.

        The result has been stored. If it has `set_aside_for`, it is no loss, and a resume replaces
        it unless the arm is decided by then. No other attempt starts meanwhile, so be quick. An
        exception halts the run.
        """


def in_random_order(rule: StopRule) -> bool:
    """As `StopRule` describes it."""
    return bool(getattr(rule, "in_random_order", False))
