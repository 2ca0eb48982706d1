"""Which translation an arm's calls go through."""

from __future__ import annotations

from attrs import frozen

from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm
from soma_bench._model.translations import Translator
from soma_bench._registry import Registry


@frozen
class ChosenTranslation:
    """A translation that is on, by its registered name."""

    name: str
    translator: Translator


def translation_of(registry: Registry, settings: Settings, arm: Arm) -> ChosenTranslation | None:
    """The one that the arm's settings switch on, if any."""
    backend = registry.backends[arm.backend]
    chosen = [
        ChosenTranslation(each.name, translator)
        for each in registry.translations
        if (translator := each.translator(backend, settings))
    ]
    if len(chosen) > 1:
        names = " and ".join(each.name for each in chosen)
        raise UsageError(
            f"The translations {names} are on for the {backend.name} backend, which can have "
            "only one. Switch the others off: `soma-bench run --help-all` has their flags."
        )
    return chosen[0] if chosen else None
