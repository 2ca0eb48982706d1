"""Running the agent under its limits, and putting what all sides saw into its result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._model.results import Compression, Result, Usage
from soma_bench._model.sandbox import Sandbox
from soma_bench._model.stop import Stop
from soma_bench._model.tasks import Attempt
from soma_bench._model.work import Ending, Job, ModelAccess
from soma_bench._providers.requests import Repair
from soma_bench._proxy.account import Account
from soma_bench._proxy.compression import MinerStage
from soma_bench._proxy.outcome import Outcome
from soma_bench._proxy.upstream import Upstream
from soma_bench._run.blame import Timeout, blame
from soma_bench._run.clock import Clock
from soma_bench._run.identity import pricing_of, upstream_of
from soma_bench._run.machine import Machine

_DEFAULT_TIMEOUT = 3600.0


class AgentPhase:
    def __init__(self, machine: Machine, attempt: Attempt, sandbox: Sandbox, folder: Path) -> None:
        self._machine = machine
        self._attempt = attempt
        self._sandbox = sandbox
        self._folder = folder
        self._context = machine.context_of(attempt.arm)
        self._settings = self._context.settings
        self._upstream = upstream_of(self._context.registry, self._settings, attempt.arm)
        self._timeout = self._settings[options.TIMEOUT] or attempt.task.timeout or _DEFAULT_TIMEOUT
        self._stop = Stop()
        self._clock = Clock(self._timeout, self._stop)
        self._miner: MinerStage | None = None
        self._miners_metadata: dict[str, Any] = {}
        self._final_outcome: Callable[[], Outcome] = Outcome
        self._ending = Ending()
        self.was_cut_short = False

    def run(self) -> None:
        task, upstream = self._attempt.task, self._upstream
        agent = self._machine.agent(self._attempt.arm)
        (self._folder / "prompt.txt").write_bytes(task.prompt.encode(errors="backslashreplace"))
        with self._model_access(upstream) if upstream else contextlib.nullcontext() as model:
            job = Job(
                attempt=self._attempt,
                prompt=task.prompt,
                sandbox=self._sandbox,
                model=model,
                folder=self._folder,
                timeout=self._timeout,
                stop=self._stop,
            )
            with (
                self._clock.running(model.waited if model else lambda: 0.0),
                self._context.stop.calling(self._interrupt),
            ):
                self._ending = agent.solve(job)
            self._sandbox.stop_processes()
        # A call that the interrupt cut off has made the usage unknown.
        self.was_cut_short |= bool(self._final_outcome().longest_abandoned)

    def applied_to(self, result: Result) -> Result:
        outcome, ending, miner = self._final_outcome(), self._ending, self._attempt.arm.miner
        compression = ending.compression or Compression(miner=miner.name if miner else None)
        miners_warnings = self._miners_metadata.pop("warnings", ())
        warnings = (*ending.warnings, *miners_warnings, *self._warnings(outcome))
        metadata: dict[str, Any] = {
            "exit_code": ending.exit_code,
            "agent_timeout_seconds": self._timeout,
            "agent_timed_out": self._clock.ran_out_after is not None,
            "prompt_path": str(self._folder / "prompt.txt"),
        }
        if self._upstream:
            metadata |= {
                "finish_reason": outcome.finish_reason,
                "provider_retries": outcome.retries,
                "provider_wait_seconds": round(outcome.lost_seconds, 3),
                "request_repairs": sorted(repair.value for repair in outcome.repairs),
            }
        return evolve(
            result,
            failure=blame(outcome, ending, self._timed_out()),
            model=self._upstream.model if self._upstream else None,
            usage=outcome.usage + Usage.unknown(calls=0)
            if ending.bypassed_proxy
            else outcome.usage,
            calls=outcome.calls,
            summaries=ending.summaries,
            compression=self._miner.stats if self._miner else compression,
            warnings=(*result.warnings, *warnings),
            metadata={**result.metadata, **metadata, **self._miners_metadata, **ending.metadata},
        )

    @contextlib.contextmanager
    def _model_access(self, upstream: Upstream) -> Iterator[ModelAccess]:
        proxy, pricing = self._machine.proxy(), pricing_of(self._settings, upstream)
        account = Account(
            key=self._attempt.key,
            settings=self._settings,
            pricing=pricing if pricing.known else None,
            ledger=self._machine.ledger,
            folder=self._folder,
            stop=self._stop,
        )
        with (
            self._miner_session(),
            proxy.serving(self._context, upstream, account, self._miner) as pipeline,
        ):
            self._final_outcome = pipeline.outcome
            yield ModelAccess(
                model=upstream.model,
                token=pipeline.token,
                url=self._sandbox.expose(proxy.port),
                port=proxy.port,
                usage=lambda: pipeline.so_far().usage,
                replies=lambda: pipeline.so_far().replies,
                limit_prompts=pipeline.limit_prompts,
                waited=pipeline.traffic.lost_time.so_far,
            )

    @contextlib.contextmanager
    def _miner_session(self) -> Iterator[None]:
        arm = self._attempt.arm
        sidecar = self._machine.sidecar(arm)
        if not (arm.miner and sidecar):
            yield
            return
        passes_through = self._settings[options.ON_MINER_ERROR] == "passthrough"
        with sidecar.session(self._folder) as session:
            self._miner = MinerStage(
                arm.miner.name,
                session,
                protect=self._settings[options.PROTECT],
                passes_through=passes_through,
            )
            try:
                yield
            finally:
                self._miners_metadata.update(session.metadata)

    def _interrupt(self) -> None:
        self.was_cut_short = True
        self._stop.set()

    def _timed_out(self) -> Timeout | None:
        if self._clock.ran_out_after is None:
            return None
        return Timeout(
            after=self._clock.ran_out_after,
            limit=self._timeout,
            set_by="--timeout" if self._settings[options.TIMEOUT] else "the task's time limit",
            expected_calls=self._context.registry.backends[self._attempt.arm.backend].needs_model,
        )

    def _warnings(self, outcome: Outcome) -> Iterator[str]:
        if unknown := outcome.usage.unknown_calls:
            yield f"{unknown} model call(s) reported no usage, so the totals are unknown."
        if outcome.cut_reply:
            yield "The last reply ended on `length`: the model was cut off before it had finished."
        if Repair.NO_REASONING in outcome.repairs:
            yield "This model takes tools on Chat Completions only with its reasoning turned off."
        if self._miner:
            yield from _miners_warnings(self._miner)


def _miners_warnings(miner: MinerStage) -> Iterator[str]:
    if miner.stats.skipped:
        yield (
            f"The miner could not be shown {miner.stats.skipped} request(s): it reads only "
            "Chat Completions and Anthropic Messages. They were sent uncompressed."
        )
    elif not miner.stats.calls:
        yield "The miner never ran: the agent made no model call through the proxy."
    if miner.stats.failed and miner.passes_through:
        yield (
            f"The miner failed {miner.stats.failed} time(s), and the original messages were "
            f"sent. First: {miner.first_error}"
        )
