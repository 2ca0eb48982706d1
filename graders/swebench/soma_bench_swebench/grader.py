"""Grading a SWE-bench row in a fresh sandbox."""

import re
from functools import partial

from soma_bench import Evaluation, Sandbox, Settings, Submission, Task, UsageError, options
from soma_bench.files import dumps
from soma_bench.patches import Applied
from soma_bench.patches.grading import prepare, with_official_verdict
from soma_bench_swebench import package, verdict
from soma_bench_swebench.trial import Trial

_V5_COLUMNS = ("image", "eval_script", "log_parser", "eval_type")
_OWN_HARNESS = "--swerebench-harness-python or --swerebench-harness-root of `benchmark-solve`"
# With no file named, this resets the whole tree, and the image's own set-up with it.
_RESET_OF_NOTHING = re.compile(r"^git checkout [0-9a-f]{7,64} *\n", re.MULTILINE)
OFFICIAL_APPLY_COMMANDS = (
    "git apply --verbose",
    "git apply --verbose --3way",
    "git apply --verbose --reject",
    "patch --batch --forward --fuzz=5 -p1 -i",
)


def check(task: Task, settings: Settings) -> None:
    row, name = task.grading.data, task.instance_id
    if missing := [
        each for each in _V5_COLUMNS if not (row.get(each) and isinstance(row[each], str))
    ]:
        raise UsageError(
            f"{name}: the row lacks columns that swebench 5 grades with: {', '.join(missing)}. "
            "Use a data set that has them, such as --benchmark SWE-bench/SWE-bench_Verified "
            f"(update an older copy), an older harness through {_OWN_HARNESS}, or --no-grade."
        )
    verdict.require_tests(task)
    if row["eval_type"] not in ("pass_and_fail", "fail_only"):
        raise UsageError(
            f"{name}: eval_type is {row['eval_type']!r}; use pass_and_fail or fail_only."
        )
    if re.search(r'"path"', dumps(row.get("image_assets")).decode().replace("\\", "")):
        raise UsageError(
            f"{name}: the row needs image_assets from the network. Use {_OWN_HARNESS}."
        )
    if settings[options.SANDBOX] == "local":
        raise UsageError(f"{name}: the row can only be graded in its image. Use --sandbox docker.")
    if row["log_parser"] not in package.parsers():
        raise UsageError(f"{name}: the swebench package has no log_parser {row['log_parser']!r}.")


def grade(submission: Submission) -> Evaluation:
    row = submission.task.grading.data
    script = package.script(row)
    if submission.context.settings[options.OFFICIAL_VERDICTS]:
        return _grade_officially(script, submission)
    prepared = prepare(submission, script=script)
    safe_script = _RESET_OF_NOTHING.sub("", script)
    ours = Trial(submission, prepared.applied, dict(prepared.details), official=False).run(
        safe_script
    )
    # The official script resets edited hidden tests, unless one of them is new to git.
    adds_tests = "--- /dev/null" in (row.get("test_patch") or "")
    kept_edits = adds_tests and prepared.details["ignored_edits"]
    may_differ = prepared.stricter or kept_edits or safe_script != script or not prepared.applied.ok
    return with_official_verdict(
        ours, submission, partial(_grade_officially, script) if may_differ else None
    )


def _grade_officially(script: str, submission: Submission) -> Evaluation:
    applied = _apply_officially(submission.sandbox(), submission.patch or b"")
    details = {"patch_apply_detail": applied.detail}
    return Trial(submission, applied, details, official=True).run(script)


def _apply_officially(sandbox: Sandbox, patch: bytes) -> Applied:
    if not patch.strip():
        return Applied(True, "the patch is empty")
    file = f"{sandbox.scratch}/patch.diff"
    sandbox.write(file, patch)
    for number, command in enumerate(OFFICIAL_APPLY_COMMANDS):
        if number:
            sandbox.run(["sh", "-c", "git checkout -- . ; git clean -fd"])
        done = sandbox.run([*command.split(), file], merge_output=True)
        if done.exit_code == 0:
            return Applied(True, command)
    if sandbox.run(["git", "apply", "--check", "--reverse", file]).exit_code == 0:
        return Applied(True, "already applied")
    return Applied(False, done.complaint())
