"""Rows from Parquet files and from the `datasets` library. Both are slow to import."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from soma_bench import Settings, UsageError
from soma_bench.files import Record
from soma_bench_huggingface.options import HF_TOKEN
from soma_bench_rows import DATASET_CONFIG, SPLIT, cache


def read_parquet(path: Path) -> list[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            return _records(path, file.read().to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{path}: not a readable Parquet file: {error}") from None


def read_dataset(place: Path | str, settings: Settings) -> list[Record]:
    """One split of a dataset on the Hub or in a local folder."""
    import datasets

    if not sys.stderr.isatty():
        datasets.disable_progress_bars()
    try:
        dataset = _load(place, settings)
        if "instance_id" not in dataset.column_names:
            raise ValueError(f"it has no column instance_id, only {dataset.column_names[:8]}")
        return _records(place, dataset)
    except UsageError:
        raise
    except Exception as error:  # noqa: BLE001 (the library's errors have no common base)
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        remedy = (
            "Check the name and the network, and set HF_TOKEN if it is private or gated. "
            "--tasks reads a downloaded copy."
            if isinstance(place, str)
            else "Name a file of rows, a dataset's folder, a task folder or the folder just above."
        )
        raise UsageError(f"Could not load the dataset {place}: {cause}\n{remedy}") from None


def _load(place: Path | str, settings: Settings) -> Any:
    import datasets

    if isinstance(place, Path) and any(
        (place / name).is_file() for name in ("dataset_dict.json", "state.json")
    ):
        splits = datasets.load_from_disk(str(place))
        if not isinstance(splits, dict):
            return splits
    else:
        token, config = settings[HF_TOKEN], settings[DATASET_CONFIG]
        try:
            splits = datasets.load_dataset(str(place), config, token=token)
        except ValueError as error:
            if config or "Config name is missing" not in str(error):
                raise
            configs = datasets.get_dataset_config_names(str(place), token=token)
            config = cache.preferred("default", configs)
            splits = datasets.load_dataset(str(place), config, token=token)
    split = settings[SPLIT] or cache.preferred("test", splits)
    if split not in splits:
        raise UsageError(f"{place} has no split {split!r}; use one of: {', '.join(splits)}.")
    return splits[split]


def _records(place: Path | str, rows: Iterable[dict[str, Any]]) -> list[Record]:
    # Arrow has types that JSON lacks, such as the timestamp that it makes of `created_at`.
    return [
        Record(f"{place}, row {number}", json.loads(json.dumps(row, default=_as_text)))
        for number, row in enumerate(rows, 1)
    ]


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
