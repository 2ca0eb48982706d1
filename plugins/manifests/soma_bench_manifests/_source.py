"""The settings for a manifest that takes its tasks from a source, as `soma-bench run` does."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from soma_bench import Option, Registry, Settings, UsageError, options
from soma_bench.files import Problems
from soma_bench_manifests._entries import as_path
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._options import ARTIFACTS
from soma_bench_manifests._values import Values, as_flag, named

_SYNONYMS = {"path": options.TASKS.name, "ids": options.INSTANCE_ID.name}
_LOCATIONS = (options.TASKS, options.BENCHMARK)
_BY_ID = (options.INSTANCE_ID, options.SELECT)
_BY_NUMBER = (options.SAMPLE, options.LIMIT)
_FILES_OF_ROWS = (".json", ".jsonl", ".parquet", ".csv", ".gz", ".yaml", ".yml")


def with_source(manifest: Manifest, registry: Registry, flags: Settings) -> Settings:
    """The flags, over what the manifest says of its tasks."""
    if manifest.source is None:
        for option in filter(flags.origin, options.FOR_TASKS):
            raise UsageError(f"it lists its own tasks, so drop {option.flag}.", where=manifest.path)
        return flags
    if flags[ARTIFACTS]:
        raise UsageError(
            f"{ARTIFACTS.flag} is for tasks that a manifest lists itself. Each attempt's patch "
            "and logs are in the run's folder."
        )
    if _gives(flags, *_LOCATIONS):
        return flags
    values = _values(manifest, registry)
    if _gives(flags, *_BY_ID):
        values |= dict.fromkeys([*_BY_ID, *_BY_NUMBER])
    if _gives(flags, options.SAMPLE):
        values.pop(options.LIMIT, None)
    elif _gives(flags, options.LIMIT) and (sample := values.get(options.SAMPLE)):
        # A smaller sample is a part of the larger one, so the whole run can build on it.
        size = min(int(sample), flags[options.LIMIT] or 0)
        flags = flags.override({options.LIMIT: None, options.SAMPLE: size})
    return flags.override({each: values[each] for each in values if not _gives(flags, each)})


def _gives(flags: Settings, *any_of: Option[Any]) -> bool:
    return any(flags.origin(option) == option.flag for option in any_of)


def _values(manifest: Manifest, registry: Registry) -> Values:
    where, problems, values = f"{manifest.path}: tasks", Problems(), {}
    offered = [*options.FOR_TASKS, *options.FOR_GRADING]
    offered += [options.SKIP_UNSUPPORTED, options.AGENT_NETWORK]
    for components in (registry.sources, registry.row_formats, registry.graders):
        offered += [option for component in components for option in component.options]
    for key, value in _as_object(manifest).items():
        with problems.collecting(where):
            option = named(_SYNONYMS.get(key, key.replace("-", "_")), offered)
            values[option] = as_flag(option, value, manifest.folder)
    problems.raise_if_any()
    if sum(values.get(option) is not None for option in _LOCATIONS) != 1:
        raise UsageError("give either `path` or `benchmark`.", where=where)
    return values


def _as_object(manifest: Manifest) -> Mapping[str, Any]:
    source = manifest.source or {}
    if isinstance(source, str):
        return {"path" if _is_path(source, manifest.folder) else "benchmark": source}
    given = dict(source)
    if isinstance(given.get("options"), dict):  # as a target has them
        given |= given.pop("options")
    return given


def _is_path(text: str, folder: Path) -> bool:
    looks_so = text.startswith((".", "/", "~")) or text.endswith(("/", *_FILES_OF_ROWS))
    return looks_so or not text.strip() or "\0" in text or (folder / as_path(text)).exists()
