"""`soma-bench miner export`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from soma_bench import (
    Compressor,
    DescribesMiners,
    ExitCode,
    Miner,
    NamesMiners,
    Registry,
    Settings,
    UsageError,
    files,
    terminal,
)
from soma_bench import options as core
from soma_bench_lab import _options
from soma_bench_lab._context import one_miner
from soma_bench_miner import missing_imports

_USE_SET = f"Make the value a constant of the miner, and give it with {core.SET.flag}."


def export(registry: Registry, settings: Settings) -> int:
    """Write the very bytes that a replay, a check and a run of this variant use."""
    miner = one_miner(registry, settings)
    compressor = registry.compressor_of(miner, settings)
    _require_one_file(miner, compressor)
    if isinstance(compressor, DescribesMiners):
        inputs = compressor.describe(miner, settings)
        if inputs.variables:
            names = ", ".join(inputs.variables)
            terminal.warn(f"the file will not hold your value of {names}. {_USE_SET}")
        if inputs.files:
            terminal.warn(f"the file will not hold {', '.join(inputs.files)}, which it imports.")
    path = _destination(miner, settings[_options.EXPORTED])
    _write(miner, path)
    name = shlex.quote(os.path.relpath(path))
    print(terminal.printable(f"Wrote {miner.name} to {name}. Before you submit it:"))
    print(terminal.printable(f"  soma-bench miner check {name}"))
    return ExitCode.OK


def _require_one_file(miner: Miner, compressor: Compressor) -> None:
    """Refuse a miner whose file alone would not do what was measured."""
    if isinstance(compressor, NamesMiners):
        raise UsageError(f"{miner.name} is a program that {compressor.name} starts, not a file.")
    if miner.files:
        raise UsageError(
            "it is a folder or package, and the SOMA network takes one file only.",
            where=miner.origin,
            remedy="Move its code into one file, and export that.",
        )
    if miner.variables:
        names = ", ".join(miner.variables)
        raise UsageError(f"A file cannot hold {core.MINER_ENV.flag} {names}.", remedy=_USE_SET)
    for missing in missing_imports(miner.source):
        if missing.is_fatal:
            raise UsageError(
                f"the miner {missing.cause}, so its file would not work alone.",
                where=f"{miner.origin}:{missing.line}",
                remedy="Move what it needs into the file.",
            )


def _destination(miner: Miner, given: Path | None) -> Path:
    path = given or Path.cwd()
    if path.is_dir():
        return path / (files.slug(miner.name) + miner.suffix)
    return path if path.suffix else path.with_suffix(miner.suffix)


def _write(miner: Miner, path: Path) -> None:
    remedy = f"Name a new file with {_options.EXPORTED.flag}."
    try:
        if path.resolve() == Path(miner.origin).resolve():
            raise UsageError(f"{path} is the miner itself.", remedy=remedy)
        if path.is_file() and path.read_bytes() == miner.source:
            return  # the same export, made again
        if os.path.lexists(path):
            raise UsageError(f"{path} already exists.", remedy=remedy)
        files.write_atomically(path, miner.source)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
