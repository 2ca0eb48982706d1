"""The first release stored a cost even where it had to guess a price. No verdict may use that."""

from __future__ import annotations

import contextlib
import functools

from attrs import evolve

from soma_bench import Result, Run, Settings, Usage, UsageError
from soma_bench.metering import figures_of_recording
from soma_bench.prices import Pricing
from soma_bench.recording import Call, read_calls

_EVERY_KIND = Usage(input_tokens=1, cache_read_tokens=1, cache_creation_tokens=1, output_tokens=1)


def without_guessed_cost(run: Run, result: Result) -> Result:
    arm = run.record.get("arms", {}).get(result.arm, {})
    # Only rows of the first release lack the figures of their calls.
    if result.calls or not result.usage.known_cost or not arm.get("endpoint"):
        return result
    pricing = _pricing(arm["model"], arm["endpoint"], arm["settings"].get("prices"))
    if pricing.cost(_EVERY_KIND) is not None:
        return result
    folder = run.attempt_folder(result)
    with contextlib.suppress(UsageError, OSError):  # without a recording, nothing tells
        if any(_was_guessed(call, pricing) for call in read_calls(folder)):
            calls = tuple(evolve(call, cost=None) for call in figures_of_recording(folder))
            usage = evolve(result.usage, cost=None, known_cost=0.0)
            return evolve(result, usage=usage, calls=calls if len(calls) == usage.calls else ())
    return result


@functools.cache
def _pricing(model: str, host: str, prices: str | None) -> Pricing:
    return evolve(Pricing.of(Settings({"prices": prices}), model), base_url=f"https://{host}/")


def _was_guessed(call: Call, pricing: Pricing) -> bool:
    was_reported = any("cost" in name for name in call.provider.get("usage") or ())
    return bool(call.usage.cost) and not was_reported and pricing.cost(call.usage) is None
