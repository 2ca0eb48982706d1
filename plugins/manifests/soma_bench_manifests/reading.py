"""Reading a comparison manifest, with all its faults reported at once."""

from __future__ import annotations

import difflib
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import field, fields_dict, frozen

from soma_bench import UsageError
from soma_bench.files import Problems, read_json


@frozen(kw_only=True)
class Target:
    name: str
    command: tuple[str, ...] = ()
    backend: str | None = None
    provider: str | None = None
    model: str | None = None
    revision: str | None = None
    miner: str | None = None
    options: Mapping[str, Any] = field(factory=dict)
    mounts: tuple[Path, ...] = ()


@frozen(kw_only=True)
class ManifestTask:
    id: str
    prompt: str
    cwd: Path
    checks: tuple[tuple[str, ...], ...]
    timeout_seconds: float
    protected_paths: tuple[str, ...]
    expected_text: str | None
    image: str | None


@frozen
class Manifest:
    path: Path
    targets: tuple[Target, ...]
    tasks: tuple[ManifestTask, ...]
    warnings: tuple[str, ...]


@frozen
class _Entry:
    where: str
    data: Mapping[str, Any]
    problems: Problems

    def get(self, key: str, wanted: str, fits: Callable[[Any], object], *, needed: bool) -> Any:
        value = self.data.get(key)
        if value is None:
            if needed:
                self.problems.add(self.where, f"{key} is missing; give {wanted}")
        elif fits(value):
            return value
        else:
            self.problems.add(self.where, f"{key} is {repr(value)[:80]}; give {wanted}")
        return None

    def text(self, key: str, *, needed: bool = False) -> Any:
        return self.get(key, "text in quotes, not empty", _is_text, needed=needed)

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(self.get(key, "a list of paths", _list_of(_is_text), needed=False) or ())


def read_manifest(path: Path) -> Manifest:
    data, problems, warnings = read_json(path), Problems(), list[str]()
    if not isinstance(data, dict):
        raise UsageError(f"{path}: expected a JSON object with `targets` and `tasks`.")

    def entries(key: str, record: type, least: int) -> Iterator[_Entry]:
        listed = data.get(key)
        if not isinstance(listed, list) or len(listed) < least:
            problems.add(path, f"{key} must be a list of at least {least}")
        for index, item in enumerate(listed if isinstance(listed, list) else ()):
            where = f"{path}: {key}[{index}]"
            if isinstance(item, dict):
                warnings.extend(_unknown_keys(where, item, list(fields_dict(record)), problems))
                yield _Entry(where, item, problems)
            else:
                problems.add(where, "expected an object")

    folder = path.resolve().parent
    targets = tuple(_target(entry, folder) for entry in entries("targets", Target, 2))
    tasks = tuple(_task(entry, folder) for entry in entries("tasks", ManifestTask, 1))
    for what, names in ("target", [t.name for t in targets]), ("task", [t.id for t in tasks]):
        for name, count in Counter(filter(None, names)).items():
            if count > 1:
                problems.add(path, f"the {what} {name!r} is there {count} times")
    problems.raise_if_any()
    return Manifest(path, targets, tasks, tuple(warnings))


def _target(entry: _Entry, folder: Path) -> Target:
    external = entry.data.get("backend") is None
    command = entry.get("command", 'a list, such as ["agent", "-p"]', _is_argv, needed=external)
    if command and not external:
        entry.problems.add(entry.where, "give a command or a backend, not both")
    miner = entry.text("miner")
    if miner and (Path(miner).suffix or "/" in miner):
        miner = str(_located(miner, folder))
    options = entry.get("options", "an object", lambda v: isinstance(v, dict), needed=False) or {}
    return Target(
        name=entry.text("name", needed=True),
        command=tuple(map(str, command or ())),
        backend=entry.text("backend"),
        provider=entry.text("provider", needed=external),
        model=entry.text("model", needed=external),
        revision=entry.text("revision", needed=external),
        miner=miner,
        options={name.replace("-", "_"): value for name, value in options.items()},
        mounts=tuple(_located(each, folder) for each in entry.texts("mounts")),
    )


def _task(entry: _Entry, folder: Path) -> ManifestTask:
    wanted = 'a list of commands, such as [["python3", "verify.py"]]'
    checks = entry.get("checks", wanted, lambda v: v and _list_of(_is_argv)(v), needed=True)
    timeout = entry.get("timeout_seconds", "a number above 0", _is_positive, needed=False)
    name = entry.get("id", "text", lambda v: _is_text(v) or type(v) is int, needed=True)
    expected = entry.get("expected_text", "text", lambda v: isinstance(v, str), needed=False)
    return ManifestTask(
        id="" if name is None else str(name),
        prompt=entry.text("prompt", needed=True),
        cwd=_located(entry.text("cwd") or ".", folder),
        checks=tuple(tuple(map(str, check)) for check in checks or ()),
        timeout_seconds=float(timeout or 300),
        protected_paths=entry.texts("protected_paths"),
        expected_text=expected,
        image=entry.text("image"),
    )


def _unknown_keys(
    where: str, item: Mapping[str, Any], known: list[str], problems: Problems
) -> Iterator[str]:
    """Manifests for other tools hold keys of their own, but a misspelt one would change results."""
    for key in item:
        if key in known:
            continue
        absent = [name for name in known if name not in item]
        if near := difflib.get_close_matches(key.strip().lower(), absent, 1, cutoff=0.75):
            problems.add(where, f"the key {key!r} is unknown. Did you mean {near[0]}?")
        else:
            yield f"{where}: the key {key!r} is ignored."


def _located(text: str, folder: Path) -> Path:
    return (folder / os.path.expanduser(text)).resolve()  # noqa: PTH111 (keeps "~typo" as text)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _is_argv(value: Any) -> bool:
    is_word = _list_of(lambda word: type(word) in (str, int, float) and "\0" not in str(word))
    return is_word(value) and bool(value) and _is_text(value[0])


def _is_positive(value: Any) -> bool:
    try:
        return not isinstance(value, bool) and 0 < float(value) < math.inf
    except (TypeError, ValueError, OverflowError):
        return False


def _list_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(fits, value))
