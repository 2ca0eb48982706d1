"""Each arm's figures so far, counted as the closing table will count them."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import frozen

from soma_bench._model.results import Result
from soma_bench._model.usage import Usage
from soma_bench.scores import ScoreSheet


@frozen(kw_only=True)
class ArmStanding:
    """The sums of an arm's rows."""

    solved: int = 0
    judged: int = 0
    agents: Usage = Usage()
    """Of the agent's own calls, which are the ones that a miner may keep from the cache."""
    unknown_calls: int = 0
    """The attempts that have such a call are not in `agents`, or one would blank it for good."""
    total: Usage = Usage()
    """With the miner's calls to its services."""


class Standing:
    """The rows of a run's folder, of whichever start."""

    def __init__(self, arms: Iterable[str], results: Iterable[Result]) -> None:
        self.arms = dict.fromkeys(arms, ArmStanding())
        self.scores = ScoreSheet()
        for result in results:
            self.add(result)

    def add(self, result: Result) -> None:
        """Count a row."""
        self.scores.add(result.arm, result)
        arm = self.arms.get(result.arm, ArmStanding())
        unknown_calls = result.usage.unknown_calls
        self.arms[result.arm] = ArmStanding(
            solved=arm.solved + (result.solved is True),
            judged=arm.judged + (result.solved is not None),
            agents=arm.agents if unknown_calls else arm.agents + result.usage,
            unknown_calls=arm.unknown_calls + unknown_calls,
            total=arm.total + result.total_usage,
        )
