"""A run's patches in SWE-bench's format."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from attrs import evolve

from soma_bench._model.results import Result
from soma_bench._model.tasks import BASELINE
from soma_bench.files import dumps, safe_name
from soma_bench.own_files import OwnFiles

_PLAIN = "predictions.jsonl"


def write_predictions(
    files: OwnFiles, results: Iterable[Result], arms: Mapping[str, Mapping[str, Any]]
) -> None:
    """One file per arm and repetition, since SWE-bench takes one patch for a task.

    Only the agent's own arm may go without its name.
    """
    unnamed = next((name for name, arm in arms.items() if name in (BASELINE, arm["backend"])), None)
    groups: defaultdict[str, list[Result]] = defaultdict(list, {_PLAIN: []})
    for result in results:
        name = f"predictions.{safe_name(result.arm)}@{result.repetition}.jsonl"
        is_plain = (result.arm, result.repetition) == (unnamed, 1)
        groups[_PLAIN if is_plain else name].append(evolve(result, calls=(), metadata={}))
    for name, group in groups.items():
        if content := b"".join(_lines(group)):
            files.write(name, content)
        else:  # an earlier start's file may hold a patch that was redone
            files.remove(name)


def _lines(results: Iterable[Result]) -> Iterator[bytes]:
    for result in results:
        with contextlib.suppress(FileNotFoundError):  # the user has removed the attempt's folder
            if (patch := result.patch()) is not None:
                label = "__".join(filter(None, [result.runtime_backend, result.arm, result.model]))
                text = patch.decode(errors="surrogateescape")
                row = {"instance_id": result.instance_id, "model_name_or_path": label}
                yield dumps(row | {"model_patch": text}) + b"\n"
