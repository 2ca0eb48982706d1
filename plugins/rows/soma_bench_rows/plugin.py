"""The hooks: the format of SWE-bench's rows."""

from collections.abc import Iterable

from soma_bench import RowFormat, hookimpl
from soma_bench_rows._swebench import SweBenchFormat


@hookimpl
def soma_bench_row_formats() -> Iterable[RowFormat]:
    """Offer SWE-bench's rows, with or without SWE-Explore's ground truth."""
    return [SweBenchFormat()]
