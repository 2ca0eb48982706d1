"""Rows kept under a name, for `--benchmark`. They may be the only copy, so they lie with data.

Under `<root>/<name>/` lie `dataset-info.json` and `splits/<config>/<split>/{rows.jsonl,meta.json}`.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from soma_bench import Settings, UsageError
from soma_bench.files import dumps, read_json, write_atomically
from soma_bench.host import data_dir
from soma_bench_rows._options import DATASET_CONFIG, SPLIT

__all__ = ["find", "folder", "preferred", "store"]


def folder(name: str, settings: Settings) -> Path:
    """Where a benchmark is kept, or would be."""
    variables = settings.environment
    kept = _own_folder(_root(settings), name, "benchmark_name")
    if kept.exists() or variables.get("SOMA_BENCHMARK_CACHE_DIR"):
        return kept
    cache = Path(variables.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    earlier = _own_folder(cache / "soma-bench" / "benchmark-cache", name, "benchmark_name")
    if earlier.is_dir():  # the first release kept it in a folder that may be deleted
        partial = kept.with_name(f".{kept.name}.{os.getpid()}.partial")
        try:
            shutil.copytree(earlier, partial).rename(kept)
        except OSError:
            shutil.rmtree(partial, ignore_errors=True)
            return earlier
    return kept


def find(name: str, settings: Settings) -> Path | None:
    """The file of rows for the chosen configuration and split, if all of them are cached."""
    home = folder(name, settings)
    known = _listed(home / "dataset-info.json") or _present(home / "splits")
    config = settings[DATASET_CONFIG] or preferred("default", known)
    split = settings[SPLIT] or preferred("test", known.get(config, ()))
    place = _split_folder(home, config, split)
    if not (place / "rows.jsonl").is_file() or not _object(place / "meta.json").get("complete", 1):
        return None
    return place / "rows.jsonl"


def store(
    name: str, rows: Sequence[Mapping[str, Any]], settings: Settings, *, source: str
) -> dict[str, Any]:
    """Cache rows in place of what the name held, and say where they are."""
    config, split = settings[DATASET_CONFIG] or "default", settings[SPLIT] or "test"
    home = folder(name, settings)
    place = _split_folder(home, config, split)
    facts = {
        "benchmark_name": name,
        "dataset_config": config,
        "split": split,
        "row_count": len(rows),
    }
    meta = facts | {
        "expected_row_count": len(rows),
        "complete": True,
        "cached_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "source": source,
    }
    info = {
        "features": {key: {"dtype": "string"} for row in rows for key in row},
        "splits": {split: {"name": split, "num_examples": len(rows)}},
    }
    paths = {
        "rows_path": place / "rows.jsonl",
        "dataset_info_path": home / "dataset-info.json",
        "meta_path": place / "meta.json",
    }
    try:
        write_atomically(paths["rows_path"], (dumps({"row": row}) + b"\n" for row in rows))
        write_atomically(paths["meta_path"], dumps(meta, indent=True))
        write_atomically(paths["dataset_info_path"], dumps({"dataset_info": {config: info}}))
    except OSError as error:
        raise UsageError(
            f"Could not write the cache {home}: {error.strerror}. "
            "SOMA_BENCHMARK_CACHE_DIR chooses another place."
        ) from None
    return facts | {key: str(path) for key, path in paths.items()}


def preferred(usual: str, names: Iterable[str]) -> str:
    """The usual configuration or split if the dataset has it, else its first."""
    names = list(names)
    return usual if usual in names or not names else names[0]


def _root(settings: Settings) -> Path:
    chosen = settings.environment.get("SOMA_BENCHMARK_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else data_dir(settings) / "benchmarks"


def _split_folder(home: Path, config: str, split: str) -> Path:
    return _own_folder(_own_folder(home / "splits", config, "dataset_config"), split, "split")


def _own_folder(parent: Path, name: str, field: str) -> Path:
    """The usual one, unless it holds the rows of another name that is spelt the same in a path."""
    usual = parent / _slug(name)
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    apart = parent / f"{_slug(name)}~{digest[:10]}"
    owners = {_object(meta).get(field, name) for meta in usual.rglob("meta.json")}
    is_taken = bool(owners) and name not in owners
    return apart if is_taken or apart.exists() else usual


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-._")[:200] or "default"


def _object(path: Path) -> dict[str, Any]:
    value = read_json(path) if path.is_file() else None
    return value if isinstance(value, dict) else {}


def _listed(path: Path) -> dict[str, list[str]]:
    configs = _object(path).get("dataset_info")
    if not isinstance(configs, dict):
        return {}
    return {
        config: list(info["splits"])
        for config, info in configs.items()
        if isinstance(info, dict) and isinstance(info.get("splits"), dict)
    }


def _present(splits: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for rows in sorted(splits.glob("*/*/rows.jsonl")):
        found.setdefault(rows.parent.parent.name, []).append(rows.parent.name)
    return found
