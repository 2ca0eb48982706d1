"""What can be known to be wrong with a manifest without starting anything."""

from __future__ import annotations

import fnmatch
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from attrs import evolve

from soma_bench import Settings
from soma_bench_manifests.planning import on_host
from soma_bench_manifests.reading import Manifest, ManifestTask, Target
from soma_bench_manifests.seeds import LEFT_OUT

_LONGEST_ARGUMENT = 128 * 1024 - 1  # Linux's limit, less the closing NUL


def with_program_located(target: Target, manifest: Manifest) -> Target:
    """`./wrapper` names a file of each task if they have one, else one beside the manifest."""
    if not target.command or "/" not in (program := target.command[0]):
        return target
    beside = manifest.path.resolve().parent / program
    if _in_every_task(program, manifest) or not beside.is_file():
        return target
    return evolve(target, command=(str(beside), *target.command[1:]))


def is_available(target: Target, manifest: Manifest, settings: Settings) -> bool | None:
    """None if only the sandbox could tell."""
    if not target.command:
        return None
    program = target.command[0]
    found = _in_every_task(program, manifest)
    return found if found or on_host(target, settings) else None


def blockers(manifest: Manifest, settings: Settings) -> Iterator[str]:
    checks_on_host = any(on_host(target, settings) for target in manifest.targets)
    for target in manifest.targets:
        if is_available(target, manifest, settings) is False:
            yield f"Target {target.name}: {target.command[0]} is missing or not executable."
        for mount in target.mounts:
            if not mount.exists():
                yield f"Target {target.name}: the mount {mount} does not exist."
    for task in manifest.tasks:
        for fault in _task_faults(task, manifest, checks_on_host):
            yield f"Task {task.id}: {fault}"


def seed_holding(path: Path, manifest: Manifest) -> ManifestTask | None:
    return next((task for task in manifest.tasks if path.resolve().is_relative_to(task.cwd)), None)


def _task_faults(task: ManifestTask, manifest: Manifest, checks_on_host: bool) -> Iterator[str]:
    if not task.cwd.is_dir():
        yield f"its workspace {task.cwd} is not a folder. `cwd` is relative to the manifest."
        return
    too_long = len(task.prompt.encode(errors="replace")) > _LONGEST_ARGUMENT
    if too_long and any(target.command for target in manifest.targets):
        yield "the prompt is over 128 KiB, too long for an argument. Put it in a file of the task."
    for check in task.checks:
        # A program in the workspace may be the target's to build.
        ours = checks_on_host and ("/" not in check[0] or check[0].startswith("/"))
        if ours and not shutil.which(check[0]):
            yield f"the check's program {check[0]} is missing or not executable."
    for name in task.protected_paths:
        parts = PurePosixPath(name).parts
        if name.startswith("/") or ".." in parts or not (task.cwd / name).exists():
            yield f"the protected path {name} is not in its workspace."
        elif any(fnmatch.filter(parts, pattern) for pattern in LEFT_OUT):
            yield f"the protected path {name} is among the files left out of each copy."


def _in_every_task(program: str, manifest: Manifest) -> bool:
    if "/" not in program:
        return shutil.which(program) is not None
    return all(shutil.which(task.cwd / program) for task in manifest.tasks)
