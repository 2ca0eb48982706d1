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

from soma_bench import Result, Usage, options
from soma_bench.files import dumps, write_atomically
from soma_bench.layout import AttemptFolder
from soma_bench.scores import is_scored
from soma_bench_command import stdout_was_cut
from soma_bench_compare import TargetFacts
from soma_bench_manifests._entries import ManifestTask, Target
from soma_bench_manifests._grading import ARTIFACT_DIRECTORY, read_log
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._printed import Printed, read_printed

Json = dict[str, Any]


@frozen
class Rows:
    """Makes the report's rows from the results of one run."""

    manifest: Manifest
    seed_hashes: Mapping[Path, str]
    """Of the files that attempts started from, by their task's folder."""
    folder: Path

    def amend(self, result: Result) -> Result:
        """Add what the manifest declares and the target printed, before the result is stored."""
        target, files = self._target(result), self._files(result)
        stdout = read_log(files.stdout)
        details = {
            "model": target.model or result.model,
            "revision": target.revision,
            "stdout_chars": len(stdout),
            "stderr_chars": len(read_log(files.stderr)),
            "output_sha256": hashlib.sha256(stdout.encode()).hexdigest(),
        }
        if target.command and not result.usage.calls:
            printed = read_printed(stdout)
            facts = _printed_facts(target, printed, details)
            result = evolve(result, usage=_printed_usage(result, printed), model=target.model)
        else:
            facts = _metered_facts(target, result, details)
        result = facts.added_to(result)

        kept = result.evaluation.details.get(ARTIFACT_DIRECTORY)
        if kept and Path(kept).is_dir():
            write_atomically(Path(kept, "result.json"), dumps(self.row(result), indent=True))
        return result

    def row(self, result: Result) -> Json:
        """An amended result, with the fields that superqode's reports have."""
        target, details = self._target(result), result.evaluation.details
        facts = TargetFacts.of(result)
        row = {
            "target": target.name,
            "task_id": result.benchmark_id,
            "repetition": result.repetition,
            "status": _status(result),
            "quality_status": "ungraded" if _status(result) == "skipped" else "graded",
            **(facts.to_json() if facts else {}),
            "revision_provenance": "declared in the manifest" if target.revision else None,
            "usage_complete": _cost(result) is not None,
            "checks": details.get("checks", []),
            "grader_unchanged": details.get("grader_unchanged"),
            "returncode": result.exit_code,
            "duration_seconds": result.seconds.get("run"),
            "grading_seconds": result.seconds.get("grade"),
            "command_sha256": _sha256(target.command or [target.backend, _public(target.options)]),
            **self._of_the_task(result),
            "workspace_isolated": True,
            "attempt_directory": str(self._files(result).path),
        }
        reason = result.failure.message if result.failure else result.evaluation.reason
        if reason:
            row["reason"] = reason
        if ARTIFACT_DIRECTORY in details:
            row["artifact_directory"] = details[ARTIFACT_DIRECTORY]
        return row

    def _target(self, result: Result) -> Target:
        return next(each for each in self.manifest.targets if each.name == result.arm)

    def _of_the_task(self, result: Result) -> Json:
        for task in self.manifest.tasks:
            if task.id == result.benchmark_id:
                return {
                    "task_sha256": _task_sha256(task),
                    "source_sha256": self.seed_hashes[task.cwd],
                    "source_workspace": str(task.cwd),
                }
        score = result.evaluation.score
        return {
            "task_sha256": result.task_sha256,  # it covers the task's files too
            "source_sha256": None,
            "source_workspace": None,
            "grader": result.metadata.get("grader"),
            "score": score.value if score else None,
        }

    def _files(self, result: Result) -> AttemptFolder:
        return AttemptFolder(self.folder / (result.attempt_dir or ""))


