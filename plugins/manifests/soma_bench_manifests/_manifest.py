"""Reading a comparison manifest, with all its faults reported at once."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, field, fields_dict, frozen

from soma_bench import Mount, UsageError
from soma_bench.fields import read_fields
from soma_bench.files import Problems, read_json
from soma_bench_manifests._entries import COMMAND, PLAIN_KEYS, TEXT, ManifestTask, Target

Entry = dict[str, Any]

_NEEDED_WITH_COMMAND = ("provider", "model", "revision")
_TOP_KEYS = ("targets", "arms", "tasks", "defaults", "repetitions")
_REMARKS = ("$schema", "description", "comment")
_TARGET_KEYS = (*fields_dict(Target), *PLAIN_KEYS)
_NOT_FOR_DEFAULTS = ("name", "command", "revision", "miner", "proxy")
_SYNONYMS = {
    "agent": "backend",
    "variables": "env",
    "agent_settings": "settings",
    "miner_proxy": "proxy",
}


@frozen(kw_only=True)
class Manifest:
    """A whole manifest. The paths of its mounts and its listed tasks are absolute."""

    path: Path
    targets: tuple[Target, ...]
    defaults: Target
    """What holds for every target. Its backend, provider and key are filled in there already."""
    tasks: tuple[ManifestTask, ...]
    """Those that it lists itself. There are none if it names a `source`."""
    source: str | Mapping[str, Any] | None
    repetitions: object
    places: Mapping[str, str] = field(repr=False)
    """Of each target by its name, such as `m.json: targets[0] (baseline)`."""
    is_strict: bool
    """It is in no other tool's form, so nothing in it may go without effect."""
    warnings: tuple[str, ...]

    @property
    def folder(self) -> Path:
        """What its paths are relative to."""
        return self.path.resolve().parent

    def task_holding(self, path: Path) -> ManifestTask | None:
        """A task in whose folder the path lies, even through a link."""
        return next((task for task in self.tasks if path.resolve().is_relative_to(task.cwd)), None)


def read_manifest(path: Path, backend: str | None = None) -> Manifest:
    """The manifest in a file, or one `UsageError` that names each fault's entry and field.

    `backend` is for the targets that name none, in place of the one in `defaults`.
    """
    data = read_json(path)
    if not isinstance(data, dict):
        raise UsageError("expected a JSON object with `targets` and `tasks`.", where=path)
    source = data.get("tasks") if isinstance(data.get("tasks"), str | dict) else None
    reader = _Reader(path, data, is_strict=bool(source or data.keys() & {"arms", "defaults"}))
    reader.check_keys(str(path), data, _TOP_KEYS)
    defaults = reader.defaults(backend)
    targets = reader.targets(defaults)
    tasks = reader.tasks() if source is None else []
    reader.problems.raise_if_any()
    return Manifest(
        path=path,
        targets=tuple(targets.values()),
        defaults=defaults,
        tasks=tuple(tasks),
        source=source,
        repetitions=data.get("repetitions"),
        places={target.name: where for where, target in targets.items()},
        is_strict=reader.is_strict,
        warnings=tuple(reader.warnings),
    )


