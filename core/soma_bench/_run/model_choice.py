"""Which model an arm calls, and at what price."""

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import calls_model
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm
from soma_bench._proxy.miners_account import miners_pricing_of
from soma_bench._proxy.upstream import Upstream
from soma_bench._registry import Registry
from soma_bench.prices import EXAMPLE_PRICES, EXAMPLE_RATES, Pricing


def upstream_of(registry: Registry, settings: Settings, arm: Arm) -> Upstream | None:
    """The arm's endpoint and model; None if it has none and needs none."""
    backend = registry.backends[arm.backend]
    can_call = arm.uses_model and calls_model(backend)
    if arm.miner and not can_call:
        cause = "is not metered" if calls_model(backend) else "calls no model"
        raise UsageError(
            f"{arm.miner.name} would see no call, since the {arm.backend} backend of the arm "
            f"{arm.name} {cause}.",
            remedy="Choose an agent that calls its model through SOMA Bench, or drop the miner.",
        )
    upstream = Upstream.of(settings) if can_call else None
    if upstream is None and (backend.needs_model or arm.miner):
        who = f"The {arm.backend} backend" if backend.needs_model else "A miner"
        raise UsageError(
            f"{who} needs a model. Give --model or set LLM_MODEL, with LLM_BASE_URL and "
            "LLM_API_KEY, in the environment or in ./.env."
        )
    return upstream


def pricing_of(settings: Settings, upstream: Upstream) -> Pricing:
    """The user's prices, or else the list prices at that endpoint."""
    return Pricing(upstream.model, upstream.base_url, Pricing.of(settings).rates)


def check_cost_limits(settings: Settings, upstream: Upstream) -> None:
    """Refuse a limit in dollars that could not be kept."""
    _require_price(settings, upstream, pricing_of(settings, upstream), EXAMPLE_PRICES)


def check_miners_model(settings: Settings) -> None:
    """The same for `--miner-model`, if it is given. Its endpoint and prices are read too."""
    if upstream := Upstream.for_miner(settings):
        example = f"{options.MINER_PRICES.flag} {EXAMPLE_RATES}"
        _require_price(settings, upstream, miners_pricing_of(settings, upstream), example)


def _require_price(settings: Settings, upstream: Upstream, pricing: Pricing, example: str) -> None:
    if upstream.provider.reports_cost:
        return
    for option in (options.MAX_COST, options.MAX_ATTEMPT_COST):
        if settings[option] is not None and not pricing.known:
            raise UsageError(
                f"{option.flag} cannot be enforced, because the price of {upstream.model!r} is "
                f"not known. Give it in dollars per million tokens: {example}."
            )
