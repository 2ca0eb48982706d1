"""Registers the source of SWE-bench style rows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import soma_bench_rows as rows
from soma_bench import Settings, Source, Task, hookimpl
from soma_bench_huggingface.options import HF_TOKEN, JOIN_WITH, REFRESH_CACHE


class HuggingFaceSource:
    name = "huggingface"
    summary = "SWE-bench style rows: a Hugging Face dataset, or a .jsonl, .json or .parquet file."
    options = (*rows.OPTIONS, JOIN_WITH, REFRESH_CACHE, HF_TOKEN)

    def confidence(self, location: Path | str, settings: Settings) -> int:
        from soma_bench_huggingface.reading import confidence

        return confidence(location)

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        from soma_bench.files import Problems
        from soma_bench_huggingface.joining import joined
        from soma_bench_huggingface.reading import read

        problems = Problems()
        records = joined(read(location, settings, problems), location, settings, problems)
        benchmark = location if isinstance(location, str) else None
        tasks = rows.tasks_from_rows(records, settings, problems, benchmark=benchmark)
        problems.raise_if_any()
        return tasks


@hookimpl
def soma_bench_sources() -> list[Source]:
    return [HuggingFaceSource()]
