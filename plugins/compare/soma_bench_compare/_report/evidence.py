"""The files that a grader left for an attempt, and its findings as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from soma_bench.files import loads
from soma_bench.layout import AttemptFolder
from soma_bench_compare._report.passages import plain
from soma_bench_compare._report.runner_log import RunnerLog
from soma_bench_compare._report.texts import read_clipped

_LONGEST_SEARCHED = 64 << 20
_NO_LOGS = (".json", ".jsonl", ".xml", ".sh", ".diff", ".py")
_LONGEST_LIST = 20


class Evidence:
    """Files are named by their paths within the grader's folder."""

    def __init__(self, folder: AttemptFolder | None, details: Mapping[str, Any]) -> None:
        self.files: dict[str, Path] = {}
        """Those directly in the folder, and those deeper that the details name. No patches."""
        self._folder = folder
        self._named: list[str] = []
        if folder is None or folder.evidence.is_symlink() or not folder.evidence.is_dir():
            return
        self._named = list(filter(None, map(self._name_of, details.values())))
        for name in [*self._named, *sorted(path.name for path in folder.evidence.iterdir())]:
            path = folder.evidence / name
            # Links are not followed, since reports get passed around.
            is_inside = "/" not in name or path.parent.resolve() == path.parent
            if is_inside and folder.patch.suffix not in name and _has_content(path):
                self.files[name] = path

    def logs(self) -> list[RunnerLog]:
        """Those that the details name, or else all."""
        names = [name for name in self.files if not name.endswith(_NO_LOGS)]
        named = [name for name in names if name in self._named]
        return [RunnerLog(name, self._read(name)) for name in named or names]

    def log_at(self, path: object) -> RunnerLog | None:
        """The one that a row names by this path, unless it is missing or empty."""
        name = self._name_of(path)
        return RunnerLog(name, self._read(name)) if name in self.files else None

    def records_on(self, test: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Each object in a JSON report that has this test's name as a value, with its file."""
        for name, records in self._records.items():
            yield from ((name, record) for record in records if test in record.values())

    @cached_property
    def _records(self) -> dict[str, list[Mapping[str, Any]]]:
        found = {}
        for name in self.files:
            if name.endswith(".json"):
                try:
                    found[name] = list(_objects_in(loads(self._read(name))))
                except ValueError:  # it is still shown, as a file
                    continue
        return found

    def _read(self, name: str) -> str:
        return plain(read_clipped(self.files[name], _LONGEST_SEARCHED) or "")

    def _name_of(self, path: object) -> str:
        """Empty unless it is a path into the folder, which may have been moved since."""
        if self._folder is None or not isinstance(path, str) or not path.startswith("/"):
            return ""
        _, inside, name = path.rpartition(f"/{self._folder.evidence.name}/")
        is_a_name = name.isprintable() and not name.startswith("/")
        return name if inside and is_a_name else ""


def outline(findings: Mapping[str, Any]) -> str:
    """A line for each value that says something, indented under its key."""
    return plain("\n".join(_lines(findings, "")))


def _lines(findings: Mapping[Any, Any], indent: str) -> Iterator[str]:
    for key, value in findings.items():
        if isinstance(value, list | tuple):
            rest = len(value) - _LONGEST_LIST
            value = dict(enumerate(value[:_LONGEST_LIST], 1))
            if rest > 0:
                value["left out"] = f"{rest:,} more"
        if value in (None, "", {}):
            continue
        if isinstance(value, Mapping):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{key}: {value}"


def _objects_in(value: object) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _objects_in(each)


def _has_content(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and path.stat().st_size > 0
