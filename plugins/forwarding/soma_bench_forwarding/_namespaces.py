"""Giving our children a network, processes and mounts of their own, also without root."""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS = 0x0002_0000, 0x0800_0000, 0x1000_0000
_NEW_PROCESSES, _NEW_NETWORK = 0x2000_0000, 0x4000_0000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_BIND, _NO_SUID_DEVICES_OR_PROGRAMS = 0x1000, 0xE
_ADOPT_ORPHANS = 36


def enter() -> None:
    """The network has only loopback. The next child is process 1, with which all others end."""
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_USERS | _NEW_NETWORK | _NEW_PROCESSES | _NEW_MOUNTS | _NEW_IPC)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def mount_own_processes() -> bool:
    """Make `/proc` show no other process, if the kernel lets us. Inside a container it may not."""
    try:
        _call("mount", b"proc", b"/proc", b"proc", _NO_SUID_DEVICES_OR_PROGRAMS, None)
    except OSError:
        return False
    return True


def blank(paths: Iterable[Path]) -> None:
    """Make these files read as empty."""
    for path in paths:
        _call("mount", os.fsencode(os.devnull), bytes(path), None, _BIND, None)


def adopt_orphans() -> None:
    """Without namespaces: become the parent of each descendant that loses its own."""
    _call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)


def _call(name: str, *arguments: int | bytes | None) -> None:
    passed = [ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*passed):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
