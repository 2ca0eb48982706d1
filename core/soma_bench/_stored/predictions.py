"""A run's patches as files of predictions, in the form that official harnesses take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from soma_bench import layout
from soma_bench._model.results import Result
from soma_bench._stored.record import ArmRecord
from soma_bench.files import json_lines
from soma_bench.layout import BASELINE
from soma_bench.own_files import OwnFiles


def write_predictions(
    files: OwnFiles, results: Iterable[Result], arms: Mapping[str, ArmRecord]
) -> None:
    """One file per arm and repetition, since a harness takes one patch for a task.

    Only the agent's own arm may go without its name.
    """
    unnamed = next((name for name, arm in arms.items() if name in (BASELINE, arm.backend)), None)
    groups: defaultdict[str, list[Result]] = defaultdict(list, {layout.PREDICTIONS: []})
    for result in results:
        name = layout.predictions_of(result.arm, result.repetition)
        if (result.arm, result.repetition) == (unnamed, 1):
            name = layout.PREDICTIONS
        groups[name].append(evolve(result, calls=(), metadata={}))  # these are most of its size
    for name, group in groups.items():
        if content := json_lines(_predictions(group)):
            files.write(name, content)
        else:  # an earlier start's file may hold a patch that was redone
            files.remove(name)


def _predictions(results: Iterable[Result]) -> Iterator[dict[str, str]]:
    for result in results:
        try:
            patch = result.patch()
        except FileNotFoundError:  # the user has removed the attempt's folder
            continue
        if patch is not None:
            label = "__".join(filter(None, [result.runtime_backend, result.arm, result.model]))
            yield {
                "instance_id": result.instance_id,
                "model_name_or_path": label,
                "model_patch": patch.decode(errors="surrogateescape"),
            }
