"""Telling a user that their miner was idle only because of the form that it was shown."""

from __future__ import annotations

from collections.abc import Mapping

from soma_bench import ForwardingSidecar, Settings, Sidecar, Wire, protection
from soma_bench import options as core
from soma_bench.miner_services import RULES
from soma_bench_lab._sources.conversations import CLAUDE_CODES_PATH

REMEDY = (
    f"A run with an agent that sends that form refuses it, unless you add {core.MINER_VIEW.flag} "
    "chat, which this command takes too"
)


def needs_chat_view(
    sidecar: Sidecar | ForwardingSidecar, changed: Mapping[Wire, int], settings: Settings
) -> bool:
    """By the test that a run makes. `changed` counts the changed calls of each API that came up."""
    offers = {name: rules.offer for name, rules in RULES.items() if settings[core.SERVICES]}
    idle = [wire for wire, count in changed.items() if not count]
    return any(
        protection.needs_chat_view(sidecar, wire, settings, offers)
        and protection.needs_chat_view(sidecar, wire, settings, offers, CLAUDE_CODES_PATH)
        for wire in idle
    )
