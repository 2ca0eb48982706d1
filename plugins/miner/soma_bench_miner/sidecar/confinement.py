"""Starting a process that the kernel keeps from the user's files and from every network."""

from __future__ import annotations

import errno
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from soma_bench_miner.sidecar.readable import Readable

T = TypeVar("T")

# Landlock lets UDP and Unix sockets through, Docker's among them, so no socket can be made.
_REFUSED_CALLS = ("socket", "io_uring_setup", "ptrace", "process_vm_readv", "truncate", "keyctl")


@functools.cache
def is_available() -> bool:
    """It needs Linux 5.13 with Landlock switched on, and libseccomp."""
    try:
        confined(lambda: None, Readable((), ()), Path(os.devnull).parent)
    except Exception:  # noqa: BLE001 (each library fails in its own way, also on import)
        return False
    return True


def confined(start: Callable[[], T], readable: Readable, own_folder: Path) -> T:
    """Call `start` so that the processes which it starts are confined, and we are not.

    Both mechanisms bind one thread and its children, so a thread is used once for this.
    """
    import pyseccomp
    from py_landlock import AccessFs, Landlock

    read = AccessFs.READ_FILE | AccessFs.EXECUTE
    rules = Landlock(strict=False)  # an older kernel lacks only what seccomp covers
    for path in filter(Path.exists, readable.paths):
        rules.add_path_rule(path, access=read | AccessFs.READ_DIR if path.is_dir() else read)
    rules.add_path_rule(*filter(Path.exists, readable.listed), access=AccessFs.READ_DIR)
    write = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
    rules.add_path_rule(os.devnull, access=write)
    rules.allow_read_write(own_folder).add_path_rule(own_folder, access=AccessFs.REFER)
    calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in _REFUSED_CALLS:
        calls.add_rule(pyseccomp.ERRNO(errno.EACCES), name)

    def confine_and_start() -> T:
        rules.apply()
        calls.load()
        return start()

    with ThreadPoolExecutor(1, "soma-confine") as thread:
        return thread.submit(confine_and_start).result()
