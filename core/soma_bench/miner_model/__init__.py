"""The model of `--miner-model`, which a miner calls as `services.model`: its rules and client."""

from soma_bench.miner_model._client import Client, base_url, open_alone
from soma_bench.miner_model._rules import (
    NAME,
    NOT_CHOSEN,
    OFFER,
    answer_with,
    body_of,
    flaw,
    plain_messages,
    usage_of,
)

__all__ = [
    "NAME",
    "NOT_CHOSEN",
    "OFFER",
    "Client",
    "answer_with",
    "base_url",
    "body_of",
    "flaw",
    "open_alone",
    "plain_messages",
    "usage_of",
]
