"""Regions of files, as agents and the ground truth write them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import frozen

_MOST_LINES = 10**9  # no file is this long, and a `range` can measure it on any machine


@frozen
class Region:
    """Lines count from 1 and both ends are included. A negative one counts from the end."""

    path: str
    start: int
    end: int

    @classmethod
    def of(cls, entry: object, roots: Sequence[str] = ()) -> Region | None:
        """Read `{"path", "start", "end"}` or `[path, start, end]`. A missing bound is 1."""
        if isinstance(entry, dict):
            entry = [entry.get(key) for key in ("path", "start", "end")]
        if not isinstance(entry, list) or len(entry) != 3:
            return None
        path, start, end = entry
        if not isinstance(path, str) or not path.strip() or not path.isprintable():
            return None
        try:
            return cls(_relative(path, roots), _line_number(start), _line_number(end))
        except (TypeError, ValueError, OverflowError):
            return None

    @property
    def is_open(self) -> bool:
        """Whether a bound counts from the end, so that the file's length is needed."""
        return self.start < 0 or self.end < 0

    def lines(self, lengths: Mapping[str, int]) -> range:
        """Empty for an open-ended region of a file whose length is unknown."""
        if self.is_open and self.path not in lengths:
            return range(0)
        start, end = self.start, self.end
        if start < 0:
            start += lengths[self.path] + 1
        if end < 0:
            end += lengths[self.path] + 1
        return range(max(start, 1), end + 1)


@frozen(kw_only=True)
class Truth:
    """What a task's reference runs read, which the agent's regions are scored against."""

    core: tuple[Region, ...]
    """What every successful reference run read."""
    core_files: frozenset[str]
    optional_files: frozenset[str]
    """Those that some reference runs read, which are no noise."""
    main_files: frozenset[str]
    """Those that were both read and changed."""

    @classmethod
    def of(cls, truth: Any) -> Truth:
        """Raises `ValueError`, naming the field, if nothing could be scored against it."""
        if not isinstance(truth, dict):
            raise ValueError("ground_truth is missing")
        core = _regions("read_core_regions", _list(truth, "read_core_regions"))
        core_files = _files(truth, "read_core_files") or frozenset(each.path for each in core)
        if not core_files:
            raise ValueError("ground_truth has no read_core_regions or read_core_files")
        optional = _regions("read_optional_regions_map", _list(truth, "read_optional_regions_map"))
        optional_files = _files(truth, "read_optional_files_map")
        return cls(
            core=core,
            core_files=core_files,
            optional_files=optional_files or frozenset(each.path for each in optional),
            main_files=_files(truth, "main_files"),
        )


def _list(truth: dict[str, Any], name: str) -> list[Any]:
    """A list, or the lists of a map by model merged into one."""
    value = truth.get(name) or []
    lists = value.values() if isinstance(value, dict) else [value]
    if not all(isinstance(each, list | None) for each in lists):
        raise ValueError(f"ground_truth.{name} is not a list")
    return [item for each in lists for item in each or ()]


def _files(truth: dict[str, Any], name: str) -> frozenset[str]:
    paths = _list(truth, name)
    if not all(isinstance(path, str) for path in paths):
        raise ValueError(f"ground_truth.{name} holds something other than paths")
    return frozenset(_relative(path, ()) for path in paths)


def _regions(name: str, entries: Iterable[object]) -> tuple[Region, ...]:
    regions = []
    for entry in entries:
        if not (region := Region.of(entry)):
            raise ValueError(f"ground_truth.{name} holds {entry!r:.80}, which is not a region")
        regions.append(region)
    return tuple(regions)


def _relative(path: str, roots: Sequence[str]) -> str:
    path = posixpath.normpath(path.strip())
    for root in (*roots, "/workspace"):
        if path.startswith(prefix := root.rstrip("/") + "/"):
            return path.removeprefix(prefix)
    return path


def _line_number(bound: Any) -> int:
    if bound is None:
        return 1
    return max(-_MOST_LINES, min(int(bound), _MOST_LINES))
