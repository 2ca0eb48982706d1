"""The arms of recorded runs, and which of them are read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from soma_bench import ArmRecord, layout, load_run
from soma_bench import options as core
from soma_bench_lab import _options
from soma_bench_lab._sources.conversations import RecordedArm


def arms_of(attempts: Iterable[Path]) -> dict[Path, RecordedArm]:
    """The arm of each attempt's folder. They come by run, and in the order of its arms."""
    by_run: dict[Path, list[Path]] = {}
    for attempt in attempts:
        by_run.setdefault(_run_of(attempt), []).append(attempt)
    arms: dict[Path, RecordedArm] = {}
    for run, folders in by_run.items():
        records = load_run(run).setup.arms if (run / layout.OUTPUT).is_file() else {}
        places = {name: place for place, name in enumerate(records)}
        found = {each: _arm(run, each.resolve().name, records) for each in folders}
        arms |= sorted(found.items(), key=lambda pair: places.get(pair[1].name, len(places)))
    return arms


def chosen(arms: Collection[RecordedArm], names: Sequence[str]) -> list[RecordedArm]:
    """Those of these names. With no names, each run's baseline, or else its first arm."""
    if names:
        return [each for each in arms if each.name in names]
    best: dict[Path, RecordedArm] = {}
    for arm in sorted(arms, key=_distance_from_a_baseline):
        best.setdefault(arm.run, arm)
    return list(best.values())


def names_of(arms: Iterable[RecordedArm]) -> str:
    """As a list in words."""
    return ", ".join(dict.fromkeys(each.name for each in arms))


def left_out_notes(arms: Collection[RecordedArm], read: Collection[RecordedArm]) -> tuple[str, ...]:
    """One note, unless all were read."""
    left_out = [each for each in arms if each not in read]
    if not left_out:
        return ()
    return (
        f"Of the recorded arms, this reads {names_of(read)} and leaves out {names_of(left_out)}. "
        f"{_options.ARM.flag} NAME chooses.",
    )


def _distance_from_a_baseline(arm: RecordedArm) -> tuple[bool, bool, int]:
    """A manifest's baseline may have any name. It is then the first arm that adds the least."""
    return arm.name != layout.BASELINE, arm.has_miner, arm.additions


def _run_of(attempt: Path) -> Path:
    """An attempt that was copied out of its run stands for itself."""
    place = attempt.resolve()
    return place.parents[2] if place.parent.parent.name == layout.ATTEMPTS else place


def _arm(run: Path, folder_name: str, records: Mapping[str, ArmRecord]) -> RecordedArm:
    stem = folder_name.partition("@")[0]
    for name, record in records.items():
        if Path(layout.attempt_dir("task", record.backend, name)).name == stem:
            return RecordedArm(
                run=run,
                name=name,
                prices=record.settings.get(core.PRICES.name),
                has_miner=bool(record.miner or record.own_compressor),
                additions=len(record.under_test or {}),
            )
    name = stem.partition("+")[2]
    return RecordedArm(run=run, name=name or layout.BASELINE, has_miner=bool(name))
