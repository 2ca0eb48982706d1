"""Joining the `run.json` of several parts, and refusing parts that were made differently."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from attrs import evolve

from soma_bench._errors import FolderConflict
from soma_bench._model.option import flag_of
from soma_bench._proxy.upstream import ANY_HOST
from soma_bench._run.merging.parts import Part
from soma_bench._run.service import hosts_differ
from soma_bench._stored.arm_changes import arm_differences, is_same_code
from soma_bench._stored.places import with_any_port
from soma_bench._stored.record import ArmRecord, RunRecord
from soma_bench._stored.shards import joined
from soma_bench.files import Problems
from soma_bench.variants import name_without_version


def joined_record(parts: Sequence[Part]) -> RunRecord:
    """As in a resume, an arm or task of which a part has no result may be anything there."""
    _refuse_stop_rules(parts)
    _refuse_renamed_miners(parts)
    _refuse_differences(parts)
    records = [part.record for part in parts]
    tasks = {name: having[0].record for name, having in _parts_by_task(parts).items()}
    starts = {start.run_id: start for record in records for start in record.starts}
    limits = {record.only_the_first for record in records}
    return RunRecord(
        model=next((record.model for record in records if record.model), None),
        preset=next((record.preset for record in records if record.preset), None),
        arms={name: _joined_arm(name, having) for name, having in parts_by_arm(parts).items()},
        source=records[0].source,
        task_settings={k: v for record in records[::-1] for k, v in record.task_settings.items()},
        only_the_first=limits.pop() if len(limits) == 1 else None,
        splits=joined(split for record in records for split in record.splits),
        tasks={name: tasks[name].tasks[name] for name in sorted(tasks)},
        task_files={n: of.task_files[n] for n, of in tasks.items() if n in of.task_files},
        skipped_tasks={
            name: why
            for record in records
            for name, why in record.skipped_tasks.items()
            if name not in tasks
        },
        images={name: image for record in records for name, image in record.images.items()},
        starts=sorted(starts.values(), key=lambda start: start.at),
        stop_rules=records[0].stop_rules,
    )


def parts_by_arm(parts: Sequence[Part]) -> dict[str, list[Part]]:
    """The parts that have paid for each arm, or if none has, the first that names it."""
    paid = {part: {result.arm for result in part.paid_work} for part in parts}
    found: dict[str, list[Part]] = {}
    for part in parts:
        for name in part.record.arms.keys() - found.keys():
            found[name] = [each for each in parts if name in paid[each]] or [part]
    return {name: found[name] for part in parts for name in part.record.arms}


def on_services(parts: Sequence[Part]) -> Iterator[str]:
    """A sentence for each arm whose parts had other servers, which does not stop a merge."""
    for name, having in parts_by_arm(parts).items():
        arms = [part.record.arms[name] for part in having]
        if len(urls := _urls(arms)) > 1:
            yield (
                f"The arm {name} used several loopback ports ({', '.join(urls)}), which are "
                "assumed to have served the same model."
            )
        if hosts := _unlike_hosts(arms):
            yield f"The parts of the arm {name} were served by {' and '.join(hosts)}."


def _parts_by_task(parts: Sequence[Part]) -> dict[str, list[Part]]:
    """As `parts_by_arm`."""
    found: dict[str, list[Part]] = {}
    for part in parts:
        for name in {result.benchmark_id for result in part.paid_work}:
            found.setdefault(name, []).append(part)
    for part in parts:
        for name in part.record.tasks:
            found.setdefault(name, [part])
    return found


def _refuse_stop_rules(parts: Sequence[Part]) -> None:
    """Copies of one run are that run, with its decisions."""
    if all(part.record == parts[0].record for part in parts):
        return
    for part in parts:
        for rule in part.record.stop_rules:
            raise FolderConflict(
                f"{part.folder} ran under the stop rule {rule}. Where it stopped depended on its "
                "results, so joining them with others would give wrong confidence intervals.",
                remedy="Finish that run without the rule first, or report on it alone.",
            )


def _refuse_renamed_miners(parts: Sequence[Part]) -> None:
    """An edited miner has its hash in its name only in a folder that had an earlier version."""
    miners = [
        (part, name, arm.miner)
        for part in parts
        for name, arm in part.record.arms.items()
        if arm.miner
    ]
    for (part, name, miner), (other, version, its_miner) in itertools.permutations(miners, 2):
        is_renamed = version not in part.record.arms and name_without_version(version) == name
        if is_renamed and is_same_code(miner, its_miner):
            raise FolderConflict(
                f"One miner is the arm {name} in {part.folder}, but {version} in {other.folder}, "
                f"where {name} is an earlier version of it.",
                remedy="Start every part in a new folder, or every part in its earlier folder. Or "
                "give each version its own name, as in --miner NAME=PATH.",
            )


def _refuse_differences(parts: Sequence[Part]) -> None:
    problems, seen = Problems(), set()
    for subject, one, other, change in _differences(parts):
        if (subject, change) not in seen:
            seen.add((subject, change))
            problems.add(f"{subject}, from {one.folder} to {other.folder}", change)
    if problems:
        raise FolderConflict(
            f"The parts were made differently; {problems.listing()}",
            remedy="Run the part that differs again, in a new folder. To compare different runs, "
            "give them to `soma-bench report`.",
        )


def _differences(parts: Sequence[Part]) -> Iterator[tuple[str, Part, Part, str]]:
    """Of every pair, since an earlier release's record agrees with two that differ."""
    for name, having in parts_by_arm(parts).items():
        for one, other in itertools.combinations(having, 2):
            arms = one.record.arms[name], other.record.arms[name]
            for change in arm_differences(*arms, any_port=True):
                yield f"arm {name}", one, other, change
    for name, having in sorted(_parts_by_task(parts).items()):
        for one, other in itertools.combinations(having, 2):
            if not _is_same_task(name, one.record, other.record):
                yield f"task {name}", one, other, "its text, files, image or tests have changed"
    for one, other in itertools.combinations([part for part in parts if part.paid_work], 2):
        ours, theirs = one.record.task_settings, other.record.task_settings
        for name in sorted(ours.keys() & theirs.keys()):
            if ours[name] != theirs[name]:
                change = f"{flag_of(name)} was {ours[name]!r} and is now {theirs[name]!r}"
                yield "the tasks", one, other, change


