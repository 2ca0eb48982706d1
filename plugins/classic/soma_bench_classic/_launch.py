"""What `benchmark-solve` and `benchmark-run-infer` share: checking, planning and executing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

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
    locked,
    options,
)
from soma_bench.redaction import Redactor, passed_values
from soma_bench_classic import _folder, _manifest, _options
from soma_bench_classic._extras import Extras
from soma_bench_classic._scaffold import Scaffold, pretty
from soma_bench_classic._translate import Named, ready_to_grade
from soma_bench_classic._variables import say

# Enough of a task for the runner to check the model and the agent's settings.
_ANY_TASK = Task(
    instance_id="any", prompt="", environment=Environment(), grading=Grading(grader="")
)


@frozen(kw_only=True)
class Launch:
    registry: Registry
    scaffold: Scaffold
    folder: Path
    run_ids: Mapping[str, str] = field(factory=dict)
    source: Mapping[str, Any] = field(factory=dict)
    """What `benchmark-solve` adds to the plans. With it the manifest and image plan are written."""

    @property
    def settings(self) -> Settings:
        return self.scaffold.settings

    @property
    def mode(self) -> str:
        if self.settings[options.DRY_RUN]:
            return "dry-run"
        return "backend-execution" if self.settings[_options.EXECUTE] else "scaffold-only"

    def run_plan(self) -> dict[str, Any]:
        """The content of `run-plan.json`, or a `UsageError` if the settings could not run."""
        ungraded = self.settings.replace(grade=False)
        checked = Plan([Attempt(_ANY_TASK, self._arm())], ungraded, self.folder).describe(
            self.registry
        )
        llm = {"model": checked.model, "base_url": self.settings[options.BASE_URL]}
        given = Redactor.of(self.registry, self.settings).value([llm, self._runtime_options()])
        return self.scaffold.run_plan(self.mode, *given) | dict(self.source)

    def checked(self, tasks: Sequence[Task]) -> Plan:
        """One attempt at each task, or a `UsageError` before the folder is touched."""
        arm, ready = self._arm(), ready_to_grade(tasks, self.registry, self.settings)
        plan = Plan([Attempt(task, arm) for task in ready], self.settings, self.folder)
        plan.describe(self.registry)
        return plan

    def write_plans(self, run_plan: Mapping[str, Any]) -> None:
        with locked(self.folder):
            _folder.write_named(self.folder / "run-plan.json", pretty(run_plan))
            (self.folder / _folder.OUTPUT).touch(0o600)
            if self.source:
                _folder.write_named(
                    self.scaffold.manifest, _manifest.content(self.scaffold.entries)
                )
                config = {"dataset_config": self.source["dataset_config"]}
                image_plan = pretty(self.scaffold.image_plan() | config)
                _folder.write_named(self.folder / "image-plan.json", image_plan)

    def start_afresh(self, plan: Plan, run_plan: Mapping[str, Any]) -> list[Result]:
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
        self.write_plans(run_plan)
        return results

    def exit_code(self, results: Sequence[Result]) -> int:
        """Callers read each row's status, so only a row that is missing shows here."""
        return ExitCode.OK if len(results) == len(self.scaffold.entries) else ExitCode.INCOMPLETE

    def _execute(self, plan: Plan, run_plan: Mapping[str, Any]) -> list[Result]:
        extras = Extras(
            folder=plan.folder,
            arm=plan.attempts[0].arm,
            named=Named(self.registry, self.settings),
            run_plan=run_plan,
            items={item["benchmark_id"]: item for item in run_plan["run_plan"]},
            run_id=self.settings[_options.COPILOT_RUN_ID],
            run_ids=self.run_ids,
        )
        run = execute(self.registry, plan, amend=extras, notify=say)
        if run.halted:
            say(f"The run stopped: {run.halted}")
        _folder.put_in_order(plan)
        keys = {attempt.key for attempt in plan.attempts}
        return [result for result in run.iter_results() if result.key in keys]

    def _arm(self) -> Arm:
        """Named after the backend, which makes an attempt's folder `instances/<id>/<backend>`."""
        miners, backend = self.settings[options.MINER], self.scaffold.backend
        return Arm(backend, backend, self.registry.miner(miners[0]) if miners else None)

    def _runtime_options(self) -> dict[str, Any]:
        named, backend = Named(self.registry, self.settings), self.scaffold.backend
        declared = [*_options.AGENT_FLAGS, *self.registry.backends[backend].options]
        values = {each.name: self.settings[each] for each in declared if not each.secret}
        values |= {
            o.name: list(passed_values(o, self.settings)) for o in declared if o.passes_secrets
        }
        for name in ("harness_root", "harness_python", "namespace", "cache_level", "max_workers"):
            values[f"swerebench_{name}"] = named[f"swerebench_{name}"]
        values |= {
            "benchmark_type": self.settings[rows.BENCHMARK_TYPE],
            "swerebench_eval_enabled": values.pop("swerebench_eval"),
            "swerebench_split": self.scaffold.split,
            "openclaw_user": "current" if values.pop("openclaw_current_user") else None,
            "openclaw_plugin_enabled": False if values.pop("openclaw_disable_plugin", 0) else None,
        }
        return {
            name: str(value) if isinstance(value, Path) else value
            for name, value in values.items()
            if value is not None
        }
