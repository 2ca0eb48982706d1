"""Reading the report of pytest-json-report."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from soma_bench.files import loads

LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
_USUAL_PATH = "/tmp/report.json"


def listed_tests(row: Mapping[str, Any]) -> list[str]:
    """All the tests that must pass."""
    return [test for name in LISTS for test in row.get(name) or ()]


def path_of(row: Mapping[str, Any]) -> str:
    """Where the tests leave their report: as the row says, else as its test command does."""
    if row.get("report_path"):
        return str(row["report_path"])
    # One word of a shell's command line, with its quotes.
    word = r"""(?:"[^"]*"|'[^']*'|[^\s;&|"']+)+"""
    found = re.search(rf"--json-report-file(?:=|\s+)({word})", row.get("test_command") or "")
    return shlex.split(found[1])[0] if found else _USUAL_PATH


def passes(report: bytes | None) -> dict[str, bool] | None:
    """Whether each reported test passed every time that it ran; None if this is no report."""
    try:
        content = loads(report or b"")
    except ValueError:
        return None
    match content:
        case {"tests": list(tests)}:
            return _outcomes(tests)
        case {"exitcode": _} if "tests" not in content:  # a run that collected nothing
            return {}
    return None


def _outcomes(tests: list[Any]) -> dict[str, bool] | None:
    passed: dict[str, bool] = {}
    for test in tests:
        match test:
            case {"nodeid": str(name), "outcome": outcome}:
                name = name.removeprefix("./")
                passed[name] = passed.get(name, True) and outcome == "passed"
            case _:
                return None
    return passed


def by_outcome(
    row: Mapping[str, Any], passed: Mapping[str, bool]
) -> dict[str, dict[str, list[str]]]:
    """The row's tests by outcome. One that was not reported has failed."""
    lists: dict[str, dict[str, list[str]]] = {}
    for name in LISTS:
        lists[name] = {"success": [], "failure": []}
        for test in row.get(name, ()):
            outcome = "success" if passed.get(test.removeprefix("./")) else "failure"
            lists[name][outcome].append(test)
    return lists


def missing(row: Mapping[str, Any], passed: Mapping[str, bool]) -> list[str]:
    """The row's tests that the report does not name."""
    return [test for test in listed_tests(row) if test.removeprefix("./") not in passed]
