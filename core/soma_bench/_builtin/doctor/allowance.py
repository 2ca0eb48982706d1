"""The most that the calls may use, which is said beforehand and then kept to."""

from __future__ import annotations

import math

from attrs import frozen

from soma_bench import UsageError, options
from soma_bench._builtin.doctor import prompts
from soma_bench._builtin.doctor.route import Route
from soma_bench._model.tasks import AttemptKey
from soma_bench._model.usage import Usage
from soma_bench._proxy.shaping import OutgoingRequest
from soma_bench._wires.api import Json, dig
from soma_bench.files import dumps
from soma_bench.prices import Pricing

MOST_PAID_CALLS = prompts.MOST_TURNS + 2
"""A reply that breaks off is paid for too, so its retry needs one of the spare calls."""
_ADDED_TOKENS = 1000  # for the provider's own words about tools, and our later turns


@frozen
class Allowance:
    """The most tokens of any one call."""

    prompt_tokens: int
    output_tokens: int

    @classmethod
    def of(cls, route: Route, request: Json) -> Allowance:
        """By the first request as it will be sent, since the user's flags may change it."""
        if route.translation:
            request = dict(route.translation.translator.request(request).body)
        api = route.providers_api
        outgoing = OutgoingRequest(
            api=api, upstream=route.upstream, body=request, agents_body=request, host=None
        )
        sent = outgoing.shaped(frozenset())
        caps = [sent[name] for name in api.output_cap_fields if name in sent]
        replies = sent.get("n") or 1
        if not caps or not all(isinstance(each, int) and each > 0 for each in [*caps, replies]):
            raise UsageError(
                f"{options.EXTRA_BODY.flag} leaves no limit on output, so the cost is unbounded.",
                remedy=f"Give {api.output_cap_fields[0]} a whole number, or leave it out.",
            )
        # No token is shorter than a byte, and the filler's common words take about four.
        first_prompt = len(dumps(sent)) - len(prompts.FILLER) // 2
        earlier_replies = (prompts.MOST_TURNS - 1) * max(caps)
        return cls(first_prompt + earlier_replies + _ADDED_TOKENS, max(caps) * replies)

    @property
    def all_tokens(self) -> int:
        """Of all the calls together."""
        return MOST_PAID_CALLS * (self.prompt_tokens + self.output_tokens)

    def sentence(self, pricing: Pricing | None) -> str:
        """What the calls may cost."""
        amount = (
            f"at most {MOST_PAID_CALLS} paid calls and {self.all_tokens:,} tokens "
            f"({MOST_PAID_CALLS * self.output_tokens:,} of them output)"
        )
        usual = "Usually it takes 2 calls and about 9,000 tokens."
        dollars = self._dollars(pricing) if pricing else None
        if dollars is None:
            return f"The price is unknown. With retries, this may take {amount}. {usual}"
        source = options.PRICES.flag if pricing and pricing.rates else "list prices"
        return f"With retries, this may cost up to ${dollars:.2f} at {source}: {amount}. {usual}"

    def _dollars(self, pricing: Pricing) -> float | None:
        """Rounded up to a cent, with the whole prompt as the dearest kind of token."""
        prompt, output = self.prompt_tokens, self.output_tokens
        costs = [
            pricing.most(Usage(input_tokens=prompt, output_tokens=output)),
            pricing.most(Usage(cache_creation_tokens=prompt, output_tokens=output)),
        ]
        if None in costs:
            return None
        return math.ceil(100 * MOST_PAID_CALLS * max(cost or 0 for cost in costs)) / 100


def output_cap(route: Route) -> int:
    """Anthropic refuses a limit that is below the thinking which the user has asked for."""
    thinking = dig(route.upstream.extra_body, "thinking", "budget_tokens")
    return prompts.OUTPUT_CAP + (thinking if isinstance(thinking, int) else 0)


class PaidCalls:
    """A `Ledger` for calls that come one at a time, which admits only so many that are paid for."""

    def __init__(self) -> None:
        self._paid = 0
        self._host: str | None = None

    def admit(self, key: AttemptKey) -> bool:
        return self._paid < MOST_PAID_CALLS

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        self._paid += usage.calls

    def pin(self, key: AttemptKey, host: str | None) -> str | None:
        self._host = self._host or host
        return self._host
