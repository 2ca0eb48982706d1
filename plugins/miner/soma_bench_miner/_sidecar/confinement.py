"""Starting a process that the kernel keeps from the user's files and from every network."""

from __future__ import annotations

import errno
import functools
import os
import stat
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from soma_bench_miner._sidecar.readable import Readable

T = TypeVar("T")

# Landlock lets UDP and Unix sockets through, Docker's among them, so no socket can be made.
# io_uring could make one too. The others reach past Landlock, at least on older kernels.
_REFUSED_CALLS = ("socket", "io_uring_setup", "ptrace", "process_vm_readv", "truncate", "keyctl")


@functools.cache
def is_available() -> bool:
    """It needs Linux 5.13 with Landlock switched on, and libseccomp."""
    try:
        confined(lambda: None, Readable((), ()), Path(os.devnull))
    except Exception:  # noqa: BLE001 (each library fails in its own way, also on import)
        return False
    return True


def confined(start: Callable[[], T], readable: Readable, own_folder: Path) -> T:
    """Call `start` so that the processes which it starts are confined, and we are not.

    Both mechanisms bind one thread and its children, so a thread is used once for this.
    """

    def confine_and_start() -> T:
        _refuse_calls()  # it also gives up new privileges, which Landlock insists on
        _restrict_files(readable, own_folder)
        return start()

    with ThreadPoolExecutor(1, "soma-confine") as thread:
        return thread.submit(confine_and_start).result()


def _refuse_calls() -> None:
    import pyseccomp

    calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in _REFUSED_CALLS:
        calls.add_rule(pyseccomp.ERRNO(errno.EACCES), name)
    calls.load()


def _restrict_files(readable: Readable, own_folder: Path) -> None:
    """The library's builder would resolve each path again, which takes longer than all the rest."""
    import py_landlock as landlock
    from py_landlock import AccessFs, abi

    version = landlock.get_abi_version()
    known = abi.get_supported_fs(version)
    handled = landlock.RulesetAttr()
    handled.handled_access_fs = known
    handled.scoped = abi.get_supported_scope(version)
    ruleset = landlock.create_ruleset(handled)

    def allow(paths: Iterable[Path], access: AccessFs) -> None:
        # The kernel refuses a rule that gives a file the rights of a folder.
        for_files = access & (AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.EXECUTE)
        for path in paths:
            with suppress(FileNotFoundError, PermissionError), ExitStack() as stack:
                rule = landlock.PathBeneathAttr()
                rule.parent_fd = os.open(path, os.O_PATH)
                stack.callback(os.close, rule.parent_fd)
                is_folder = stat.S_ISDIR(os.fstat(rule.parent_fd).st_mode)
                rule.allowed_access = access if is_folder else for_files
                landlock.add_rule(ruleset, rule)

    try:
        allow(readable.paths, AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE)
        allow(readable.listed, AccessFs.READ_DIR)
        use = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
        allow(readable.shared, known & (use | AccessFs.MAKE_REG | AccessFs.REMOVE_FILE))
        allow([own_folder, Path(os.devnull)], known & ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK))
        landlock.restrict_self(ruleset, None)
    finally:
        os.close(ruleset)
