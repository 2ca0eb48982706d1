"""Taking an agent's work out of its sandbox, and reading it back from the attempt's folder."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from attrs import evolve, field, frozen

from soma_bench import patches
from soma_bench._model.findings import Capture, Failure
from soma_bench._model.results import Result
from soma_bench._model.sandbox import Sandbox, SandboxSpec, Saved
from soma_bench._model.services import ROOT
from soma_bench._model.tasks import Task
from soma_bench._run.attempt_sandboxes import AttemptSandboxes
from soma_bench.files import file_sha256, write_atomically
from soma_bench.layout import AttemptFolder
from soma_bench.redaction import MARK, Redactor

_REDACTED = "the secrets that its patch held, which are not stored."


@frozen(kw_only=True)
class Work:
    """What an agent left, or a patch that was given."""

    patch: bytes | None = field(repr=False)
    left_out: bytes = field(default=b"", repr=False)
    """A second patch, of new files that git ignores and of oversize ones."""
    outputs: Mapping[str, bytes] = field(factory=dict, repr=False)
    failure: Failure | None = None
    workspace: Sandbox | None = None
    """The agent's sandbox, if it is still there."""
    saved: Saved | None = Saved(image=None)
    gap: str | None = None
    """What the two patches lack of the changes to the repository."""
    had_servers: bool = False
    """Processes were still running in the agent's sandbox, for the tests to call."""

    @classmethod
    def of_patch(cls, patch: bytes) -> Work:
        """For a patch that was given. One from an earlier run may have been redacted."""
        return cls(patch=patch, gap=_REDACTED if MARK in patch else None)

    @classmethod
    def stored_in(cls, folder: AttemptFolder, task: Task, result: Result) -> Work:
        """What `capture_work` has left in the folder."""
        capture, gap = result.capture, None
        if lost := capture.details.get("lost_files"):
            gap = f"its changes to {', '.join(lost[:3])}, which are too large to carry over."
        elif capture.details.get("redacted"):
            gap = _REDACTED
        outputs = {name: folder.outputs / name for name in task.outputs}
        return cls(
            patch=folder.patch.read_bytes() if capture.status == "captured" else None,
            left_out=folder.left_out_patch.read_bytes() if folder.left_out_patch.is_file() else b"",
            outputs={name: path.read_bytes() for name, path in outputs.items() if path.is_file()},
            failure=result.failure,
            saved=saved_sandbox(result),
            gap=gap,
            had_servers=bool(result.metadata.get("servers_left")),
        )


def capture_work(
    task: Task,
    sandbox: Sandbox,
    snapshot: patches.Snapshot | None,
    sandboxes: AttemptSandboxes,
    folder: AttemptFolder,
) -> Capture:
    """Save the task's outputs and the agent's patch."""
    for name in task.outputs:
        content = sandbox.read(f"{sandbox.workdir}/{name}")
        if content is not None:
            write_atomically(folder.outputs / name, content)
    if snapshot is None:
        return Capture(status="skipped-no-git")
    capture = patches.capture(sandbox, snapshot, folder.patch, task.outputs)
    if capture.details.get("snapshot_gone"):  # the agent deleted it, but a twin can make another
        twin, record = sandboxes.start_for_agent(SandboxSpec(environment=task.environment), task)
        if twins_snapshot := record():
            with twin.acting_as(ROOT):
                snapshot = patches.move_snapshot(twins_snapshot, twin, sandbox)
            return patches.capture(sandbox, snapshot, folder.patch, task.outputs)
    return capture


def capture_given(patch: bytes, folder: AttemptFolder) -> Capture:
    """Save a patch that needs only grading, as if an agent had made it."""
    write_atomically(folder.patch, patch)
    return Capture(
        status="captured",
        patch_path=str(folder.patch),
        has_changes=bool(patch.strip()),
        sha256=hashlib.sha256(patch).hexdigest(),
        details={"size_bytes": len(patch), "line_count": patch.count(b"\n")},
    )


def redact_patches(capture: Capture, folder: AttemptFolder, redactor: Redactor) -> Capture:
    """Redact the saved patches, and give the capture the hash of what is now stored."""
    for path in filter(Path.is_file, (folder.patch, folder.left_out_patch)):
        content = path.read_bytes()
        redacted = redactor.data(content)
        if redacted != content:
            write_atomically(path, redacted)
            details = {**capture.details, "redacted": True}
            capture = evolve(capture, sha256=file_sha256(folder.patch), details=details)
    return capture


def saved_sandbox(result: Result) -> Saved | None:
    """How the agent's sandbox can be made again, if it was saved."""
    stored = result.metadata.get("saved_sandbox")
    return Saved(stored["image"]) if stored else None
