"""The copies of miners in a run's folder, and going on with the miner that an arm began with."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attrs import evolve

from soma_bench import layout, options
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm, Miner
from soma_bench._registry import Registry
from soma_bench._stored.record import ArmRecord, read_record
from soma_bench._stored.run import load_run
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
    It is also the files that merely lie in a project's folder, such as notes and logs.
    """
    miner = arm.miner
    if miner is None:
        return arm
    copy = folder / layout.miner_copy(arm.name, miner.suffix)
    can_go_back = copy.is_file() and not miner.constants  # the copy would not have their values
    if can_go_back and _is_earlier_version(copy.read_bytes(), miner.origin, registry):
        miner = evolve(miner, source=copy.read_bytes())
    chosen = settings[options.COMPRESSOR]
    stored = _stored_arm(arm.name, miner, folder) if chosen or miner.files else None
    if stored and chosen and chosen == stored.settings.get(options.COMPRESSOR.name):
        miner = evolve(miner, compressor=chosen)
    if stored and stored.miner and miner.files:
        miner = _with_stray_files_as_before(miner, stored.miner.files or {}, arm.name, folder)
    return evolve(arm, miner=miner)


def notices(arms: Sequence[Arm], registry: Registry, settings: Settings) -> Iterator[str]:
    """One for each arm that goes on with an earlier version, and for an idle `--compressor`."""
    for arm in arms:
        if arm.miner and _is_earlier_version(arm.miner.source, arm.miner.origin, registry):
            yield (
                f"The arm {arm.name} goes on with the earlier version of its miner that it began "
                "with. Another --output-dir runs today's."
            )
        if arm.miner and arm.miner.files_as_before:
            yield (
                f"The arm {arm.name} goes on with its miner's folder as it began, without your "
                f"changes to {', '.join(arm.miner.files_as_before)}."
            )
    chosen = settings[options.COMPRESSOR]
    used = {registry.compressor_of(arm.miner, settings).name for arm in arms if arm.miner}
    if chosen and used and chosen not in used:
        yield f"{options.COMPRESSOR.flag} {chosen} runs no arm, since each miner has its own."


def _stored_arm(arm: str, miner: Miner, folder: Path) -> ArmRecord | None:
    """None unless its miner had the same source."""
    record = read_record(folder)
    stored = record.arms.get(arm) if record else None
    is_same = stored and stored.miner and stored.miner.sha256 == _sha256(miner.source)
    return stored if is_same else None


def _with_stray_files_as_before(
    miner: Miner, hashes: Mapping[str, str], arm: str, folder: Path
) -> Miner:
    """A change to a file that the code refers to is left in, so that the resume is refused."""
    copy = folder / layout.miner_copy(arm, "")
    kept = {name: (copy / name).read_bytes() for name in hashes if _has_copy(copy, name)}
    # A copy from which a secret was redacted cannot take the file's place.
    usable = {name: content for name, content in kept.items() if _sha256(content) == hashes[name]}
    gained = miner.files.keys() - hashes.keys()
    changed = {name for name in usable if miner.files.get(name) != usable[name]}
    stray = sorted(name for name in gained | changed if not miner.refers_to(name))
    if not stray or not _has_results(arm, folder):
        return miner
    files = {name: content for name, content in miner.files.items() if name not in stray}
    files |= {name: usable[name] for name in stray if name in usable}
    return evolve(miner, files=files, files_as_before=tuple(stray))


def _has_copy(copy: Path, name: str) -> bool:
    """What a miner needs from outside its folder is stored by its absolute path, with no copy."""
    return not Path(name).is_absolute() and (copy / name).is_file()


def _has_results(arm: str, folder: Path) -> bool:
    results = load_run(folder).iter_results() if (folder / layout.OUTPUT).is_file() else ()
    return any(each.arm == arm and each.set_aside_for is None for each in results)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_earlier_version(source: bytes, origin: str, registry: Registry) -> bool:
    offered = (each for each in registry.miners if each.path.absolute() == Path(origin))
    return any(_sha256(source) in each.earlier_versions for each in offered)
