"""Reading a comparison manifest, with all its faults reported at once."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from attrs import evolve, field, frozen

from soma_bench import UsageError
from soma_bench.fields import Form, positive_number, read_fields, unknown_fields
from soma_bench.files import Problems, read_json

T = TypeVar("T")
Entries = Mapping[str, dict[str, Any]]
"""The objects of one list in the file, by their place, such as `m.json: tasks[0]`."""

_NEEDED_WITH_COMMAND = ("provider", "model", "revision")


def _found(value: object) -> ValueError:
    return ValueError(f"found {repr(value)[:80]}")


def _text(value: object) -> str:
    # No argument or path can hold a NUL.
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise _found(value)
    return value


def _texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise _found(value)
    return tuple(map(_text, value))


def _task_id(value: object) -> str:
    return str(value) if type(value) is int else _text(value)


def _argv(value: object) -> tuple[str, ...]:
    """A program and its arguments, which may be empty, or numbers."""
    if not isinstance(value, list) or not value:
        raise _found(value)
    if any(type(word) not in (str, int, float) or "\0" in str(word) for word in value):
        raise _found(value)
    return _text(value[0]), *map(str, value[1:])


def _checks(value: object) -> tuple[tuple[str, ...], ...]:
    if not isinstance(value, list) or not value:
        raise _found(value)
    return tuple(map(_argv, value))


def _path(value: object) -> Path:
    return Path(os.path.expanduser(_text(value)))  # noqa: PTH111 (keeps "~typo" as text)


def _paths(value: object) -> tuple[Path, ...]:
    return tuple(map(_path, _texts(value)))


_TEXT = Form(_text, hint="give text in quotes, not empty")
_COMMAND = Form(_argv, hint='give a list, such as ["agent", "-p"]')
_CHECKS = Form(_checks, hint='give a list of commands, such as [["python3", "verify.py"]]')


@frozen(kw_only=True)
class Target:
    """One agent to compare, which becomes an arm. It has a `command` or a `backend`."""

    name: Annotated[str, _TEXT]
    command: Annotated[tuple[str, ...], _COMMAND] = ()
    backend: Annotated[str | None, _TEXT] = None
    provider: Annotated[str | None, _TEXT] = None
    model: Annotated[str | None, _TEXT] = None
    revision: Annotated[str | None, _TEXT] = None
    miner: Annotated[str | None, _TEXT] = None
    options: dict[str, Any] = field(factory=dict)
    mounts: Annotated[tuple[Path, ...], Form(_paths, hint="give a list of paths")] = ()


@frozen(kw_only=True)
class ManifestTask:
    """One task, as the manifest has it."""

    id: Annotated[str, Form(_task_id, hint="give text")]
    prompt: Annotated[str, _TEXT]
    checks: Annotated[tuple[tuple[str, ...], ...], _CHECKS]
    cwd: Annotated[Path, Form(_path, hint="give a folder's path")] = Path()
    # The default is a float like every other value, since stored hashes tell 300 from 300.0.
    timeout_seconds: Annotated[float, Form(positive_number)] = 300.0
    protected_paths: Annotated[tuple[str, ...], Form(_texts, hint="give a list of paths")] = ()
    expected_text: str | None = None
    image: Annotated[str | None, _TEXT] = None


@frozen
class Manifest:
    """A whole manifest. The paths in its targets and tasks are absolute."""

    path: Path
    targets: tuple[Target, ...]
    tasks: tuple[ManifestTask, ...]
    warnings: tuple[str, ...]

    def task_holding(self, path: Path) -> ManifestTask | None:
        """A task in whose folder the path lies, even through a link."""
        return next((task for task in self.tasks if path.resolve().is_relative_to(task.cwd)), None)


def read_manifest(path: Path) -> Manifest:
    """The manifest in a file, or one `UsageError` that names each fault's entry and field."""
    data = read_json(path)
    if not isinstance(data, dict):
        raise UsageError("expected a JSON object with `targets` and `tasks`.", where=path)
    problems = Problems()
    warnings: list[str] = []

    target_entries = _entries(path, data, "targets", 2, problems)
    targets = list(_records(target_entries, Target, problems, warnings))
    for where, entry in target_entries.items():
        _check_kind_of_target(where, entry, problems)
    _check_unique(path, "target", [each.get("name") for each in target_entries.values()], problems)

    task_entries = _entries(path, data, "tasks", 1, problems)
    tasks = list(_records(task_entries, ManifestTask, problems, warnings))
    _check_unique(path, "task", [each.get("id") for each in task_entries.values()], problems)
    problems.raise_if_any()

    folder = path.resolve().parent
    return Manifest(
        path,
        tuple(_located(target, folder) for target in targets),
        tuple(evolve(task, cwd=(folder / task.cwd).resolve()) for task in tasks),
        tuple(warnings),
    )


def _entries(
    path: Path, data: Mapping[str, Any], key: str, fewest: int, problems: Problems
) -> Entries:
    listed = data.get(key)
    if not isinstance(listed, list):
        listed = []
    if len(listed) < fewest:
        problems.add(path, f"{key} must be a list of at least {fewest}")
    entries = {}
    for index, item in enumerate(listed):
        where = f"{path}: {key}[{index}]"
        if isinstance(item, dict):
            entries[where] = item
        else:
            problems.add(where, "expected an object")
    return entries


def _records(
    entries: Entries, kind: type[T], problems: Problems, warnings: list[str]
) -> Iterator[T]:
    for where, entry in entries.items():
        # Manifests for other tools hold keys of their own, but a misspelt one would change results.
        for key, meant in unknown_fields(entry, kind):
            if meant:
                problems.add(where, f"the key {key!r} is unknown. Did you mean {meant}?")
            else:
                warnings.append(f"{where}: the key {key!r} is ignored.")
        record = read_fields(entry, kind, problems, where)
        if record is not None:
            yield record


def _check_kind_of_target(where: str, entry: Mapping[str, Any], problems: Problems) -> None:
    """This goes by the entry, so that it is also said of one that has other faults."""
    given = {key for key, value in entry.items() if value is not None}
    if "backend" in given:
        if "command" in given:
            problems.add(where, "give a command or a backend, not both")
        return
    if "command" not in given:
        problems.add(where, f"command: missing; {_COMMAND.hint}, or name a backend")
    for key in _NEEDED_WITH_COMMAND:
        if key not in given:
            problems.add(where, f"{key}: missing; {_TEXT.hint}")


def _check_unique(path: Path, what: str, names: Sequence[object], problems: Problems) -> None:
    counts = Counter(str(name) for name in names if name is not None)
    for name, count in counts.items():
        if count > 1:
            problems.add(path, f"the {what} {name!r} is there {count} times")


def _located(target: Target, folder: Path) -> Target:
    """With its paths taken from the manifest's folder, and its options spelt as in Python."""
    miner = target.miner
    if miner and (Path(miner).suffix or "/" in miner):  # any other is a registered miner's name
        miner = str((folder / _path(miner)).resolve())
    return evolve(
        target,
        miner=miner,
        options={name.replace("-", "_"): value for name, value in target.options.items()},
        mounts=tuple((folder / mount).resolve() for mount in target.mounts),
    )
