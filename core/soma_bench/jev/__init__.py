"""Jev, the decision model that a miner may ask: its limits, its endpoint and its records.

`Rounds` is the `MinerServices` of one request. It is handed the function that gets the answers,
which may be a `Client`'s, a script or a recording.
"""

from soma_bench.jev._client import Client, require_served
from soma_bench.jev._records import Asked, Tally, append_asked, read_asked
from soma_bench.jev._rounds import GRACE_SECONDS, Rounds, Send
from soma_bench.jev._rules import NAME, OFFER, PRICE_PER_MILLION, cost_bound, is_outage, usage_of

__all__ = [
    "GRACE_SECONDS",
    "NAME",
    "OFFER",
    "PRICE_PER_MILLION",
    "Asked",
    "Client",
    "Rounds",
    "Send",
    "Tally",
    "append_asked",
    "cost_bound",
    "is_outage",
    "read_asked",
    "require_served",
    "usage_of",
]
