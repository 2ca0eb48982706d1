"""The first release stored a cost even where it had to guess a price. Nothing may rest on that."""

from __future__ import annotations

import contextlib
import functools

from attrs import evolve

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.usage import Usage
from soma_bench._stored.run import Run
from soma_bench.metering import figures_of_calls
from soma_bench.prices import Pricing
from soma_bench.recording import Call, read_calls

_EVERY_KIND = Usage(input_tokens=1, cache_read_tokens=1, cache_creation_tokens=1, output_tokens=1)


def without_guessed_cost(run: Run, result: Result) -> Result:
    """The result, with its cost unknown if the recording shows that a price was guessed."""
    # Only rows of the first release lack the figures of their calls.
    if result.calls or not result.usage.known_cost:
        return result
    setup = run.setup.arms.get(result.arm)
    if setup is None or not setup.endpoint:
        return result
    pricing = _pricing(setup.model, setup.endpoint, setup.settings.get(options.PRICES.name))
    if pricing.cost(_EVERY_KIND) is not None:
        return result
    folder = run.attempt_folder(result)
    with contextlib.suppress(UsageError, OSError):  # without a recording, nothing tells
        recorded = list(read_calls(folder))
        if any(_was_guessed(call, pricing) for call in recorded):
            calls = tuple(evolve(call, cost=None) for call in figures_of_calls(recorded))
            usage = evolve(result.usage, cost=None, known_cost=0.0)
            is_whole = len(calls) == usage.calls
            return evolve(result, usage=usage, calls=calls if is_whole else ())
    return result


@functools.cache
def _pricing(model: str | None, endpoint: str, prices: str | None) -> Pricing:
    given = Pricing.of(Settings().override({options.PRICES: prices}), model)
    return evolve(given, base_url=f"https://{endpoint}/")


def _was_guessed(call: Call, pricing: Pricing) -> bool:
    was_reported = any("cost" in name for name in call.provider.get("usage") or ())
    return bool(call.usage.cost) and not was_reported and pricing.cost(call.usage) is None