class _Reader:
    """Reads the parts of one file, and collects what is wrong in them."""

    def __init__(self, path: Path, data: Entry, *, is_strict: bool) -> None:
        self.problems = Problems()
        self.warnings: list[str] = []
        self.is_strict = is_strict
        self._path = path
        self._data = data
        self._folder = path.resolve().parent

    def defaults(self, backend: str | None) -> Target:
        where, entry = f"{self._path}: defaults", self._data.get("defaults") or {}
        if not isinstance(entry, dict):
            self.problems.add(where, "expected an object")
            entry = {}
        entry = self._with_usual_keys(where, entry)
        for key in entry.keys() & set(_NOT_FOR_DEFAULTS):
            self.problems.add(where, f"{key}: each target has its own")
        found = self._target(where, entry | {"name": "defaults"}) or Target(name="defaults")
        return evolve(found, backend=backend or found.backend)

    def targets(self, defaults: Target) -> dict[str, Target]:
        """By their places."""
        key = "arms" if "arms" in self._data else "targets"
        if {"arms", "targets"} <= self._data.keys():
            self.problems.add(self._path, "give `targets` or `arms`, not both")
        entries, targets = self._entries(key, 2), {}
        for where, given in entries.items():
            entry = self._with_usual_keys(where, given)
            if "command" not in entry:
                shared = {"backend": defaults.backend, "provider": defaults.provider}
                entry = {name: value for name, value in shared.items() if value} | entry
            if target := self._target(where, entry):
                targets[f"{where} ({target.name})"] = target
            self._check_kind_of_target(where, entry)
        self._check_unique("target", [each.get("name") for each in entries.values()])
        return targets

    def tasks(self) -> list[ManifestTask]:
        entries, tasks = self._entries("tasks", 1), []
        for where, entry in entries.items():
            self.check_keys(where, entry, fields_dict(ManifestTask))
            if task := read_fields(entry, ManifestTask, self.problems, where):
                tasks.append(evolve(task, cwd=(self._folder / task.cwd).resolve()))
        self._check_unique("task", [each.get("id") for each in entries.values()])
        return tasks

    def check_keys(self, where: str, entry: Entry, known: Collection[str]) -> None:
        """Other tools have keys of their own, but a misspelt one would change results."""
        absent = [name for name in known if name not in entry]
        for key in entry:
            if key in known or (key in _REMARKS and self.is_strict):
                continue
            if near := difflib.get_close_matches(key.strip().lower(), absent, 1, cutoff=0.75):
                self.problems.add(where, f"the key {key!r} is unknown. Did you mean {near[0]}?")
            elif self.is_strict:
                self.problems.add(where, f"the key {key!r} is unknown. Use: {', '.join(known)}.")
            else:
                self.warnings.append(f"{where}: the key {key!r} is ignored.")

    def _entries(self, key: str, fewest: int) -> dict[str, Entry]:
        """The objects of one list in the file, by their place, such as `m.json: tasks[0]`."""
        listed = self._data.get(key)
        if not isinstance(listed, list):
            listed = []
        if len(listed) < fewest:
            self.problems.add(self._path, f"{key} must be a list of at least {fewest}")
        entries = {}
        for index, item in enumerate(listed):
            where = f"{self._path}: {key}[{index}]"
            if isinstance(item, dict):
                entries[where] = item
            else:
                self.problems.add(where, "expected an object")
        return entries

    def _with_usual_keys(self, where: str, entry: Entry) -> Entry:
        """Without nulls, and with each synonym replaced."""
        usual: Entry = {}
        for key, value in entry.items():
            name = _SYNONYMS.get(key, key) if self.is_strict else key
            if name in usual:
                self.problems.add(where, f"{name} is given twice, under two names")
            if value is not None:
                usual[name] = value
        return usual

    def _target(self, where: str, entry: Entry) -> Target | None:
        self.check_keys(where, entry, _TARGET_KEYS)
        target = read_fields(entry, Target, self.problems, where)
        if target is None:
            return None
        given = {name.replace("-", "_"): value for name, value in target.options.items()}
        for key in (key for key in PLAIN_KEYS if key in entry):
            name = PLAIN_KEYS[key].name
            if name in given:
                self.problems.add(where, f"give {key} or options.{name}, not both")
            given[name] = entry[key]
        return evolve(target, options=given, mounts=tuple(map(self._located, target.mounts)))

    def _located(self, mount: Mount) -> Mount:
        source = (self._folder / mount.source).resolve()
        return Mount(source, mount.target or str(source))

    def _check_kind_of_target(self, where: str, entry: Entry) -> None:
        """This goes by the entry, so that it is also said of one that has other faults."""
        if {"miner", "proxy"} <= entry.keys():
            self.problems.add(where, "give a miner or a proxy, not both")
        if "backend" in entry:
            if "command" in entry:
                self.problems.add(where, "give a command or a backend, not both")
            return
        if "command" not in entry:
            self.problems.add(where, f"command: missing; {COMMAND.hint}, or name a backend")
            if self.is_strict:
                return
        for key in _NEEDED_WITH_COMMAND:
            if key not in entry:
                self.problems.add(where, f"{key}: missing; {TEXT.hint}")

    def _check_unique(self, what: str, names: Sequence[object]) -> None:
        counts = Counter(str(name) for name in names if name is not None)
        for name, count in counts.items():
            if count > 1:
                self.problems.add(self._path, f"the {what} {name!r} is there {count} times")
