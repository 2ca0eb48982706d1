"""The sandboxes of one attempt, which are all removed when it ends."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

from soma_bench import patches
from soma_bench._errors import InfrastructureError
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.tasks import Arm, Task
from soma_bench._run.early_start import EarlySandboxes
from soma_bench._run.machine import Machine
from soma_bench._run.preparation import Preparation
from soma_bench._run.service_start import start_service, with_mounts
from soma_bench.redaction import Redactor


class AttemptSandboxes(contextlib.ExitStack):
    """Closing it removes those that were started so far. More may be started after that."""

    def __init__(self, machine: Machine, arm: Arm, early: EarlySandboxes | None = None) -> None:
        super().__init__()
        self._machine = machine
        self._arm = arm
        self._early = early
        self.redactor = Redactor()
        """For the credentials that were left out of their copies of the task."""

    def start(self, spec: SandboxSpec) -> Sandbox:
        """Start one, with a copy of the environment's files."""
        return self._start(spec, self._preparation(spec), keeps_history=None)

    def start_for_agent(
        self, spec: SandboxSpec, task: Task
    ) -> tuple[Sandbox, Callable[[], patches.Snapshot | None]]:
        """The same, with a function that records its tree and must be called before any agent."""
        keeps_history = not task.base_commit  # with no base commit, there is no future to hide
        preparation = self._preparation(spec)
        sandbox = self._start(spec, preparation, keeps_history)
        return sandbox, lambda: preparation.snapshot(sandbox, keeps_history=keeps_history)

    def remove_on_interrupt(self, sandbox: Sandbox) -> None:
        """Graders know nothing of interrupts; losing their sandbox ends them."""
        remove = functools.partial(self._machine.remove_at_once, sandbox)
        self.enter_context(self._machine.context.stop.calling(remove))

    def raise_if_interrupted(self) -> None:
        """After Ctrl-C a failure says nothing about the attempt, so it must leave no row."""
        if self._machine.context.stop.is_set():
            raise InfrastructureError("The run was interrupted.", retryable=False)

    def _preparation(self, spec: SandboxSpec) -> Preparation:
        self.raise_if_interrupted()
        preparation = Preparation(self._machine.sandboxes_of(self._arm), spec, self._own)
        self.redactor += preparation.files.redactor()
        return preparation

    def _start(
        self, spec: SandboxSpec, preparation: Preparation, keeps_history: bool | None
    ) -> Sandbox:
        if kept := preparation.start_kept(keeps_history):
            self._machine.last_prepared[spec.role] = spec.environment
            return kept
        sandbox = self._own(self._obtain(with_mounts(spec)))
        service = spec.environment.service
        if service and spec.environment.files:  # its working folder may be root's
            sandbox.claim(sandbox.workdir)
        filled = preparation.fill(sandbox)
        if filled is not sandbox:
            self._machine.remove(sandbox)
        if service:
            start_service(filled, service, self._machine.context.stop)
        return filled

    def _own(self, sandbox: Sandbox) -> Sandbox:
        self.callback(self._machine.remove, sandbox)
        return sandbox

    def _obtain(self, spec: SandboxSpec) -> Sandbox:
        if self._early and (sandbox := self._early.take(spec)):
            return sandbox
        self.raise_if_interrupted()
        return self._machine.sandboxes_of(self._arm).start(spec)


def oom_kills(sandbox: Sandbox) -> int:
    """How many of its processes have been killed for lack of memory."""
    return int(str(sandbox.facts.get("oom_kills") or 0))