def _is_same_task(name: str, one: RunRecord, other: RunRecord) -> bool:
    # The first release had no second hash.
    second_hashes = {each.task_files[name] for each in (one, other) if name in each.task_files}
    return one.tasks[name] == other.tasks[name] and len(second_hashes) < 2


def _joined_arm(name: str, parts: Sequence[Part]) -> ArmRecord:
    arms = [part.record.arms[name] for part in parts]
    arm = max(arms, key=lambda each: len(each.settings))  # the latest release knows the most
    urls = _urls(arms)
    host = next((each.host for each in arms if each.host), None)
    grading = {option: value for each in (*arms, arm) for option, value in each.grading.items()}
    paths = {path: digest for each in arms for path, digest in each.paths.items()}
    return evolve(
        arm,
        endpoint_url=with_any_port(urls[0]) if len(urls) > 1 else arm.endpoint_url,
        host=ANY_HOST if _unlike_hosts(arms) else host,
        repetitions=max(each.repetitions for each in arms),
        grading=grading,
        paths={path: paths[path] for path in paths if path in grading.values()} | arm.paths,
    )


def _urls(arms: Sequence[ArmRecord]) -> list[str]:
    return sorted({arm.endpoint_url for arm in arms if arm.endpoint_url})


def _unlike_hosts(arms: Sequence[ArmRecord]) -> list[str]:
    """Each machine pins the first host that answers it. The scorecard weighs what each served."""
    hosts = sorted({arm.host for arm in arms if arm.host})
    return hosts if any(hosts_differ(*pair) for pair in itertools.combinations(hosts, 2)) else []
