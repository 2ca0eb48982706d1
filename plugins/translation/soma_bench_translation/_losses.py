"""What a translation leaves out, and what it refuses."""

from __future__ import annotations

from soma_bench import Message, Translated, UsageError

_LONGEST_NAME = 60  # characters, since the agent chooses names


class Losses:
    """The kinds of thing that one request or reply has lost."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._serious: set[str] = set()

    def add(self, kind: str, *, is_routine: bool = False) -> None:
        """The row counts every kind. It warns unless nearly every attempt has that loss."""
        kind = kind[:_LONGEST_NAME]
        self._kinds.add(kind)
        if not is_routine:
            self._serious.add(kind)

    def beside(self, body: Message) -> Translated:
        """The finished body, with what it lacks."""
        warnings = (
            f"The translation left something out: {kind}." for kind in sorted(self._serious)
        )
        return Translated(body, frozenset(self._kinds), tuple(warnings))


def untranslatable(place: str, what: str) -> UsageError:
    """The error for a part of a request that cannot be left out without changing its sense."""
    return UsageError(
        f"{place} is {what[: 2 * _LONGEST_NAME]}, which Chat Completions has no form for.",
        remedy="Use --no-translate, with an endpoint that speaks Anthropic Messages.",
    )


def malformed(place: str, wanted: str) -> UsageError:
    """The error for a request that Anthropic would refuse too."""
    return UsageError(f"{place} must be {wanted}.", remedy="Correct the agent's request.")
