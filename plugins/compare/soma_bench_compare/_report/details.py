"""All that the page loads on a click. It is made task by task, so each recording is read once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import Result
from soma_bench.layout import AttemptFolder
from soma_bench.redaction import Redactor
from soma_bench_compare import _memory
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._report.attempt import detail_of, folders_of, read_attempt
from soma_bench_compare._report.cores import map_on_cores
from soma_bench_compare._report.store import DetailStore, Packed, Summary
from soma_bench_compare._report.why import Difference, differences_by_task, whys
from soma_bench_compare._scorecard import Scorecard

MANY_ATTEMPTS = 100
"""So many are read on several cores."""


@frozen(kw_only=True)
class Details:
    """What the page itself holds of them. The rows of all arms are numbered, and then the whys."""

    inline: list[bytes] = field(factory=list)
    """The JSON of each by its number, if they fit in the page."""
    names: list[str] = field(factory=list)
    """Or else the name of each beside the page."""
    context_sizes: list[list[int]]
    """Of each row."""
    whys: list[dict[str, Any]] = field(factory=list)
    """The `entry` of each, with its `number`."""


@frozen
class _Task:
    """All that one task's details are made from, but for the secrets."""

    attempts: list[tuple[Result, AttemptFolder | None]]
    differences: list[Difference]

    def key(self) -> str:
        rows = [result for result, _ in self.attempts]
        files = [each and list(_memory.stamps_under(each.path)) for _, each in self.attempts]
        return _memory.key_of(rows, files, self.differences)


def write_details(
    arms: Sequence[ArmResults], card: Scorecard, page_folder: Path, redactor: Redactor
) -> Details:
    """Those that do not fit in the page are written beside it, unless they are there already."""
    # The figures of calls are most of a row, and details show each call from its recording.
    results = [
        evolve(result, calls=(), miner_calls=(), step_counts=counts)
        for arm in arms
        for result, counts in zip(arm.results, arm.step_counts, strict=True)
    ]
    folders = folders_of([row for arm in arms for row in arm.rows])
    differences = differences_by_task(arms, card)
    numbers_by_task = defaultdict(list)
    for number, result in enumerate(results):
        numbers_by_task[result.benchmark_id].append(number)
    tasks, numbers = {}, {}
    for name, own in numbers_by_task.items():
        task = _Task([(results[each], folders[each]) for each in own], differences.get(name, []))
        key = task.key()
        tasks[key], numbers[key] = task, own

    store = DetailStore(page_folder, tasks.keys(), redactor)
    missing = {key: task for key, task in tasks.items() if key not in store.summaries}
    is_large = sum(len(task.attempts) for task in missing.values()) >= MANY_ATTEMPTS
    make, todo = partial(_make, redactor=redactor), list(missing.values())
    made = map_on_cores(make, todo) if is_large else map(make, todo)
    for key, (summary, packed) in zip(missing, made, strict=True):
        store.add(key, summary, packed)
    store.keep()
    return _numbered(store, numbers)


def _make(task: _Task, redactor: Redactor) -> tuple[Summary, list[Packed]]:
    in_a_pair = {one.place for each in task.differences for pair in each.pairs for one in pair}
    packed, sizes, paired = [], [], {}
    is_whole = True
    for place, (result, folder) in enumerate(task.attempts):
        attempt = read_attempt(result, folder, redactor)
        detail = detail_of(attempt)
        packed.append(Packed.of(detail.json, redactor))
        sizes.append(detail.context_sizes)
        is_whole &= not attempt.warnings
        if place in in_a_pair:
            paired[place] = attempt
    found = whys(task.differences, paired)
    packed += [Packed.of(why.json, redactor) for why in found]
    size = sum(each.size for each in packed)
    return Summary(sizes, [why.entry for why in found], size, is_whole), packed


def _numbered(store: DetailStore, numbers: Mapping[str, list[int]]) -> Details:
    """`numbers` has those of each task's rows, by its key."""
    count = sum(map(len, numbers.values()))
    names = [""] * count
    sizes: list[list[int]] = [[] for _ in range(count)]
    entries = []
    for key, own in numbers.items():
        summary = store.summaries[key]
        own_names = iter(summary.names(key))
        for number, context_sizes in zip(own, summary.context_sizes, strict=True):
            names[number], sizes[number] = next(own_names), context_sizes
        for entry, name in zip(summary.whys, own_names, strict=True):
            entries.append(entry | {"number": len(names)})
            names.append(name)
    if inline := store.inline():
        return Details(inline=[inline[name] for name in names], context_sizes=sizes, whys=entries)
    return Details(names=names, context_sizes=sizes, whys=entries)
