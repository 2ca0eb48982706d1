"""One attempt: prepare, run, capture, grade. The scheduler records what it returns."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable

from attrs import asdict, evolve

from soma_bench import options, patches
from soma_bench._errors import InfrastructureError, SomaBenchError
from soma_bench._model.findings import Evaluation, Failure
from soma_bench._model.results import Result
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.services import ROOT
from soma_bench._model.tasks import Attempt, Environment
from soma_bench._run import capture_phase, checkpoints, remedies
from soma_bench._run.agent_phase import AgentPhase
from soma_bench._run.attempt_sandboxes import AttemptSandboxes, oom_kills
from soma_bench._run.capture_phase import Work
from soma_bench._run.controls import Control, control_attempt
from soma_bench._run.draft import NOT_EVALUATED, Draft
from soma_bench._run.early_start import EarlySandboxes
from soma_bench._run.grade_phase import GradePhase
from soma_bench._run.machine import Machine
from soma_bench._run.networks import agents_network
from soma_bench.layout import AttemptFolder
from soma_bench.metering import count_steps
from soma_bench.recording import read_calls, write_trajectory
from soma_bench.redaction import Redactor


class AttemptRunner:
    """Runs one attempt, once."""

    def __init__(
        self,
        machine: Machine,
        attempt: Attempt,
        control_dir: str | None = None,
        early: EarlySandboxes | None = None,
    ) -> None:
        """A control run has its files in `control_dir`, inside the attempt that needed it."""
        self._machine = machine
        self._attempt = attempt
        self._task = attempt.task
        self._is_control = control_dir is not None
        self._context = machine.context_of(attempt.arm)
        self._settings = self._context.settings
        self._folder = AttemptFolder(self._context.folder / (control_dir or attempt.folder))
        graders, grader = self._context.registry.graders, self._task.grading.grader
        # With --no-grade its plugin need not be installed.
        self._grading_place = graders[grader].place if grader in graders else "fresh"
        self._sandboxes = AttemptSandboxes(machine, attempt.arm, early)
        self._users_secrets = Redactor.of(self._context.registry, self._settings, attempt.arm.miner)
        self._draft = Draft(attempt, self._context)
        self._draft.set(attempt_dir=control_dir or attempt.folder)

    def run(self) -> Result:
        """The attempt's result. It raises only if the run was interrupted."""
        try:
            self._run_phases()
            if "run" in self._draft.result.seconds:
                self._write_trajectory()
                self._count_steps()
        finally:
            self._redact_folder()
        self._discard_saved_sandbox()
        return self._redactor.result(self._draft.finished())

    def _run_phases(self) -> None:
        try:
            with self._sandboxes:
                if self._attempt.patch is not None:
                    work = self._take_patch(self._attempt.patch)
                elif self._folder.checkpoint.exists():
                    work = self._resume()
                else:
                    work = self._solve()
                with self._draft.timing("grade"):
                    self._grade(work)
        except Exception as error:  # noqa: BLE001 (the attempt's boundary: failure becomes data)
            self._sandboxes.raise_if_interrupted()
            self._draft.fail(Failure.of(error, self._draft.phase))
            if not isinstance(error, SomaBenchError):
                with contextlib.suppress(OSError):
                    self._folder.traceback.write_text(traceback.format_exc())

    def _solve(self) -> Work:
        with self._draft.timing("prepare"):
            sandbox, snapshot = self._prepare()
        with self._draft.timing("run"):
            self._run_agent(sandbox)
        with self._draft.timing("capture"):
            work = self._capture(sandbox, snapshot)
        if self._task.environment.service and (programs := sandbox.running_programs()):
            self._draft.note(servers_left=sorted(set(programs)))
        if self._is_worth_resuming():
            self._save_checkpoint(sandbox)
        if self._grading_place == "agent":
            return evolve(work, workspace=sandbox)
        self._sandboxes.close()
        return work

    def _prepare(self) -> tuple[Sandbox, patches.Snapshot | None]:
        checkpoints.start_afresh(self._folder)
        # The grader's image too, before any money is spent.
        self._machine.fetch(self._task, self._attempt.arm)
        mounts = self._machine.prepare_agent(self._attempt.arm, self._task)
        network = agents_network(self._task, self._settings)
        spec = SandboxSpec(environment=self._task.environment, mounts=mounts, network=network)
        sandbox, record = self._sandboxes.start_for_agent(spec, self._task)
        has_network = not sandbox.facts.get("network_isolated")
        self._draft.note(agent_network=has_network)
        if self._task.network.agent and not has_network:
            self._draft.note(network_withheld=True)
        return sandbox, self._snapshot(sandbox, record)

    def _snapshot(
        self, sandbox: Sandbox, record: Callable[[], patches.Snapshot | None]
    ) -> patches.Snapshot | None:
        environment = self._task.environment
        expects_repository = self._task.base_commit and not environment.files
        if expects_repository and not sandbox.run(["ls", "-A"]).stdout:
            cause = f"{environment.image} has no repository at {sandbox.workdir}."
            remedy = remedies.for_missing_repository(self._context)
            raise InfrastructureError(f"{cause} {remedy}", retryable=False)
        try:
            snapshot = record()
        except InfrastructureError as error:
            # Its servers may be writing there. Its verdict needs no patch, and it hides no history.
            if not environment.service or self._task.base_commit or self._grading_place != "agent":
                raise
            self._draft.warn([f"The patch could not be captured: {error}"])
            return None
        if snapshot is None and self._settings[options.GRADE] and self._grading_place == "fresh":
            message = "The sandbox has no git, so no patch can be captured. Add git to the image."
            raise InfrastructureError(message, retryable=False)
        return snapshot

    def _run_agent(self, sandbox: Sandbox) -> None:
        phase = AgentPhase(self._machine, self._attempt, sandbox, self._folder)
        try:
            phase.run()
        finally:  # what was spent belongs in the row, however the agent ended
            phase.record_in(self._draft)
            self._draft.note(sandbox=dict(sandbox.facts))
        if self._draft.has_failed_by("agent") and oom_kills(sandbox):
            cause = "A process in the sandbox ran out of memory."
            message = f"{cause} {remedies.for_memory(self._context)}"
            self._draft.fail(Failure("infrastructure", "run", message))
        if phase.was_cut_short:
            self._sandboxes.raise_if_interrupted()

    def _capture(self, sandbox: Sandbox, snapshot: patches.Snapshot | None) -> Work:
        draft, folder = self._draft, self._folder
        with sandbox.acting_as(ROOT):
            capture = capture_phase.capture_work(
                self._task, sandbox, snapshot, self._sandboxes, folder
            )
        draft.set(capture=capture)
        draft.warn(capture.warnings)
        if capture.status == "error":
            message = f"The patch could not be captured: {capture.error}"
            if self._grading_place == "agent":  # its verdict needs no patch
                draft.warn([message])
            elif not draft.has_failed_by("infrastructure", "miner"):
                by_agent = capture.details.get("by_agent")
                draft.fail(Failure("agent" if by_agent else "infrastructure", "capture", message))
        # Read before it is redacted: the true patch is graded, but never stored.
        work = Work.stored_in(folder, self._task, draft.result)
        draft.set(capture=capture_phase.redact_patches(capture, folder, self._redactor))
        return work

    def _is_worth_resuming(self) -> bool:
        if self._is_control:
            return False
        if self._draft.has_failed_by("miner"):  # that is a result, which another try must not undo
            return True
        is_captured = self._draft.result.capture.status == "captured"
        return is_captured and not self._draft.has_failed_by("infrastructure")

    def _save_checkpoint(self, sandbox: Sandbox) -> None:
        # Tests that run in the sandbox see more than the patch, and must again after a resume.
        if self._grading_place == "agent" and not self._draft.has_failed_by("miner"):
            with contextlib.suppress(InfrastructureError):  # a resume then knows that it is missing
                saved = sandbox.save()
                self._draft.note(saved_sandbox=saved and asdict(saved))
        self._redactor.scrub(self._folder.path)  # an executor may fetch it at the checkpoint
        checkpoints.save(self._folder, self._redactor.result(self._draft.result))

    def _resume(self) -> Work:
        self._draft.result = checkpoints.resume(self._folder, self._context.folder)
        return Work.stored_in(self._folder, self._task, self._draft.result)

    def _take_patch(self, patch: bytes) -> Work:
        checkpoints.start_afresh(self._folder)
        capture = capture_phase.capture_given(patch, self._folder)
        self._draft.set(capture=capture_phase.redact_patches(capture, self._folder, self._redactor))
        return Work.of_patch(patch)

    def _grade(self, work: Work) -> None:
        evaluation = self._evaluation_without_tests(work)
        if evaluation is None:
            control = None if self._is_control else self._control
            phase = GradePhase(self._attempt, self._context, self._sandboxes, work, control)
            evaluation = phase.run(self._folder.evidence)
            if phase.graded_in:
                self._draft.note(grading_sandbox=dict(phase.graded_in[0].facts))
        if evaluation.status == "error":
            message = evaluation.reason or "Grading failed."
            self._draft.fail(Failure("infrastructure", "grade", message))
        self._draft.set(evaluation=evaluation)
        self._draft.warn(evaluation.warnings)

    def _evaluation_without_tests(self, work: Work) -> Evaluation | None:
        result = self._draft.result
        capture_failed = result.failure and result.failure.phase == "capture"
        if capture_failed or self._draft.has_failed_by("infrastructure", "miner"):
            return NOT_EVALUATED
        if not self._settings[options.GRADE]:
            return Evaluation(status="disabled", reason="Grading was not asked for.")
        is_empty = result.capture.has_changes is False and not work.left_out and not work.gap
        if is_empty and self._grading_place == "fresh" and not self._settings[options.GRADE_EMPTY]:
            reason = "The patch is empty."
            return Evaluation(status="skipped-empty-patch", resolved=False, reason=reason)
        return None

    def _control(self, network: str | None) -> Control:
        place = self._folder.control.relative_to(self._context.folder).as_posix()
        runner = AttemptRunner(self._machine, control_attempt(self._attempt, network), place)
        key = (self._task.benchmark_id, self._settings[options.SANDBOX], network)
        return self._machine.controls.get(key, runner.run)

    def _write_trajectory(self) -> None:
        try:
            version = self._machine.agent_version(self._attempt.arm)
            path = write_trajectory(self._folder.path, self._attempt, version)
            self._draft.note(atif_path=str(path))
        except Exception as error:  # noqa: BLE001 (a copy of the recording must not cost a result)
            self._draft.warn([f"{self._folder.trajectory.name} could not be written: {error}"])

    def _count_steps(self) -> None:
        try:
            self._draft.set(step_counts=count_steps(read_calls(self._folder.path)))
        except Exception as error:  # noqa: BLE001 (a count must not cost a result)
            self._draft.warn([f"The agent's steps could not be counted: {error}"])

    def _redact_folder(self) -> None:
        """Plugins write what they like in the folder, so it is redacted whole, however it ended."""
        try:
            self._redactor.scrub(self._folder.path)
            self._folder.path.parent.chmod(0o700)
        except OSError as error:
            if self._folder.path.exists():  # a resume finishes this, with the same patch
                self._draft.fail(Failure.of(error, "grade"))

    def _discard_saved_sandbox(self) -> None:
        saved = capture_phase.saved_sandbox(self._draft.result)
        if saved and saved.image and self._draft.result.evaluation.status == "completed":
            self._machine.discard_later(self._attempt.arm, Environment(image=saved.image))

    @property
    def _redactor(self) -> Redactor:
        """It grows as sandboxes start, with the credentials that were kept out of them."""
        return self._users_secrets + self._sandboxes.redactor
