"""One attempt: prepare, run, capture, grade. The scheduler records what it returns."""

from __future__ import annotations

import contextlib
import hashlib
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import asdict, evolve

from soma_bench import options, patches
from soma_bench._model.errors import InfrastructureError, SomaBenchError
from soma_bench._model.results import Capture, Evaluation, Failure, Phase, Result
from soma_bench._model.sandbox import Sandbox, SandboxSpec, Saved
from soma_bench._model.tasks import Attempt, Environment
from soma_bench._model.work import Context
from soma_bench._run import atif
from soma_bench._run.agent_phase import AgentPhase
from soma_bench._run.attempt_files import AttemptFiles
from soma_bench._run.attempt_sandboxes import AttemptSandboxes, oom_kills
from soma_bench._run.controls import Control, control_attempt
from soma_bench._run.grade_phase import GradePhase, Work
from soma_bench._run.machine import Machine
from soma_bench.files import write_atomically
from soma_bench.patches._capture import move_snapshot
from soma_bench.redaction import MARK, Redactor

_OUT_OF_MEMORY = "A process in the sandbox ran out of memory. Raise its limit (--docker-memory)."
_REDACTED = "the secrets that its patch held, which are not stored."


def blank_result(attempt: Attempt, context: Context) -> Result:
    return Result(
        instance_id=attempt.task.instance_id,
        benchmark_id=attempt.task.benchmark_id,
        runtime_backend=attempt.arm.backend,
        arm=attempt.arm.name,
        repetition=attempt.repetition,
        run_dir=str(context.folder),
        attempt_dir=attempt.folder,
        metadata={
            "run_id": context.run_id,
            "task": dict(attempt.task.info),
            "grader": attempt.task.grading.grader,
        },
    )


