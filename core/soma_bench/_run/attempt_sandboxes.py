"""The sandboxes of one attempt, which are all removed when it ends."""

from __future__ import annotations

import contextlib
import functools

from soma_bench._errors import InfrastructureError
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.tasks import Arm
from soma_bench._run.early_start import EarlySandboxes
from soma_bench._run.machine import Machine
from soma_bench._run.service_start import start_service, with_mounts
from soma_bench._run.task_files import TaskFiles
from soma_bench.redaction import Redactor

_CHECKOUT_SECONDS = 600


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
        self.raise_if_interrupted()
        files = TaskFiles(spec.environment)
        self.redactor += files.redactor()
        sandbox = self._obtain(with_mounts(spec))
        self.callback(self._machine.remove, sandbox)
        service = spec.environment.service
        if service and spec.environment.files:  # its working folder may be root's
            sandbox.claim(sandbox.workdir)
        files.copy_to(sandbox)
        if spec.environment.checkout:
            _check_out(sandbox, spec.environment.checkout)
        if service:
            start_service(sandbox, service, self._machine.context.stop)
        return sandbox

    def remove_on_interrupt(self, sandbox: Sandbox) -> None:
        """Graders know nothing of interrupts; losing their sandbox ends them."""
        remove = functools.partial(self._machine.remove_at_once, sandbox)
        self.enter_context(self._machine.context.stop.calling(remove))

    def raise_if_interrupted(self) -> None:
        """After Ctrl-C a failure says nothing about the attempt, so it must leave no row."""
        if self._machine.context.stop.is_set():
            raise InfrastructureError("The run was interrupted.", retryable=False)

    def _obtain(self, spec: SandboxSpec) -> Sandbox:
        if self._early and (sandbox := self._early.take(spec)):
            return sandbox
        self.raise_if_interrupted()
        return self._machine.sandboxes_of(self._arm).start(spec)


def _check_out(sandbox: Sandbox, lines: str) -> None:
    # Not as an argument, since the lines may hold a whole patch.
    file = f"{sandbox.scratch}/checkout.sh"
    sandbox.write(file, lines.encode(errors="replace"))
    # The script may give the solution away, so it is gone before an agent starts.
    argv = ["bash", "-c", 'bash -e "$1"; code=$?; rm -f "$1"; exit $code', "bash", file]
    done = sandbox.run(argv, timeout=_CHECKOUT_SECONDS)
    if done.exit_code != 0:
        message = f"Could not check out the task in {sandbox.workdir}: {done.complaint()}"
        raise InfrastructureError(message, retryable=done.timed_out)


def oom_kills(sandbox: Sandbox) -> int:
    """How many of its processes have been killed for lack of memory."""
    return int(str(sandbox.facts.get("oom_kills") or 0))
