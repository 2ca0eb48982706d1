"""A miner's calls as `service-calls.jsonl` has them, and their totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import asdict, define, field, frozen

from soma_bench._errors import UsageError
from soma_bench._model.miner_services import ServiceAnswer
from soma_bench._model.usage import ServiceUsage
from soma_bench._stored.journal import Journal
from soma_bench.files import loads
from soma_bench.jev._rules import NAME, usage_of


@frozen
class Asked:
    """One call, with what came of it."""

    service: str
    round: int
    """From 1, within the agent's request."""
    request: Mapping[str, Any] = field(repr=False)
    answer: ServiceAnswer


def append_asked(path: Path, calls: Iterable[Asked], **fields: object) -> None:
    """Add a line for each to a file that only its owner may read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    journal = Journal(path)
    for asked in calls:
        journal.append(fields | asdict(asked, recurse=False))


def read_asked(path: Path) -> Iterator[Asked]:
    """The calls in a file of their lines; nothing if there is no such file."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):  # the writer was killed
                return
            try:
                row = loads(line)
                answer = ServiceAnswer(**row["answer"])
                usage_of(answer)
                yield Asked(row["service"], row["round"], row["request"], answer)
            except (ValueError, LookupError, TypeError) as error:
                cause = f"the recording is damaged: {error}. Mend or remove that line."
                raise UsageError(cause, where=f"{path}:{number}") from error


@define
class Tally:
    """What some calls come to."""

    usage: ServiceUsage = ServiceUsage()
    errors: Counter[str] = field(factory=Counter)
    """How many calls got each error code."""
    first_error: str | None = None

    @classmethod
    def of_all(cls, tallies: Iterable[Tally]) -> Tally:
        """Their sum."""
        total = cls()
        for each in tallies:
            total.usage += each.usage
            total.errors += each.errors
            total.first_error = total.first_error or each.first_error
        return total

    def add(self, asked: Asked) -> None:
        """Count one more."""
        answer = asked.answer
        self.usage += usage_of(answer)
        if answer.code:
            self.errors[answer.code] += 1
            self.first_error = self.first_error or f"{answer.code}: {answer.message}"

    @property
    def by_service(self) -> dict[str, ServiceUsage]:
        """As a row's `service_usage`, which is empty if no call was answered."""
        return {NAME: self.usage} if self.usage.calls else {}

    @property
    def complaint(self) -> str | None:
        """Words about the errors, which continue "The miner ..."."""
        if not self.errors:
            return None
        failed = self.errors.total()
        return (
            f"got an error for {failed} of {failed + self.usage.calls} calls to Jev. "
            f"First: {self.first_error}"
        )