class AttemptRunner:
    def __init__(self, machine: Machine, attempt: Attempt, control_dir: str | None = None) -> None:
        """A control run has its files in `control_dir`, inside the attempt that needed it."""
        self._machine = machine
        self._attempt = attempt
        self._task = attempt.task
        self._is_control = control_dir is not None
        self._context = machine.context_of(attempt.arm)
        self._settings = self._context.settings
        self._files = AttemptFiles(self._context.folder, attempt, control_dir)
        graders, grader = self._context.registry.graders, self._task.grading.grader
        # With --no-grade its plugin need not be installed.
        self._place = graders[grader].place if grader in graders else "fresh"
        self._sandboxes = AttemptSandboxes(machine, attempt.arm)
        self._secrets = Redactor.of(self._context.registry, self._settings)
        self._phase: Phase = "prepare"
        self._result = blank_result(attempt, self._context)
        self._note(attempt_dir=control_dir or attempt.folder)

    def run(self) -> Result:
        try:
            self._run_phases()
            if "run" in self._result.seconds:
                self._write_trajectory()
        finally:
            self._scrub()
        saved = self._saved()
        if saved and saved.image and self._result.evaluation.status == "completed":
            self._machine.discard_later(self._attempt.arm, Environment(image=saved.image))
        return self._redactor.result(evolve(self._result, status=_status(self._result.failure)))

    def _scrub(self) -> None:
        """Plugins write what they like in the folder, so it is redacted whole, however it ended."""
        try:
            self._redactor.scrub(self._files.folder)
            self._files.folder.parent.chmod(0o700)
        except OSError as error:
            if self._files.folder.exists():  # a resume finishes this, with the same patch
                self._fail(Failure.of(error, "grade"))

    @property
    def _redactor(self) -> Redactor:
        return self._secrets + self._sandboxes.redactor

    def _run_phases(self) -> None:
        try:
            with self._sandboxes:
                if self._attempt.patch is not None:
                    work = self._take_patch(self._attempt.patch)
                elif self._files.has_checkpoint:
                    self._result = self._files.resume()
                    work = self._stored_work()
                else:
                    work = self._solve()
                with self._timing("grade"):
                    self._grade(work)
        except Exception as error:  # noqa: BLE001 (the attempt's boundary: failure becomes data)
            self._sandboxes.raise_if_interrupted()
            self._fail(Failure.of(error, self._phase))
            if not isinstance(error, SomaBenchError):
                with contextlib.suppress(OSError):
                    (self._files.folder / "traceback.txt").write_text(traceback.format_exc())

    def _solve(self) -> Work:
        with self._timing("prepare"):
            self._files.start_afresh()
            # The grader's image too, before any money is spent.
            self._machine.fetch(self._task, self._attempt.arm)
            mounts = tuple(self._machine.agent(self._attempt.arm).prepare(self._task))
            spec = SandboxSpec(environment=self._task.environment, mounts=mounts)
            sandbox = self._sandboxes.start(spec)
            snapshot = self._snapshot(sandbox)
        with self._timing("run"):
            self._run_agent(sandbox)
        with self._timing("capture"):
            self._capture(sandbox, snapshot)
            work = self._stored_work()
            self._redact_patch()
        if self._has_usable_work() and not self._is_control:
            self._save_work(sandbox)
        if self._place == "agent":
            return evolve(work, workspace=sandbox)
        self._sandboxes.close()
        return work

    def _snapshot(self, sandbox: Sandbox) -> patches.Snapshot | None:
        environment = self._task.environment
        expects_repository = self._task.info.get("base_commit") and not environment.files
        if expects_repository and not sandbox.run(["ls", "-A"]).stdout:
            message = (
                f"{environment.image} has no repository at {sandbox.workdir}. Set --repo-path."
            )
            raise InfrastructureError(message, retryable=False)
        snapshot = patches.snapshot(sandbox)
        if snapshot is None and self._settings[options.GRADE] and self._place == "fresh":
            message = "The sandbox has no git, so no patch can be captured. Add git to the image."
            raise InfrastructureError(message, retryable=False)
        return snapshot

    def _run_agent(self, sandbox: Sandbox) -> None:
        phase = AgentPhase(self._machine, self._attempt, sandbox, self._files.folder)
        try:
            phase.run()
        finally:  # what was spent belongs in the row, however the agent ended
            self._result = phase.applied_to(self._result)
            self._note(metadata={"sandbox": dict(sandbox.facts)})
        if self._failed_by("agent") and oom_kills(sandbox):
            self._fail(Failure("infrastructure", "run", _OUT_OF_MEMORY))
        if phase.was_cut_short:
            self._sandboxes.raise_if_interrupted()

    def _capture(self, sandbox: Sandbox, snapshot: patches.Snapshot | None) -> None:
        for name in self._task.outputs:
            if (content := sandbox.read(f"{sandbox.workdir}/{name}")) is not None:
                write_atomically(self._files.outputs / name, content)
        capture = Capture(status="skipped-no-git")
        if snapshot:
            capture = patches.capture(sandbox, snapshot, self._files.patch, self._task.outputs)
        if capture.details.get("snapshot_gone"):
            twin = self._sandboxes.start(SandboxSpec(environment=self._task.environment))
            if snapshot := patches.snapshot(twin):
                snapshot = move_snapshot(snapshot, twin, sandbox)
                capture = patches.capture(sandbox, snapshot, self._files.patch, self._task.outputs)
        self._note(capture=capture, warnings=capture.details.get("warnings", ()))
        if capture.status == "error":
            message = f"The patch could not be captured: {capture.error}"
            if self._place == "agent":  # its verdict needs no patch
                self._note(warnings=[message])
            elif not self._failed_by("infrastructure", "miner"):
                by_agent = capture.details.get("by_agent")
                self._fail(Failure("agent" if by_agent else "infrastructure", "capture", message))

    def _stored_work(self) -> Work:
        files, capture = self._files, self._result.capture
        outputs = {name: files.outputs / name for name in self._task.outputs}
        gap = None
        if lost := capture.details.get("lost_files"):
            gap = f"its changes to {', '.join(lost[:3])}, which are too large to carry over."
        elif capture.details.get("redacted"):
            gap = _REDACTED
        return Work(
            patch=files.patch.read_bytes() if capture.status == "captured" else None,
            left_out=files.left_out.read_bytes() if files.left_out.is_file() else b"",
            outputs={name: path.read_bytes() for name, path in outputs.items() if path.is_file()},
            failure=self._result.failure,
            saved=self._saved(),
            gap=gap,
        )

    def _redact_patch(self) -> None:
        """Now, so that the row has the hash of the stored patch. The true one is graded."""
        capture = self._result.capture
        for path in filter(Path.is_file, (self._files.patch, self._files.left_out)):
            content = path.read_bytes()
            if (redacted := self._redactor.data(content)) != content:
                write_atomically(path, redacted)
                sha256 = hashlib.sha256(self._files.patch.read_bytes()).hexdigest()
                capture = evolve(
                    capture, sha256=sha256, details={**capture.details, "redacted": True}
                )
        self._note(capture=capture)

    def _save_work(self, sandbox: Sandbox) -> None:
        """Tests that run in the sandbox see more than the patch, and must again after a resume."""
        if self._place == "agent" and not self._failed_by("miner"):
            with contextlib.suppress(InfrastructureError):  # a resume then knows that it is missing
                saved = sandbox.save()
                self._note({"saved_sandbox": saved and asdict(saved)})
        self._redactor.scrub(self._files.folder)  # an executor may fetch it at the checkpoint
        self._files.save_checkpoint(self._redactor.result(self._result))

    def _saved(self) -> Saved | None:
        if stored := self._result.metadata.get("saved_sandbox"):
            return Saved(stored["image"])
        return None

    def _write_trajectory(self) -> None:
        try:
            version = self._machine.agent_version(self._attempt.arm)
            self._note({"atif_path": str(atif.write(self._files.folder, self._attempt, version))})
        except Exception as error:  # noqa: BLE001 (a copy of the recording must not cost a result)
            self._note(warnings=[f"trajectory.json could not be written: {error}"])

    def _take_patch(self, patch: bytes) -> Work:
        self._files.start_afresh()
        write_atomically(self._files.patch, patch)
        capture = Capture(
            status="captured",
            patch_path=str(self._files.patch),
            has_changes=bool(patch.strip()),
            sha256=hashlib.sha256(patch).hexdigest(),
            details={"size_bytes": len(patch), "line_count": patch.count(b"\n")},
        )
        self._note(capture=capture)
        self._redact_patch()
        return Work(patch=patch, gap=_REDACTED if MARK in patch else None)

    def _grade(self, work: Work) -> None:
        failure, facts = self._result.failure, {}
        is_empty = self._result.capture.has_changes is False and not work.left_out
        if self._failed_by("infrastructure", "miner") or (failure and failure.phase == "capture"):
            evaluation = Evaluation(status="not-evaluated", reason="The attempt failed.")
        elif not self._settings[options.GRADE]:
            evaluation = Evaluation(status="disabled", reason="Grading was not asked for.")
        elif is_empty and self._skips_empty_patches() and not work.gap:
            reason = "The patch is empty."
            evaluation = Evaluation(status="skipped-empty-patch", resolved=False, reason=reason)
        else:
            control = None if self._is_control else self._control
            phase = GradePhase(self._attempt, self._context, self._sandboxes, work, control)
            evaluation = phase.run(self._files.evidence)
            if phase.graded_in:
                facts = {"grading_sandbox": dict(phase.graded_in[0].facts)}
        if evaluation.status == "error":
            self._fail(Failure("infrastructure", "grade", evaluation.reason or "Grading failed."))
        self._note(facts, evaluation.details.get("warnings", ()), evaluation=evaluation)

    def _skips_empty_patches(self) -> bool:
        return self._place == "fresh" and not self._settings[options.GRADE_EMPTY]

    def _control(self, network: str | None) -> Control:
        place = f"{self._attempt.folder}/{self._files.evidence.name}/control"
        runner = AttemptRunner(self._machine, control_attempt(self._attempt, network), place)
        key = (self._task.benchmark_id, self._settings[options.SANDBOX], network)
        return self._machine.controls.get(key, runner.run)

    def _has_usable_work(self) -> bool:
        captured = self._result.capture.status == "captured"
        return self._failed_by("miner") or (captured and not self._failed_by("infrastructure"))

    def _failed_by(self, *kinds: str) -> bool:
        return self._result.failure is not None and self._result.failure.kind in kinds

    def _fail(self, failure: Failure) -> None:
        if not (self._result.failure and self._result.failure.fatal):
            reason = Evaluation(status="not-evaluated", reason="The attempt failed.")
            self._note(failure=failure, evaluation=reason)

    def _note(
        self, metadata: Mapping[str, Any] | None = None, warnings: Iterable[str] = (), **fields: Any
    ) -> None:
        old = self._result
        merged = {**old.metadata, **(metadata or {})}
        self._result = evolve(old, metadata=merged, warnings=(*old.warnings, *warnings), **fields)

    @contextlib.contextmanager
    def _timing(self, phase: Phase) -> Iterator[None]:
        self._phase, started = phase, time.monotonic()
        try:
            yield
        finally:
            self._note(
                seconds={**self._result.seconds, phase: round(time.monotonic() - started, 3)}
            )


def _status(failure: Failure | None) -> Literal["completed", "runtime-error", "timeout"]:
    if failure is None:
        return "completed"
    return "timeout" if failure.limit == options.TIMEOUT.name else "runtime-error"
