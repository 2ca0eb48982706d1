"""`soma-bench compare`."""

from __future__ import annotations

import json
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import ExitCode, Plan, Registry, Run, Settings, UsageError, execute, options
from soma_bench.files import folder_sha256, safe_name, write_atomically
from soma_bench.host import data_dir
from soma_bench.redaction import Redactor
from soma_bench_compare import _output, _text
from soma_bench_compare._options import AGAINST, PRODUCT_TRIAL
from soma_bench_compare._scorecard import build
from soma_bench_compare._sides import gather
from soma_bench_manifests import _options, planning, preflight
from soma_bench_manifests.reading import Manifest, read_manifest
from soma_bench_manifests.rows import Rows, totals
from soma_bench_manifests.seeds import stage

_CLAIM = (
    "A comparative claim needs comparison_ready, held-out tasks and several repetitions. "
    "Costs that a target prints are its own estimate, not a bill."
)


def compare_command(registry: Registry, given: Settings) -> int:
    manifest = read_manifest(given[_options.MANIFEST] or Path())
    located = tuple(preflight.with_program_located(each, manifest) for each in manifest.targets)
    manifest = evolve(manifest, targets=located)
    for warning in manifest.warnings:
        _say(f"Warning: {warning}")
    settings = given.replace(
        targets_sandbox=given[_options.SANDBOX],
        repetitions=given[_options.REPETITIONS],
        output_dir=given[_options.RUN_DIR] or _new_folder(manifest, given),
    )
    # The run's own sandbox is the one that fetches images ahead.
    used = [planning.sandbox_of(target, settings) for target in manifest.targets]
    settings = settings.replace(sandbox=next((name for name in used if name != "local"), "local"))
    _check_flags(manifest, settings)
    if (unlike := _unlike_models(manifest, settings)) and not settings[PRODUCT_TRIAL]:
        _say(f"Warning: the targets name {unlike}. If you mean that, add --product-trial.")
    blockers = list(preflight.blockers(manifest, settings))
    if settings[options.DRY_RUN]:
        blockers = blockers or _plan_faults(manifest, registry, settings)
        planned = _preflight(manifest, blockers, settings)
        _emit(Redactor.of(registry, settings).value(planned), settings)
        return ExitCode.INCOMPLETE if blockers else ExitCode.OK
    if blockers:
        raise UsageError("\n  ".join([f"{manifest.path} cannot run:", *blockers]))
    return _run(manifest, registry, settings)


def _run(manifest: Manifest, registry: Registry, settings: Settings) -> int:
    output = settings[_options.OUTPUT]
    for folder in filter(None, [settings[_options.ARTIFACTS], output and output.parent]):
        _make_writable(folder)
    with tempfile.TemporaryDirectory(prefix="soma-bench-seeds-") as temporary:
        seeds = dict.fromkeys(task.cwd for task in manifest.tasks)
        copies = {seed: Path(temporary, str(n)) for n, seed in enumerate(seeds)}
        for seed, copy in copies.items():
            stage(seed, copy)
        plan = _plan(manifest, copies, registry, settings)
        hashes = {seed: folder_sha256(copy) for seed, copy in copies.items()}
        rows = Rows(manifest, {task.id: hashes[task.cwd] for task in manifest.tasks}, plan.folder)
        _say(_where_targets_run(manifest, settings))
        run = execute(registry, plan, amend=rows.amend)
    if run.halted:
        _say(f"The run stopped early: {run.halted}")
    if run.results:
        _report(run, plan, rows, settings)
    return run.exit_code


def _report(run: Run, plan: Plan, rows: Rows, settings: Settings) -> None:
    sides = gather([run])
    card = build(sides, settings)
    stored = {result.key: result for result in run.results}
    results = [rows.row(stored[each.key]) for each in plan.attempts if each.key in stored]
    targets = {
        target.name: totals([row for row in results if row["target"] == target.name])
        for target in rows.manifest.targets
    }
    scorecard = card.to_json() | {"targets": targets, "comparison_claim": _CLAIM}
    where = {"run_directory": str(run.folder), "platform": platform.platform()}
    _emit({"results": results, "scorecard": scorecard, **where}, settings)
    _text.show(card, sys.stderr)
    _output.say_where(_output.save(sides, card, run.folder, settings), sys.stderr)


