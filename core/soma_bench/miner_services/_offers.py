"""Which services a run's settings offer, and refusing a miner that needs another."""

from __future__ import annotations

from collections.abc import Collection

from soma_bench import jev, miner_model, options
from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings


def lacking(settings: Settings) -> dict[str, str]:
    """The services that cannot be offered, each with why not and the remedy."""
    causes = {}
    if not settings[options.MINER_MODEL]:
        causes[miner_model.NAME] = miner_model.NOT_CHOSEN
    if cause := jev.why_not_served(settings):
        causes[jev.NAME] = cause
    return causes


def require_offered(miner: str, needed: Collection[str], settings: Settings) -> None:
    """Refuse a miner that could only fail, or pass for one that had its services."""
    for name, cause in lacking(settings).items():
        if name in needed:
            raise UsageError(f"The miner {miner} needs `services.{name}`, and {cause}")
