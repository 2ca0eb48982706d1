"""Reading a usage object that was saved apart from its call, as other programs' logs have it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from soma_bench._model.usage import Usage
from soma_bench._model.work import Wire
from soma_bench._providers.usage import count_tokens, reported_cost
from soma_bench._wires import APIS


def reported_usage(raw: Mapping[str, Any]) -> Usage:
    """One call's tokens and cost, from the `usage` of a reply in any of the three APIs."""
    return evolve(count_tokens(APIS[_wire_of(raw)], raw), cost=reported_cost(raw))


def _wire_of(raw: Mapping[str, Any]) -> Wire:
    """Both of the others have `input_tokens`, but only Anthropic's leaves the cache out of it."""
    if raw.get("prompt_tokens") is not None:
        return "chat"
    if "input_tokens_details" in raw or "cached_tokens" in raw:
        return "responses"
    return "anthropic"
