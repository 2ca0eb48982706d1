"""The hooks: the `miner` compressor and the reference miners."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from soma_bench import (
    Compressor,
    Context,
    Miner,
    MinerInputs,
    NamedMiner,
    Settings,
    Sidecar,
    hookimpl,
)
from soma_bench_miner import _miners, _options
from soma_bench_miner._checking import COMPRESSOR_NAME


class MinerCompressor:
    """Runs a miner the way that the SOMA network does, out of this process."""

    name = COMPRESSOR_NAME
    summary = (
        "Runs compress_messages of a Python file or project, in a child process or a container."
    )
    options = _options.SIDECAR_OPTIONS
    is_default = True
    suffixes = (".py",)

    def project(self, given: str, settings: Settings) -> Miner | None:
        from soma_bench_miner._projects.reading import read_project

        return read_project(given, settings)

    def constants(self, miner: Miner) -> Sequence[str]:
        from soma_bench_miner._constants.setting import constants

        return constants(miner)

    def with_constants(self, miner: Miner, values: Mapping[str, str]) -> Miner:
        from soma_bench_miner._constants.setting import with_constants

        return with_constants(miner, values)

    def describe(self, miner: Miner, settings: Settings) -> MinerInputs:
        from soma_bench_miner._sidecar.dependencies import Dependencies

        return Dependencies.of(miner, settings).describe(settings)

    def open(self, miner: Miner, context: Context) -> AbstractContextManager[Sidecar]:
        from soma_bench_miner._sidecar.opening import open_sidecar

        return open_sidecar(miner, context)


@hookimpl
def soma_bench_compressors() -> Iterable[Compressor]:
    """The sidecar."""
    return [MinerCompressor()]


@hookimpl
def soma_bench_miners() -> Iterable[NamedMiner]:
    """The reference miners."""
    folder = Path(_miners.__file__).parent
    return [
        NamedMiner("identity", folder / "identity.py", "Changes nothing."),
        NamedMiner(
            "mask",
            folder / "mask.py",
            "Omits tool output older than the last 10 turns.",
            earlier_versions=[
                "1a4b6c6f9fa97543c2f30211b9399a0bf14c9229c46d719113c5c00ef0aaa6a4",
                "2884f68d24747f5748c27de66bf622b602e6904a2e730f37ece5026d13db0aa6",
            ],
        ),
        NamedMiner(
            "batched-mask",
            folder / "batched_mask.py",
            "The same in rare, large steps, which spare the prompt cache.",
            earlier_versions=["1ee7e6782792acc11881fe3f51af497dab8d739f5934b060849b3892adb75153"],
        ),
        NamedMiner(
            "stable",
            folder / "stable.py",
            "Shortens a result once, on first sight, and refers back to repeated output.",
            earlier_versions=[
                "b2bc00dd7029ee8dc4107ba005730b43f8d7567723be0fbb82a777e107857b87",
                "a620b9301619d94f2d9a263b5c974c8b2aee685a22c2cccfea7f166471fc81d3",
            ],
        ),
        NamedMiner(
            "lean",
            folder / "lean.py",
            "Refers back to repeated output and shortens the agent's remarks, but keeps new code.",
        ),
    ]
