"""The first release stored a cost even where it had to guess a price. No verdict may use that."""

from __future__ import annotations

import contextlib
import functools

from attrs import evolve

from soma_bench import Result, Run, Settings, UsageError
from soma_bench.prices import Pricing
from soma_bench.recording import read_calls


def without_guessed_cost(run: Run, result: Result) -> Result:
    arm, usage = run.record.get("arms", {}).get(result.arm, {}), result.usage
    # Only rows of the first release lack the figures of their calls.
    if result.calls or not usage.cost or not arm.get("endpoint"):
        return result
    pricing = _pricing(arm["model"], arm["endpoint"], arm["settings"].get("prices"))
    if pricing.cost(usage) is not None or not _was_worked_out(run, result):
        return result
    return evolve(result, usage=evolve(usage, cost=None, known_cost=0.0))


@functools.cache
def _pricing(model: str, host: str, prices: str | None) -> Pricing:
    return evolve(Pricing.of(Settings({"prices": prices}), model), base_url=f"https://{host}/")


def _was_worked_out(run: Run, result: Result) -> bool:
    """By us, as its recording shows, and not reported by the provider."""
    with contextlib.suppress(UsageError, OSError):
        for call in read_calls(run.attempt_folder(result)):
            if call.usage.cost:
                return not any("cost" in name for name in call.provider.get("usage") or ())
    return False
