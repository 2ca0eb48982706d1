"""Our side of `_keeper`: one proxy's processes, its output, and a way into its network."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from soma_bench import Execution, Sink, processes
from soma_bench_forwarding._keeper import START, Launch
from soma_bench_forwarding._ports import LOOPBACK

_KEEPER = (sys.executable, "-P", "-c", "from soma_bench_forwarding._keeper import main; main()")
_GRACE_SECONDS = 10
_TAIL_BYTES = 16_000
_SIGNALS = {128 + each: each for each in signal.Signals}


class ProxyProcess:
    """Its methods raise `OSError` once the keeper has ended."""

    def __init__(self, log: Sink) -> None:
        self.has_ended = threading.Event()
        """Set when all of its output has arrived too."""
        self.tail = b""
        self._log = log
        self._asking = threading.Lock()
        self._channel, theirs = socket.socketpair()
        # None of the user's variables, since the proxy can see the keeper as its process 1.
        env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        with theirs:
            self._keeper = subprocess.Popen(
                _KEEPER,
                env=env,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def ending(self) -> str:
        """How it has ended, in words."""
        code = self._keeper.returncode
        if number := _SIGNALS.get(128 - code if code < 0 else code):
            return f"was killed by {number.name}"
        return f"exited with code {code}"

    @property
    def has_succeeded(self) -> bool:
        """Whether it has exited with code 0, as one does that goes to the background."""
        return self._keeper.returncode == 0

    def prepare(self, launch: Launch) -> None:
        """Have its network made."""
        with Connection(os.dup(self._channel.fileno())) as connection:
            connection.send(launch)

    def start(self) -> None:
        """Have the proxy itself started."""
        self._channel.sendall(START)

    def new_socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM
    ) -> socket.socket:
        """One that belongs to the proxy's network, though this process uses it."""
        with self._asking:
            self._channel.sendall(bytes([family, kind]))
            descriptors = socket.recv_fds(self._channel, 1, 1)[1]
        if not descriptors:
            raise ConnectionError
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def connect(self, port: int) -> socket.socket:
        """A server that is told `localhost` may listen on either of its addresses."""
        for family, host in ((socket.AF_INET, LOOPBACK), (socket.AF_INET6, "::1")):
            connection = self.new_socket(family)
            if connection.connect_ex((host, port)) == 0:
                return connection
            connection.close()
        raise ConnectionRefusedError

    def begin_to_end(self) -> None:
        """Never blocks, so a `Stop` may call it."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """End all of its processes, and wait for that."""
        self.begin_to_end()
        if not self.has_ended.wait(_GRACE_SECONDS):
            processes.kill_group(self._keeper.pid)
            self.has_ended.wait()
        self._channel.close()

    def _watch(self) -> None:
        execution = Execution(
            argv=_KEEPER,
            cwd=".",
            env={},
            stdin=(),
            stdout=self._note,
            stderr=None,
            timeout=None,
            stop=None,
        )
        try:
            processes.supervise(self._keeper, execution)
        finally:
            processes.kill_group(self._keeper.pid)  # in case the keeper itself was killed
            self.has_ended.set()

    def _note(self, chunk: bytes) -> None:
        self.tail = (self.tail + chunk)[-_TAIL_BYTES:]
        self._log(chunk)