def _plan(
    manifest: Manifest, copies: dict[Path, Path], registry: Registry, settings: Settings
) -> Plan:
    inherit = planning.inherits_environment(manifest, settings)
    tasks = [
        planning.task_of(task, copies.get(task.cwd, task.cwd), inherit_env=inherit)
        for task in manifest.tasks
    ]
    arms = planning.arms_of(manifest, registry, settings)
    return Plan.of(registry, settings, tasks=tasks, arms=arms)


def _plan_faults(manifest: Manifest, registry: Registry, settings: Settings) -> list[str]:
    try:
        _plan(manifest, {}, registry, settings).describe(registry)
    except UsageError as error:
        return [str(error)]
    return []


def _preflight(manifest: Manifest, blockers: list[str], settings: Settings) -> dict[str, Any]:
    repetitions = settings[options.REPETITIONS]
    declared = ("name", "command", "backend", "miner", "provider", "model", "revision")
    trial = settings[PRODUCT_TRIAL] or _unlike_models(manifest, settings)
    return {
        "kind": "comparison_preflight",
        "comparison_kind": "product_trial" if trial else "matched_model",
        "ready": not blockers,
        "blockers": blockers,
        "targets": [
            {key: getattr(target, key) for key in declared}
            | {"executable_available": preflight.is_available(target, manifest, settings)}
            for target in manifest.targets
        ],
        "task_ids": [task.id for task in manifest.tasks],
        "repetitions": repetitions,
        "planned_attempts": len(manifest.tasks) * len(manifest.targets) * repetitions,
        "isolation": _where_targets_run(manifest, settings),
        "account_access": "not checked",
        "live_certification": False,
    }


def _unlike_models(manifest: Manifest, settings: Settings) -> str:
    """The models, else the providers, in words if they differ."""
    models = {target.model or settings[options.MODEL] for target in manifest.targets}
    providers = {target.provider for target in manifest.targets}
    for named in (models - {None}, providers - {None}):
        if len(named) > 1:
            return " and ".join(sorted(map(repr, named)))
    return ""


def _where_targets_run(manifest: Manifest, settings: Settings) -> str:
    hosted = [target.name for target in manifest.targets if planning.on_host(target, settings)]
    others = [target.name for target in manifest.targets if target.name not in hosted]
    lines = []
    if others:
        lines.append(f"{_named(others, hosted)} run in {settings[options.SANDBOX]} sandboxes.")
    if hosted:
        inherits = planning.inherits_environment(manifest, settings)
        lines += [
            f"{_named(hosted, others)} run on this host"
            f"{' with your whole environment, keys included' * inherits}.",
            "A copied workspace is no security boundary; --sandbox docker gives one.",
        ]
    return " ".join(lines)


def _named(targets: list[str], others: list[str]) -> str:
    return f"Some targets ({', '.join(targets)})" if others else "Targets"


def _check_flags(manifest: Manifest, settings: Settings) -> None:
    """Before anything is spent."""
    for option in (_options.ARTIFACTS, _options.RUN_DIR):
        if (path := settings[option]) and (task := preflight.seed_holding(path, manifest)):
            raise UsageError(
                f"{option.flag} {path} is inside the folder of the task {task.id}, where later "
                "attempts would see it. Name a place outside every task's folder."
            )
    output = settings[_options.OUTPUT]
    if output and (output.is_dir() or output.resolve() == manifest.path.resolve()):
        raise UsageError(
            f"--output {output} is a folder or the manifest itself. Name another file."
        )
    earlier = output.read_bytes() if output and output.is_file() else b""
    if earlier.strip() and not re.search(b'"(scorecard|comparison_preflight)"', earlier):
        raise UsageError(f"--output {output} is a file of yours, and no report. Name another.")
    names = [target.name for target in manifest.targets]
    if settings[AGAINST] not in (None, *names):
        raise UsageError(f"--against names no target. The targets are: {', '.join(names)}.")


def _new_folder(manifest: Manifest, settings: Settings) -> Path:
    """New each time, since a target can change in ways that no hash of ours would show."""
    name = f"{safe_name(manifest.path.stem)}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    folder = Path("outputs", name).absolute()
    if preflight.seed_holding(folder, manifest):
        return data_dir(settings) / "comparisons" / name
    return folder


def _make_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"{folder} cannot be written to: {error.strerror}.") from None


def _emit(report: dict[str, Any], settings: Settings) -> None:
    text = json.dumps(report, indent=2) + "\n"  # in ASCII, which suits any terminal
    if output := settings[_options.OUTPUT]:
        _make_writable(output.parent)
        write_atomically(output, text.encode())
    print(text, end="", flush=True)


def _say(line: str) -> None:
    print(line, file=sys.stderr)
