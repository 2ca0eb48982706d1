"""The suite for reporters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest
from attrs import evolve

import soma_bench
from soma_bench import (
    GOLD_ARM,
    NOOP_ARM,
    Arm,
    Attempt,
    Environment,
    Evaluation,
    Grading,
    JudgesRuns,
    PreviewsRuns,
    Registry,
    Reporter,
    Settings,
    Submission,
    Task,
    hookimpl,
    layout,
)
from soma_bench.testing._running import settings_for, write_files
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json

MakePlan = Callable[..., "soma_bench.Plan"]
MakeRun = Callable[..., "soma_bench.Run"]


class _AnyChange:
    """A grader for which any change resolves a task, and which breaks down on one of them."""

    name = "contract"
    summary = "Part of the contract suite."
    options = ()
    place = "host"

    @hookimpl
    def soma_bench_graders(self) -> list[Any]:
        return [self]

    def check(self, task: Task, settings: Settings) -> None:
        pass

    def grade(self, submission: Submission) -> Evaluation:
        if submission.task.instance_id == "broken":
            return Evaluation(status="error", reason="The suite's grader broke down.")
        return Evaluation(status="completed", resolved=bool(submission.patch))


def _contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class ReporterContract(ComponentContract):
    """For a reporter that is shown every run, whatever became of it."""

    kind = "reporter"

    @pytest.fixture
    def make_plan(self, tmp_path: Path) -> MakePlan:
        """For arms that call no model, on a sound task and on one that gets no verdict."""

        def task(name: str) -> Task:
            return Task(
                instance_id=name,
                prompt="Light the lamp.",
                environment=Environment(files=write_files(tmp_path / name, {"lamp": "dark\n"})),
                grading=Grading(grader=_AnyChange.name),
                gold_script="echo lit > lamp",
            )

        def plan(*arms: Arm) -> soma_bench.Plan:
            attempts = [Attempt(task(name), arm) for name in ("sound", "broken") for arm in arms]
            return soma_bench.Plan(attempts, settings_for({}), tmp_path / "run")

        return plan

    @pytest.fixture
    def registry_with_grader(self) -> Registry:
        """It knows the grader of those tasks."""
        registry = Registry.discover()
        registry.register(_AnyChange(), "contract")
        return registry

    @pytest.fixture
    def make_run(self, make_plan: MakePlan, registry_with_grader: Registry) -> MakeRun:
        """Runs such a plan."""
        registry = registry_with_grader
        return lambda *arms: soma_bench.execute(registry, make_plan(*arms), notify=lambda _: None)

    def test_if_it_judges_runs_it_foresees_only_failures_and_concludes_in_plain_json(
        self, component: Reporter, make_plan: MakePlan, make_run: MakeRun, flags: Mapping[str, Any]
    ) -> None:
        if not isinstance(component, JudgesRuns):
            return
        plan = evolve(make_plan(NOOP_ARM, GOLD_ARM), settings=settings_for({**flags, "json": True}))
        if failure := component.foresee(plan):
            assert failure.exit_code and failure.reason, "it stops a run, and gives no failure"
        assert not plan.folder.exists(), "it writes before the run has started"
        assert_plain_json(component.conclude(make_run(NOOP_ARM, GOLD_ARM), plan).json)

    def test_if_it_previews_runs_it_answers_in_plain_json_and_writes_nothing(
        self,
        component: Reporter,
        make_plan: MakePlan,
        make_run: MakeRun,
        registry_with_grader: Registry,
        flags: Mapping[str, Any],
        capfd: pytest.CaptureFixture[str],
    ) -> None:
        if not isinstance(component, PreviewsRuns):
            return
        plan = make_plan(NOOP_ARM, GOLD_ARM)
        described, settings = (
            plan.describe(registry_with_grader),
            settings_for({**flags, "json": True}),
        )

        def assert_it_previews(stored: soma_bench.Run | None) -> None:
            capfd.readouterr()
            before = _contents(plan.folder)
            answer = component.preview(described, stored, settings)
            assert_plain_json(answer)
            assert capfd.readouterr().out == "", "it prints into the JSON output"
            assert _contents(plan.folder) == before, "it writes in a dry run"

        assert_it_previews(None)
        assert_it_previews(make_run(NOOP_ARM))

    def test_its_answer_can_be_added_to_the_json_output(
        self, component: Reporter, make_run: MakeRun, flags: Mapping[str, Any]
    ) -> None:
        run = make_run(NOOP_ARM, GOLD_ARM)
        answer = component.report(run, settings_for({**flags, "json": True}))
        assert_plain_json(answer)
        assert not answer.keys() & {"output_dir", *run.summary()}, "it replaces the run's own"

    def test_it_leaves_stdout_to_the_json_output(
        self,
        component: Reporter,
        make_run: MakeRun,
        flags: Mapping[str, Any],
        capfd: pytest.CaptureFixture[str],
    ) -> None:
        run = make_run(NOOP_ARM, GOLD_ARM)
        capfd.readouterr()
        component.report(run, settings_for({**flags, "json": True}))
        assert capfd.readouterr().out == ""

    def test_it_changes_no_file_of_the_run(
        self, component: Reporter, make_run: MakeRun, flags: Mapping[str, Any]
    ) -> None:
        run = make_run(NOOP_ARM, GOLD_ARM)
        before = _contents(run.folder)
        component.report(run, settings_for(flags))
        changed = [
            path for path in before if not path.exists() or path.read_bytes() != before[path]
        ]
        assert changed == []

    def test_it_copes_with_one_arm_and_with_no_row(
        self, component: Reporter, make_run: MakeRun, flags: Mapping[str, Any]
    ) -> None:
        """A run that is halted before its first result has none."""

        def assert_it_reports(run: soma_bench.Run) -> None:
            try:
                component.report(run, settings_for(flags))
            except Exception as error:  # noqa: BLE001 (any error would end the command)
                pytest.fail(f"it raised {error!r} for {len(run.results)} rows")

        assert_it_reports(make_run(NOOP_ARM))
        folder = make_run(NOOP_ARM, GOLD_ARM).folder
        (folder / layout.OUTPUT).write_bytes(b"")
        assert_it_reports(soma_bench.load_run(folder))
