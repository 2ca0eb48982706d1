"""Who started a container or folder, so that clean-up spares whatever a live run still uses."""

import contextlib
import os
import socket
from pathlib import Path

__all__ = ["is_dead", "me"]

_START_TIME = 19  # its place among the fields of /proc/PID/stat that follow the name


def me() -> str:
    """This process, as text for a label."""
    return f"{_machine()}:{os.getpid()}:{_birth(os.getpid())}"


def is_dead(owner: str) -> bool:
    """Whether the process that `me()` named has surely ended. Another machine's never has."""
    import psutil

    try:
        machine, pid, birth = owner.rsplit(":", 2)
        return machine == _machine() and _birth(int(pid)) != birth
    except psutil.NoSuchProcess:
        return True
    except (ValueError, psutil.Error):
        return False


def _machine() -> str:
    # Containers may share a host name and an engine, yet cannot see each other's processes.
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()}/{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()


def _birth(pid: int) -> str:
    """What tells a process from a later one with its number."""
    import psutil

    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_ZOMBIE:
        raise psutil.NoSuchProcess(pid)
    # Ticks since boot: unlike a time of day, they stay the same when the clock is set.
    with contextlib.suppress(OSError):
        # The process's name comes in brackets, and may hold spaces and brackets itself.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return fields[_START_TIME].decode()
    return str(int(process.create_time()))
