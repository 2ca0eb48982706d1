"""What two arms are meant to differ in, which therefore blocks nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from attrs import frozen

from soma_bench import Option, Registry, Role, options
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._targets import TargetFacts


@frozen
class OptionKinds:
    """The names of the installed options that a scorecard treats apart."""

    of_compressors: Collection[str]
    of_translations: Collection[str]

    @classmethod
    def of(cls, registry: Registry) -> OptionKinds:
        """By their roles and their owners."""
        return cls(
            {option.name for option in registry.options_with(Role.COMPRESSION)},
            {option.name for each in registry.translations for option in each.options},
        )


@frozen
class UnderTest:
    """For one arm and its baseline."""

    declared: Mapping[str, str]
    """By the option's name, as `ArmRecord.under_test`."""
    kinds: OptionKinds
    is_all_but_the_model: bool
    """One of them is a manifest's target from a release that recorded no declaration."""

    @classmethod
    def of(cls, baseline: ArmResults, arm: ArmResults, kinds: OptionKinds) -> UnderTest:
        """A baseline's declaration speaks only of the arms that it was run with."""
        declared = dict(arm.setup.under_test or {})
        if baseline.folder == arm.folder:
            declared = {**(baseline.setup.under_test or {}), **declared}
        is_older = arm.setup.under_test is None and any(map(TargetFacts.of, arm.results))
        return cls(declared, kinds, is_older)

    def has(self, *any_of: Option[Any]) -> bool:
        """Whether one of these options is declared."""
        return any(option.name in self.declared for option in any_of)

    @property
    def is_another_service(self) -> bool:
        """The model or its endpoint. Each has its own window, prices, cache and refusals."""
        return self.has(options.MODEL, options.BASE_URL)

    @property
    def has_translation(self) -> bool:
        """Whether the arms may differ in the translation of their calls."""
        is_declared = not self.declared.keys().isdisjoint(self.kinds.of_translations)
        return is_declared or self.is_another_service

    @property
    def has_other_requests(self) -> bool:
        """Whether requests differ so much that a provider may answer them in other ways."""
        return self.has_translation or self.has(options.BACKEND)

    def settings(self) -> set[str]:
        """The names of those that may differ: the declared ones, and what follows from them."""
        names = {*self.kinds.of_compressors, *self.declared}
        if self.is_another_service:
            names |= {options.PRICES.name, options.CONTEXT_WINDOW.name}
        if self.has(options.BACKEND):
            names.add(options.CONTEXT_WINDOW.name)
        if self.has(options.BASE_URL):
            names |= {"endpoint", "endpoint_url"}
        return names
