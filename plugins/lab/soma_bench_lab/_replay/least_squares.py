"""Linear least squares for a handful of unknowns."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul

_SINGULAR = 1e-10


def solve(rows: Sequence[Sequence[float]]) -> list[float] | None:
    """The weights by which the other columns best give the last. None if they are not settled."""
    columns = list(zip(*rows, strict=True))
    system = [[sum(map(mul, left, right)) for right in columns] for left in columns[:-1]]
    sizes = [row[index] for index, row in enumerate(system)]
    for index, size in enumerate(sizes):
        pivot = system[index][index]
        if pivot <= size * _SINGULAR:  # the columns before it explain this one
            return None
        unit = [value / pivot for value in system[index]]
        system = [[a - row[index] * b for a, b in zip(row, unit, strict=True)] for row in system]
        system[index] = unit
    return [row[-1] for row in system]
