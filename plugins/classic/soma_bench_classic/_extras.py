"""The fields and files that the classic commands add to an attempt's own."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import Plan, Result
from soma_bench.files import write_atomically
from soma_bench_classic import _folder, _options
from soma_bench_classic._printing import pretty


class Extras:
    """What readers of SOMA Bench 0.1's results look for, the SOMA network's among them."""

    def __init__(self, plan: Plan, run_plan: Mapping[str, Any]) -> None:
        self._folder = plan.folder
        self._miner = plan.arms[0].miner
        self._run_id = plan.settings[_options.COPILOT_RUN_ID]
        self._run_plan = run_plan
        self._items = {item["benchmark_id"]: item for item in run_plan["run_plan"]}

    def add_to(self, result: Result) -> Result:
        """Write the attempt's further files, and give its result the further fields."""
        attempt = self._folder / (result.attempt_dir or "")
        metadata = self._for_every_agent(result, attempt) | dict(result.metadata)
        if self._run_id:
            metadata["run_id"] = self._run_id
        is_copilot = result.runtime_backend == _options.COPILOT
        if is_copilot:
            metadata |= self._for_copilot(result)
        warnings = result.warnings
        try:
            self._write_own_plan(result, attempt)
            if is_copilot:
                self._copy_trajectory(result)
        except OSError as error:  # the row matters more than these copies
            warnings += (f"Some files of the classic layout were not written: {error}",)
        return evolve(result, metadata=metadata, warnings=warnings)

    def _for_every_agent(self, result: Result, attempt: Path) -> dict[str, Any]:
        fields = {
            "tmp_run_dir": str(attempt),
            "run_root": str(self._folder),
            "compose_project": result.metadata.get("run_id"),
            "runtime_options": self._run_plan["runtime_options"],
            "compression-service_log": None,  # unless a miner ran, and its own field replaces this
        }
        if result.failure and result.failure.kind == "infrastructure":
            fields["error_type"] = "InfrastructureError"
        return fields

    def _for_copilot(self, result: Result) -> dict[str, Any]:
        sandbox = result.metadata.get("sandbox") or {}
        return {
            "compression_script_path": self._miner.origin if self._miner else None,
            "swe_sandbox_image": sandbox.get("image"),
        }

    def _write_own_plan(self, result: Result, attempt: Path) -> None:
        """The run's plan, cut down to one task, lies in that task's folder."""
        own = {"instance_count": 1, "run_plan": [self._items[result.benchmark_id]]}
        content = pretty({**self._run_plan, **own})
        write_atomically(attempt.parent / _folder.RUN_PLAN, content, private=True)

    def _copy_trajectory(self, result: Result) -> None:
        """The instance's latest attempt is in the top folder; each row still names its own."""
        if source := result.metadata.get("trajectory_path"):
            copy = self._folder / _folder.trajectory_of(result.instance_id)
            with Path(source).open("rb") as file:
                write_atomically(copy, file, private=True)
