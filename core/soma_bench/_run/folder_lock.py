"""Keeping two runs out of one folder."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from soma_bench import layout
from soma_bench._errors import UsageError

_PATIENCE = 0.2  # seconds, so that a dry run's glance at the lock turns no run away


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
            stack.enter_context(FileLock(folder / layout.LOCK, timeout=_PATIENCE, mode=0o600))
        except Timeout:
            raise _in_use(folder) from None
        except OSError as error:
            raise _unwritable(folder, error.strerror) from error
        yield


def refusal_if_locked(folder: Path) -> UsageError | None:
    """What `locked` would raise because of another run. `FileLock` cannot look without writing."""
    try:
        with (folder / layout.LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return _in_use(folder)
    except FileNotFoundError:
        pass
    return None


def check_writable(folder: Path) -> None:
    """Raise what `locked` would for a folder that cannot be made or written to, and make none."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise _unwritable(folder, os.strerror(errno.EEXIST if nearest == folder else errno.ENOTDIR))
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise _unwritable(folder, os.strerror(errno.EACCES))


def _in_use(folder: Path) -> UsageError:
    remedy = "Wait for it to end, or choose another --output-dir."
    return UsageError(f"Another run is using {folder}. {remedy}")


def _unwritable(folder: Path, cause: str | None) -> UsageError:
    remedy = "Free some space, or choose another --output-dir."
    return UsageError(f"Cannot write to {folder}: {cause}. {remedy}")
