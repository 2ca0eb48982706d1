"""Keeping two runs out of one folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from soma_bench import layout
from soma_bench._errors import UsageError


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a run's folder, as a run does. The lock is the file `.lock`, which must stay."""
    from filelock import FileLock, Timeout

    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that also holds the user's files keeps its mode. Each of ours is private.
            if not any(folder.iterdir()) and folder.stat().st_uid == os.getuid():
                folder.chmod(0o700)
            stack.enter_context(FileLock(folder / layout.LOCK, timeout=0, mode=0o600))
        except Timeout:
            remedy = "Wait for it to end, or choose another --output-dir."
            raise UsageError(f"Another run is using {folder}. {remedy}") from None
        except OSError as error:
            remedy = "Free some space, or choose another --output-dir."
            raise UsageError(f"Cannot write to {folder}: {error.strerror}. {remedy}") from error
        yield
