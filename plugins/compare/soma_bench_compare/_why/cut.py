"""One change of a miner's, as the text that it took from the model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from attrs import field, frozen

from soma_bench.steps import Effect, Move, content_lines, effect_of, without_noise
from soma_bench.uses import readable

_LONG_LINE = 200
_SHORTEST_PART = 8


@frozen(kw_only=True, eq=False, slots=False)
class Cut:
    """Each is made once for its attempt, and compared by identity."""

    index: int
    """Its place among the attempt's changes, by which the page knows it."""
    before: str = field(repr=False)
    after: str = field(repr=False)
    source: Move | None
    """The move whose output it is in, if it is in one."""

    @cached_property
    def source_effect(self) -> Effect:
        """Without a source, that of doing nothing."""
        if self.source is None:
            return Effect(looks=False, edits=False, files=frozenset())
        return effect_of(self.source)

    @cached_property
    def lines(self) -> set[str]:
        """All that the text had, as `content_lines`."""
        return set(content_lines(self.before))

    @cached_property
    def gone(self) -> set[str]:
        """Those of them that are no longer whole."""
        return self.lines - set(content_lines(self.after))

    @cached_property
    def searched(self) -> str:
        """The text in the form in which evidence is looked for."""
        return readable(self.before)

    @cached_property
    def without_noise(self) -> tuple[str, str]:
        """The same for two attempts that are cut alike."""
        return without_noise(self.before), without_noise(self.after)

    @cached_property
    def _long_lines(self) -> str:
        return "\n".join(line for line in self.gone if len(line) > _LONG_LINE)

    def took(self, lines: Sequence[str]) -> list[str]:
        """Those of these lines that it took, or that are a part of a long line that it took."""
        if not self._long_lines and self.gone.isdisjoint(lines):  # the usual case
            return []
        return [
            line
            for line in dict.fromkeys(lines)
            if line in self.gone or (len(line) >= _SHORTEST_PART and line in self._long_lines)
        ]

    def is_about(self, name: str) -> bool:
        """Whether its text or its action names this file. A pattern may name any."""
        title = self.source.action.title if self.source else ""
        return bool(name) and (name in title or name in self.before or "*" in title)
