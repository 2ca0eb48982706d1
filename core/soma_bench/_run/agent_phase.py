"""Running the agent under its limits, and putting what all sides saw into its result."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from attrs import evolve

from soma_bench import options
from soma_bench._model.capabilities import miner_path
from soma_bench._model.findings import Compression, Failure
from soma_bench._model.forwarding import ForwardingSidecar
from soma_bench._model.sandbox import Sandbox
from soma_bench._model.stop import Stop
from soma_bench._model.tasks import Attempt
from soma_bench._model.usage import Usage
from soma_bench._model.work import Ending, Job, ModelAccess
from soma_bench._providers.requests import REPAIR_WARNINGS
from soma_bench._proxy import limits
from soma_bench._proxy.account import Account
from soma_bench._proxy.compression import MinerStage
from soma_bench._proxy.outcome import Outcome
from soma_bench._run.additions import applied, record_additions
from soma_bench._run.blame import Timeout, blame
from soma_bench._run.clock import Clock
from soma_bench._run.draft import Draft
from soma_bench._run.machine import Machine
from soma_bench._run.miner_phase import MinerPhase
from soma_bench._run.model_choice import pricing_of, upstream_of
from soma_bench._run.translation_choice import translation_of
from soma_bench._run.view_check import late_refusal
from soma_bench.agent_inputs import read_additions
from soma_bench.layout import AttemptFolder
from soma_bench.redaction import Redactor

if TYPE_CHECKING:
    from soma_bench._proxy.pipeline import Pipeline
    from soma_bench._proxy.translating import TranslationStage
    from soma_bench._run.forwarder_phase import ForwarderPhase

_DEFAULT_TIMEOUT = 3600.0


class AgentPhase:
    """One run of an agent, with the proxy, the miner and the clock around it."""

    def __init__(
        self, machine: Machine, attempt: Attempt, sandbox: Sandbox, folder: AttemptFolder
    ) -> None:
        self._machine = machine
        self._attempt = attempt
        self._sandbox = sandbox
        self._folder = folder
        self._context = machine.context_of(attempt.arm)
        self._settings = self._context.settings
        self._upstream = upstream_of(self._context.registry, self._settings, attempt.arm)
        self._timeout = self._settings[options.TIMEOUT] or attempt.task.timeout or _DEFAULT_TIMEOUT
        self._additions = read_additions(self._settings)
        self._stop = Stop()
        self._clock = Clock(self._timeout, self._stop, self._settings[options.DEADLINE])
        self._translation: TranslationStage | None = None
        self._miner: MinerPhase | None = None
        self._forwarder: ForwarderPhase | None = None
        self._final_outcome: Callable[[], Outcome] = Outcome
        self._ending = Ending()
        self._must_have_called = False
        self.was_cut_short = False

    def run(self) -> None:
        """Run the agent until it ends or is stopped, and then end whatever it started."""
        task = self._attempt.task
        agent = self._machine.agent(self._attempt.arm)
        self._folder.prompt.write_bytes(task.prompt.encode(errors="backslashreplace"))
        with (
            applied(self._additions, self._sandbox, task) as (additions, task),
            self._model_access() as model,
        ):
            if self._forwarder and not self._forwarder.may_go_on:
                self.was_cut_short = self._context.stop.is_set()
                return
            job = Job(
                attempt=evolve(self._attempt, task=task),
                additions=additions,
                prompt=task.prompt,
                sandbox=self._sandbox,
                model=model,
                folder=self._folder.path,
                timeout=self._timeout,
                stop=self._stop,
            )
            waited = model.waited if model else lambda: 0.0
            with self._clock.running(waited), self._context.stop.calling(self._interrupt):
                self._ending = agent.solve(job)
            needs_model = self._context.registry.backends[self._attempt.arm.backend].needs_model
            expects_call = needs_model or self._ending.if_no_call is not None
            self._must_have_called = expects_call and not self._stop.is_set()
            if not task.environment.service:  # its tests may call the agent's servers
                self._sandbox.stop_processes()
        if self._outcome().longest_abandoned:  # a call was cut off, so its usage is unknown
            self.was_cut_short = True

    def record_in(self, draft: Draft) -> None:
        """Add what the proxy, the backend and the miner saw, even if `run` raised."""
        outcome, ending, arm = self._outcome(), self._ending, self._attempt.arm
        if self._forwarder:
            outcome = self._forwarder.as_the_agent_saw(outcome)
            if outcome.requests:  # the agent did call, whatever the forwarder made of that
                self._must_have_called = False
        usage = outcome.usage
        if ending.bypassed_proxy:
            usage += Usage.unknown(calls=0)
        failure = blame(outcome, ending, self._timed_out(), must_have_called=self._must_have_called)
        draft.set(
            failure=failure,
            usage=usage,
            calls=outcome.calls,
            summaries=ending.summaries,
            agent_setup=ending.agent_setup,
            compression=ending.compression
            or Compression(miner=arm.miner.name if arm.miner else None),
        )
        draft.note(
            exit_code=ending.exit_code,
            agent_timeout_seconds=self._timeout,
            agent_timed_out=self._clock.ran_out_after is not None,
            prompt_path=str(self._folder.prompt),
        )
        if self._upstream:
            redactor = Redactor.of(self._context.registry, self._settings)
            draft.set(model=self._upstream.model)
            draft.note(
                finish_reason=outcome.finish_reason,
                provider_retries=outcome.retries,
                provider_wait_seconds=round(outcome.lost_seconds, 3),
                request_repairs=sorted(repair.value for repair in outcome.repairs),
                request_fallbacks=sorted(outcome.fallbacks),
                translation=self._translation.figures if self._translation else None,
                token_counts={
                    "forwarded": outcome.forwarded_counts,
                    "estimated": outcome.estimated_counts,
                },
                refused_routes=redactor.keys(outcome.refused_routes),
            )
        if self._miner:
            self._miner.record_in(draft)
        if self._forwarder:
            self._forwarder.record_in(draft)
        record_additions(draft, ending, self._additions)
        draft.add_from(f"the backend {arm.backend!r}", ending.metadata)
        draft.warn([*ending.warnings, *self._warnings(outcome, failure)])

    def _outcome(self) -> Outcome:
        outcome = self._final_outcome()
        return self._miner.with_own_waits(outcome) if self._miner else outcome

    @contextlib.contextmanager
    def _model_access(self) -> Iterator[ModelAccess | None]:
        upstream = self._upstream
        if upstream is None:
            yield None
            return
        proxy, pricing = self._machine.proxy(), pricing_of(self._settings, upstream)
        account = Account(
            key=self._attempt.key,
            settings=self._settings,
            pricing=pricing if pricing.known else None,
            ledger=self._machine.ledger,
            folder=self._folder.path,
            stop=self._stop,
        )
        self._translation = self._new_translation()
        path = miner_path(self._context.registry.backends[self._attempt.arm.backend])
        with (
            self._miner_stage(account) as miner,
            proxy.serving(
                self._context, upstream, account, miner, self._translation, path
            ) as pipeline,
            self._forwarding(pipeline),
        ):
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

    def _miner_stage(
        self, account: Account
    ) -> contextlib.AbstractContextManager[MinerStage | None]:
        arm = self._attempt.arm
        sidecar = self._machine.sidecar(arm)
        if not (arm.miner and sidecar) or isinstance(sidecar, ForwardingSidecar):
            return contextlib.nullcontext()
        self._miner = MinerPhase(arm.miner, sidecar, self._context, self._folder)
        view_refusal = functools.partial(late_refusal, self._machine, arm)
        prompt = self._attempt.task.prompt
        return self._miner.running(account, self._machine.proxy(), prompt, view_refusal)

    def _forwarding(self, pipeline: Pipeline) -> contextlib.AbstractContextManager[None]:
        self._final_outcome = pipeline.outcome  # a forwarder may call the model as it starts
        arm = self._attempt.arm
        sidecar = self._machine.sidecar(arm)
        if not (arm.miner and isinstance(sidecar, ForwardingSidecar)):
            return contextlib.nullcontext()
        from soma_bench._run.forwarder_phase import ForwarderPhase

        self._forwarder = ForwarderPhase(arm.miner, sidecar, self._context, self._folder)
        return self._forwarder.running(self._machine.proxy(), pipeline, self._new_translation())

    def _new_translation(self) -> TranslationStage | None:
        chosen = translation_of(self._context.registry, self._settings, self._attempt.arm)
        if not chosen:
            return None
        from soma_bench._proxy.translating import TranslationStage

        return TranslationStage(chosen.name, chosen.translator)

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
            at_deadline=self._clock.met_deadline,
        )

    def _warnings(self, outcome: Outcome, failure: Failure | None) -> Iterator[str]:
        if unknown := outcome.usage.unknown_calls:
            yield f"{unknown} model call(s) reported no usage, so the totals are unknown."
        for refusal in map(limits.explained, outcome.turned_away):
            if not (failure and refusal in failure.message):
                yield refusal
        if outcome.cut_reply:
            yield "The last reply ended on `length`: the model was cut off before it had finished."
        if outcome.fallbacks:
            changed = ", ".join(sorted(outcome.fallbacks))
            yield f"The provider refused a request, and the agent went on with changes: {changed}."
        for repair, warning in REPAIR_WARNINGS.items():
            if repair in outcome.repairs:
                yield warning
        if self._translation:
            yield from self._translation.warnings
