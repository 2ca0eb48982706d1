"""Grading a SWE-bench row in a fresh sandbox."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from attrs import evolve

from soma_bench import (
    Evaluation,
    Registry,
    Sandbox,
    Settings,
    Submission,
    Task,
    UsageError,
    is_local,
    options,
)
from soma_bench.files import dumps
from soma_bench.patches import Applied
from soma_bench.patches.grading import prepare, require_repository, with_official_verdict
from soma_bench_swebench import _columns, _options, _package, _pro, _relatives, _verdict
from soma_bench_swebench._classic import RESET_OF_NOTHING
from soma_bench_swebench._script_run import ScriptRun

_OWN_HARNESS = (
    f"{_options.HARNESS_PYTHON.flag} or {_options.HARNESS_ROOT.flag} of `benchmark-solve`"
)
OFFICIAL_APPLY_COMMANDS = (
    "git apply --verbose",
    "git apply --verbose --3way",
    "git apply --verbose --reject",
    "patch --batch --forward --fuzz=5 -p1 -i",
)


def check(task: Task, registry: Registry, settings: Settings) -> None:
    """Raise `UsageError` for a row that could never be graded."""
    row = task.grading.data
    _verdict.require_tests(task)
    if row.get("eval_type") and row["eval_type"] not in ("pass_and_fail", "fail_only"):
        raise UsageError(f"eval_type is {row['eval_type']!r}; use pass_and_fail or fail_only.")
    if _has_image_assets(row):
        raise UsageError(f"the row needs image_assets from the network. Use {_OWN_HARNESS}.")
    _require_image(registry, settings)
    # Last, since it starts a process.
    _columns.check(task, registry, settings)


def check_pro(task: Task, registry: Registry, settings: Settings) -> None:
    """The same for a row of SWE-bench Pro."""
    _verdict.require_tests(task)
    _require_image(registry, settings)
    _pro.columns(task, settings)


def _require_image(registry: Registry, settings: Settings) -> None:
    if is_local(registry.sandboxes.chosen(settings)):
        raise UsageError("the row can only be graded in its image. Use --sandbox docker.")


def _has_image_assets(row: Mapping[str, Any]) -> bool:
    """The column is an object, or the JSON of one in a string, whose quotes are then escaped."""
    return b'"path"' in dumps(row.get("image_assets")).replace(b"\\", b"")


def warm_up_command(task: Task) -> list[str]:
    """Refresh git's index, which is slow in a new container, if the script begins by doing so.

    Any other script could notice. With a stale index, `git apply --index` fails, and
    `git checkout` writes unchanged files again.
    """
    if script := task.grading.data.get("eval_script"):
        git_commands = re.findall(r"\bgit +(?!config )(\S+)", str(script))
        begins_with_status = git_commands[:1] == ["status"]
    else:  # swebench 4 writes such scripts, and the other datasets' rules do not
        begins_with_status = _relatives.rules_of(task) is None
    return ["git", "update-index", "-q", "--refresh"] if begins_with_status else []


def grade(submission: Submission) -> Evaluation:
    """Grade with the row's test script, or with the one that its data set's rules give it."""
    return _grade_with(_columns.columns(submission.task, submission.context), submission)


def grade_pro(submission: Submission) -> Evaluation:
    """Grade a row of SWE-bench Pro with its own scripts."""
    return _grade_with(_pro.columns(submission.task, submission.context.settings), submission)


def _grade_with(columns: Mapping[str, Any], submission: Submission) -> Evaluation:
    """Grade by our rules, and also by the official ones where the two could differ."""
    row = {**submission.task.grading.data, **columns}
    task = evolve(submission.task, grading=evolve(submission.task.grading, data=row))
    submission = evolve(submission, attempt=evolve(submission.attempt, task=task))
    script = _package.script(row)
    if submission.context.settings[options.OFFICIAL_VERDICTS]:
        return _grade_officially(script, submission)
    prepared = prepare(submission, script=script)
    safe_script = RESET_OF_NOTHING.sub("", script)
    run = ScriptRun(submission, prepared.applied, dict(prepared.details), official=False)
    ours = run.evaluate(safe_script)

    # The official script resets edited hidden tests, unless one of them is new to git.
    adds_tests = "--- /dev/null" in (row.get("test_patch") or "")
    kept_edits = adds_tests and prepared.details["ignored_edits"]
    may_differ = prepared.stricter or kept_edits or safe_script != script or not prepared.applied.ok
    official = partial(_grade_officially, script) if may_differ else None
    return with_official_verdict(ours, submission, official)


def _grade_officially(script: str, submission: Submission) -> Evaluation:
    applied = _apply_officially(submission.sandbox(), submission.patch or b"")
    if not applied.ok:
        require_repository(submission.sandbox())
    details = {"patch_apply_detail": applied.detail}
    return ScriptRun(submission, applied, details, official=True).evaluate(script)


def _apply_officially(sandbox: Sandbox, patch: bytes) -> Applied:
    """Try the harness's commands in its order. Unlike ours, they may apply half a patch."""
    if not patch.strip():
        return Applied(True, "the patch is empty")
    file = f"{sandbox.scratch}/patch.diff"
    sandbox.write(file, patch)
    for number, command in enumerate(OFFICIAL_APPLY_COMMANDS):
        if number:  # a failed try may have left part of the patch behind
            sandbox.run(["sh", "-c", "git checkout -- . ; git clean -fd"])
        done = sandbox.run([*command.split(), file], merge_output=True)
        if done.exit_code == 0:
            return Applied(True, command)
    if sandbox.run(["git", "apply", "--check", "--reverse", file]).exit_code == 0:
        return Applied(True, "already applied")
    return Applied(False, done.complaint())
