"""What a comparison manifest adds to a row, as far as the scorecard goes by it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import Result

_METADATA_KEY = "target"


@frozen(kw_only=True)
class TargetFacts:
    """Marks a result as a manifest's target's."""

    provider: str | None = None
    """As the manifest declares it."""
    configuration_verified: bool = True
    """The attempt is known to have used the declared provider and model."""
    self_reported: bool = False
    """Its cost is what the target printed, and no proxy counted its tokens."""
    details: Mapping[str, Any] = field(factory=dict)
    """Plain JSON that is stored beside these, and that the scorecard does not read."""

    @classmethod
    def of(cls, result: Result) -> TargetFacts | None:
        """None for a result that no manifest asked for."""
        stored = result.metadata.get(_METADATA_KEY)
        if not stored or not isinstance(stored, Mapping):
            return None
        details = dict(stored)
        return cls(
            provider=details.pop("provider", None),
            configuration_verified=details.pop("configuration_verified", True),
            self_reported=details.pop("self_reported", False),
            details=details,
        )

    def added_to(self, result: Result) -> Result:
        """The result with these facts in its `metadata`."""
        return evolve(result, metadata={**result.metadata, _METADATA_KEY: self.to_json()})

    def to_json(self) -> dict[str, Any]:
        """As a row's `metadata` has them."""
        stored = {
            "provider": self.provider,
            **self.details,
            "configuration_verified": self.configuration_verified,
        }
        if self.self_reported:
            stored["self_reported"] = True
        return stored


def is_self_reported(result: Result) -> bool:
    """Whether the result's cost is a target's own word."""
    facts = TargetFacts.of(result)
    return facts is not None and facts.self_reported
