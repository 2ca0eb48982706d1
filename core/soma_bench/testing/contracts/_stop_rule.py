"""The suite for stop rules."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
from attrs import evolve

from soma_bench import (
    ArmRecord,
    Compression,
    Decision,
    Evaluation,
    Failure,
    Halt,
    MinerRecord,
    Result,
    Schedule,
    StopRule,
    Usage,
)
from soma_bench._model.stopping import in_random_order
from soma_bench.layout import BASELINE, OUTPUT
from soma_bench.testing._running import settings_for
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json

_TASKS = 100
_MINER = "ruinous"


class StopRuleContract(ComponentContract):
    """Set `options` so that the rule is on."""

    kind = "stop rule"

    @pytest.fixture
    def schedule(self, flags: Mapping[str, Any], tmp_path: Path) -> Schedule:
        """A baseline and one miner."""
        baseline = ArmRecord(backend="command")
        arms = {BASELINE: baseline, _MINER: evolve(baseline, miner=MinerRecord(name=_MINER))}
        order = [f"task-{number}" for number in range(_TASKS)]
        (tmp_path / OUTPUT).touch()
        return Schedule(
            settings=settings_for(flags),
            order=order,
            arms=arms,
            watched_arms=[*arms],
            running_arms=[*arms],
            reach=dict.fromkeys(arms, _TASKS),
            folder=tmp_path,
        )

    @pytest.fixture
    def results(self, schedule: Schedule) -> Sequence[Result]:
        """In order. The miner loses every task. Override it if that would not stop your rule."""
        usage = Usage(input_tokens=900, cost=1.0, calls=1, known_tokens=900, known_cost=1.0)
        return [
            Result(
                instance_id=task,
                benchmark_id=task,
                runtime_backend="command",
                arm=arm,
                usage=usage,
                compression=Compression(miner=arm, calls=1) if arm == _MINER else Compression(),
                evaluation=Evaluation(status="completed", resolved=arm == BASELINE),
            )
            for task in schedule.order
            for arm in schedule.arms
        ]

    def test_it_is_off_unless_asked_for(self, component: StopRule, schedule: Schedule) -> None:
        assert not component.is_on(settings_for({}))
        assert component.is_on(schedule.settings), "set `options` so that it is on"

    def test_it_answers_with_halts_and_decisions_that_can_be_stored(
        self, component: StopRule, schedule: Schedule, results: Sequence[Result]
    ) -> None:
        answers = _first_answers(component, schedule, results)
        assert answers, "it never stops: override the fixture `results`"
        for answer in answers.values():
            assert answer.reason.strip()
            assert answer.arm is None or answer.arm in schedule.arms
            if isinstance(answer, Decision):
                assert 1 <= answer.tasks <= len(schedule.order)
                assert_plain_json(answer.details)

    def test_a_resume_gets_the_same_answers(
        self, component: StopRule, schedule: Schedule, results: Sequence[Result]
    ) -> None:
        """Whatever the rule counts belongs in its watcher."""
        first = _first_answers(component, schedule, results)
        assert _first_answers(component, schedule, results) == first

    def test_its_decisions_do_not_depend_on_which_arm_is_quicker(
        self, component: StopRule, schedule: Schedule, results: Sequence[Result]
    ) -> None:
        """A rule that has not asked for an order may be shown its results in any."""
        expected = _decisions(component, schedule, results)
        for seed in range(4):
            arrivals = random.Random(seed).sample(results, len(results))
            if in_random_order(component):
                turns = {arm: iter([r for r in results if r.arm == arm]) for arm in schedule.arms}
                arrivals = [next(turns[result.arm]) for result in arrivals]
            assert _decisions(component, schedule, arrivals) == expected

    def test_attempts_that_are_set_aside_decide_nothing(
        self, component: StopRule, schedule: Schedule, results: Sequence[Result]
    ) -> None:
        """They are no losses, and their usage may be unknown."""
        failure = Failure(kind="infrastructure", phase="run", message="The engine is gone.")
        unjudged = Evaluation(status="not-evaluated")
        failed = [
            evolve(result, failure=failure, evaluation=unjudged, usage=Usage.unknown())
            for result in results
        ]
        assert _decisions(component, schedule, failed) == {}


def _first_answers(
    rule: StopRule, schedule: Schedule, results: Sequence[Result]
) -> dict[str | None, Halt | Decision]:
    """By arm, since the runner heeds no later one."""
    answers: dict[str | None, Halt | Decision] = {}
    watcher = rule.watch(schedule)
    for result in results:
        try:
            given = list(watcher.observe(result) or ())
        except Exception as error:  # noqa: BLE001 (any error would halt a run)
            pytest.fail(f"it raised {error!r} for {result.key}")
        for answer in given:
            assert isinstance(answer, Halt | Decision)
            answers.setdefault(answer.arm, answer)
    return answers


def _decisions(
    rule: StopRule, schedule: Schedule, results: Sequence[Result]
) -> dict[str, Decision]:
    answers = _first_answers(rule, schedule, results).values()
    return {each.arm: each for each in answers if isinstance(each, Decision)}
