"""Where the details go: in the page while they fit, else in one script file each beside it."""

from __future__ import annotations

import base64
import contextlib
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench.redaction import Redactor
from soma_bench_compare import _memory

BESIDE = "report-files"
LARGEST_INLINE = 24 << 20
"""Bytes of attempts' details. Beyond it they become files beside the page."""
_KEPT_AS = "details"


@frozen
class Packed:
    """JSON without secrets. It is compressed at once, since a large run's is passed on so."""

    data: bytes
    size: int
    """Of the JSON."""

    @classmethod
    def of(cls, json: bytes, redactor: Redactor) -> Packed:
        """Secrets are replaced here too, since the first release redacted nothing."""
        return cls(zlib.compress(redactor.data(json), zlib.Z_BEST_SPEED), len(json))


@frozen
class Summary:
    """What the page itself needs to know of one task's details."""

    context_sizes: list[list[int]]
    """Of each attempt."""
    whys: list[dict[str, Any]]
    """The `entry` of each."""
    size: int
    """Bytes of JSON, in all."""
    is_whole: bool
    """Each recording could be read. If not, the next report tries again."""

    def names(self, key: str) -> list[str]:
        """One for each attempt's details, and then one for each why's."""
        return [f"{key}-{number}" for number in range(len(self.context_sizes) + len(self.whys))]


class DetailStore:
    """Details by the keys of their tasks. An earlier page's files stay if they are still right."""

    def __init__(self, page_folder: Path, keys: Collection[str], redactor: Redactor) -> None:
        """`summaries` begins with those of the keys that need no `add`."""
        self._page_folder, self._redactor = page_folder, redactor
        self._held: dict[str, Packed] = {}
        self.summaries = self._still_right(keys)
        self._size = sum(each.size for each in self.summaries.values())
        if self._size <= LARGEST_INLINE:  # the page may have room for all of them
            self.summaries, self._size = {}, 0
        staying = (name for key, each in self.summaries.items() for name in each.names(key))
        remove_details(page_folder, but=set(map(_file_name, staying)))

    def add(self, key: str, summary: Summary, details: Sequence[Packed]) -> None:
        """Those of one task, in the order of their names."""
        self.summaries[key] = summary
        self._held.update(zip(summary.names(key), details, strict=True))
        self._size += summary.size
        if self._size > LARGEST_INLINE:
            self._move_to_files()

    def inline(self) -> dict[str, bytes]:
        """The JSON of those that go in the page, by name."""
        return {name: zlib.decompress(each.data) for name, each in self._held.items()}

    def keep(self) -> None:
        """Note for the next report which files there are."""
        if self._size > LARGEST_INLINE:
            tasks = {key: [each, self._stamp(key, each)] for key, each in self.summaries.items()}
            kept = {"secrets": self._redactor.fingerprints(), "tasks": tasks}
            _memory.keep(self._page_folder, _KEPT_AS, kept)

    def _still_right(self, keys: Collection[str]) -> dict[str, Summary]:
        kept = _memory.recall(self._page_folder, _KEPT_AS)
        # A secret that was not known then may still be in the files.
        if not kept or not self._redactor.fingerprints() <= set(kept["secrets"]):
            return {}
        found = {}
        for key in kept["tasks"].keys() & keys:
            fields, stamp = kept["tasks"][key]
            summary = Summary(**fields)
            if summary.is_whole and stamp == self._stamp(key, summary):
                found[key] = summary
        return found

    def _stamp(self, key: str, summary: Summary) -> str:
        folder = self._page_folder / BESIDE
        paths = (f"{folder}/{_file_name(name)}" for name in summary.names(key))
        return _memory.key_of(*map(_memory.stamp, paths))

    def _move_to_files(self) -> None:
        folder = self._page_folder / BESIDE
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for name, packed in self._held.items():
            # A script, since a page opened from disk may not fetch.
            script = b'somaAttempt("%b","%b")' % (name.encode(), base64.b64encode(packed.data))
            (folder / _file_name(name)).write_bytes(script)
        self._held.clear()


def remove_details(page_folder: Path, but: Collection[str] = ()) -> None:
    """Delete the files beside a page."""
    folder = page_folder / BESIDE
    for path in folder.glob(_file_name("*")):
        if path.name not in but:
            path.unlink()
    with contextlib.suppress(OSError):  # it is not there, or it still holds files
        folder.rmdir()


def _file_name(name: str) -> str:
    return f"attempt-{name}.js"
