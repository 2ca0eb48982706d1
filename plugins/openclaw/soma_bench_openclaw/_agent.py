"""What a run's attempts share: the install, the gateway and the context engine."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from attrs import evolve

from soma_bench import Context, Ending, Job, Mount, Sandboxes, Stop, Task
from soma_bench_openclaw import _options
from soma_bench_openclaw._attempt import Turn
from soma_bench_openclaw._engine import Engine
from soma_bench_openclaw._engine_session import EngineSession
from soma_bench_openclaw._gateway import Gateways
from soma_bench_openclaw._install import install
from soma_bench_openclaw._setup import Setup


class OpenClaw:
    def __init__(self, context: Context, sandboxes: Sandboxes) -> None:
        self._context = context
        self._sandboxes = sandboxes
        self._setup = Setup.of(context.settings)
        self._installation = install(context, self._setup.version, sandboxes.platform)
        self._gateways = Gateways(context, sandboxes, self._setup, self._installation)
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    def prepare(self, task: Task) -> Sequence[Mount]:
        # Only the runner copies `files`. Here they tell the local sandbox that no image is needed.
        place = evolve(task.environment, workdir=None, inherit_env=False, cpus=None, memory=None)
        if image := self._context.settings[_options.GATEWAY_IMAGE]:
            place = evolve(place, image=image, build=None)
        with self._lock:
            if (folder := self._setup.engine) and not self._engine:
                self._engine = Engine(
                    self._context, self._sandboxes, self._installation, folder, place
                )
                self._gateways.compaction = not self._engine.owns_compaction
        self._gateways.prepare(place)
        return ()

    def solve(self, job: Job) -> Ending:
        halt = Stop()
        with ExitStack() as stack:
            stack.enter_context(job.stop.calling(halt.set))
            gateway, agent = stack.enter_context(self._gateways.agent())
            turn = Turn(job, self._setup, gateway, agent, halt)
            session = None
            if engine := self._engine:
                session = EngineSession(engine, turn.session, self._setup, job.folder, halt)
                stack.enter_context(closing(session))
            ending = turn.run(session)
        metadata = {**ending.metadata, "gateway_starts": self._gateways.started}
        return evolve(ending, metadata=metadata)

    def close(self) -> None:
        try:
            self._gateways.close()
        finally:
            if self._engine:
                self._engine.close()
