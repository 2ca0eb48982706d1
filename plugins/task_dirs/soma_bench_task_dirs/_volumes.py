"""A Compose service's `volumes`. None of them lets a container change a file of this machine."""

from __future__ import annotations

import posixpath
from pathlib import Path
from typing import Any

from attrs import Factory, frozen

from soma_bench import Copy
from soma_bench_task_dirs._forms import is_true
from soma_bench_task_dirs._task_folder import ANSWERS, TaskFolder

HARNESS_LOGS = "harness-logs"
"""Stands for a folder of the harness's own. It reads as the name of an empty volume."""
_TESTS = "/tests"


@frozen
class Volumes:
    """What they come to in the container."""

    folders: list[str] = Factory(list)
    named: list[str] = Factory(list)
    copies: list[Copy] = Factory(list)
    tmpfs: dict[str, str] = Factory(dict)


@frozen
class _Volume:
    kind: str
    source: str
    target: str
    is_read_only: bool = False
    tmpfs_options: str = ""


def read_volumes(entries: list[Any], compose: Path, folder: TaskFolder) -> Volumes:
    """One that lies outside the task's folder is added to the folder's needs."""
    found = Volumes()
    for volume in map(_volume, entries):
        if not volume.target.startswith("/"):
            folder.problems.add(compose, f"volumes: {volume.target!r} is not an absolute path")
        elif volume.kind == "tmpfs":
            found.tmpfs[volume.target] = volume.tmpfs_options
        elif volume.source.startswith(HARNESS_LOGS):
            found.folders.append(volume.target)
        elif volume.kind == "volume":
            found.named.append(volume.target)
        elif (source := folder.inside(compose.parent, volume.source)) is None:
            folder.needs.append(f"{volume.source} of this machine as a volume")
        elif not source.exists() or _is_the_tests(source, volume.target):
            found.folders.append(volume.target)  # the tests are put there after the agent
        else:
            # The tests must be copied to their folder later, so nothing there can be mounted.
            is_mount = volume.is_read_only and not f"{volume.target}/".startswith(f"{_TESTS}/")
            copy = Copy(
                source=source.relative_to(folder.path).as_posix(),
                target=volume.target,
                kind="read_only" if is_mount else "volume",
                without=ANSWERS if source == folder.path else (),
            )
            found.copies.append(copy)
    return found


def _is_the_tests(source: Path, target: str) -> bool:
    return source.name == "tests" and posixpath.normpath(target) == _TESTS


def _volume(entry: Any) -> _Volume:
    if isinstance(entry, dict):
        kind, source, target = (str(entry.get(key, "")) for key in ("type", "source", "target"))
        tmpfs = entry.get("tmpfs")
        size = f"size={tmpfs['size']}" if isinstance(tmpfs, dict) and "size" in tmpfs else ""
        return _Volume(kind, source, target, is_true(entry.get("read_only")), size)
    source, has_target, rest = str(entry).partition(":")
    if not has_target:
        return _Volume("volume", "", source)
    target, _, modes = rest.partition(":")
    kind = "bind" if source.startswith((".", "/", "~")) else "volume"
    return _Volume(kind, source, target, "ro" in modes.split(","))
