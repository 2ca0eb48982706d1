"""Grading by commands that must all succeed, with files that the agent must not change."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import Evaluation, Sandbox, Submission, Task, options
from soma_bench.patches.grading import changed_files, is_test_path, misses_network
from soma_bench.private_files import ignored_credentials
from soma_bench_script import _protected
from soma_bench_script._configuration import undo_test_configuration
from soma_bench_script._judges import Judges, judges_of
from soma_bench_script._running import KILLED, run_logged


def run_checks(submission: Submission) -> Evaluation:
    """The task is resolved if every check succeeds and its protected files are as they were."""
    sandbox = submission.sandbox()
    data = submission.task.grading.data
    protected_paths = data.get("protected_paths", ())
    details: dict[str, Any] = {"evaluator": "script"}
    checks = []
    before = _edits(submission, protected_paths)
    changed = before.changed
    if not changed:
        details["ignored_edits"] = _undo_edits(submission, before.added)
        for number, argv in enumerate(data["checks"], 1):
            checks.append(_check(submission, sandbox, argv, number))
        # The checks run the agent's code. What they add is their own output, so an added file
        # that they make again came from the agent's running them.
        after = _edits(submission, protected_paths)
        changed = [*after.changed, *(name for name in before.added if name not in after.added)]
    details |= {"checks": checks, "grader_unchanged": not changed}
    if changed:
        reason = f"Protected files were changed: {', '.join(changed)}."
        return Evaluation(status="completed", resolved=False, reason=reason, details=details)
    failed = [each for each in checks if not each["passed"]]
    evaluation = Evaluation(status="completed", resolved=not failed, details=details)
    return _with_doubt(evaluation, failed, submission)


def _undo_edits(submission: Submission, added: Sequence[str]) -> list[str]:
    """Take back what could sway the checks, and name the edits that were ignored.

    `added` names the new files in protected folders.
    """
    task, sandbox = submission.task, submission.sandbox()
    judges = judges_of(task)
    ignored = undo_test_configuration(submission, sandbox, judges.runner)
    if added and task.environment.files:
        _protected.put_back(task.environment.files, added, sandbox)
    if not task.grading.data.get("protected_paths"):
        ignored += _restore(submission, judges)
    return ignored


def _edits(submission: Submission, paths: Sequence[str]) -> _protected.Edits:
    seed = submission.task.environment.files
    if seed is None or not paths:
        return _protected.Edits([], [])
    return _protected.edits(seed, paths, submission.sandbox(), _left_out(submission.task))


def _left_out(task: Task) -> list[str]:
    """The task's private files, which the sandbox was never given."""
    seed = task.environment.files
    if seed is None:
        return []
    return [each.relative_to(seed).as_posix() for each in ignored_credentials(seed)]


def _restore(submission: Submission, judges: Judges) -> list[str]:
    """Undo edits to what judges a task that protects nothing itself, and name the files."""
    task = submission.task
    seed = task.environment.files
    if seed is None or submission.context.settings[options.OFFICIAL_VERDICTS]:
        return []
    edits = _edits(submission, judges.paths)
    # A task may ask for a new test by its name.
    asked = "\n".join([task.prompt, *map(" ".join, task.grading.data["checks"])])
    added = {*edits.added, *_collected_too(submission, judges, seed)}
    names = [*edits.changed, *(name for name in added if posixpath.basename(name) not in asked)]
    if not names:  # asking for the solution may take a sandbox
        return []
    # Whatever the task's own solution changes is the agent's to change too.
    names = sorted(set(names) - changed_files(submission.solution()))
    if names:
        _protected.put_back(seed, names, submission.sandbox())
    return names


def _collected_too(submission: Submission, judges: Judges, seed: Path) -> list[str]:
    """New test files anywhere else, which a test runner would load beside the task's own."""
    collects = judges.runner.may_use("pytest") or "unittest" in judges.runner.text
    if not (collects and any(map(is_test_path, judges.paths))):
        return []
    new = (name for name in changed_files(submission.patch or b"") if not (seed / name).exists())
    return [name for name in new if re.fullmatch(r"test.*\.py", posixpath.basename(name))]


def _with_doubt(
    evaluation: Evaluation, failed: Sequence[dict[str, Any]], submission: Submission
) -> Evaluation:
    """A failure is in doubt if the sandbox may have caused it."""
    task, sandbox = submission.task, submission.sandbox()
    for check in failed:
        if check["timed_out"]:
            return evolve(evaluation, doubt="time", reason="The checks ran out of time.")
        if check["returncode"] == KILLED:
            return evolve(evaluation, doubt="memory", reason="The checks were killed.")
        if _program_is_missing(check, sandbox):
            reason = f"The checks could not start: the sandbox has no {check['command'][0]}."
            return evolve(evaluation, doubt="crash", reason=reason)
        output = Path(check["log_path"]).read_text(errors="replace")
        if sandbox.facts["network_isolated"] and misses_network(output):
            return evolve(evaluation, doubt="network", reason="The checks could not reach a host.")
        for name in _left_out(task):
            # Only a solution can show that the checks need a file which they do not name.
            if task.gold_script or posixpath.basename(name) in output:
                reason = f"The checks failed, and may need {name}, which is left out as private."
                return evolve(evaluation, doubt="crash", reason=reason)
    return evaluation


def _check(
    submission: Submission, sandbox: Sandbox, argv: list[str], number: int
) -> dict[str, Any]:
    log = submission.folder / f"check-{number}.log"
    done = run_logged(submission, sandbox, argv, log)
    return {
        "command": list(argv),
        "passed": done.exit_code == 0,
        "returncode": done.exit_code,
        "timed_out": done.timed_out,
        "log_path": str(log),
    }


def _program_is_missing(check: dict[str, Any], sandbox: Sandbox) -> bool:
    """A program in the repository may be the agent's to make; one on PATH is the machine's."""
    program = check["command"][0]
    if check["returncode"] != 127 or "/" in program:
        return False
    return sandbox.run(["sh", "-c", 'command -v "$1"', "sh", program]).exit_code != 0
