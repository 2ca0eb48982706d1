"""The services that exist, and what must be known of each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from soma_bench import jev, miner_model
from soma_bench._model.miner_services import ServiceAnswer
from soma_bench._model.usage import ServiceUsage


@frozen(kw_only=True)
class Rules:
    """Those of one service."""

    title: str
    """How a sentence names it."""
    offer: Mapping[str, Any]
    """Its `ops`, and its limits for one request of the agent's."""
    body_of: Callable[[Mapping[str, Any]], dict[str, Any]]
    """A miner's request, with its defaults filled in."""
    flaw: Callable[[Mapping[str, Any]], str | None]
    """Why such a body is not sent, if it is not."""
    usage_of: Callable[[ServiceAnswer], ServiceUsage]


RULES = {
    jev.NAME: Rules(
        title="Jev", offer=jev.OFFER, body_of=jev.body_of, flaw=jev.flaw, usage_of=jev.usage_of
    ),
    miner_model.NAME: Rules(
        title="the miner's model",
        offer=miner_model.OFFER,
        body_of=miner_model.body_of,
        flaw=miner_model.flaw,
        usage_of=miner_model.usage_of,
    ),
}
"""By each service's name."""
