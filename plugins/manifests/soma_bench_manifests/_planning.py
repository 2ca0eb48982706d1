"""A manifest as a plan for the runner that `run` uses."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from soma_bench import Environment, Grading, Plan, Registry, Settings, Task, UsageError, terminal
from soma_bench_manifests import _grading
from soma_bench_manifests._arms import ArmMaker
from soma_bench_manifests._entries import ManifestTask
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._placement import Placement
from soma_bench_manifests._seeds import LEFT_OUT


def plan_of(
    manifest: Manifest,
    placement: Placement,
    copies: Mapping[Path, Path],
    registry: Registry,
    settings: Settings,
) -> Plan:
    """Every attempt of a manifest. `copies` has the folder to start from, by each task's own."""
    arms = ArmMaker(manifest, placement, registry, settings, terminal.warn).arms()
    if manifest.source is None:
        tasks = [_task(task, copies[task.cwd], placement) for task in manifest.tasks]
        return Plan.of(registry, settings, tasks=tasks, arms=arms)
    try:
        return Plan.of(registry, settings, arms=arms)
    except UsageError as error:
        raise UsageError(str(error), where=f"{manifest.path}: tasks") from None


def _task(task: ManifestTask, files: Path, placement: Placement) -> Task:
    """Stored runs hold its hash, so nothing here may change its form."""
    environment = Environment(
        image=task.image, files=files, exclude=LEFT_OUT, inherit_env=placement.inherits_environment
    )
    data = {
        "checks": [list(check) for check in task.checks],
        "protected_paths": list(task.protected_paths),
        _grading.EXPECTED_TEXT: task.expected_text,
    }
    return Task(
        instance_id=task.id,
        prompt=task.prompt,
        environment=environment,
        grading=Grading(grader=_grading.GRADER, data=data, timeout=task.timeout_seconds),
        timeout=task.timeout_seconds,
    )
