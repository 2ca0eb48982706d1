"""The report of `soma-bench compare`: a row for each attempt, and totals for each target."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from attrs import evolve, frozen

from soma_bench import Result, Usage
from soma_bench.files import dumps, write_atomically
from soma_bench_manifests.grading import printed
from soma_bench_manifests.printed import read_printed
from soma_bench_manifests.reading import Manifest, ManifestTask, Target

Json = dict[str, Any]

_CLIPPED = "\n[soma-bench left out "


@frozen
class Rows:
    manifest: Manifest
    source_hashes: Mapping[str, str]
    folder: Path

    def amend(self, result: Result) -> Result:
        """Add what the manifest declares and the target printed, before the row is stored."""
        target, folder = self._target(result), self.folder / (result.attempt_dir or "")
        stdout = printed(folder, "stdout")
        facts: Json = {
            "provider": target.provider,
            "model": target.model or result.model,
            "revision": target.revision,
            "stdout_chars": len(stdout),
            "stderr_chars": len(printed(folder, "stderr")),
            "output_sha256": hashlib.sha256(stdout.encode()).hexdigest(),
        }
        if target.command and not result.usage.calls:
            said = read_printed(stdout)
            complete = said.complete and not _agent_failed(result) and _CLIPPED not in stdout
            usage = evolve(
                Usage.unknown(calls=0),
                cost=said.cost if complete else None,
                known_cost=said.cost or 0.0,
                known_tokens=said.tokens or 0,
            )
            declared = target.provider, target.model
            facts |= {
                "self_reported": True,
                "configuration_verified": bool(said.configurations)
                and all(each == declared for each in said.configurations),
                "cost_usd": said.cost,
                "total_tokens": said.tokens,
                "cost_provenance": "unreported" if said.cost is None else "the target's estimate",
            }
            if said.context_metrics:
                facts["context_metrics"] = said.context_metrics
            result = evolve(result, usage=usage, model=target.model)
        else:
            facts |= {
                "configuration_verified": bool(result.model) or not target.model,
                "cost_usd": result.usage.cost,
                "total_tokens": result.usage.total_tokens,
                "cost_provenance": "metered at the proxy",
            }
        warnings = result.warnings
        if error := result.evaluation.details.get("artifact_error"):
            warnings += (f"The workspace was not kept whole: {error}",)
        result = evolve(result, metadata={**result.metadata, "target": facts}, warnings=warnings)
        if (kept := result.evaluation.details.get("artifact_directory")) and Path(kept).is_dir():
            write_atomically(Path(kept, "result.json"), dumps(self.row(result), indent=True))
        return result

    def row(self, result: Result) -> Json:
        target, task, details = self._target(result), self._task(result), result.evaluation.details
        solved, failure = result.solved, result.failure
        status = {True: "passed", False: "failed", None: "skipped"}[solved]
        contract = ("prompt", "checks", "expected_text", "protected_paths", "timeout_seconds")
        row = {
            "target": target.name,
            "task_id": task.id,
            "repetition": result.repetition,
            "status": "timeout" if solved is False and result.status == "timeout" else status,
            "quality_status": "ungraded" if solved is None else "graded",
            **result.metadata.get("target", {}),
            "revision_provenance": "declared in the manifest" if target.revision else None,
            "usage_complete": result.usage.cost is not None,
            "checks": details.get("checks", []),
            "grader_unchanged": details.get("grader_unchanged"),
            "returncode": result.metadata.get("exit_code"),
            "duration_seconds": result.seconds.get("run"),
            "grading_seconds": result.seconds.get("grade"),
            "task_sha256": _sha256({key: getattr(task, key) for key in contract}),
            "command_sha256": _sha256(target.command or [target.backend, dict(target.options)]),
            "source_sha256": self.source_hashes[task.id],
            "source_workspace": str(task.cwd),
            "workspace_isolated": True,
            "attempt_directory": str(self.folder / (result.attempt_dir or "")),
        }
        reason = failure.message if failure else result.evaluation.reason
        optional = {"reason": reason, "artifact_directory": details.get("artifact_directory")}
        return row | {key: value for key, value in optional.items() if value}

    def _target(self, result: Result) -> Target:
        return next(each for each in self.manifest.targets if each.name == result.arm)

    def _task(self, result: Result) -> ManifestTask:
        return next(each for each in self.manifest.tasks if each.id == result.benchmark_id)


def totals(rows: Sequence[Json]) -> Json:
    ran = [row for row in rows if row["status"] != "skipped"]
    passed = [row for row in rows if row["status"] == "passed"]
    observed = sum(row.get("cost_usd") or 0 for row in rows)
    unknown = sum(not row["usage_complete"] for row in rows)
    total = observed if rows and not unknown else None
    seconds = sorted(row["duration_seconds"] for row in ran if row["duration_seconds"] is not None)
    return {
        "attempts": len(rows),
        "skipped": len(rows) - len(ran),
        "ungraded": sum(row["quality_status"] == "ungraded" for row in rows),
        "passed_attempts": len(passed),
        "solved": len({row["task_id"] for row in passed}),
        "solved_trials": len(passed),
        "success_rate": len(passed) / len(ran) if ran else None,
        "unknown_cost_attempts": unknown,
        "observed_cost_usd": observed,
        "total_cost_usd": total,
        "cost_per_solved_task": total / len(passed) if passed and total is not None else None,
        "median_seconds": median(seconds) if seconds else None,
        "p95_seconds": seconds[math.ceil(0.95 * len(seconds)) - 1] if seconds else None,
    }


def _agent_failed(result: Result) -> bool:
    """Then it may have spent more than it lived to print."""
    return result.failure is not None and result.failure.phase in ("prepare", "run")


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
