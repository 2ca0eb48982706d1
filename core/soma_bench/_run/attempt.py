"""One attempt: prepare, run, capture, grade. The scheduler records what it returns."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from attrs import evolve

from soma_bench import options, patches
from soma_bench._model.errors import InfrastructureError, SomaBenchError
from soma_bench._model.protocols import Grader
from soma_bench._model.results import Capture, Evaluation, Failure, Phase, Result
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.tasks import Attempt
from soma_bench._model.work import Context, Submission
from soma_bench._run import atif
from soma_bench._run.agent_phase import AgentPhase
from soma_bench._run.attempt_files import AttemptFiles
from soma_bench._run.machine import Machine
from soma_bench.files import write_atomically

_DEFAULT_GRADE_TIMEOUT = 1800.0
_OUT_OF_MEMORY = "A process in the sandbox ran out of memory. Raise its limit (--docker-memory)."


def blank_result(attempt: Attempt, context: Context) -> Result:
    return Result(
        instance_id=attempt.task.instance_id,
        benchmark_id=attempt.task.benchmark_id,
        runtime_backend=attempt.arm.backend,
        arm=attempt.arm.name,
        repetition=attempt.repetition,
        run_dir=str(context.folder),
        attempt_dir=attempt.folder,
        metadata={"run_id": context.run_id, "task": dict(attempt.task.info)},
    )


class AttemptRunner:
    def __init__(self, machine: Machine, attempt: Attempt) -> None:
        self._machine = machine
        self._attempt = attempt
        self._task = attempt.task
        self._context = machine.context_of(attempt.arm)
        self._settings = self._context.settings
        self._files = AttemptFiles(self._context.folder, attempt)
        self._grader: Grader | None = None
        if self._settings[options.GRADE]:
            self._grader = self._context.registry.graders[self._task.grading.grader]
        self._sandboxes = contextlib.ExitStack()
        self._workspace: Sandbox | None = None
        self._graded_in: list[Sandbox] = []
        self._phase: Phase = "prepare"
        self._result = blank_result(attempt, self._context)

    def run(self) -> Result:
        try:
            with self._sandboxes:
                if self._attempt.patch is not None:
                    self._take_patch(self._attempt.patch)
                elif self._files.has_checkpoint:
                    self._result = self._files.resume()
                else:
                    self._solve()
                with self._timing("grade"):
                    self._grade()
        except Exception as error:  # noqa: BLE001 (the attempt's boundary: failure becomes data)
            self._raise_if_interrupted()
            self._fail(Failure.of(error, self._phase))
            if not isinstance(error, SomaBenchError):
                with contextlib.suppress(OSError):
                    (self._files.folder / "traceback.txt").write_text(traceback.format_exc())
        if "run" in self._result.seconds:
            self._write_trajectory()
        return evolve(self._result, status=_status(self._result.failure))

    def _solve(self) -> None:
        with self._timing("prepare"):
            self._files.start_afresh()
            self._machine.fetch(self._task)  # the grader's image too, before any money is spent
            mounts = tuple(self._machine.agent(self._attempt.arm).prepare(self._task))
            sandbox = self._start(SandboxSpec(environment=self._task.environment, mounts=mounts))
            snapshot = self._snapshot(sandbox)
        with self._timing("run"):
            self._run_agent(sandbox)
        with self._timing("capture"):
            self._capture(sandbox, snapshot)
        if self._has_usable_work():
            self._files.save_checkpoint(self._result)
        if self._grader and self._grader.place == "agent":
            self._workspace = sandbox
        else:
            self._sandboxes.close()

    def _snapshot(self, sandbox: Sandbox) -> patches.Snapshot | None:
        environment = self._task.environment
        expects_repository = self._task.info.get("base_commit") and not environment.files
        if expects_repository and not sandbox.run(["ls", "-A"]).stdout:
            message = (
                f"{environment.image} has no repository at {sandbox.workdir}. Set --repo-path."
            )
            raise InfrastructureError(message, retryable=False)
        snapshot = patches.snapshot(sandbox)
        if snapshot is None and self._grader and self._grader.place == "fresh":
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
        if self._failed_by("agent") and _oom_kills([sandbox]):
            self._fail(Failure("infrastructure", "run", _OUT_OF_MEMORY))
        if phase.was_cut_short:
            self._raise_if_interrupted()

    def _capture(self, sandbox: Sandbox, snapshot: patches.Snapshot | None) -> None:
        for name in self._task.outputs:
            if (content := sandbox.read(f"{sandbox.workdir}/{name}")) is not None:
                write_atomically(self._files.outputs / name, content)
        capture = Capture(status="skipped-no-git")
        if snapshot:
            capture = patches.capture(sandbox, snapshot, self._files.patch, self._task.outputs)
        self._note(capture=capture, warnings=capture.details.get("warnings", ()))
        if capture.status == "error":
            message = f"The patch could not be captured: {capture.error}"
            if self._grader and self._grader.place == "agent":  # its verdict needs no patch
                self._note(warnings=[message])
            elif not self._failed_by("infrastructure", "miner"):
                agents_doing = capture.details.get("over_limit")
                self._fail(
                    Failure("agent" if agents_doing else "infrastructure", "capture", message)
                )

    def _write_trajectory(self) -> None:
        try:
            version = self._machine.agent_version(self._attempt.arm)
            self._note({"atif_path": str(atif.write(self._files.folder, self._attempt, version))})
        except Exception as error:  # noqa: BLE001 (a copy of the recording must not cost a result)
            self._note(warnings=[f"trajectory.json could not be written: {error}"])

    def _take_patch(self, patch: bytes) -> None:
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

    def _grade(self) -> None:
        empty = self._result.capture.has_changes is False
        failure = self._result.failure
        if self._failed_by("infrastructure", "miner") or (failure and failure.phase == "capture"):
            evaluation = Evaluation(status="not-evaluated", reason="The attempt failed.")
        elif self._grader is None:
            evaluation = Evaluation(status="disabled", reason="Grading was not asked for.")
        elif empty and self._grader.place == "fresh" and not self._settings[options.GRADE_EMPTY]:
            evaluation = Evaluation(status="skipped-empty-patch", reason="The patch is empty.")
        else:
            evaluation = self._ask(self._grader)
            self._raise_if_interrupted()
        if evaluation.status == "error":
            self._fail(Failure("infrastructure", "grade", evaluation.reason or "Grading failed."))
        facts = {"grading_sandbox": dict(self._graded_in[0].facts)} if self._graded_in else {}
        self._note(facts, evaluation.details.get("warnings", ()), evaluation=evaluation)

    def _ask(self, grader: Grader) -> Evaluation:
        captured = self._result.capture.status == "captured"
        patch = self._files.patch.read_bytes() if captured else None
        if grader.place == "agent" and (refusal := self._ready_workspace(patch)):
            return refusal
        outputs = {name: self._files.outputs / name for name in self._task.outputs}
        timeout = self._settings[options.GRADE_TIMEOUT] or self._task.grading.timeout
        submission = Submission(
            attempt=self._attempt,
            patch=patch,
            outputs={name: path.read_bytes() for name, path in outputs.items() if path.is_file()},
            failure=self._result.failure,
            sandbox=functools.cache(lambda: self._workspace or self._grading_sandbox()),
            new_sandbox=self._grading_sandbox,
            folder=self._files.evidence,
            timeout=timeout or _DEFAULT_GRADE_TIMEOUT,
            context=self._context,
        )
        kills = _oom_kills(self._graded_in)
        evaluation = grader.grade(submission)
        if evaluation.resolved is False and _oom_kills(self._graded_in) > kills:
            return Evaluation(status="error", reason=_OUT_OF_MEMORY, details=evaluation.details)
        return evaluation

    def _ready_workspace(self, patch: bytes | None) -> Evaluation | None:
        """The agent's sandbox, or one made like it; a verdict if the patch will not apply."""
        if self._workspace:
            self._grade_in(self._workspace)
            if network := self._network():
                self._workspace.connect(network)
            return None
        if self._attempt.patch is None:
            lost = (
                "Graded from the patch in a new sandbox: changes outside the repository are lost."
            )
            self._note(warnings=[lost])
        self._workspace = self._grading_sandbox()
        if patch and patch.strip() and not (applied := patches.apply(self._workspace, patch)).ok:
            details = {"patch_apply_detail": applied.detail}
            reason = "The patch does not apply."
            return Evaluation(status="completed", resolved=False, reason=reason, details=details)
        return None

    def _grading_sandbox(self) -> Sandbox:
        environment = self._task.grading.environment or self._task.environment
        spec = SandboxSpec(environment=environment, role="grader", network=self._network())
        sandbox = self._start(spec)
        self._grade_in(sandbox)
        return sandbox

    def _grade_in(self, sandbox: Sandbox) -> None:
        self._graded_in.append(sandbox)
        # Graders know nothing of interrupts; losing their sandbox ends them.
        remove = functools.partial(self._machine.remove_at_once, sandbox)
        self._sandboxes.enter_context(self._context.stop.calling(remove))

    def _network(self) -> str | None:
        network = self._settings[options.GRADE_NETWORK]
        return None if network == "none" else network

    def _start(self, spec: SandboxSpec) -> Sandbox:
        self._raise_if_interrupted()
        sandbox = self._machine.sandboxes.start(spec)
        self._sandboxes.callback(self._machine.remove, sandbox)
        if files := spec.environment.files:
            sandbox.upload(files, sandbox.workdir, exclude=spec.environment.exclude)
        return sandbox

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

    def _raise_if_interrupted(self) -> None:
        if self._context.stop.is_set():
            raise InfrastructureError("The run was interrupted.", retryable=False)


def _oom_kills(sandboxes: Iterable[Sandbox]) -> int:
    return sum(int(str(each.facts.get("oom_kills") or 0)) for each in sandboxes)


def _status(failure: Failure | None) -> Literal["completed", "runtime-error", "timeout"]:
    if failure is None:
        return "completed"
    return "timeout" if failure.limit == options.TIMEOUT.name else "runtime-error"
