"""From an agent's work to a verdict that is the work's own doing, or to none."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

from attrs import evolve

from soma_bench import options, patches
from soma_bench._errors import InfrastructureError
from soma_bench._model.capabilities import MayNeedNetwork
from soma_bench._model.findings import Evaluation
from soma_bench._model.protocols import Grader
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.tasks import GOLD_ARM, Attempt, Environment
from soma_bench._model.work import Context, Submission
from soma_bench._run import remedies
from soma_bench._run.attempt_sandboxes import AttemptSandboxes, oom_kills
from soma_bench._run.capture_phase import Work
from soma_bench._run.controls import Control
from soma_bench._run.networks import USUAL_NETWORK, grading_network
from soma_bench._run.service_start import restored

_DEFAULT_TIMEOUT = 1800.0


class GradePhase:
    """Asks the task's grader, and asks again where a failure may not be the work's."""

    def __init__(
        self,
        attempt: Attempt,
        context: Context,
        sandboxes: AttemptSandboxes,
        work: Work,
        control: Callable[[str | None], Control] | None,
    ) -> None:
        """`control` makes a control run on a network. It is None within such a run."""
        self.graded_in: list[Sandbox] = []
        self._attempt = attempt
        self._task = attempt.task
        self._context = context
        self._settings = context.settings
        self._sandboxes = sandboxes
        self._work = work
        self._control = control
        self._grader: Grader = context.registry.graders[self._task.grading.grader]
        self._gap = work.gap
        self._network = grading_network(self._task, self._settings, self._grader)

    def run(self, folder: Path) -> Evaluation:
        """The evaluation, with its evidence in `folder`."""
        if self._grader.place == "agent":
            evaluation = self._grade_in_place(folder)
        else:
            evaluation = self._grade_afresh(folder)
        if evaluation.resolved is False and self._gap:
            return _no_verdict(evaluation, f"It failed, but was graded without {self._gap}")
        if evaluation.resolved is False and evaluation.doubt and self._control:
            self._sandboxes.close()  # a cluster may have no room for the control run beside them
            return _decided_by(self._control(self._network), evaluation, self._context)
        return evaluation

    def _grade_afresh(self, folder: Path) -> Evaluation:
        """The patch alone comes first, since what git ignores is mostly stale or of no use."""
        work = self._work
        evaluation = self._ask(work.patch, folder)
        if evaluation.doubt == "network" and self._may_add_network():
            self._network = USUAL_NETWORK
            self.graded_in.clear()
            self._sandboxes.close()
            evaluation = self._ask(work.patch, folder / "with-network")
        if evaluation.resolved is False and work.left_out:
            self._sandboxes.close()
            second = self._ask((work.patch or b"") + work.left_out, folder / "with-left-out")
            if second.resolved:
                return _with_details(second, with_left_out=True)
        return evaluation

    def _grade_in_place(self, folder: Path) -> Evaluation:
        work = self._work
        patch = None if work.patch is None else work.patch + work.left_out
        redo = f"--redo {self._task.benchmark_id} runs the agent again."
        if workspace := work.workspace or self._restored_workspace():
            self._gap = None
            self._grade_in(workspace)
            if self._network or not workspace.facts.get("network_isolated"):
                workspace.connect(self._network or "none")
        else:
            if work.saved is None or work.saved.image:
                self._gap = (
                    f"what the agent did outside the repository, since its sandbox is gone. {redo}"
                )
            # A service's second environment is for its tests alone, and not for the agent's work.
            own = self._task.environment
            workspace = self._new_sandbox(own if own.service else None)
            if patch and not (applied := patches.apply(workspace, patch)).ok:
                details = {"patch_apply_detail": applied.detail}
                reason = "The patch does not apply."
                return Evaluation(
                    status="completed", resolved=False, reason=reason, details=details
                )
        if work.had_servers and not work.workspace:
            self._gap = f"the processes that were running in the agent's sandbox. {redo}"
        evaluation = self._ask(patch, folder, workspace)
        return _with_details(evaluation, with_left_out=True) if work.left_out else evaluation

    def _restored_workspace(self) -> Sandbox | None:
        if not (self._work.saved and self._work.saved.image):
            return None
        # The saved image's own working folder is the repository.
        service = self._task.environment.service
        environment = evolve(
            self._task.environment,
            service=service and restored(service),
            image=self._work.saved.image,
            build=None,
            files=None,
            checkout="",
            workdir=None,
        )
        try:
            return self._sandboxes.start(SandboxSpec(environment=environment, role="grader"))
        except InfrastructureError as error:
            if error.retryable or error.fatal:
                raise
            return None  # it was removed, or is on another machine

    def _ask(
        self, patch: bytes | None, folder: Path, workspace: Sandbox | None = None
    ) -> Evaluation:
        folder.mkdir(parents=True, exist_ok=True)
        timeout = self._settings[options.GRADE_TIMEOUT] or self._task.grading.timeout
        submission = Submission(
            attempt=self._attempt,
            patch=patch,
            outputs=self._work.outputs,
            failure=self._work.failure,
            sandbox=functools.cache(lambda: workspace or self._new_sandbox()),
            new_sandbox=self._new_sandbox,
            folder=folder,
            timeout=timeout or _DEFAULT_TIMEOUT,
            context=self._context,
            network=self._network,
            solution=self._solution,
        )
        kills = sum(map(oom_kills, self.graded_in))
        evaluation = self._grader.grade(submission)
        self._sandboxes.raise_if_interrupted()
        if evaluation.resolved is False and sum(map(oom_kills, self.graded_in)) > kills:
            return evolve(evaluation, doubt="memory", reason="The tests ran out of memory.")
        return evaluation

    def _solution(self) -> bytes:
        if self._task.gold_patch:
            return self._task.gold_patch.encode(errors="surrogateescape")
        if not self._task.gold_script:
            return b""
        if self._control is None or self._attempt.arm.backend == GOLD_ARM.backend:
            return (self._work.patch or b"") + self._work.left_out
        return self._control(self._network).patch

    def _may_add_network(self) -> bool:
        is_settled = self._network or self._settings.origin(options.GRADE_NETWORK)
        return isinstance(self._grader, MayNeedNetwork) and not is_settled

    def _new_sandbox(self, environment: Environment | None = None) -> Sandbox:
        environment = environment or self._task.grading.environment or self._task.environment
        spec = SandboxSpec(environment=environment, role="grader", network=self._network)
        sandbox = self._sandboxes.start(spec)
        self._grade_in(sandbox)
        return sandbox

    def _grade_in(self, sandbox: Sandbox) -> None:
        self.graded_in.append(sandbox)
        self._sandboxes.remove_on_interrupt(sandbox)


def _decided_by(control: Control, evaluation: Evaluation, context: Context) -> Evaluation:
    theirs, said = control.result.evaluation, evaluation.reason or "The tests failed."
    facts = {
        "ran": control.result.arm,
        "resolved": theirs.resolved,
        "doubt": theirs.doubt,
        "folder": control.result.attempt_dir,
    }
    evaluation = _with_details(evaluation, control=facts)
    if control.clears_the_machine:
        return evolve(evaluation, reason=f"{said} They run to their end with {control.subject}.")
    blameless = f"This happens even with {control.subject}, so no agent is to blame."
    remedy = remedies.for_doubt(theirs.doubt, context)
    return _no_verdict(evaluation, f"{said} {blameless} {remedy}")


def _no_verdict(evaluation: Evaluation, reason: str) -> Evaluation:
    # Its `summary` says `resolved: false`, which readers would take for a verdict.
    details = {name: value for name, value in evaluation.details.items() if name != "summary"}
    return Evaluation(
        status="error",
        reason=reason.strip(),
        doubt=evaluation.doubt,
        warnings=evaluation.warnings,
        details=details,
    )


def _with_details(evaluation: Evaluation, **details: object) -> Evaluation:
    return evolve(evaluation, details={**evaluation.details, **details})
