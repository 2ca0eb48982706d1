"""What can be known to be wrong with a manifest without starting anything."""

from __future__ import annotations

import fnmatch
import shutil
from collections.abc import Iterator
from pathlib import PurePosixPath

from attrs import evolve

from soma_bench import Settings, options
from soma_bench_command import LONGEST_ARGUMENT
from soma_bench_manifests._entries import ManifestTask, Target
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._placement import Placement
from soma_bench_manifests._seeds import LEFT_OUT


def with_programs_located(manifest: Manifest) -> Manifest:
    """`./wrapper` names a file of each task if they have one, else one beside the manifest."""
    targets = tuple(_with_program_located(target, manifest) for target in manifest.targets)
    return evolve(manifest, targets=targets)


def is_available(target: Target, manifest: Manifest, placement: Placement) -> bool | None:
    """Whether a target's program can be run. None if only the sandbox could tell."""
    if not target.command:
        return None
    if _every_task_finds(target.command[0], manifest):
        return True
    return False if placement.on_host(target) else None


def blockers(manifest: Manifest, placement: Placement) -> Iterator[str]:
    """Each reason why the manifest cannot run, in a sentence."""
    for target in manifest.targets:
        if is_available(target, manifest, placement) is False:
            yield f"Target {target.name}: {target.command[0]} is missing or not executable."
        for mount in target.mounts:
            if not mount.source.exists():
                yield f"Target {target.name}: the mount {mount.source} does not exist."
    for task in manifest.tasks:
        for fault in _task_faults(task, manifest, placement):
            yield f"Task {task.id}: {fault}"


def unlike_models(manifest: Manifest, settings: Settings) -> str | None:
    """The targets' models in words if they differ, else their providers if those do."""
    usual = settings[options.MODEL]
    if settings.origin(options.MODEL) != options.MODEL.flag:
        usual = manifest.defaults.model or usual
    models = {target.model or usual for target in manifest.targets}
    providers = {target.provider for target in manifest.targets}
    for named in (models - {None}, providers - {None}):
        if len(named) > 1:
            return " and ".join(sorted(map(repr, named)))
    return None


def _with_program_located(target: Target, manifest: Manifest) -> Target:
    if not target.command or "/" not in target.command[0]:
        return target
    program, *arguments = target.command
    beside = manifest.folder / program
    if _every_task_finds(program, manifest) or not beside.is_file():
        return target
    return evolve(target, command=(str(beside), *arguments))


def _task_faults(task: ManifestTask, manifest: Manifest, placement: Placement) -> Iterator[str]:
    if not task.cwd.is_dir():
        yield f"its workspace {task.cwd} is not a folder. `cwd` is relative to the manifest."
        return
    # A wrapper expects the prompt itself, and not the name of a file that holds it.
    is_too_long = len(task.prompt.encode(errors="replace")) > LONGEST_ARGUMENT
    if is_too_long and any(target.command for target in manifest.targets):
        yield "the prompt is over 128 KiB, too long for an argument. Put it in a file of the task."
    if any(placement.on_host(target) for target in manifest.targets):
        for program, *_ in task.checks:
            # A program in the workspace may be the target's to build.
            is_in_workspace = "/" in program and not program.startswith("/")
            if not is_in_workspace and not shutil.which(program):
                yield f"the check's program {program} is missing or not executable."
    for name in task.protected_paths:
        parts = PurePosixPath(name).parts
        if name.startswith("/") or ".." in parts or not (task.cwd / name).exists():
            yield f"the protected path {name} is not in its workspace."
        elif any(fnmatch.filter(parts, pattern) for pattern in LEFT_OUT):
            yield f"the protected path {name} is among the files left out of each copy."


def _every_task_finds(program: str, manifest: Manifest) -> bool:
    if "/" not in program:
        return shutil.which(program) is not None
    if not manifest.tasks:
        return program.startswith("/") and shutil.which(program) is not None
    return all(shutil.which(task.cwd / program) for task in manifest.tasks)
