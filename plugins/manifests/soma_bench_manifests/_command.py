"""`soma-bench compare`: check a manifest, run it as an ordinary run, and print the report."""

from __future__ import annotations

import contextlib
import platform
import sys
from pathlib import Path
from typing import Any

from attrs import fields_dict

from soma_bench import (
    ExitCode,
    Plan,
    PlanDescription,
    Registry,
    Run,
    Settings,
    UsageError,
    dry_run,
    execute,
    options,
    terminal,
)
from soma_bench.files import folder_sha256
from soma_bench.redaction import Redactor
from soma_bench_compare import AGAINST, PRODUCT_TRIAL, REQUIRE, Report
from soma_bench_manifests import _destinations, _options, _preflight
from soma_bench_manifests._arm_values import keys_of_arms
from soma_bench_manifests._entries import Target
from soma_bench_manifests._manifest import Manifest, read_manifest
from soma_bench_manifests._placement import Placement
from soma_bench_manifests._planning import plan_of
from soma_bench_manifests._rows import Rows, totals
from soma_bench_manifests._seeds import staged
from soma_bench_manifests._source import with_source

_LEFT_OUT = fields_dict(PlanDescription).keys() - {"arms", "graders", "skipped_tasks", "output_dir"}
_CLAIM = (
    "A comparative claim needs comparison_ready, held-out tasks and several repetitions. "
    "Costs that a target prints are its own estimate, not a bill."
)


def compare_command(registry: Registry, given: Settings) -> int:
    """The whole command. Returns the exit code."""
    path = given[_options.MANIFEST]
    assert path, "the option is required"
    manifest = _preflight.with_programs_located(read_manifest(path, given[_options.BACKEND]))
    for warning in manifest.warnings:
        terminal.warn(warning)
    given = with_source(manifest, registry, given)
    placement = Placement.of(manifest, registry, given)
    folder = given[_options.RUN_DIR] or _destinations.default_run_folder(manifest, given)
    settings = given.override(
        {
            options.SANDBOX: placement.runs_own_sandbox,
            options.REPETITIONS: _repetitions(manifest, given),
            options.OUTPUT_DIR: folder,
            options.KEYS_OF_ARMS: keys_of_arms(manifest, given),
        }
    )
    _check_flags(manifest, registry, settings)

    blockers = list(_preflight.blockers(manifest, placement))
    if settings[options.DRY_RUN]:
        return _dry_run(manifest, placement, blockers, registry, settings)
    if blockers:
        raise UsageError("\n  ".join([f"{manifest.path} cannot run:", *blockers]))
    return _run(manifest, placement, registry, settings)


def _repetitions(manifest: Manifest, flags: Settings) -> int:
    option = _options.REPETITIONS
    if manifest.repetitions is None or flags.origin(option):
        return flags[option]
    return option.parse(manifest.repetitions, f"{manifest.path}: repetitions")


def _check_flags(manifest: Manifest, registry: Registry, settings: Settings) -> None:
    """Some are first needed when the run is over, which is too late to find a bad one."""
    _destinations.check(manifest, settings)
    names = [target.name for target in manifest.targets]
    if settings[AGAINST] not in (None, *names):
        raise UsageError(f"{AGAINST.flag} names no target. The targets are: {', '.join(names)}.")
    for miner in registry.chosen_miners([], settings.override({options.MINER_ENV: None})):
        raise UsageError(f"{miner.origin} would add an arm. Add it to {manifest.path} instead.")
    unlike = _preflight.unlike_models(manifest, settings)
    if (
        unlike
        and all(target.command for target in manifest.targets)
        and not settings[PRODUCT_TRIAL]
    ):
        terminal.warn(f"the targets name {unlike}. If you mean that, add {PRODUCT_TRIAL.flag}.")


