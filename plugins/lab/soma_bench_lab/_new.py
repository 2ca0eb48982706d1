"""`soma-bench miner new`."""

import os
import shlex
from pathlib import Path

from soma_bench import ExitCode, Settings, UsageError
from soma_bench_lab import _options


def write_starter(settings: Settings) -> int:
    """Copy the starter miner to a new file, and say what to do next."""
    path = settings[_options.NEW_FILE]
    if not path.suffix and not path.is_dir():
        path = path.with_suffix(".py")
    if path.exists():
        raise UsageError(f"{path} already exists. Name a new file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(Path(__file__).with_name("_starter.py").read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    name = shlex.quote(os.path.relpath(path))
    print(f"Wrote {name}. Edit it, check it, and compare it with the bundled miner `lean`:")
    print(f"  soma-bench miner check {name}")
    print(f"  soma-bench miner replay {name} lean")
    print("Both use made-up conversations. To use your agent's logs or a run, add --from FOLDER.")
    return ExitCode.OK
