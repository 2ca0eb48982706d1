"""What `miner check` found."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Literal

from attrs import define, field

_COMPETITION_RULES = ("instructions", "markers", "source-lines")
# Each cause of these is a finding of its own. The others' causes vary with the call.
_TOLD_APART_BY_CAUSE = (
    *("imports", "fields", "arguments", "errors", "placement"),
    *_COMPETITION_RULES,
)
_EXCERPT = 160


@define(kw_only=True)
class Finding:
    """One way in which a miner broke a rule, and where it first did."""

    rule: str
    group: str = field(init=False)
    """`contract` or `competition`."""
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
        self.group = "competition" if self.rule in _COMPETITION_RULES else "contract"
        words = self.excerpt[: 10 * _EXCERPT].split()
        self.excerpt = " ".join(words)[:_EXCERPT]

    @property
    def place(self) -> str:
        """Where it happened, in words."""
        numbers = {"line": self.line, "call": self.call, "message": self.message}
        named = [f"{name} {number}" for name, number in numbers.items() if number is not None]
        return ", ".join(filter(None, [self.conversation, *named]))

    def described(self, subject: str = "miner") -> str:
        """As the command prints it."""
        heading = f"  {self.severity} [{self.rule}] {self.place}"
        if self.count > 1:
            heading += f" (first of {self.count})"
        details = f"The {subject} {self.cause}"
        if self.excerpt:
            details += f"\n| {self.excerpt}"
        return f"{heading.rstrip()}\n{textwrap.indent(details, '    ')}"


class Findings:
    """Keeps the first of each kind, and counts the rest."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str, str], Finding] = {}

    def add(self, finding: Finding) -> None:
        """Note it, or count it if one of its kind has been noted."""
        cause = finding.cause if finding.rule in _TOLD_APART_BY_CAUSE else ""
        kind = (finding.rule, finding.severity, cause)
        if kind in self._first:
            self._first[kind].count += 1
        else:
            self._first[kind] = finding

    def has(self, rule: str) -> bool:
        """Whether any is of this rule."""
        return any(each.rule == rule for each in self._first.values())

    def __iter__(self) -> Iterator[Finding]:
        """Those of the contract first, and in each group the errors."""
        return iter(
            sorted(self._first.values(), key=lambda each: (each.group != "contract", each.severity))
        )
