"""An edited miner runs as a new arm, beside the arms of its earlier versions."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve

from soma_bench import layout
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm, Miner
from soma_bench._registry import Registry
from soma_bench._run.arm_identity import describe_miner
from soma_bench._run.kept_miners import with_kept_miner
from soma_bench._stored.arm_changes import is_same_code
from soma_bench._stored.record import MinerRecord, RunRecord, read_record
from soma_bench._stored.run import load_run
from soma_bench.files import dumps
from soma_bench.variants import name_without_version, version_name


def as_its_version(arm: Arm, folder: Path, registry: Registry, settings: Settings) -> Arm:
    """The folder's arm that has this very miner, or else a new arm for it.

    The first version has the miner's name. A later one has its hash too, as in `mine@1a2b3c4d`.
    """
    record = read_record(folder)
    if arm.miner is None or record is None:
        return arm
    stored = {
        name: each.miner
        for name, each in record.arms.items()
        if each.miner and name_without_version(name) == arm.name
    }
    for name, earlier in stored.items():
        version = with_kept_miner(_renamed(arm, arm.miner, name), folder, registry, settings)
        assert version.miner
        if is_same_code(earlier, describe_miner(version.miner, registry, settings)):
            return version
    if arm.name not in stored or not _has_paid_work(arm.name, record, folder):
        return arm
    digest = _code_hash(describe_miner(arm.miner, registry, settings))
    return _renamed(arm, arm.miner, version_name(arm.name, digest))


def version_notices(arms: Sequence[Arm]) -> Iterator[str]:
    """One for each arm that is a later version of another."""
    for arm in arms:
        if arm.miner and (first := name_without_version(arm.name)) != arm.name:
            yield (
                f"The miner {first} has been edited since its first arm in this folder, so it "
                f"runs as the arm {arm.name}."
            )


def _renamed(arm: Arm, miner: Miner, name: str) -> Arm:
    return evolve(arm, name=name, miner=evolve(miner, name=name))


def _code_hash(miner: MinerRecord) -> str:
    """Of contents alone where a file is known by its full path, which differs between machines."""
    files = miner.files or {}
    own = sorted((name, digest) for name, digest in files.items() if not Path(name).is_absolute())
    contents = sorted(files.values())
    source = miner.placeless_sha256 or miner.sha256
    return hashlib.sha256(dumps([source, own, contents])).hexdigest()


def _has_paid_work(arm: str, record: RunRecord, folder: Path) -> bool:
    """A result, or an agent's work that waits for grading. Without any, the name is free again."""
    results = load_run(folder).iter_results() if (folder / layout.OUTPUT).is_file() else ()
    if any(each.arm == arm and each.set_aside_for != "infrastructure" for each in results):
        return True
    setup = record.arms[arm]
    attempts = (
        layout.AttemptFolder(folder / layout.attempt_dir(task, setup.backend, arm, repetition))
        for task in record.tasks
        for repetition in range(1, setup.repetitions + 1)
    )
    return any(attempt.checkpoint.exists() for attempt in attempts)
