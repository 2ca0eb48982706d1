"""Refusing a mount that would show an agent a key, an answer or another attempt's work."""

from __future__ import annotations

import mmap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from soma_bench import archives, options
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import UploadsFolders, is_local
from soma_bench._model.option import Role
from soma_bench._model.sandbox import Mount
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm, Task
from soma_bench._registry import Registry
from soma_bench.host import cache_dir, data_dir
from soma_bench.variables import model_keys


def check_mounts(
    registry: Registry, settings: Settings, arm: Arm, tasks: Sequence[Task], folder: Path
) -> None:
    """Check `--agent-mount`, and what the arm's backend mounts or uploads.

    `folder` is the run's.
    """
    settings = settings.replace(**arm.options)
    backend = registry.backends[arm.backend]
    own = [each for each in backend.options if each.role is Role.MOUNT]
    for option in (options.AGENT_MOUNT, *own):
        for text in settings[option]:
            mount = Mount.parse(text, option.flag)
            for path, what in _exposed(mount.source, settings, tasks, folder):
                raise UsageError(
                    f"The mount {mount.source} would show the agent {path}, {what}. "
                    "Mount only the agent's own files."
                )
            if option is options.AGENT_MOUNT:
                _check_source(mount, settings[options.TASKS])
                _check_target(mount, tasks, is_local(registry.sandboxes.chosen(settings)))
    if isinstance(backend, UploadsFolders):
        for source in backend.uploads(settings):
            for path, what in _exposed(source.resolve(), settings, tasks, folder):
                raise UsageError(
                    f"Uploading {source} would show the agent {path}, {what}. "
                    "Give the agent a folder of its own."
                )


def _exposed(
    source: Path, settings: Settings, tasks: Sequence[Task], folder: Path
) -> Iterator[tuple[Path, str]]:
    for path, what in (
        (Path(".env"), "your settings and keys"),
        (settings[options.TASKS], "the tasks with their tests and solutions"),
        (cache_dir(settings), "the cache, which holds tasks with their solutions"),
        (data_dir(settings), "the data folder, which holds tasks with their solutions"),
    ):
        if path and path.exists() and path.resolve().is_relative_to(source):
            yield path, what
    for path, what in _closed_folders(tasks, folder):
        if path.resolve().is_relative_to(source) or source.is_relative_to(path.resolve()):
            yield path, what
    keys = [key.encode(errors="replace") for key in model_keys(settings)]
    for path in archives.walk(source):
        if _holds_any(path, keys):
            yield path, "which holds your real key"


def _closed_folders(tasks: Sequence[Task], folder: Path) -> Iterator[tuple[Path, str]]:
    yield folder, "the run's own results"
    for task in tasks:
        if task.grading.files:
            yield task.grading.files, f"the hidden tests of {task.instance_id}"
        if task.gold_setup and task.gold_setup.files:
            yield task.gold_setup.files, f"the solution of {task.instance_id}"


def _holds_any(path: Path, keys: Collection[bytes]) -> bool:
    if not keys or not path.is_file() or not path.stat().st_size:
        return False
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return any(content.find(key) >= 0 for key in keys)
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}", where=path) from None


def _check_source(mount: Mount, tasks_folder: Path | None) -> None:
    """Only its source knows which of a task's files give the answer away."""
    if tasks_folder and mount.source.is_relative_to(tasks_folder.resolve()):
        raise UsageError(
            f"The mount {mount.source} lies in {tasks_folder}, among the tasks' hidden tests and "
            "solutions. Keep the agent's files outside that folder."
        )


def _check_target(mount: Mount, tasks: Sequence[Task], is_on_host: bool) -> None:
    if is_on_host and Path(mount.target).resolve() == mount.source:
        return
    target = PurePosixPath(mount.target)
    for workdir in filter(None, {task.environment.workdir for task in tasks}):
        is_inside = target.is_relative_to(workdir) and workdir != "/"
        if PurePosixPath(workdir).is_relative_to(target) or (is_inside and is_on_host):
            raise UsageError(
                f"The mount's target {target} is in the way of the repository at {workdir}. "
                "Choose a target outside it."
            )
