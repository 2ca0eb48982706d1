"""Starting an attempt's sandboxes before it needs them, so that it does not wait for them.

Such a sandbox holds only its image until its attempt takes it: the task's files, its checkout and
its service all come later. So it takes almost no memory while it waits, and no time limit runs.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from attrs import frozen

from soma_bench import options
from soma_bench._errors import InfrastructureError
from soma_bench._model.capabilities import StartsEarly, WarmsUp
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.tasks import Attempt, AttemptKey, Environment
from soma_bench._run.checkpoints import is_paid_for
from soma_bench._run.machine import Machine
from soma_bench._run.networks import agents_network, grading_network
from soma_bench._run.service_start import with_mounts

_STARTS_AT_ONCE = 2
_WARM_UP_SECONDS = 120


@frozen
class _Start:
    spec: SandboxSpec
    mounted: list[tuple[int, int]]
    """What `_versions_of_mounts` said as it began."""
    sandbox: Future[Sandbox]


class EarlySandboxes:
    """Those of one attempt. Each is handed out once, and only for the very same spec."""

    def __init__(self, machine: Machine, starts: dict[str, _Start]) -> None:
        self._machine = machine
        self._starts = starts
        """By role."""

    def take(self, spec: SandboxSpec) -> Sandbox | None:
        """None if the attempt must start its own. It then meets any lasting fault itself."""
        start = self._starts.pop(spec.role, None)
        if start is None or (sandbox := _outcome(start)) is None:
            return None
        # It may have died while it waited, as when the engine was restarted.
        with contextlib.suppress(InfrastructureError, OSError):
            if start.spec == spec and start.mounted == _versions_of_mounts(spec):
                sandbox.run(["true"], cwd="/")
                return sandbox
        self._machine.remove(sandbox)
        return None

    def uses(self, environment: Environment) -> bool:
        """Whether one of them holds this environment's image."""
        held = [start.spec.environment for start in self._starts.values()]
        images = {each.image or each.build for each in held}
        return (environment.image or environment.build) in images

    def close(self) -> None:
        """Remove those that were not taken."""
        while self._starts:
            _, start = self._starts.popitem()
            if sandbox := _outcome(start):
                self._machine.remove(sandbox)


class EarlyStarter:
    """Starts sandboxes for the attempts that a machine is told to expect."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._threads = ThreadPoolExecutor(_STARTS_AT_ONCE, "soma-start")
        self._expected: dict[AttemptKey, EarlySandboxes] = {}
        self._lock = threading.Lock()

    def expect(self, attempt: Attempt) -> None:
        """Begin in the background, unless that was done before."""
        with self._lock:
            if attempt.key in self._expected:
                return
            starts = {}
            for guess in self._specs(attempt):
                if guess.environment == self._machine.last_prepared.get(guess.role):
                    continue  # the attempt will start from a prepared copy instead
                with contextlib.suppress(OSError):  # the attempt reports a mount's fault
                    spec = with_mounts(guess)
                    mounted = _versions_of_mounts(spec)
                    sandbox = self._threads.submit(self._start, attempt, spec)
                    starts[spec.role] = _Start(spec, mounted, sandbox)
            self._expected[attempt.key] = EarlySandboxes(self._machine, starts)

    def hand_over(self, attempt: Attempt) -> EarlySandboxes:
        """What was started for this attempt, which may be nothing. The caller closes it."""
        with self._lock:
            return self._expected.pop(attempt.key, None) or EarlySandboxes(self._machine, {})

    def release(self, environment: Environment) -> None:
        """Remove the sandboxes that hold an image for attempts which will not come after all."""
        with self._lock:
            keys = [key for key, each in self._expected.items() if each.uses(environment)]
            unneeded = [self._expected.pop(key) for key in keys]
        for each in unneeded:
            each.close()

    def close(self) -> None:
        """Remove all that no attempt came for."""
        self._threads.shutdown(cancel_futures=True)
        for each in self._expected.values():
            each.close()

    def _start(self, attempt: Attempt, spec: SandboxSpec) -> Sandbox:
        sandbox = self._machine.sandboxes_of(attempt.arm).start(spec)
        has_its_repository = not (spec.environment.files or spec.environment.checkout)
        if spec.role == "grader" and has_its_repository:
            try:
                self._warm_up(sandbox, attempt)
            except BaseException:
                self._machine.remove(sandbox)
                raise
        return sandbox

    def _warm_up(self, sandbox: Sandbox, attempt: Attempt) -> None:
        context, task = self._machine.context_of(attempt.arm), attempt.task
        grader = context.registry.graders[task.grading.grader]
        if context.settings[options.OFFICIAL_VERDICTS]:
            return  # an official harness begins with the image exactly as it is
        if isinstance(grader, WarmsUp) and (argv := grader.warm_up_command(task)):
            done = sandbox.run(argv, timeout=_WARM_UP_SECONDS, stop=context.stop)
            if done.exit_code not in range(128):  # it may have left a lock or half a file
                raise InfrastructureError(f"The warm-up was killed, with {done.complaint()}.")

    def _specs(self, attempt: Attempt) -> Iterator[SandboxSpec]:
        """What the attempt is likely to ask for. A wrong guess costs one unused sandbox."""
        context, task = self._machine.context_of(attempt.arm), attempt.task
        settings = context.settings
        provider = context.registry.sandboxes.chosen(settings)
        runs_settings = self._machine.context.settings  # a provider is opened with these
        if not (isinstance(provider, StartsEarly) and provider.starts_early(runs_settings)):
            return
        mounts = self._machine.last_mounts.get(attempt.arm.name)
        if mounts is not None and not is_paid_for(context.folder, attempt):
            network = agents_network(task, settings)
            yield SandboxSpec(environment=task.environment, mounts=mounts, network=network)
        if settings[options.GRADE] and attempt.patch != b"":
            grader = context.registry.graders[task.grading.grader]
            # On a network, it would be within the agent's reach.
            if grader.place == "fresh" and grading_network(task, settings, grader) is None:
                environment = task.grading.environment or task.environment
                yield SandboxSpec(environment=environment, role="grader")


def _outcome(start: _Start) -> Sandbox | None:
    """Waits for a start that has begun, and calls off one that has not."""
    if start.sandbox.cancel() or start.sandbox.exception():
        return None
    return start.sandbox.result()


def _versions_of_mounts(spec: SandboxSpec) -> list[tuple[int, int]]:
    """A sandbox would go on showing a file or folder that has since been replaced."""
    found = [mount.source.stat() for mount in spec.mounts]
    return [(each.st_ino, each.st_mtime_ns) for each in found]
