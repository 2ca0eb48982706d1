"""The copies of miners in a run's folder, and going on with the miner that an arm began with."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve

from soma_bench import layout, options
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm, Miner
from soma_bench._registry import Registry
from soma_bench._stored.record import read_record
from soma_bench.own_files import OwnFiles
from soma_bench.redaction import Redactor


def keep_copy(arm: str, miner: Miner, folder: Path, redactor: Redactor) -> None:
    """Write the miner into the run's folder: one file, or a folder with a project's files."""
    own_files = OwnFiles(folder)
    (folder / layout.MINERS).mkdir(mode=0o700, exist_ok=True)
    copy = layout.miner_copy(arm, "" if miner.files else miner.suffix)
    contents = {f"{copy}/{name}": content for name, content in miner.files.items()}
    if contents and Path(miner.origin).resolve().is_relative_to((folder / copy).resolve()):
        return  # it is run from there
    for path in list((folder / copy).rglob("*")):  # of a version that left no results
        if (name := path.relative_to(folder).as_posix()) not in contents:
            own_files.remove(name)
    for name, content in (contents or {copy: miner.source}).items():
        own_files.write(name, redactor.data(content))


def with_kept_miner(arm: Arm, folder: Path, registry: Registry, settings: Settings) -> Arm:
    """With what the folder's results were made with, where we and not the user have changed it.

    That is the version of a miner that a plugin offers, and which miners `--compressor` runs.
    """
    miner = arm.miner
    if miner is None:
        return arm
    copy = folder / layout.miner_copy(arm.name, miner.suffix)
    if copy.is_file() and _is_earlier_version(copy.read_bytes(), miner.origin, registry):
        miner = evolve(miner, source=copy.read_bytes())
    chosen = settings[options.COMPRESSOR]
    if chosen and chosen == _stored_compressor(arm.name, miner, folder):
        miner = evolve(miner, compressor=chosen)
    return evolve(arm, miner=miner)


def notices(arms: Sequence[Arm], registry: Registry, settings: Settings) -> Iterator[str]:
    """One for each arm that goes on with an earlier version, and for an idle `--compressor`."""
    for arm in arms:
        if arm.miner and _is_earlier_version(arm.miner.source, arm.miner.origin, registry):
            yield (
                f"The arm {arm.name} goes on with the earlier version of its miner that it began "
                "with. Another --output-dir runs today's."
            )
    chosen = settings[options.COMPRESSOR]
    used = {registry.compressor_of(arm.miner, settings).name for arm in arms if arm.miner}
    if chosen and used and chosen not in used:
        yield f"{options.COMPRESSOR.flag} {chosen} runs no arm, since each miner has its own."


def _stored_compressor(arm: str, miner: Miner, folder: Path) -> str | None:
    record = read_record(folder)
    stored = record.arms.get(arm) if record else None
    if stored and stored.miner and stored.miner.sha256 == hashlib.sha256(miner.source).hexdigest():
        return stored.settings.get(options.COMPRESSOR.name)
    return None


def _is_earlier_version(source: bytes, origin: str, registry: Registry) -> bool:
    digest = hashlib.sha256(source).hexdigest()
    offered = (each for each in registry.miners if each.path.absolute() == Path(origin))
    return any(digest in each.earlier_versions for each in offered)
