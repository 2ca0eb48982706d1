"""The suite for graders."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

import pytest
from attrs import evolve, field, frozen

import soma_bench
from soma_bench import (
    Agent,
    Arm,
    Context,
    Ending,
    Evaluation,
    Grader,
    Job,
    Mount,
    Registry,
    Result,
    Sandbox,
    Sandboxes,
    Settings,
    Submission,
    Task,
    hookimpl,
)
from soma_bench.testing._running import settings_for
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json

_DEAD = "dead-sandbox"


@frozen(eq=False)
class _Harness:
    """A backend that does each arm's work, and a grader that stands before the one under test."""

    grader: Grader
    work: Mapping[str, str | None]
    answers: list[Evaluation] = field(factory=list)
    killed: list[Sandbox] = field(factory=list)
    name = "contract"
    summary = "Part of the contract suite."
    options = ()
    needs_model = calls_model = False

    @hookimpl
    def soma_bench_backends(self) -> list[Any]:
        return [self]

    @hookimpl
    def soma_bench_graders(self) -> list[Any]:
        return [self]

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        return {}

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        return nullcontext(self)

    def prepare(self, task: Task) -> Sequence[Mount]:
        return ()

    def solve(self, job: Job) -> Ending:
        line = self.work[job.attempt.arm.name]
        if line is None and job.task.gold_patch:
            done = job.run(["git", "apply"], stdin=job.task.gold_patch.encode())
        else:
            missing = "echo 'The task has no solution, so set `right`.' >&2; exit 1"
            done = job.run(["bash", "-c", line or job.task.gold_script or missing])
        return Ending.of(done)

    @property
    def place(self) -> str:
        return self.grader.place

    def check(self, task: Task, settings: Settings) -> None:
        self.grader.check(self._own(task), settings)

    def grade(self, submission: Submission) -> Evaluation:
        attempt = evolve(submission.attempt, task=self._own(submission.task))
        submission = evolve(submission, attempt=attempt)
        if attempt.arm.name == _DEAD:
            first, more = self._killing(submission.sandbox), self._killing(submission.new_sandbox)
            submission = evolve(submission, sandbox=first, new_sandbox=more)
        answer = self.grader.grade(submission)
        self.answers.append(answer)
        return answer

    def _own(self, task: Task) -> Task:
        return evolve(task, grading=evolve(task.grading, grader=self.grader.name))

    def _killing(self, start: Callable[[], Sandbox]) -> Callable[[], Sandbox]:
        def dead() -> Sandbox:
            sandbox = start()
            self.killed.append(sandbox)
            sandbox.close()
            return sandbox

        return dead


Grade = Callable[[Mapping[str, str | None]], tuple[list[Result], _Harness]]


class GraderContract(ComponentContract):
    """Give it a fixture `task`: one that this grader can grade."""

    kind = "grader"
    right: ClassVar[str | None] = None
    """A shell line that solves the task. By default its gold patch or script does."""
    wrong: ClassVar[str] = "echo unrelated > unrelated.txt"
    """One that changes the repository, and does not solve it."""

    def is_success(self, evaluation: Evaluation) -> bool | None:
        """Override this if the grader gives a score in place of a verdict."""
        return evaluation.resolved

    @pytest.fixture
    def grade(
        self, component: Grader, task: Task, flags: Mapping[str, Any], tmp_path: Path
    ) -> Grade:
        def run(work: Mapping[str, str | None]) -> tuple[list[Result], _Harness]:
            registry, harness = Registry.discover(), _Harness(component, work)
            if self.plugin is not None:
                registry.register(self.plugin, "under-test")
            registry.register(harness, "contract")
            own = {"output_dir": tmp_path / "run", "grade_empty": True, "concurrency": len(work)}
            plan = soma_bench.Plan.of(
                registry,
                settings_for({**flags, **own}),
                tasks=[evolve(task, grading=evolve(task.grading, grader=harness.name))],
                arms=[Arm(name, harness.name) for name in work],
            )
            results = soma_bench.execute(registry, plan, notify=print).results
            assert not [r.failure for r in results if r.failure and r.failure.phase != "grade"]
            return sorted(results, key=lambda result: list(work).index(result.arm)), harness

        return run

    def test_right_and_wrong_work_are_told_apart_at_the_same_time(self, grade: Grade) -> None:
        results, harness = grade({"right": self.right, "wrong": self.wrong})
        for answer in harness.answers:
            assert_plain_json(answer.details)
        assert [result.failure for result in results] == [None, None]
        assert [self.is_success(result.evaluation) for result in results] == [True, False]

    def test_doing_nothing_is_no_success(self, grade: Grade) -> None:
        (result,), _ = grade({"nothing": "true"})
        assert result.failure is None
        skipped = result.evaluation.status == "skipped-empty-patch"
        assert skipped or self.is_success(result.evaluation) is False

    def test_a_dead_sandbox_is_never_a_verdict(self, grade: Grade) -> None:
        (result,), harness = grade({_DEAD: self.right})
        if harness.killed and not (harness.answers and self.is_success(harness.answers[0])):
            assert result.failure and result.failure.kind == "infrastructure"
            assert not result.failure.message.startswith("Unexpected")
        else:  # it could do without one
            assert harness.answers and self.is_success(harness.answers[0])
