"""Jev, the decision model that a miner may ask: its rules, its endpoint and its price."""

from soma_bench.jev._client import Client, require_served, why_not_served
from soma_bench.jev._rules import (
    NAME,
    OFFER,
    PRICE_PER_MILLION,
    body_of,
    cost_bound,
    flaw,
    is_outage,
    usage_of,
)

__all__ = [
    "NAME",
    "OFFER",
    "PRICE_PER_MILLION",
    "Client",
    "body_of",
    "cost_bound",
    "flaw",
    "is_outage",
    "require_served",
    "usage_of",
    "why_not_served",
]
