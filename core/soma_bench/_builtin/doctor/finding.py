"""The result of one check."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from attrs import asdict, evolve, field, frozen

from soma_bench._model.usage import Usage


class Status(enum.Enum):
    """Its value is what the user reads."""

    OK = "ok"
    WARN = "warn"
    """A run would work, but it would cost more or its figures would be weaker."""
    FIX = "FIX"
    """A run would fail, or would measure nothing."""
    UNKNOWN = "unknown"
    """The check was tried, and its result shows neither that a run would work nor fail."""
    NOT_TRIED = "not tried"
    """Another check's fault kept it from being made."""
    INFO = ""
    """It is no check, but a fact to know."""


@frozen
class Finding:
    """What a check found, and what to do about it."""

    check: str
    status: Status
    detail: str
    remedy: str = ""
    usage: Usage | None = field(default=None, kw_only=True)

    @property
    def fails(self) -> bool:
        """Whether the command must not say that a run can start."""
        return self.status in (Status.FIX, Status.UNKNOWN)

    def on_one_line(self, redact: Callable[[str], str]) -> Finding:
        """Fit to be shown, though it may quote a provider."""
        detail, remedy = (" ".join(redact(text).split()) for text in (self.detail, self.remedy))
        return evolve(self, detail=detail, remedy=remedy)

    def rows(self) -> list[list[str]]:
        """For a table, with the remedy below the finding."""
        first = [self.status.value, self.check, self.detail]
        return [first, ["", "", self.remedy]] if self.remedy else [first]

    def to_json(self) -> dict[str, Any]:
        """As `--json` prints it."""
        row = {
            "check": self.check,
            "ok": self.status in (Status.OK, Status.INFO),
            "status": self.status.name.lower(),
            "detail": self.detail,
            "remedy": self.remedy or None,
        }
        return row | {"usage": asdict(self.usage)} if self.usage else row
