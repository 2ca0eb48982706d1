"""A manifest's targets as arms and its tasks as tasks, for the runner that `run` uses."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import Any

from soma_bench import (
    Arm,
    Environment,
    Grading,
    Option,
    Registry,
    Settings,
    Task,
    UsageError,
    options,
)
from soma_bench.files import Problems
from soma_bench_manifests.agent import scripts_in
from soma_bench_manifests.reading import Manifest, ManifestTask, Target
from soma_bench_manifests.seeds import LEFT_OUT

CHOSEN_SANDBOX = Option[str | None](
    "targets_sandbox", str, None, "What --sandbox gave, if anything."
)
_PER_TARGET: options.Group = (
    options.BASE_URL,
    options.PROVIDER,
    options.EFFORT,
    options.EXTRA_BODY,
    options.CONTEXT_WINDOW,
    options.PRICES,
    options.PROTECT,
    options.ON_MINER_ERROR,
    options.MAX_CALLS,
    options.MAX_TOKENS,
    options.MAX_ATTEMPT_COST,
)


def sandbox_of(target: Target, settings: Settings) -> str:
    """A wrapper is the user's own program and needs their machine. A backend runs a model's."""
    return settings[CHOSEN_SANDBOX] or ("local" if target.command else "docker")


def on_host(target: Target, settings: Settings) -> bool:
    return sandbox_of(target, settings) == "local"


def inherits_environment(manifest: Manifest, settings: Settings) -> bool:
    return any(target.command and on_host(target, settings) for target in manifest.targets)


def task_of(task: ManifestTask, files: Path, *, inherit_env: bool) -> Task:
    data = {
        "checks": [list(check) for check in task.checks],
        "protected_paths": list(task.protected_paths),
        "expected_text": task.expected_text,
    }
    return Task(
        instance_id=task.id,
        prompt=task.prompt,
        environment=Environment(
            image=task.image, files=files, exclude=LEFT_OUT, inherit_env=inherit_env
        ),
        grading=Grading(grader="manifest", data=data, timeout=task.timeout_seconds),
        timeout=task.timeout_seconds,
    )


def arms_of(manifest: Manifest, registry: Registry, settings: Settings) -> list[Arm]:
    problems, arms = Problems(), []
    for target in manifest.targets:
        try:
            arms.append(_arm(target, registry, settings))
        except UsageError as error:
            problems.add(f"{manifest.path}: the target {target.name!r}", str(error))
    problems.raise_if_any()
    return arms


def _arm(target: Target, registry: Registry, settings: Settings) -> Arm:
    backend = target.backend or "target"
    own = _own_options(target, backend, registry) | {"sandbox": sandbox_of(target, settings)}
    if target.command:
        # A container has no network, so there the proxy is a target's only way to its model.
        has_endpoint = settings[options.API_KEY] or settings[options.KEYLESS]
        metered = target.miner or (has_endpoint and not on_host(target, settings))
        mounts = [] if on_host(target, settings) else [*scripts_in(target.command), *target.mounts]
        own |= {
            "model": target.model if metered else "",
            "target_command": list(target.command),
            "target_mounts": list(dict.fromkeys(map(str, mounts))),
            "target_revision": target.revision,
        }
    elif target.model:
        own["model"] = target.model
    return Arm(target.name, backend, registry.miner(target.miner) if target.miner else None, own)


def _own_options(target: Target, backend: str, registry: Registry) -> dict[str, Any]:
    offered = [*_PER_TARGET, *registry.backends[backend].options]
    offered += [option for each in registry.compressors for option in each.options]
    known = {option.name: option for option in offered if not option.secret}
    for name, value in target.options.items():
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(sorted(known))}."
            raise UsageError(f"it has no option {name!r}. {hint}")
        if value is not None:
            known[name].parse(value, f"options.{name}")
    return dict(target.options)
