"""Letting a run go on with the version of a named miner that it began with."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from attrs import evolve

from soma_bench import layout
from soma_bench._model.tasks import Arm
from soma_bench._registry import Registry


def with_kept_miner(arm: Arm, folder: Path, registry: Registry) -> Arm:
    """With the folder's copy of its miner, if a plugin offers that and has since changed it."""
    copy = folder / layout.miner_copy(arm.name)
    if arm.miner is None or not copy.is_file():
        return arm
    source = copy.read_bytes()
    if _is_earlier_version(source, arm.miner.origin, registry):
        return evolve(arm, miner=evolve(arm.miner, source=source))
    return arm


def notices(arms: Iterable[Arm], registry: Registry) -> Iterator[str]:
    """One for each arm that goes on with an earlier version."""
    for arm in arms:
        if arm.miner and _is_earlier_version(arm.miner.source, arm.miner.origin, registry):
            yield (
                f"The arm {arm.name} goes on with the earlier version of its miner that it began "
                "with. Another --output-dir runs today's."
            )


def _is_earlier_version(source: bytes, origin: str, registry: Registry) -> bool:
    digest = hashlib.sha256(source).hexdigest()
    offered = (each for each in registry.miners if each.path.absolute() == Path(origin))
    return any(digest in each.earlier_versions for each in offered)
