"""Collecting the faults of an input, so that the user sees them all at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from soma_bench._errors import UsageError

_PROBLEMS_SHOWN = 20


class _SeveralProblems(UsageError):
    problems: Sequence[UsageError]


class Problems:
    """The faults found so far. It is true if there are any."""

    def __init__(self) -> None:
        self._found: list[UsageError] = []

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[UsageError]:
        return iter(self._found)

    def add(self, where: object, message: str) -> None:
        """Note a fault. `where` is such as `file:line`."""
        self._found.append(UsageError(message, where=where))

    @contextlib.contextmanager
    def collecting(self, where: object = None) -> Iterator[None]:
        """Note the `UsageError` that ends the block, under `where` if that is given."""
        try:
            yield
        except UsageError as error:
            found = error.problems if isinstance(error, _SeveralProblems) else [error]
            for each in found:
                self._found.append(each if where is None else UsageError(str(each), where=where))

    def raise_if_any(self) -> None:
        """Raise one `UsageError` for all the faults."""
        if len(self._found) == 1:
            raise self._found[0]
        if self._found:
            error = _SeveralProblems(self.listing())
            error.problems = tuple(self._found)
            raise error

    def listing(self) -> str:
        """The faults as text. A long list is cut."""
        if len(self._found) == 1:
            return str(self._found[0])
        lines = [str(each) for each in self._found[:_PROBLEMS_SHOWN]]
        if len(self._found) > _PROBLEMS_SHOWN:
            lines.append(f"... and {len(self._found) - _PROBLEMS_SHOWN} more")
        return "\n  ".join([f"{len(self._found)} problems:", *lines])