def totals(rows: Sequence[Json]) -> Json:
    """One target's figures, from its rows. Those that cannot be known are None."""
    judged = [row for row in rows if row["status"] != "skipped"]
    decided = [row for row in judged if row["status"] != "scored"]
    passed = [row for row in rows if row["status"] == "passed"]
    observed_cost = sum(row.get("cost_usd") or 0 for row in rows)
    unknown_costs = sum(not row["usage_complete"] for row in rows)
    total_cost = cost_per_solved = None
    if rows and not unknown_costs:
        total_cost = observed_cost
        if passed:
            cost_per_solved = total_cost / len(passed)
    durations = (row["duration_seconds"] for row in judged)
    seconds = sorted(each for each in durations if each is not None)
    return {
        "attempts": len(rows),
        "skipped": len(rows) - len(judged),
        "ungraded": sum(row["quality_status"] == "ungraded" for row in rows),
        "passed_attempts": len(passed),
        "solved": len({row["task_id"] for row in passed}),
        "solved_trials": len(passed),
        "success_rate": len(passed) / len(decided) if decided else None,
        "unknown_cost_attempts": unknown_costs,
        "observed_cost_usd": observed_cost,
        "total_cost_usd": total_cost,
        "cost_per_solved_task": cost_per_solved,
        "median_seconds": median(seconds) if seconds else None,
        "p95_seconds": seconds[math.ceil(0.95 * len(seconds)) - 1] if seconds else None,
    }


def _cost(result: Result) -> float | None:
    """Of the agent's calls and its miner's own."""
    return result.total_usage.cost


def _metered_facts(target: Target, result: Result, details: Json) -> TargetFacts:
    usage = {
        "cost_usd": _cost(result),
        "total_tokens": result.total_usage.total_tokens,
        "cost_provenance": "metered at the proxy",
    }
    return TargetFacts(
        provider=target.provider,
        # The proxy sends every call to the arm's model.
        configuration_verified=bool(result.model) or not target.model,
        details=details | usage,
    )


def _printed_facts(target: Target, printed: Printed, details: Json) -> TargetFacts:
    usage: Json = {
        "cost_usd": printed.cost,
        "total_tokens": printed.tokens,
        "cost_provenance": "unreported" if printed.cost is None else "the target's estimate",
    }
    if printed.context_metrics:
        usage["context_metrics"] = printed.context_metrics
    all_as_declared = all(
        each == (target.provider, target.model) for each in printed.configurations
    )
    return TargetFacts(
        provider=target.provider,
        configuration_verified=bool(printed.configurations) and all_as_declared,
        self_reported=True,
        details=details | usage,
    )


def _printed_usage(result: Result, printed: Printed) -> Usage:
    # A target that failed may have spent more than it lived to print.
    ended_early = result.failure is not None and result.failure.phase in ("prepare", "run")
    is_complete = printed.complete and not ended_early and not stdout_was_cut(result)
    return evolve(
        Usage.unknown(calls=0),
        cost=printed.cost if is_complete else None,
        known_cost=printed.cost or 0.0,
        known_tokens=printed.tokens or 0,
    )


def _public(given: Json) -> Json:
    """A quick hash would give a short secret away."""
    secret = {option.name for option in options.ALL if option.passes_secrets}
    return {name: value for name, value in given.items() if name not in secret}


def _status(result: Result) -> str:
    if result.solved is None:
        return "scored" if is_scored(result) else "skipped"
    if result.solved:
        return "passed"
    return "timeout" if result.status == "timeout" else "failed"


def _task_sha256(task: ManifestTask) -> str:
    """Of what is asked and how it is judged. `source_sha256` stands for the files."""
    return _sha256(
        {
            "prompt": task.prompt,
            "checks": task.checks,
            "expected_text": task.expected_text,
            "protected_paths": task.protected_paths,
            "timeout_seconds": task.timeout_seconds,
        }
    )


def _sha256(value: object) -> str:
    """Earlier reports hold these hashes, so the JSON stays the standard library's."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
