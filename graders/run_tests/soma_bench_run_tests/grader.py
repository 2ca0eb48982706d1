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
from soma_bench_run_tests import report

_RUN_TESTS = "/soma/run_tests.sh"
_MAX_REPORT_BYTES = 256 << 20
# A login shell may change folder, and an image may hold the report of its own build.
_SCRIPT = """cd "$1" && rm -f "$2" || exit
if [ ! -f "$3" ]; then eval "$3"; elif [ -x "$3" ]; then "$3"; else bash "$3"; fi"""


def grade(submission: Submission) -> Evaluation:
    row = submission.task.grading.data
    if not any(row.get(name) for name in report.LISTS):
        return Evaluation(status="error", reason="The task names no test to grade.")
    official = submission.context.settings[options.OFFICIAL_VERDICTS]
    prepared = prepare(submission, only_hidden=official, script=_script(submission))
    ours = _evaluate(submission, prepared)
    return with_official_verdict(ours, submission, _officially if prepared.stricter else None)


def _script(submission: Submission) -> str:
    """The command that runs the tests, with its text if it is a script."""
    row, sandbox = submission.task.grading.data, submission.sandbox()
    program = row.get("run_tests") or _RUN_TESTS
    text = sandbox.read(_located(program, sandbox)) or b""
    return f"{program} {row.get('test_command') or ''}\n{text.decode(errors='replace')}"


def _located(path: str, sandbox: Sandbox) -> str:
    return sandbox.path(path) if posixpath.isabs(path) else f"{sandbox.workdir}/{path}"


def _officially(submission: Submission) -> Evaluation:
    return _evaluate(submission, prepare(submission, only_hidden=True))


def _evaluate(submission: Submission, prepared: Prepared) -> Evaluation:
    task, folder, sandbox = submission.task, submission.folder, submission.sandbox()
    row, has_patch = task.grading.data, bool((submission.patch or b"").strip())
    details: dict[str, Any] = {
        "evaluator": "soma-task",
        "test_image": (task.grading.environment or task.environment).image,
        "workdir": sandbox.workdir,
        "run_tests": row.get("run_tests") or _RUN_TESTS,
        "work_dir": str(folder),
        "container_name": sandbox.id,
        "network": submission.network or "none",
        "timeout": submission.timeout,
        "fail_to_pass_total": len(row.get("FAIL_TO_PASS", ())),
        "pass_to_pass_total": len(row.get("PASS_TO_PASS", ())),
        "missing_tests": [],
        "reported_test_count": 0,
        **prepared.details,
    }

    def verdict(passed: Mapping[str, bool], reason: str | None) -> Evaluation:
        lists = report.sort(row, passed)
        resolved = reason is None and not any(tests["failure"] for tests in lists.values())
        tests = summary(lists, resolved=resolved, applied=prepared.applied.ok, exists=has_patch)
        found = details | {"reported_test_count": len(passed), "summary": tests}
        return Evaluation(status="completed", resolved=resolved, reason=reason, details=found)

    if not prepared.applied.ok:
        return verdict({}, "The patch does not apply.")
    log, started = folder / "run-tests.log", time.monotonic()
    done, content = _run_tests(submission, sandbox, log)
    details |= {
        "test_log_path": str(log),
        "exit_code": 124 if done.timed_out else done.exit_code,
        "timed_out": done.timed_out,
    }
    if content is not None:
        (folder / "report.json").write_bytes(content)
        details["report_path"] = str(folder / "report.json")
    passed = report.passes(content)
    reason = "The patch changes only tests or their settings." if prepared.nothing_left else None
    details["missing_tests"] = report.missing(row, passed or {})
    if done.timed_out:
        reason = (
            f"The tests were stopped after {time.monotonic() - started:.0f} s by --grade-timeout "
            f"({submission.timeout:g} s)."
        )
        return evolve(verdict(passed or {}, reason), doubt="time")
    found = verdict(passed or {}, reason)
    if passed is None:
        reason = f"The tests left no readable report at {report.path_of(row)} ({done.complaint()})."
        found = evolve(verdict({}, reason), doubt="crash")
    if not found.resolved and misses_network(log.read_text(errors="replace")):
        return evolve(found, doubt="network")
    return found


def _run_tests(
    submission: Submission, sandbox: Sandbox, log: Path
) -> tuple[Completed, bytes | None]:
    row = submission.task.grading.data
    file, program = _located(report.path_of(row), sandbox), row.get("run_tests") or _RUN_TESTS
    if " " not in program and "/" in program:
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
