"""Finding the recordings in a folder that is no run of ours, as other programs lay them out."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from attrs import frozen

from soma_bench_lab._sources import agent_logs

_REQUEST_LOG = "messages-in.jsonl"
_ATIF = "trajectory.json"
_TRAJECTORIES = ("*.traj", "*.traj.json", _ATIF, "trajectory.*.json", "*.atif.json")
# Harbor's conversion of these lacks some calls, or the task.
_FULLER_THAN_ATIF = ("mini-swe-agent.trajectory.json", "swe-agent.trajectory.json")
_HARBORS_FOLDERS = ("agent", "user-agent")

Expected = Literal["recording", "recording or other", "trajectory or other", "not opened"]


@frozen
class Found:
    """A file, the name of its conversation, and what its name and place say about it."""

    path: Path
    name: str
    expected: Expected
    folder: Path | None = None
    """That of `--from`, unless the file itself was named."""
    may_be_broken: bool = False
    """An agent left it among others, perhaps in a crash, so its faults do not stop the rest."""


def files_in(folder: Path) -> list[Found]:
    """All that could hold a conversation. A call is in only one of those that are to be opened."""
    paths = list(_json_files(folder))
    if request_logs := [path for path in paths if path.name == _REQUEST_LOG]:
        return [Found(path, _name_of(path, folder), "recording", folder) for path in request_logs]
    logs = agent_logs.files_in(folder)
    named = [path for path in paths if any(map(path.match, _TRAJECTORIES))]
    # An agent's home has its keys in JSON files, above the folders of its logs.
    may_hold_keys = any(path.parent != folder for path in logs)
    expected: dict[Path, Expected] = dict.fromkeys([*logs, *named], "recording")
    for path in paths:
        if path in expected:
            continue
        if may_hold_keys and path.suffix == ".json" and path.name not in _FULLER_THAN_ATIF:
            expected[path] = "not opened"
        elif path.parent != folder:
            expected[path] = "trajectory or other"
        else:
            expected[path] = "recording or other" if logs or named else "recording"
    expected |= dict.fromkeys(_copies(list(expected)), "not opened")
    by_agents = {*logs, *named, *(path for path in paths if path.parent != folder)}
    return [
        Found(path, _name_of(path, folder), each, folder, may_be_broken=path in by_agents)
        for path, each in expected.items()
    ]


def _json_files(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(each for each in folders if _is_users(each))
        by_stem = sorted(names, key=os.path.splitext)  # a trajectory before its continuations
        for path in (Path(folder, name) for name in by_stem if _is_users(name)):
            if path.suffix in (".json", ".jsonl", ".traj") and path.is_file():
                yield path


def _is_users(name: str) -> bool:
    return not name.startswith(".") and name != "node_modules"


def _copies(paths: list[Path]) -> Iterator[Path]:
    """The files whose calls another one has too."""
    present = set(paths)
    trials = {each.parent for each in paths if _is_harbors(each)}
    for path in paths:
        # SWE-agent saves each attempt, and all of them again one folder up.
        if path.parent.name.startswith("attempt_") and path.parent.parent / path.name in present:
            yield path
        elif trial := next((each for each in path.parents if each in trials), None):
            fuller = [trial / name for name in _FULLER_THAN_ATIF if trial / name in present]
            is_atif = path.parent == trial and path.match("trajectory*.json")
            if not (path in fuller if fuller else is_atif):
                yield path


def _is_harbors(path: Path) -> bool:
    is_in_trial = path.absolute().parent.name in _HARBORS_FOLDERS
    return is_in_trial and path.name in (_ATIF, *_FULLER_THAN_ATIF)


def name_of_file(path: Path) -> str:
    """Its name, less the endings that tell its format."""
    return path.stem.removesuffix(".traj")


def _name_of(path: Path, folder: Path) -> str:
    """A file's path from the folder, less what all such paths have."""
    parts = list(path.relative_to(folder).parent.parts)
    if parts[-1:] == ["agent"]:
        parts.pop()
    name = name_of_file(path)
    if path.name not in (_REQUEST_LOG, _ATIF, *_FULLER_THAN_ATIF) and parts[-1:] != [name]:
        parts.append(name)
    return "/".join(parts) or folder.absolute().name
