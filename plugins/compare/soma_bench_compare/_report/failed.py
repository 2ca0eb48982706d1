"""What failed in an attempt, each with the part of a log that shows it.

No grader is known here. Names come from the keys of a row that docs/reference/results.md
describes, and failing those from the logs themselves.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from attrs import evolve, frozen

from soma_bench import Evaluation
from soma_bench_compare._report.evidence import Evidence, outline
from soma_bench_compare._report.passages import plain, telling_part
from soma_bench_compare._report.runner_log import RunnerLog

_MOST_NAMED = 300
_MOST_SHOWN = 40
_ROOM_FOR_ALL, _MOST_ROOM = 60_000, 5_000
"""Characters of logs."""


@frozen
class Failed:
    """A test or a check that failed, or the output of a grading that names neither."""

    name: str
    note: str = ""
    file: str | None = None
    """Where the text is from, within the grader's folder."""
    text: str | None = None
    is_guess: bool = False
    """No test's own section was found, so the text is chosen by its words and may miss."""


def what_failed(evaluation: Evaluation, evidence: Evidence) -> tuple[list[Failed], int]:
    """As many failures as a page can hold, and the number of the others."""
    checks = list(_checks(evaluation.details))
    found: list[Failed] = []
    for number, check in checks:
        if not check["passed"]:
            found += _failed_check(number, check, evidence)
    if complaint := _unapplied_patch(evaluation.details):  # so none of its tests was run
        found.append(Failed("Applying the patch", text=complaint))
    elif named := _named_tests(evaluation):
        missing = set(map(str, _list(evaluation.details, "missing_tests")))
        found += _failed_tests(named, missing, evidence)
    elif not checks and (evaluation.resolved is False or evaluation.status == "error"):
        for log in evidence.logs():
            found += _tests_in(log, "") or [_whole(log)]
    room = min(_ROOM_FOR_ALL // min(len(found) or 1, _MOST_SHOWN), _MOST_ROOM)
    return list(_shortened(found[:_MOST_NAMED], room)), max(len(found) - _MOST_NAMED, 0)


def _shortened(found: Sequence[Failed], room: int) -> Iterator[Failed]:
    first_with: dict[str, str] = {}
    for each in found:
        if not each.text:
            yield each
        elif each.text in first_with:  # as when a whole file of tests cannot be imported
            yield evolve(each, text=f"The same output as for {first_with[each.text]}.")
        elif len(first_with) < _MOST_SHOWN:
            first_with[each.text] = each.name
            yield evolve(each, text=telling_part(each.text, room))
        else:
            yield evolve(each, text=None)


def _checks(details: Mapping[str, Any]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for number, check in enumerate(_list(details, "checks"), 1):
        if isinstance(check, Mapping) and "passed" in check:
            yield number, check


def _failed_check(number: int, check: Mapping[str, Any], evidence: Evidence) -> list[Failed]:
    command = check.get("name") or check.get("command") or ""
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    note = ""
    if check.get("timed_out"):
        note = "ran out of time"
    elif check.get("returncode") is not None:
        note = f"exit code {check['returncode']}"
    name = f"Check {number}: {plain(str(command))}"
    log = evidence.log_at(check.get("log_path"))
    if log is None:
        # It printed nothing, or has no log and may hold its output itself.
        return [Failed(name, note, None, None if "log_path" in check else outline(check))]
    tests = _tests_in(log, f"in check {number}")
    # Beside its tests' own sections, the check needs only the end, where a runner sums up.
    text = "\n".join(log.text.strip().rsplit("\n", 3)[-3:]) if tests else log.text.strip("\n")
    return [Failed(name, note, log.file, text, is_guess=not tests), *tests]


def _unapplied_patch(details: Mapping[str, Any]) -> str | None:
    """What git said, if the patch did not apply."""
    summary, said = details.get("summary"), details.get("patch_apply_detail")
    if isinstance(summary, Mapping) and summary.get("patch_successfully_applied") is False:
        return plain(said) if isinstance(said, str) else None
    return None


def _named_tests(evaluation: Evaluation) -> dict[str, str]:
    """The note on each test that the grader says has failed."""
    notes = dict.fromkeys(map(str, _list(evaluation.details, "failed_tests")), "")
    for name, group in evaluation.tests.items():
        notes |= dict.fromkeys(map(str, group.failed), name.replace("_", " "))
    return notes


def _failed_tests(named: Mapping[str, str], missing: Set[str], evidence: Evidence) -> list[Failed]:
    """Those that are `missing` were never reported, so a line with their name tells nothing."""
    logs = evidence.logs()
    found: list[Failed] = []
    searches = 0
    for test, group in named.items():
        places = ((log.file, log.section_on(test)) for log in logs if len(found) < _MOST_NAMED)
        place = next((each for each in places if each[1]), None)
        if place is None and test not in missing and searches < _MOST_SHOWN:
            searches += 1  # each reads all of every log
            place = _search(test, logs, evidence)
        notes = [group, "never reported" if test in missing else ""]
        found.append(Failed(plain(test), ", ".join(filter(None, notes)), *(place or ())))
    if not any(each.text for each in found):  # the runner broke down before it came to them
        return [*map(_whole, logs), *found]
    return found


def _search(test: str, logs: Sequence[RunnerLog], evidence: Evidence) -> tuple[str, str] | None:
    mentions = [(log.file, text) for log in logs if (text := log.mention_of(test))]
    records = [(file, outline(record)) for file, record in evidence.records_on(test)]
    # A report may hold the traceback of which a quiet log has only one line.
    return max([*mentions, *records], key=lambda each: _detail_in(each[1], test), default=None)


def _detail_in(text: str, test: str) -> int:
    return len(text.partition(test)[2] or text)


def _tests_in(log: RunnerLog, note: str) -> list[Failed]:
    found = []
    for number, test in enumerate(log.failed_tests()):
        text = None
        if number < _MOST_SHOWN:
            text = log.section_on(test) or log.mention_of(test)
        found.append(Failed(test, note, log.file, text))
    return found


def _whole(log: RunnerLog) -> Failed:
    return Failed("The grader's output", "", log.file, log.text.strip("\n"), is_guess=True)


def _list(details: Mapping[str, Any], key: str) -> Sequence[Any]:
    """Another grader may keep something else under the same key."""
    value = details.get(key)
    return value if isinstance(value, list | tuple) else ()
