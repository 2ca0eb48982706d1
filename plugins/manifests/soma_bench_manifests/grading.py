"""A manifest's rules on top of the `script` grader's checks, and keeping the workspace."""

from __future__ import annotations

import os
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from attrs import evolve

from soma_bench import Evaluation, InfrastructureError, Sandbox, Submission
from soma_bench.files import safe_name
from soma_bench.redaction import Redactor
from soma_bench_manifests._options import ARTIFACTS


def grade(submission: Submission) -> Evaluation:
    evaluation = _verdict(submission)
    artifacts = submission.context.settings[ARTIFACTS]
    if artifacts and submission.attempt.patch is None:  # a control run is given its patch
        evaluation = evolve(
            evaluation, details={**evaluation.details, **_keep(submission, artifacts)}
        )
    return evaluation


def printed(attempt_folder: Path, name: str) -> str:
    log = attempt_folder / f"{name}.log"
    return log.read_text("utf-8", errors="replace") if log.is_file() else ""


def _verdict(submission: Submission) -> Evaluation:
    if submission.failure:
        reason = "The target did not end well, so its checks did not run."
        return Evaluation(status="completed", resolved=False, reason=reason, details={"checks": []})
    evaluation = submission.context.registry.graders["script"].grade(submission)
    expected = submission.task.grading.data.get("expected_text")
    if (
        evaluation.resolved
        and expected
        and expected not in printed(submission.folder.parent, "stdout")
    ):
        return evolve(evaluation, resolved=False, reason=f"The target never printed {expected!r}.")
    return evaluation


def _keep(submission: Submission, artifacts: Path) -> dict[str, str]:
    """A workspace that cannot be kept is said so in its row, and costs no verdict."""
    task, target, repetition = submission.attempt.key
    prefix = f"attempt-{safe_name(task)}-{safe_name(target)}-{repetition}-"
    found = {}
    try:
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=artifacts))
        found["artifact_directory"] = str(folder)
        try:
            _download(submission.sandbox(), folder / "workspace")
        finally:
            Redactor.of(submission.context.registry, submission.context.settings).scrub(folder)
    except (OSError, tarfile.TarError, InfrastructureError) as error:
        found["artifact_error"] = str(error)
    return found


def _download(sandbox: Sandbox, target: Path) -> None:
    target.mkdir()
    with tempfile.TemporaryFile() as archive:
        done = sandbox.run(["tar", "-cf", "-", "."], stdout=archive.write)
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            tar.extraction_filter = lambda member, _: member
            tar.extractall(target, _harmless(tar, target.resolve()))
    if done.exit_code != 0:
        raise InfrastructureError(f"Some files were not kept: {done.complaint()}")


def _harmless(tar: tarfile.TarFile, target: Path) -> Iterator[tarfile.TarInfo]:
    """Links are kept, but never written through. Debian 12's Python has no tar filters."""
    for member in tar:
        if member.isdev():
            continue
        for name in (member.name, member.linkname) if member.islnk() else (member.name,):
            if not Path(os.path.realpath(target / name)).is_relative_to(target):
                raise tarfile.TarError(f"{name} lies outside the workspace")
        member.mode = member.mode & 0o755 | (0o700 if member.isdir() else 0o600)
        member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        yield member
