"""What `miner check` found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from attrs import define, field

GROUPS = {
    "contract": (
        *("load", "entry-point", "signature", "imports", "exception", "crash", "return-type"),
        *("structure", "pairing", "fields", "time", "determinism", "growth", "prefix", "thinking"),
    ),
    "competition": ("instructions", "markers", "source-lines"),
}
_EXCERPT = 160


@define(kw_only=True)
class Finding:
    rule: str
    group: str = field(init=False)
    severity: Literal["error", "warning"] = "error"
    cause: str
    """Continues "The miner ..."."""
    conversation: str | None = None
    call: int | None = None
    message: int | None = None
    """Its index in the request, from 0, protected messages included."""
    line: int | None = None
    """In the miner's file."""
    excerpt: str = ""
    count: int = 1
    """How often it happened. The other fields describe the first time."""

    def __attrs_post_init__(self) -> None:
        self.group = "competition" if self.rule in GROUPS["competition"] else "contract"
        self.excerpt = " ".join(self.excerpt[: 10 * _EXCERPT].split())[:_EXCERPT]

    @property
    def place(self) -> str:
        numbers = {"line": self.line, "call": self.call, "message": self.message}
        named = [f"{name} {number}" for name, number in numbers.items() if number is not None]
        return ", ".join(filter(None, [self.conversation, *named]))


class Findings:
    """Keeps the first of each kind, and counts the rest."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str, object], Finding] = {}

    def add(self, finding: Finding, kind: object = None) -> None:
        first = self._first.setdefault((finding.rule, finding.severity, kind), finding)
        first.count += first is not finding

    def __iter__(self) -> Iterator[Finding]:
        return iter(
            sorted(self._first.values(), key=lambda each: (each.group != "contract", each.severity))
        )
