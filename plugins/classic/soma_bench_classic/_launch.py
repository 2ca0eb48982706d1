"""What `benchmark-solve` and `benchmark-run-infer` share: checking, planning and executing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

import soma_bench_rows as rows
from soma_bench import (
    Arm,
    Attempt,
    Environment,
    ExitCode,
    FolderConflict,
    Grading,
    Plan,
    Registry,
    Result,
    Settings,
    Task,
    execute,
    layout,
    locked,
    options,
)
from soma_bench.redaction import Redactor
from soma_bench_classic import _deadline, _folder, _manifest
from soma_bench_classic._extras import Extras
from soma_bench_classic._grading import ready_to_grade
from soma_bench_classic._plans import Plans
from soma_bench_classic._printing import pretty, say

# Enough of a task for the runner to check the model and the agent's settings.
_ANY_TASK = Task(
    instance_id="any",
    prompt="",
    environment=Environment(),
    grading=Grading(grader=""),
    gold_script="true",  # the gold backend refuses a task without a solution
)


@frozen(kw_only=True)
class Launch:
    """One use of either command: some rows of a manifest, and the folder to run them in."""

    registry: Registry
    plans: Plans
    folder: Path
    source: Mapping[str, str] | None = None
    """Where `benchmark-solve` found its task. That command writes its own manifest."""

    @property
    def settings(self) -> Settings:
        """Already in the runner's terms."""
        return self.plans.settings

    def run_plan(self) -> dict[str, Any]:
        """The content of `run-plan.json`, or a `UsageError` if the settings could not run."""
        ungraded = self.settings.override({options.GRADE: False})
        trial = Plan([Attempt(_ANY_TASK, self._arm())], ungraded, self.folder)
        model = trial.describe(self.registry).model
        redactor = Redactor.of(self.registry, self.settings)
        llm = {"model": model, "base_url": self.settings[options.BASE_URL]}
        flags = self.plans.runtime_options(self.registry.backends[self.plans.backend])
        run_plan = self.plans.run_plan(redactor.value(llm), redactor.value(flags))
        if self.source:
            run_plan["dataset_config"] = rows.choose_config(self.settings)
            run_plan["source"] = self.source
        return run_plan

    def checked(self, tasks: Sequence[Task]) -> Plan:
        """One attempt at each task, or a `UsageError` before the folder is touched."""
        arm = self._arm()
        ready = ready_to_grade(tasks, self.registry, self.settings)
        plan = Plan([Attempt(task, arm) for task in ready], self.settings, self.folder)
        plan.describe(self.registry)
        return plan

    def write_plans(self, run_plan: Mapping[str, Any]) -> None:
        """Write the files that callers expect even when nothing is run."""
        folder = self.folder
        with locked(folder):
            _folder.write_named(folder / _folder.RUN_PLAN, pretty(run_plan))
            (folder / layout.OUTPUT).touch(0o600)
            if self.source:
                _folder.write_named(self.plans.manifest, _manifest.content(self.plans.entries))
                _folder.write_named(folder / _folder.IMAGE_PLAN, pretty(self.plans.image_plan()))

    def start_afresh(self, plan: Plan, run_plan: Mapping[str, Any]) -> list[Result]:
        """Set the folder's run aside, and run the plan."""
        _folder.set_aside(self.folder)
        self.write_plans(run_plan)
        return self._execute(plan, run_plan)

    def go_on(self, plan: Plan, run_plan: Mapping[str, Any]) -> list[Result]:
        """Add to the folder's run, unless that would mix results that were made differently."""
        try:
            results = self._execute(plan, run_plan)
        except FolderConflict as conflict:
            say(" ".join(conflict.cause.split()))
            firsts = [evolve(attempt, repetition=1) for attempt in plan.attempts]
            return self.start_afresh(evolve(plan, attempts=firsts), run_plan)
        # Only now, since a run that is set aside must take its own plans with it.
        self.write_plans(run_plan)
        return results

    def exit_code(self, results: Sequence[Result]) -> ExitCode:
        """Callers read each row's status, so only a row that is missing shows here."""
        return ExitCode.OK if len(results) == len(self.plans.entries) else ExitCode.INCOMPLETE

    def _execute(self, plan: Plan, run_plan: Mapping[str, Any]) -> list[Result]:
        amend = Extras(self.registry, plan, run_plan).add_to
        try:
            with _deadline.last_call(self.settings):
                run = execute(self.registry, plan, amend=amend, notify=say)
        except _deadline.TooLate:
            run = _deadline.with_a_row(plan, amend)
        if run.halted:
            say(f"The run stopped: {run.halted}")
        _folder.put_in_order(plan)
        keys = {attempt.key for attempt in plan.attempts}
        return [result for result in run.iter_results() if result.key in keys]

    def _arm(self) -> Arm:
        """Named after the backend, which makes an attempt's folder `instances/<id>/<backend>`."""
        backend = self.plans.backend
        miners = self.settings[options.MINER]
        return Arm(
            backend, backend, self.registry.miner(miners[0], self.settings) if miners else None
        )
