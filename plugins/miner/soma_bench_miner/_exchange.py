"""What the sidecar tells of one call, beside the messages to send."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from soma_bench import Message

if TYPE_CHECKING:
    from soma_bench.recording import PrefixBreak

LOG_KEY = "compression-service_log"
"""The key of the log's path, in a session's `metadata` and so in a row's."""
UNBINDS_REASONING = (
    "changed messages that come before signed reasoning, which some models answer with HTTP 400"
)
"""What `Exchange.unbinds_reasoning` means, in words that continue "The miner ..."."""


class EntryPoint(NamedTuple):
    """The function of a loaded miner."""

    name: str
    asks_for_services: bool


class Exchange(NamedTuple):
    """One call's messages, stage by stage."""

    shown: list[Message]
    """To the miner, so without the protected ones."""
    returned: list[Message]
    sent: list[Message]
    """What the miner returned, with the protected ones back in place."""
    prefix_break: PrefixBreak | None
    unbinds_reasoning: bool
    """Signed reasoning now follows other messages than those that it was written for."""
