"""Counting an attempt once, though it is in a run and in a copy or a merge of that run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from attrs import evolve

from soma_bench import Result, Run, arm_differences, layout, load_run, without_guessed_cost
from soma_bench_compare._arms import ArmResults


def without_copies(runs: Mapping[ArmResults, Run]) -> list[ArmResults]:
    """The arms of these runs, with those that have an attempt in common made one."""
    by_output = {run.output: run for run in runs.values()}
    if len(by_output) < 2:
        return list(runs)
    held = {arm: _identities(arm.rows) for arm in runs}
    superseded = {output: _superseded(run) for output, run in by_output.items()}
    replaced = {arm: superseded[run.output] - held[arm] for arm, run in runs.items()}

    def are_related(one: ArmResults, other: ArmResults) -> bool:
        if one.name != other.name:
            return False
        if one.rows and other.rows:
            shared = held[one] & (held[other] | replaced[other]) or held[other] & replaced[one]
        else:  # a copy that was taken before the arm's first result
            shared = _run_ids(runs[one]) & _run_ids(runs[other])
        return bool(shared) and not arm_differences(one.setup, other.setup, any_port=True)

    families: list[list[ArmResults]] = []
    for arm in runs:
        related = [each for each in families if any(are_related(arm, other) for other in each)]
        if not related:
            families.append([arm])
            continue
        for other in related[1:]:  # a merge ties its parts together
            families.remove(other)
            related[0] += other
        related[0].append(arm)

    arms = []
    for family in families:
        # A merge, or a copy that went on, has the most starts and speaks for the rest.
        family.sort(key=lambda arm: (-len(runs[arm].setup.starts), -len(arm.rows)))
        arms.append(_as_one(family, {each for arm in family for each in replaced[arm]}))
    return arms


def _as_one(family: Sequence[ArmResults], replaced: set[Hashable]) -> ArmResults:
    """What a copy has run since it was taken is new, and may be one more repetition."""
    first, *copies = family
    if not copies:
        return first
    whole = evolve(first, planned={}, rows=[], notes=[])
    for arm in family:
        for task, repetitions in arm.planned.items():
            whole.planned[task] = max(whole.planned.get(task, 0), repetitions)
    seen, taken = set(replaced), set()
    for arm in family:
        for run, result in arm.rows:
            if result.identity in seen:
                continue
            task, repetition = result.benchmark_id, result.repetition
            if arm is not first and (task, repetition) in taken:
                repetition = whole.planned[task] = whole.planned[task] + 1
            taken.add((task, repetition))
            whole.rows.append((run, evolve(result, repetition=repetition)))
        seen |= _identities(arm.rows)
    whole.notes += [
        f"{_name(arm)} is a copy or a part of {_name(first)}. The attempts that they share are "
        "counted once."
        for arm in copies
    ]
    return whole


def _identities(rows: Sequence[tuple[Run, Result]]) -> set[Hashable]:
    """The oldest rows do not say which run made them, so equal ones may be true repetitions."""
    return {result.identity for _, result in rows if result.run_id}


def _superseded(run: Run) -> set[Hashable]:
    path = run.folder / layout.SUPERSEDED
    if run.output.name != layout.OUTPUT or not path.is_file():
        return set()
    return _identities([(run, without_guessed_cost(run, each)) for each in load_run(path).results])


def _run_ids(run: Run) -> set[Hashable]:
    return {start.run_id for start in run.setup.starts if start.run_id}


def _name(arm: ArmResults) -> str:
    return f"{arm.folder.parent.name}/{arm.folder.name}"
