"""A miner's calls as `service-calls.jsonl` has them, and their totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from attrs import asdict, define, field, frozen

from soma_bench._errors import UsageError
from soma_bench._model.miner_services import ServiceAnswer
from soma_bench._model.usage import ServiceUsage, add_services
from soma_bench._stored.journal import Journal
from soma_bench.files import loads
from soma_bench.miner_services._rules import RULES

ENDPOINTS_ERRORS = ("upstream_error", "timeout", "too_long")
"""The codes of calls that were sent. The others come from limits."""


@frozen
class Asked:
    """One call, with what came of it."""

    service: str
    round: int
    """From 1, within the agent's request."""
    request: Mapping[str, Any] = field(repr=False)
    answer: ServiceAnswer
    model: str | None = None
    """The `--miner-model` that was asked. A request to Jev names its own."""

    @property
    def usage(self) -> ServiceUsage:
        """What its answer used."""
        return RULES[self.service].usage_of(self.answer) if self.answer.response else ServiceUsage()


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
                asked = Asked(
                    row["service"], row["round"], row["request"], answer, row.get("model")
                )
                Tally().add(asked)  # which reads its usage
                yield asked
            except (ValueError, LookupError, TypeError) as error:
                cause = f"the recording is damaged: {error}. Mend or remove that line."
                raise UsageError(cause, where=f"{path}:{number}") from error


@define
class Tally:
    """What some calls come to."""

    by_service: dict[str, ServiceUsage] = field(factory=dict)
    """As a row's `service_usage`, which has only the services that answered."""
    _errors: list[_Error] = field(factory=list)

    @classmethod
    def of_all(cls, tallies: Iterable[Tally]) -> Tally:
        """Their sum."""
        total = cls()
        for each in tallies:
            total.by_service = add_services([total.by_service, each.by_service])
            total._errors += each._errors
        return total

    def add(self, asked: Asked) -> None:
        """Count one more."""
        answer = asked.answer
        if answer.code:
            self._errors.append(_Error(asked.service, answer.code, answer.message))
        else:
            self.by_service = add_services([self.by_service, {asked.service: asked.usage}])

    @property
    def errors(self) -> Counter[str]:
        """How many calls got each error code."""
        return Counter(error.code for error in self._errors)

    @property
    def unanswered(self) -> list[str]:
        """The services that were sent calls, and failed them all."""
        failed = {error.service for error in self._errors if error.code in ENDPOINTS_ERRORS}
        return sorted(failed - self.by_service.keys())

    def complaints(self) -> Iterator[str]:
        """Words about each service's errors, which continue "The miner ..."."""
        for service, rules in RULES.items():
            if errors := [error for error in self._errors if error.service == service]:
                calls = len(errors) + self.by_service.get(service, ServiceUsage()).calls
                yield (
                    f"got an error for {len(errors)} of {calls} calls to {rules.title}. "
                    f"First: {errors[0].code}: {errors[0].message}"
                )


class _Error(NamedTuple):
    service: str
    code: str
    message: str
