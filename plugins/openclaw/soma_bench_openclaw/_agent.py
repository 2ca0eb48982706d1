"""What a run's attempts share: the install, the gateway and the context engine."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from attrs import evolve

from soma_bench import Context, Ending, Environment, Job, Mount, Sandboxes, Stop, Task
from soma_bench_openclaw import _options
from soma_bench_openclaw._attempt import Turn
from soma_bench_openclaw._engine import Engine
from soma_bench_openclaw._engine_session import EngineSession
from soma_bench_openclaw._gateway_pool import GatewayPool
from soma_bench_openclaw._install import install
from soma_bench_openclaw._setup import Setup


class OpenClaw:
    """The `Agent` of one arm, or of several that differ only in their miners."""

    def __init__(self, context: Context, sandboxes: Sandboxes) -> None:
        self._context = context
        self._sandboxes = sandboxes
        self._setup = Setup.of(context.settings)
        self._installation = install(context, self._setup.version, sandboxes.platform)
        self._gateways = GatewayPool(context, sandboxes, self._setup, self._installation)
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    def prepare(self, task: Task) -> Sequence[Mount]:
        environment = self._environment_for(task)
        with self._lock:
            if self._setup.engine and not self._engine:
                self._engine = Engine(
                    self._context,
                    self._sandboxes,
                    self._installation,
                    self._setup.engine,
                    environment,
                )
                self._gateways.compaction = not self._engine.owns_compaction
        self._gateways.prepare(environment)
        return ()  # OpenClaw runs beside the task's sandbox, so nothing is mounted there

    def solve(self, job: Job) -> Ending:
        # The runner can end the turn, and so can a lost sandbox or a failed context engine.
        halt = Stop()
        with ExitStack() as stack:
            stack.enter_context(job.stop.calling(halt.set))
            gateway, agent = stack.enter_context(self._gateways.agent())
            turn = Turn(job, self._setup, gateway, agent, halt)
            session = None
            if self._engine:
                session = EngineSession(self._engine, turn.session, self._setup, job.folder, halt)
                stack.enter_context(closing(session))
            ending = turn.run(session)
        metadata = {**ending.metadata, "gateway_starts": self._gateways.started}
        return evolve(ending, metadata=metadata)

    def close(self) -> None:
        """Stop the gateways, and remove the run's copy of the context engine."""
        try:
            self._gateways.close()
        finally:
            if self._engine:
                self._engine.close()

    def _environment_for(self, task: Task) -> Environment:
        """Where the gateway and the context engine run: by default in the task's own image."""
        # Only the runner copies `files`. Here they tell the local sandbox that no image is needed.
        environment = evolve(
            task.environment, workdir=None, inherit_env=False, cpus=None, memory=None
        )
        if image := self._context.settings[_options.GATEWAY_IMAGE]:
            return evolve(environment, image=image, build=None)
        return environment
