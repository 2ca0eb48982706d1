"""From a test log to a verdict: the package's own, and ours, which trusts less."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import frozen

from soma_bench import Task, UsageError
from soma_bench_swebench import package

Doubt = Literal["network", "memory", "crash"]
LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
_KILLED = 137
_DOUBTS: dict[str, Doubt] = {"network_unreachable": "network", "out_of_memory": "memory"}


@frozen
class Verdict:
    report: dict[str, Any]
    """In the form of the harness's report.json."""
    official_resolved: bool
    missing: list[str]
    reported: int
    exit_code: int | None
    """Of the test command."""
    doubt: Doubt | None
    """Why the sandbox, and not the patch, may be what failed the tests."""


def require_tests(task: Task) -> None:
    if not any(task.grading.data.get(name) for name in LISTS):
        raise UsageError(f"the row names no test in {' or '.join(LISTS)}.")


def all_failed(row: Mapping[str, Any]) -> dict[str, dict[str, list[str]]]:
    return {name: {"success": [], "failure": list(row.get(name, ()))} for name in LISTS}


def read(
    row: Mapping[str, Any], log: Path, *, official: bool, source_of: Callable[[str], bytes]
) -> Verdict:
    """`source_of` gives the text of a test file, as the tests saw it."""
    found = package.report(row, log)
    report, theirs = found["report"], found["report"]["resolved"]
    if not official:
        text = log.read_text(encoding="utf-8")
        unearned = set(found["failed_siblings"])
        for test in found["xfailed"]:
            # The fixed code must not earn a pass by calling pytest.xfail(), nor a test by not
            # running. But a module that would not import before the fix may hold real xfails.
            never_ran = re.search(
                rf"^XFAIL {re.escape(test)}.*(\n +reason.*)?\[NOTRUN]", text, re.M
            )
            if never_ran or b"xfail" not in source_of(test.partition("::")[0]):
                unearned.add(test)
        for tests in report.get("tests_status", {}).values():
            tests["failure"] += [test for test in tests["success"] if test in unearned]
            tests["success"] = [test for test in tests["success"] if test not in unearned]
        report["resolved"] = theirs and not unearned
    doubt = None if report["resolved"] else _doubt(found["hint"], found["exit_code"])
    return Verdict(report, theirs, found["missing"], found["reported"], found["exit_code"], doubt)


def _doubt(hint: str | None, exit_code: int | None) -> Doubt | None:
    """`hint` is the package's name for a machine's fault that the output points to."""
    if exit_code == _KILLED:
        return "memory"
    return _DOUBTS.get(hint, "crash") if hint else None
