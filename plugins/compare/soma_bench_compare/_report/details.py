"""All that the page loads on a click. It is made task by task, so each recording is read once."""

from __future__ import annotations

import base64
import contextlib
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench.redaction import Redactor
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._report.attempt import detail_of, read_attempt
from soma_bench_compare._report.cores import map_on_cores
from soma_bench_compare._report.why import differences_by_task, whys
from soma_bench_compare._scorecard import Scorecard

BESIDE = "report-files"
LARGEST_INLINE = 24 << 20
"""Bytes of attempts' details. Beyond it they become files beside the page."""
MANY_ATTEMPTS = 100
"""So many are read on several cores."""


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
class TaskDetails:
    """Of one task."""

    attempts: dict[int, tuple[Packed, list[int]]]
    """By their places among the rows of all arms, each with its `context_sizes`."""
    whys: list[tuple[Packed, dict[str, Any]]]
    """Each with its `entry`."""


def details_by_task(
    arms: Sequence[ArmResults], card: Scorecard, redactor: Redactor
) -> Iterator[TaskDetails]:
    """In the order in which the tasks first come."""
    rows = [row for arm in arms for row in arm.rows]
    differences = differences_by_task(arms, card)
    places = defaultdict(list)
    for place, (_, result) in enumerate(rows):
        places[result.benchmark_id].append(place)

    def of_task(task: str) -> TaskDetails:
        differing = differences.get(task, [])
        in_a_pair = {one.place for each in differing for pair in each.pairs for one in pair}
        details, kept = {}, {}
        for place in places[task]:
            attempt = read_attempt(*rows[place], redactor)
            detail = detail_of(attempt)
            details[place] = Packed.of(detail.json, redactor), detail.context_sizes
            if place in in_a_pair:
                kept[place] = attempt
        found = [(Packed.of(why.json, redactor), why.entry) for why in whys(differing, kept)]
        return TaskDetails(details, found)

    if len(rows) < MANY_ATTEMPTS:
        return map(of_task, places)
    return map_on_cores(of_task, list(places))


class DetailStore:
    """Details by their numbers: in the page while they fit, else one script file each."""

    def __init__(self, page_folder: Path) -> None:
        """Those of an earlier page are removed."""
        self._held: dict[int, Packed] = {}
        self._folder = page_folder / BESIDE
        self._size = 0
        remove_details(page_folder)

    def add(self, number: int, packed: Packed) -> None:
        """In any order."""
        self._held[number] = packed
        self._size += packed.size
        if self._size > LARGEST_INLINE:
            self._move_to_files()

    def inline(self) -> dict[int, bytes]:
        """The JSON of those that go in the page."""
        return {number: zlib.decompress(each.data) for number, each in self._held.items()}

    def _move_to_files(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        for number, packed in self._held.items():
            # A script, since a page opened from disk may not fetch.
            script = b'somaAttempt(%d,"%b")' % (number, base64.b64encode(packed.data))
            (self._folder / f"attempt-{number}.js").write_bytes(script)
        self._held.clear()


def remove_details(page_folder: Path) -> None:
    """Delete the files beside a page."""
    folder = page_folder / BESIDE
    for stale in folder.glob("attempt-*.js"):
        stale.unlink()
    with contextlib.suppress(OSError):  # it is not there, or the user keeps files of theirs in it
        folder.rmdir()
