"""Refusing a miner that would do nothing, because it is shown a form that it does not read."""

from __future__ import annotations

from soma_bench import options, protection
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import SpeaksOneApi
from soma_bench._model.tasks import Arm
from soma_bench._model.work import Wire
from soma_bench._run.machine import Machine
from soma_bench._run.translation_choice import translation_of

_FLAG = f"{options.MINER_VIEW.flag} chat"
_REMEDY = f"Add {_FLAG}, or make the miner edit those blocks."


def check_view(machine: Machine, arm: Arm) -> None:
    """Before any spending, if the backend says which API its agent speaks."""
    context = machine.context_of(arm)
    backend = context.registry.backends[arm.backend]
    if not isinstance(backend, SpeaksOneApi):
        return
    wire = backend.wire(context.settings)
    translation = translation_of(context.registry, context.settings, arm)
    if translation and translation.translator.agent_wire == wire:
        wire = translation.translator.provider_wire
    if not machine.needs_chat_view(arm, wire):
        return
    if not _runs_anyway(machine, arm):
        raise UsageError(_cause(arm), remedy=_REMEDY)
    context.warn(f"{_cause(arm)} It runs, but may do nothing. For a new run, add {_FLAG}.")


def late_refusal(machine: Machine, arm: Arm, wire: Wire) -> str | None:
    """Why the arm must stop, now that a call has shown which API its agent speaks."""
    if _runs_anyway(machine, arm) or not machine.needs_chat_view(arm, wire):
        return None
    return f"{_cause(arm)} {_REMEDY}"


def _runs_anyway(machine: Machine, arm: Arm) -> bool:
    """An arm that has results goes on as it began."""
    settings = machine.context.settings
    return settings[options.RUN_IDLE_MINERS] or arm.name in settings[options.RESUMED_ARMS]


def _cause(arm: Arm) -> str:
    return f"The miner {arm.name} {protection.CHAT_ONLY}. This agent sends that form."
