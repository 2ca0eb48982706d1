"""The program that starts one proxy, and ends all of its processes when its own input closes.

That happens however the run ends, even by a kill. Its input is a socket, over which come a `Launch`
and then requests of two bytes: `START`, or a family and a type, which are answered with a new
socket in the proxy's network. It exits as the proxy did.
"""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

from attrs import evolve, field, frozen

from soma_bench_forwarding import _namespaces
from soma_bench_miner import Readable, confined

START = b"go"
_NOT_STARTED = 127


@frozen(kw_only=True)
class Launch:
    """All that is needed to start a proxy."""

    argv: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    cwd: Path
    own_folder: Path
    """Holds its home and its working folder, and is removed after it."""
    readable: Readable | None = field(repr=False)
    """None if it is not confined."""
    blanked: Sequence[Path]
    """Files that libraries look for by themselves, and would crash at if they were refused."""


def main() -> None:
    """A confined proxy is kept by a fork, since only a child is in the new namespace."""
    with Connection(os.dup(0)) as connection:
        launch: Launch = connection.recv()
    channel = socket.socket(fileno=0)
    try:
        status = _keep_confined(launch, channel) if launch.readable else _keep_free(launch, channel)
    except OSError as error:
        print(error.strerror, flush=True)
        status = _NOT_STARTED
    finally:
        shutil.rmtree(launch.own_folder, ignore_errors=True)
    os._exit(status)


def _keep_confined(launch: Launch, channel: socket.socket) -> int:
    _namespaces.enter()
    _namespaces.blank(launch.blanked)
    if fork := os.fork():
        return _as_a_shell_would(os.waitpid(fork, 0)[1])
    if launch.readable and _namespaces.mount_own_processes():
        paths = [*launch.readable.paths, Path("/proc")]
        launch = evolve(launch, readable=evolve(launch.readable, paths=paths))
    os._exit(_keep(launch, channel))


def _keep_free(launch: Launch, channel: socket.socket) -> int:
    import psutil

    if sys.platform == "linux":
        _namespaces.adopt_orphans()
    status = _keep(launch, channel)
    while children := psutil.Process().children(recursive=True):
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        if len(psutil.wait_procs(children, timeout=1)[1]) == len(children):
            break  # those are not ours to kill
    return status


def _keep(launch: Launch, channel: socket.socket) -> int:
    """Returns when the proxy or the channel has ended."""
    endings: SimpleQueue[int] = SimpleQueue()

    def serve() -> None:
        status = _NOT_STARTED
        try:
            while request := channel.recv(2, socket.MSG_WAITALL):
                if request == START:
                    threading.Thread(target=wait, args=[_start(launch)], daemon=True).start()
                else:
                    _send_socket(channel, *request)
            status = 0
        except OSError as error:
            print(f"Could not start {launch.argv[0]}: {error.strerror}", flush=True)
        finally:
            endings.put(status)

    def wait(proxy: subprocess.Popen[bytes]) -> None:
        pid = status = 0
        while pid != proxy.pid:  # orphans are ours to collect too
            pid, status = os.wait()
        endings.put(_as_a_shell_would(status))

    threading.Thread(target=serve, daemon=True).start()
    return endings.get()


def _start(launch: Launch) -> subprocess.Popen[bytes]:
    def start() -> subprocess.Popen[bytes]:
        # Some servers end when their input does, so it is a pipe that stays open.
        return subprocess.Popen(launch.argv, cwd=launch.cwd, env=launch.env, stdin=subprocess.PIPE)

    if launch.readable is None:
        return start()
    return confined(start, launch.readable, launch.own_folder, has_own_network=True)


def _send_socket(channel: socket.socket, family: int, kind: int) -> None:
    try:
        made = socket.socket(family, kind)
    except OSError:  # the machine has no IPv6
        channel.sendall(b".")
        return
    with made:
        socket.send_fds(channel, [b"."], [made.fileno()])


def _as_a_shell_would(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code
