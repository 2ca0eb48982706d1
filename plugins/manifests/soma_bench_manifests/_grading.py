"""A manifest's rules on top of the `script` grader's checks, and keeping the workspace."""

from __future__ import annotations

import tempfile
from pathlib import Path

from attrs import evolve

from soma_bench import Evaluation, InfrastructureError, Submission
from soma_bench.files import safe_name
from soma_bench.layout import AttemptFolder
from soma_bench.redaction import Redactor
from soma_bench_manifests._options import ARTIFACTS

GRADER = "manifest"
EXPECTED_TEXT = "expected_text"
"""In a task's `Grading.data`, beside what the `script` grader reads."""
ARTIFACT_DIRECTORY = "artifact_directory"
"""In an evaluation's `details`: the folder that the attempt's workspace was kept in."""


def grade(submission: Submission) -> Evaluation:
    """The verdict on one attempt. With `--artifacts`, its workspace is then kept."""
    evaluation = _verdict(submission)
    artifacts = submission.context.settings[ARTIFACTS]
    is_control_run = submission.attempt.patch is not None
    if artifacts is None or is_control_run:
        return evaluation
    return _keep_workspace(submission, artifacts, evaluation)


def read_log(log: Path) -> str:
    """What a target printed there; nothing if it never started."""
    if not log.is_file():
        return ""
    return log.read_text("utf-8", errors="replace")


def _verdict(submission: Submission) -> Evaluation:
    if submission.failure:
        reason = "The target failed, so its checks did not run."
        return Evaluation(status="completed", resolved=False, reason=reason, details={"checks": []})
    evaluation = submission.context.registry.graders["script"].grade(submission)
    expected = submission.task.grading.data.get(EXPECTED_TEXT)
    if evaluation.resolved and expected:
        stdout = read_log(AttemptFolder(submission.folder.parent).stdout)
        if expected not in stdout:
            reason = f"The target never printed {expected!r}."
            return evolve(evaluation, resolved=False, reason=reason)
    return evaluation


def _keep_workspace(submission: Submission, artifacts: Path, evaluation: Evaluation) -> Evaluation:
    """A workspace that cannot be kept gives its row a warning, and costs no verdict."""
    task, target, repetition = submission.attempt.key
    prefix = f"attempt-{safe_name(task)}-{safe_name(target)}-{repetition}-"
    details, warnings = dict(evaluation.details), evaluation.warnings
    try:
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=artifacts))
        details[ARTIFACT_DIRECTORY] = str(folder)
        try:
            sandbox = submission.sandbox()
            sandbox.download(sandbox.workdir, folder / "workspace")
        finally:  # a part of it may have been copied
            Redactor.of(submission.context.registry, submission.context.settings).scrub(folder)
    except (OSError, InfrastructureError) as error:
        details["artifact_error"] = str(error)
        warnings += (f"The workspace was not kept whole: {error}",)
    return evolve(evaluation, details=details, warnings=warnings)
