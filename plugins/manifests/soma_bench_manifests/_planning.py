"""A manifest's targets as arms and its tasks as tasks, for the runner that `run` uses."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from soma_bench import (
    Arm,
    Environment,
    Grading,
    Option,
    Plan,
    Registry,
    Settings,
    Task,
    UsageError,
    options,
)
from soma_bench.files import Problems
from soma_bench_command import COMMAND, MOUNT
from soma_bench_manifests import _grading, _target_agent
from soma_bench_manifests._manifest import Manifest, ManifestTask, Target
from soma_bench_manifests._options import PER_TARGET, REVISION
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
    problems, arms = Problems(), []
    for target in manifest.targets:
        with problems.collecting(f"{manifest.path}: the target {target.name!r}"):
            arms.append(_arm(target, placement, registry, settings))
    problems.raise_if_any()
    tasks = [_task(task, copies[task.cwd], placement) for task in manifest.tasks]
    return Plan.of(registry, settings, tasks=tasks, arms=arms)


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


def _arm(target: Target, placement: Placement, registry: Registry, settings: Settings) -> Arm:
    values = _declared_values(target, registry)
    values[options.SANDBOX] = placement.providers[target.name].name
    if target.model:
        values[options.MODEL] = target.model
    if target.command:
        values |= _command_values(target, placement)
        # The runner would refuse the same, but could not say which target is at fault.
        _target_agent.agent_of(settings.override(values))
    return Arm(
        target.name,
        target.backend or _target_agent.BACKEND,
        registry.miner(target.miner) if target.miner else None,
        {option.name: value for option, value in values.items()},
        uses_model=_is_metered(target, placement, settings),
        origin=f"the target {target.name!r}",
    )


def _is_metered(target: Target, placement: Placement, settings: Settings) -> bool:
    """Whether its calls go through the proxy. Otherwise it has its own way to its model."""
    if target.backend or target.miner:
        return True
    # A container has no network, so there the proxy is a command's only way.
    has_endpoint = bool(settings[options.API_KEY] or settings[options.KEYLESS])
    return has_endpoint and not placement.on_host(target)


def _command_values(target: Target, placement: Placement) -> dict[Option[Any], Any]:
    mounts: list[Path] = []
    if not placement.on_host(target):
        mounts = [*_target_agent.scripts_in(target.command), *target.mounts]
    return {
        COMMAND: shlex.join(target.command),
        MOUNT: [str(path) for path in dict.fromkeys(mounts)],
        REVISION: target.revision,
    }


def _declared_values(target: Target, registry: Registry) -> dict[Option[Any], Any]:
    """The target's `options`, each checked now so that a fault names the target."""
    offered = list(PER_TARGET)
    if target.backend:
        offered += registry.backends[target.backend].options
    for compressor in registry.compressors:
        offered += compressor.options
    known = {option.name: option for option in offered if not option.secret}

    values = {}
    for name, value in target.options.items():
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(sorted(known))}."
            raise UsageError(f"it has no option {name!r}. {hint}")
        if value is not None:
            known[name].parse(value, f"options.{name}")
        values[known[name]] = value
    return values
