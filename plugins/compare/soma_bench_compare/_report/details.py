"""All that the page loads on a click. It is made task by task, so each recording is read once."""

from __future__ import annotations

import base64
import contextlib
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve, frozen

from soma_bench.redaction import Redactor
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._report.attempt import Detail, detail_of, read_attempt
from soma_bench_compare._report.cores import map_on_cores
from soma_bench_compare._report.why import Why, differences_by_task, whys
from soma_bench_compare._scorecard import Scorecard

BESIDE = "report-files"
LARGEST_INLINE = 24 << 20
"""Bytes of attempts' details. Beyond it they become files beside the page."""
MANY_ATTEMPTS = 100
"""So many are read on several cores."""


@frozen
class TaskDetails:
    """Of one task, without secrets."""

    attempts: dict[int, Detail]
    """By their places among the rows of all arms."""
    whys: list[Why]


def details_by_task(
    arms: Sequence[ArmResults], card: Scorecard, redactor: Redactor
) -> Iterator[TaskDetails]:
    """Secrets are replaced here too, since the first release redacted nothing."""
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
            details[place] = evolve(detail, json=redactor.data(detail.json))
            if place in in_a_pair:
                kept[place] = attempt
        found = [evolve(why, json=redactor.data(why.json)) for why in whys(differing, kept)]
        return TaskDetails(details, found)

    if len(rows) < MANY_ATTEMPTS:
        return map(of_task, places)
    return map_on_cores(of_task, list(places))


class DetailStore:
    """Details by their numbers: in the page while they fit, else one script file each."""

    def __init__(self, page_folder: Path) -> None:
        """Those of an earlier page are removed."""
        self.inline: dict[int, bytes] = {}
        self._folder = page_folder / BESIDE
        self._size = 0
        remove_details(page_folder)

    def add(self, number: int, json: bytes) -> None:
        """In any order."""
        self.inline[number] = json
        self._size += len(json)
        if self._size > LARGEST_INLINE:
            self._move_to_files()

    def _move_to_files(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        for number, json in self.inline.items():
            packed = base64.b64encode(zlib.compress(json, zlib.Z_BEST_SPEED))
            # A script, since a page opened from disk may not fetch.
            script = b'somaAttempt(%d,"%b")' % (number, packed)
            (self._folder / f"attempt-{number}.js").write_bytes(script)
        self.inline.clear()


def remove_details(page_folder: Path) -> None:
    """Delete the files beside a page."""
    folder = page_folder / BESIDE
    for stale in folder.glob("attempt-*.js"):
        stale.unlink()
    with contextlib.suppress(OSError):  # it is not there, or the user keeps files of theirs in it
        folder.rmdir()
