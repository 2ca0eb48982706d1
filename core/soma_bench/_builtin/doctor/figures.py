"""Whether a run's figures would be whole: the checks of usage, caching and prices."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import terminal
from soma_bench._builtin.doctor.finding import Finding, Status
from soma_bench._builtin.doctor.route import Route
from soma_bench._builtin.doctor.trial import Trial
from soma_bench._model.usage import Usage
from soma_bench._providers.requests import Repair, needs_cache_marks
from soma_bench._providers.usage import reported_cost
from soma_bench._providers.windows import TRUNCATION_REMEDY
from soma_bench._wires.cache_marks import has_marks
from soma_bench.prices import EXAMPLE_PRICES
from soma_bench.recording import Call

_GIVE_PRICES = f"Give your dollars per million tokens, as in {EXAMPLE_PRICES}."
# Tokens. Our prompt has more, and a local server's default window is often in this range.
_SMALL_WINDOWS = range(2000, 4097)


def findings(trial: Trial, route: Route) -> Iterator[Finding]:
    """Those checks for which there were enough replies."""
    whole = [call for call in trial.calls if call.usage.calls and not call.error]
    counted = [call for call in whole if call.usage.prompt_tokens and not call.usage.unknown_calls]
    if whole:
        yield _usage(whole, counted, trial)
    if later := [call for call in counted if call is not whole[0]]:
        yield _caching(later, route, trial)
    if counted:
        yield _prices(counted, route)


def spent(usage: Usage) -> Finding:
    """What the calls really cost, as the meter counted it."""
    detail = "Nothing: no call was paid for."
    if usage.calls:
        figures = f"{terminal.tokens(usage)} tokens, cost {terminal.cost(usage)}"
        detail = f"{usage.calls} paid call(s): {figures}."
    if usage.unknown_calls:
        detail += f" {usage.unknown_calls} of them reported no usage."
    return Finding("spent", Status.INFO, detail, usage=usage)


def _usage(whole: list[Call], counted: list[Call], trial: Trial) -> Finding:
    longest = max((call.usage.prompt_tokens or 0 for call in counted), default=0)
    if longest in _SMALL_WINDOWS:
        detail = (
            f"The endpoint counted only {longest:,} tokens of a longer prompt, so it probably "
            "truncates prompts. A run stops when it notices that."
        )
        return Finding("usage", Status.WARN, detail, TRUNCATION_REMEDY)
    if len(counted) == len(whole):
        return Finding("usage", Status.OK, "Every complete reply reported its tokens.")
    remedy = "Make the server or gateway report usage in streams, or choose another --base-url."
    if Repair.NO_STREAM_OPTIONS in trial.outcome.repairs:
        remedy = f"It refuses `stream_options`, which asks for the usage. {remedy}"
    if not counted:
        detail = "No reply reported its tokens, so a run could not tell what a miner saves."
        return Finding("usage", Status.FIX, detail, remedy)
    detail = (
        f"{len(whole) - len(counted)} of {len(whole)} replies reported no tokens. An attempt with "
        "such a reply has no totals."
    )
    return Finding("usage", Status.WARN, detail, f"{remedy} After a run: --redo unknown-usage.")


def _caching(later: list[Call], route: Route, trial: Trial) -> Finding:
    """By the calls that repeat an earlier one's prompt."""
    best = max((call.usage for call in later), key=lambda usage: usage.cache_read_tokens or 0)
    if best.cache_read_tokens:
        share = f"{best.cache_read_tokens:,} of its {best.prompt_tokens:,} prompt tokens"
        return Finding("caching", Status.OK, f"A later call read {share} from the cache.")
    if all(call.usage.cache_read_tokens is None for call in later):
        detail = "The endpoint does not report cached tokens."
    else:
        detail = f"Nothing of a repeated prompt of {best.prompt_tokens:,} tokens was cached."
    detail += " A run would count all input as new, which overstates what a miner saves."
    return Finding("caching", Status.WARN, detail, _remedy_for_cache(later[-1], route, trial))


def _remedy_for_cache(call: Call, route: Route, trial: Trial) -> str:
    another = "Choose a --provider or --base-url that caches prompts and reports it."
    if Repair.NO_CACHE_MARKS in trial.outcome.repairs:
        return f"The endpoint refuses cache marks. {another}"
    if has_marks(call.sent or {}):
        return f"The requests had cache marks, which a gateway may drop. {another}"
    if needs_cache_marks(route.upstream.model):
        return "This model caches only with marks: drop --no-cache-marks."
    return (
        f"{another} If this model caches only with marks, as Claude does, use its own name in "
        """--model, or try --extra-body '{"cache_control": {"type": "ephemeral"}}'."""
    )


def _prices(counted: list[Call], route: Route) -> Finding:
    pricing = route.pricing
    if all(reported_cost(call.provider["usage"]) is not None for call in counted):
        detail = "The endpoint reports what each call costs."
        if not (pricing or route.upstream.provider.reports_cost):
            detail += " Only a limit such as --max-cost needs --prices."
        return Finding("prices", Status.OK, detail)
    if pricing is None:
        detail = (
            f"The price of {route.upstream.model} at this endpoint is unknown. A run would "
            "compare tokens, not dollars, and could not enforce --max-cost."
        )
        return Finding("prices", Status.WARN, detail, _GIVE_PRICES)
    source = "--prices" if pricing.rates else "the price list"
    if all(call.usage.cost is not None for call in counted):
        return Finding("prices", Status.OK, f"Each call has a cost, from {source}.")
    used = sum((call.usage for call in counted), Usage())
    kinds = {
        "cache_read": Usage(cache_read_tokens=used.cache_read_tokens or 0),
        "cache_write": Usage(cache_creation_tokens=used.cache_creation_tokens),
    }
    lacking = [name for name, usage in kinds.items() if pricing.cost(usage) is None]
    detail = f"There is no price for {' or '.join(lacking) or 'output'} in {source}."
    return Finding("prices", Status.WARN, f"{detail} A run's cost would be unknown.", _GIVE_PRICES)
