"""Grading a patch in a SOMA task's test image, which already holds the hidden tests."""

import posixpath
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import Completed, Evaluation, Sandbox, Submission, log_to, options
from soma_bench.patches.grading import (
    Prepared,
    misses_network,
    prepare,
    summary,
    with_official_verdict,
)
from soma_bench_run_tests import _report

_RUN_TESTS = "/soma/run_tests.sh"
_MAX_REPORT_BYTES = 256 << 20
_TIMED_OUT = 124  # the exit code that `timeout` gives
# A login shell may change folder, and an image may hold the report of its own build.
_SCRIPT = """cd "$1" && rm -f "$2" || exit
if [ ! -f "$3" ]; then eval "$3"; elif [ -x "$3" ]; then "$3"; else bash "$3"; fi"""


def grade(submission: Submission) -> Evaluation:
    """Grade by our rules, and also by the official ones if those leave out less of the patch."""
    if not _report.listed_tests(submission.task.grading.data):
        return Evaluation(status="error", reason="The task names no test to grade.")
    official = submission.context.settings[options.OFFICIAL_VERDICTS]
    prepared = prepare(submission, only_hidden=official, script=_script(submission))
    ours = _evaluate(submission, prepared)
    return with_official_verdict(ours, submission, _officially if prepared.stricter else None)


def _officially(submission: Submission) -> Evaluation:
    return _evaluate(submission, prepare(submission, only_hidden=True))


def _evaluate(submission: Submission, prepared: Prepared) -> Evaluation:
    row = submission.task.grading.data
    details = _facts(submission) | dict(prepared.details)

    def verdict(passed: Mapping[str, bool], reason: str | None) -> Evaluation:
        """With a `reason` it is a failure, whatever the tests did."""
        lists = _report.by_outcome(row, passed)
        resolved = reason is None and not any(tests["failure"] for tests in lists.values())
        has_patch = bool((submission.patch or b"").strip())
        tests = summary(lists, resolved=resolved, applied=prepared.applied.ok, exists=has_patch)
        found = details | {"reported_test_count": len(passed), "summary": tests}
        return Evaluation(status="completed", resolved=resolved, reason=reason, details=found)

    if not prepared.applied.ok:
        return verdict({}, "The patch does not apply.")

    log = submission.folder / "run-tests.log"
    started = time.monotonic()
    done, content = _run_tests(submission, submission.sandbox(), log)
    passed = _report.passes(content)
    details |= {
        "test_log_path": str(log),
        "exit_code": _TIMED_OUT if done.timed_out else done.exit_code,
        "timed_out": done.timed_out,
        "missing_tests": _report.missing(row, passed or {}),
    }
    if content is not None:
        copy = submission.folder / "report.json"
        copy.write_bytes(content)
        details["report_path"] = str(copy)

    if done.timed_out:
        reason = (
            f"The tests were stopped after {time.monotonic() - started:.0f} s by --grade-timeout "
            f"({submission.timeout:g} s)."
        )
        return evolve(verdict(passed or {}, reason), doubt="time")
    if passed is None:
        path = _report.path_of(row)
        reason = f"The tests left no readable report at {path} ({done.complaint()})."
        found = evolve(verdict({}, reason), doubt="crash")
    elif prepared.nothing_left:
        found = verdict(passed, "The patch changes only tests or their settings.")
    else:
        found = verdict(passed, None)
    if not found.resolved and misses_network(log.read_text(errors="replace")):
        return evolve(found, doubt="network")
    return found


def _facts(submission: Submission) -> dict[str, Any]:
    """The details that are known before any test has run."""
    task, sandbox = submission.task, submission.sandbox()
    row = task.grading.data
    return {
        "evaluator": "soma-task",
        "test_image": (task.grading.environment or task.environment).image,
        "workdir": sandbox.workdir,
        "run_tests": _program(row),
        "work_dir": str(submission.folder),
        "container_name": sandbox.id,
        "network": submission.network or "none",
        "timeout": submission.timeout,
        "fail_to_pass_total": len(row.get("FAIL_TO_PASS", ())),
        "pass_to_pass_total": len(row.get("PASS_TO_PASS", ())),
        "missing_tests": [],
        "reported_test_count": 0,
    }


def _run_tests(
    submission: Submission, sandbox: Sandbox, log: Path
) -> tuple[Completed, bytes | None]:
    """How the tests ended, and the report that they left."""
    row = submission.task.grading.data
    file = _located(_report.path_of(row), sandbox)
    program = _program(row)
    if " " not in program and "/" in program:  # a path, and not a command line
        program = _located(program, sandbox)
    with log_to(log) as sink:
        done = sandbox.run(
            ["bash", "-lc", _SCRIPT, "bash", sandbox.workdir, file, program],
            stdout=sink,
            merge_output=True,
            timeout=submission.timeout,
            stop=submission.context.stop,
        )
    return done, sandbox.read(file, limit=_MAX_REPORT_BYTES)


def _script(submission: Submission) -> str:
    """The command that runs the tests, with its text if it is a script."""
    row = submission.task.grading.data
    sandbox = submission.sandbox()
    program = _program(row)
    text = sandbox.read(_located(program, sandbox)) or b""
    return f"{program} {row.get('test_command') or ''}\n{text.decode(errors='replace')}"


def _program(row: Mapping[str, Any]) -> str:
    return str(row.get("run_tests") or _RUN_TESTS)


def _located(path: str, sandbox: Sandbox) -> str:
    if posixpath.isabs(path):
        return sandbox.path(path)
    return f"{sandbox.workdir}/{path}"
