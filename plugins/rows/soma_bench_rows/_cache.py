"""Rows kept under a name, for `--benchmark`. They may be the only copy, so they lie with data.

Under `<root>/<name>/` lie `dataset-info.json` and `splits/<config>/<split>/{rows.jsonl,meta.json}`.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from soma_bench import Settings, UsageError
from soma_bench.files import dumps, json_lines, read_json, slug, user_path, write_atomically
from soma_bench.host import data_dir
from soma_bench_rows._options import DATASET_CONFIG, SPLIT

CACHE_VARIABLE = "SOMA_BENCHMARK_CACHE_DIR"

_INFO = "dataset-info.json"
_SPLITS = "splits"
_ROWS = "rows.jsonl"
_META = "meta.json"


def cache_folder(name: str, settings: Settings) -> Path:
    """Where a benchmark is kept, or would be."""
    if chosen := settings.environment.get(CACHE_VARIABLE):
        return _own_folder(user_path(chosen).absolute(), name, "benchmark_name")
    kept = _own_folder(data_dir(settings) / "benchmarks", name, "benchmark_name")
    if kept.exists():
        return kept
    # The first release kept benchmarks among the user's caches, which may be deleted.
    caches = user_path(settings.environment.get("XDG_CACHE_HOME") or "~/.cache").absolute()
    earlier = _own_folder(caches / "soma-bench" / "benchmark-cache", name, "benchmark_name")
    if earlier.is_dir() and not _copy_whole(earlier, kept):
        return earlier
    return kept


def find_cached(name: str, settings: Settings) -> Path | None:
    """The file of rows for the chosen configuration and split, if all of them are cached."""
    home = cache_folder(name, settings)
    known = _listed_splits(home) or cached_splits(home)
    config = choose_config(settings, known)
    place = _split_folder(home, config, choose_split(settings, known.get(config, ())))
    if (place / _ROWS).is_file() and _object(place / _META).get("complete", True):
        return place / _ROWS
    return None


def store_cached(
    name: str, rows: Sequence[Mapping[str, Any]], settings: Settings, *, source: str
) -> dict[str, Any]:
    """Cache rows in place of what the name held, and say where they are."""
    config = choose_config(settings)
    split = choose_split(settings)
    home = cache_folder(name, settings)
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
    try:
        write_atomically(place / _ROWS, json_lines({"row": row} for row in rows))
        write_atomically(place / _META, dumps(meta, indent=True))
        write_atomically(home / _INFO, dumps({"dataset_info": {config: info}}))
    except OSError as error:
        raise UsageError(
            f"Could not write the cache {home}: {error.strerror}. "
            f"{CACHE_VARIABLE} chooses another place."
        ) from None
    return facts | {
        "rows_path": str(place / _ROWS),
        "dataset_info_path": str(home / _INFO),
        "meta_path": str(place / _META),
    }


def cached_splits(home: Path) -> dict[str, list[str]]:
    """The splits that have rows in a benchmark's folder, by configuration."""
    found: dict[str, list[str]] = {}
    for rows in sorted(home.glob(f"{_SPLITS}/*/*/{_ROWS}")):
        split = rows.parent
        found.setdefault(split.parent.name, []).append(split.name)
    return found


def choose_config(settings: Settings, known: Iterable[str] = ()) -> str:
    """The user's configuration, else `default`, else the first of those known."""
    return settings[DATASET_CONFIG] or _usual_or_first("default", list(known))


def choose_split(settings: Settings, known: Iterable[str] = ()) -> str:
    """The user's split, else `test`, else the first of those known."""
    return settings[SPLIT] or _usual_or_first("test", list(known))


def _usual_or_first(usual: str, names: Sequence[str]) -> str:
    return names[0] if names and usual not in names else usual


def _copy_whole(source: Path, target: Path) -> bool:
    """Copy a folder so that no other run sees half of it. False if that failed."""
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        shutil.copytree(source, partial).rename(target)
    except OSError:
        shutil.rmtree(partial, ignore_errors=True)
        return False
    return True


def _split_folder(home: Path, config: str, split: str) -> Path:
    config_folder = _own_folder(home / _SPLITS, config, "dataset_config")
    return _own_folder(config_folder, split, "split")


def _own_folder(parent: Path, name: str, field: str) -> Path:
    """The usual one, unless it holds the rows of another name that is spelt the same in a path.

    `field` is where a split's `meta.json` has this kind of name.
    """
    usual = parent / slug(name)
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    apart = parent / f"{slug(name)}~{digest[:10]}"
    owners = {_object(meta).get(field, name) for meta in usual.rglob(_META)}
    is_taken = bool(owners) and name not in owners
    return apart if is_taken or apart.exists() else usual


def _object(path: Path) -> dict[str, Any]:
    value = read_json(path) if path.is_file() else None
    return value if isinstance(value, dict) else {}


def _listed_splits(home: Path) -> dict[str, list[str]]:
    """The splits that the dataset has, by configuration. Not all of them need be cached."""
    configs = _object(home / _INFO).get("dataset_info")
    if not isinstance(configs, dict):
        return {}
    return {
        config: list(info["splits"])
        for config, info in configs.items()
        if isinstance(info, dict) and isinstance(info.get("splits"), dict)
    }
