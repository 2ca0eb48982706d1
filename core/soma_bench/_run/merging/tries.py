"""Joining the `spend.jsonl` of several parts, so that each paid call is in it once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import asdict

from soma_bench._model.results import Result
from soma_bench._model.tasks import AttemptKey
from soma_bench._model.usage import Usage
from soma_bench.fields import structure
from soma_bench.files import Problems, read_records

Try = list[Usage | None]
"""Its lines: None where a call began, and the usage where one ended."""
Tries = dict[AttemptKey, list[Try]]


def read_tries(path: Path, results: Iterable[Result], problems: Problems) -> Tries:
    """Each attempt's tries in order. Where the file has been lost, a row still says its own."""
    numbered: dict[AttemptKey, dict[int, Try]] = {}
    for record in read_records(path, problems, growing=True) if path.is_file() else ():
        line = record.data
        try:
            task, arm, repetition = line["attempt"]
            usage = structure(line["usage"], Usage) if "usage" in line else None
            of_attempt = numbered.setdefault((task, arm, repetition), {})
            of_attempt.setdefault(int(line["try"]), []).append(usage)
        except (LookupError, TypeError, ValueError):
            problems.add(record.where, "not a model call's line. Fix or remove it.")
    tries = {key: [each[number] for number in sorted(each)] for key, each in numbered.items()}
    if not path.is_file():
        for result in results:
            paid = (result.earlier_usage, result.total_usage)
            tries[result.key] = [[None, usage] for usage in paid if usage.calls]
    return tries


def each_once(of_parts: Iterable[tuple[set[str], Sequence[Try]]]) -> list[Try]:
    """One attempt's tries, from each part's run ids and tries. The last part's come last.

    A try has no id. It is one that is known if its part shares a start with the part that brought
    that, and their lines agree. A copy that was taken in the middle of a try has its beginning.
    """
    known: list[tuple[set[str], Try]] = []
    for run_ids, tries in of_parts:
        own = []
        for lines in tries:
            same = [each for each in known if _is_same_try(*each, run_ids, lines)]
            earlier = max(same, key=lambda each: each[1] == lines, default=None)
            if earlier:
                known.remove(earlier)
                own.append((run_ids | earlier[0], max(lines, earlier[1], key=len)))
            else:
                own.append((run_ids, lines))
        known += own
    return [lines for _, lines in known]


def as_lines(tries: Tries) -> Iterator[dict[str, Any]]:
    """As `Spending` reads them."""
    for key, of_attempt in tries.items():
        for number, lines in enumerate(of_attempt, 1):
            for usage in lines:
                yield {"attempt": key, "try": number} | ({"usage": asdict(usage)} if usage else {})


def _is_same_try(run_ids: set[str], lines: Try, other_ids: set[str], other_lines: Try) -> bool:
    is_related = run_ids == other_ids or not run_ids.isdisjoint(other_ids)
    return is_related and lines[: len(other_lines)] == other_lines[: len(lines)]
