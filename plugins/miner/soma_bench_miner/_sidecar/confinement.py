"""Starting a process that the kernel keeps from the user's files and from every network."""

from __future__ import annotations

import errno
import functools
import os
import socket
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from soma_bench_miner._sidecar.readable import Readable

if TYPE_CHECKING:
    from py_landlock import RulesetFd

T = TypeVar("T")

# io_uring could make a socket. The others reach past Landlock, at least on older kernels.
_REFUSED_CALLS = ("io_uring_setup", "ptrace", "process_vm_readv", "truncate", "keyctl")
_TYPE_WITHOUT_FLAGS = 0xF


@functools.cache
def is_available() -> bool:
    """It needs Linux 5.13 with Landlock switched on, and libseccomp."""
    try:
        confined(lambda: None, Readable((), ()), Path(os.devnull))
    except Exception:  # noqa: BLE001 (each library fails in its own way, also on import)
        return False
    return True


def confined(
    start: Callable[[], T], readable: Readable, own_folder: Path, *, has_own_network: bool = False
) -> T:
    """Call `start` so that the processes which it starts are confined, and we are not.

    With `has_own_network`, we are in a network namespace of which they may use all.
    Both mechanisms bind one thread and its children, so a thread is used once for this.
    """
    import py_landlock as landlock

    def confine_and_start() -> T:
        _refuse_calls(has_own_network)  # it also gives up new privileges, which Landlock insists on
        with ruleset_for(readable, own_folder) as ruleset:
            landlock.restrict_self(ruleset, None)
        return start()

    with ThreadPoolExecutor(1, "soma-confine") as thread:
        return thread.submit(confine_and_start).result()


def without_network(start: Callable[[], T]) -> T:
    """As `confined`, for a program of ours whose forks each take a `ruleset_for` their files."""

    def confine_and_start() -> T:
        _refuse_calls(has_own_network=False)
        return start()

    with ThreadPoolExecutor(1, "soma-confine") as thread:
        return thread.submit(confine_and_start).result()


def _refuse_calls(has_own_network: bool) -> None:
    import pyseccomp

    calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    refuse = functools.partial(calls.add_rule, pyseccomp.ERRNO(errno.EACCES))
    for name in _REFUSED_CALLS:
        refuse(name)
    # Landlock lets UDP and Unix sockets through, Docker's among them. A network namespace holds
    # only the families below: a Unix socket is found by its path.
    if has_own_network:
        held = (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
        refuse("socket", pyseccomp.Arg(0, pyseccomp.GT, max(held)))
        for family in set(range(max(held))) - set(held):
            refuse("socket", pyseccomp.Arg(0, pyseccomp.EQ, family))
    else:
        refuse("socket")
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # one of such a pair can send to any path
        refuse("socketpair", pyseccomp.Arg(1, pyseccomp.MASKED_EQ, _TYPE_WITHOUT_FLAGS, kind))
    calls.load()


@contextmanager
def ruleset_for(readable: Readable, own_folder: Path) -> Iterator[RulesetFd]:
    """The descriptor of Landlock's rules, which bind whoever then restricts itself with it.

    The library's builder would resolve each path again, which takes longer than all the rest.
    """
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
        rule = landlock.PathBeneathAttr()
        for path in paths:
            with suppress(FileNotFoundError, PermissionError):
                rule.parent_fd = os.open(path, os.O_PATH)
                try:
                    is_folder = stat.S_ISDIR(os.fstat(rule.parent_fd).st_mode)
                    rule.allowed_access = access if is_folder else for_files
                    landlock.add_rule(ruleset, rule)
                finally:
                    os.close(rule.parent_fd)

    try:
        allow(readable.paths, AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE)
        allow(readable.listed, AccessFs.READ_DIR)
        use = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
        allow(readable.shared, known & (use | AccessFs.MAKE_REG | AccessFs.REMOVE_FILE))
        allow([own_folder, Path(os.devnull)], known & ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK))
        yield ruleset
    finally:
        os.close(ruleset)
