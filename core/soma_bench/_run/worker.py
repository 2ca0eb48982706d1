"""The part of a run that an executor places on each machine."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Self

from soma_bench import jev, miner_model, options
from soma_bench._errors import InfrastructureError, SomaBenchError, UsageError
from soma_bench._model.capabilities import asks_for_services, service_use_of
from soma_bench._model.forwarding import ForwardingSidecar
from soma_bench._model.protocols import Ledger, Sidecar
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Attempt, Environment, Task
from soma_bench._model.work import Context
from soma_bench._run.attempt import AttemptRunner
from soma_bench._run.checkpoints import is_paid_for
from soma_bench._run.early_start import EarlyStarter
from soma_bench._run.machine import Machine
from soma_bench._run.model_choice import upstream_of
from soma_bench._run.program_checks import check_programs
from soma_bench._run.view_check import check_view

_TASKS_TRIED_FIRST = 3


class Worker:
    """Runs attempts on this machine, from any number of threads; it is what `Workers` describes.

    What attempts share is opened on first use, and closed when the `with` block ends.
    """

    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._machine = Machine(context, ledger)
        self._starter = EarlyStarter(self._machine)

    def __enter__(self) -> Self:
        self._machine.open()
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.closing(self._machine):
            self._starter.close()

    def check(self, attempts: Sequence[Attempt]) -> None:
        """Open all that these attempts share, so that a fault shows before any spending."""
        unpaid = [each for each in attempts if not is_paid_for(self._context.folder, each)]
        arms = {attempt.arm.name: attempt.arm for attempt in unpaid}.values()
        for arm in arms:
            settings = self._machine.context_of(arm).settings
            sidecar = self._machine.sidecar(arm)
            if sidecar and _is_there_for_jev(sidecar, settings):
                jev.require_served(settings)
            if upstream_of(self._context.registry, settings, arm):
                check_view(self._machine, arm)
                self._machine.proxy()
        self._check_images(list({a.task.benchmark_id: a.task for a in attempts}.values()))
        for arm in arms:
            self._machine.agent(arm)
            task = next(each.task for each in unpaid if each.arm is arm)
            try:
                self._machine.prepare_agent(arm, task)
            except InfrastructureError:
                pass  # the attempt tries again
            except UsageError as error:
                raise UsageError(str(error), where=arm.origin) from None
            check_programs(self._machine, arm, task)

    def prefetch(self, task: Task) -> None:
        """Fetch a task's images ahead of its attempts."""
        with contextlib.suppress(SomaBenchError):  # the attempt meets it again, and reports it
            self._machine.fetch(task)

    def expect(self, attempt: Attempt) -> None:
        """Start the sandboxes of an attempt that will soon run here, in the background."""
        self._starter.expect(attempt)

    def run(self, attempt: Attempt) -> Result:
        """Run one attempt, in this thread."""
        with contextlib.closing(self._starter.hand_over(attempt)) as early:
            return AttemptRunner(self._machine, attempt, early=early).run()

    def discard(self, environment: Environment) -> None:
        """Remove an image, once its sandboxes have gone."""
        self._starter.release(environment)
        self._machine.finish_removals()
        self._machine.sandboxes_of(None).discard(environment)

    def _check_images(self, tasks: Sequence[Task]) -> None:
        """One task without an image costs one row. If the first few all lack it, stop here."""
        lasting: list[SomaBenchError] = []
        for task in tasks[:_TASKS_TRIED_FIRST]:
            try:
                self._machine.fetch(task)
            except SomaBenchError as error:
                if isinstance(error, InfrastructureError) and (error.retryable or error.fatal):
                    return  # the attempt meets it again, and retries or halts as it should
                lasting.append(error)
            else:
                return
        if lasting:
            raise UsageError(str(lasting[0]))


def _is_there_for_jev(sidecar: Sidecar | ForwardingSidecar, settings: Settings) -> bool:
    """Whether a miner is to get services, with no sign that the model is the one that it wants."""
    if not (asks_for_services(sidecar) and settings[options.SERVICES]):
        return False
    only_model = service_use_of(sidecar).optional == {miner_model.NAME}
    return not (settings[options.MINER_MODEL] or only_model)