def _run(manifest: Manifest, placement: Placement, registry: Registry, settings: Settings) -> int:
    _destinations.prepare(settings)
    with staged(task.cwd for task in manifest.tasks) as copies:
        plan = plan_of(manifest, placement, copies, registry, settings)
        hashes = {seed: folder_sha256(copy) for seed, copy in copies.items()}
        rows = Rows(manifest, hashes, plan.folder)
        terminal.say(placement.in_words())
        run = execute(registry, plan, amend=rows.amend)
    if run.halted:
        terminal.say(f"The run stopped early: {run.halted}")
    if not run.results:
        return ExitCode.UNMET if settings[REQUIRE] else run.exit_code
    report = Report.of([run], registry, settings, plan=plan)
    _destinations.emit(_run_json(run, plan, rows, report), settings)
    report.show(sys.stderr)
    print(f"\nReport: {report.save(run.folder)}", file=sys.stderr)
    return max(run.exit_code, report.exit_code)


def _run_json(run: Run, plan: Plan, rows: Rows, report: Report) -> dict[str, Any]:
    # In the plan's order, since attempts that run at once are stored as they end.
    stored = {result.key: result for result in run.results}
    results = [rows.row(stored[each.key]) for each in plan.attempts if each.key in stored]
    targets = {
        target.name: totals([row for row in results if row["target"] == target.name])
        for target in rows.manifest.targets
    }
    return {
        "results": results,
        "scorecard": report.scorecard.to_json() | {"targets": targets, "comparison_claim": _CLAIM},
        "run_directory": str(run.folder),
        "platform": platform.platform(),
    }


def _dry_run(
    manifest: Manifest,
    placement: Placement,
    blockers: list[str],
    registry: Registry,
    settings: Settings,
) -> int:
    task_ids = [task.id for task in manifest.tasks]
    outlook: dict[str, Any] = {"remaining_count": None, "estimated_cost": None}
    if not blockers:
        try:
            with _seeds_to_compare(manifest, settings) as seeds:
                answer = dry_run(registry, plan_of(manifest, placement, seeds, registry, settings))
            task_ids = list(answer["tasks"])
            outlook = {name: value for name, value in answer.items() if name not in _LEFT_OUT}
            blockers = [cause for cause in (answer["refusal"], answer["halted"]) if cause]
        except UsageError as error:
            blockers = [str(error)]
    repetitions = settings[options.REPETITIONS]
    is_trial = settings[PRODUCT_TRIAL] or _preflight.unlike_models(manifest, settings)
    planned = {
        "kind": "comparison_preflight",
        "comparison_kind": "product_trial" if is_trial else "matched_model",
        "ready": not blockers,
        "blockers": blockers,
        "targets": [_target_json(target, manifest, placement) for target in manifest.targets],
        "task_ids": task_ids,
        "repetitions": repetitions,
        "planned_attempts": len(task_ids) * len(manifest.targets) * repetitions,
        **outlook,
        "isolation": placement.in_words(),
        "account_access": "not checked",
        "live_certification": False,
    }
    # A command may hold a secret.
    _destinations.emit(Redactor.of(registry, settings).value(planned), settings)
    return ExitCode.INCOMPLETE if blockers else ExitCode.OK


def _seeds_to_compare(
    manifest: Manifest, settings: Settings
) -> contextlib.AbstractContextManager[dict[Path, Path]]:
    """Stored tasks have the hashes of their copies, which differ where a seed has links."""
    seeds = [task.cwd for task in manifest.tasks]
    runs = (settings[options.OUTPUT_DIR], settings[options.ESTIMATE_FROM])
    if any(path and path.exists() for path in runs):
        return staged(seeds)
    return contextlib.nullcontext({seed: seed for seed in seeds})


def _target_json(target: Target, manifest: Manifest, placement: Placement) -> dict[str, Any]:
    return {
        "name": target.name,
        "command": target.command,
        "backend": target.backend,
        "miner": target.miner,
        "provider": target.provider,
        "model": target.model,
        "revision": target.revision,
        "executable_available": _preflight.is_available(target, manifest, placement),
    }
