"""Asking a container's first process, `guest.pl`, to do things."""

from __future__ import annotations

import functools
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import nullcontext
from importlib.resources import files
from queue import Empty

from attrs import frozen

from soma_bench import Completed, Execution, InfrastructureError
from soma_bench_docker import _channel, _tunnel
from soma_bench_docker._attachment import Attachment
from soma_bench_docker._channel import Channel, Stream

_ANSWER_SECONDS = 120
_SYSCALLS = {"amd64": ("157", "302"), "arm64": ("167", "261")}  # prctl and prlimit64


class GuestLost(Exception):
    """The connection ended, or the guest stopped answering."""


@frozen
class Prepared:
    workdir_usable: bool
    user: str
    """As `uid:gid`."""
    scratch: str
    open_files: int


@functools.cache
def guest_argv(architecture: str, open_files: int) -> list[str]:
    program = files("soma_bench_docker").joinpath("guest.pl").read_text()
    return ["perl", "-C0", "-e", program, str(open_files), *_SYSCALLS.get(architecture, ())]


class Guest:
    def __init__(self, attachment: Attachment) -> None:
        self.oom_kills = 0
        """How many processes the kernel had killed for memory when the last command ended."""
        self._exposed: dict[int, str] = {}
        self._channel = Channel(attachment, self._connected)

    @property
    def last_words(self) -> str:
        return self._channel.attachment.stderr.decode(errors="replace").strip()

    def prepare(self, workdir: str) -> Prepared:
        usable, user, scratch, open_files = self._ask(_channel.PREPARE, workdir).split(" ")
        return Prepared(usable == "1", user, scratch, int(open_files))

    def expose(self, port: int) -> str:
        if port not in self._exposed:
            answer = self._ask(_channel.LISTEN, str(port))
            if not answer.isdigit():
                raise InfrastructureError(f"Could not listen in the container: {answer}.")
            self._exposed[port] = f"http://127.0.0.1:{answer}"
        return self._exposed[port]

    def stop_processes(self) -> None:
        if self._ask(_channel.STOP_PROCESSES):
            raise InfrastructureError("Some processes in the container could not be killed.")

    def execute(self, execution: Execution) -> Completed:
        words = [*(word for pair in execution.env.items() for word in pair), *execution.argv]
        if any("\0" in word for word in words):
            (execution.stderr or execution.stdout)(b"A command cannot hold a NUL character.\n")
            return Completed(126)
        if execution.stop and execution.stop.is_set():
            return Completed(None)
        merged = str(int(execution.stderr is None))
        request = _channel.RUN, _pack([merged, execution.cwd, str(len(execution.env)), *words])
        stream, stdin = self._channel.open(), execution.stdin
        faults: list[BaseException] = []
        try:
            if isinstance(stdin, tuple) and sum(map(len, stdin)) <= _channel.WINDOW:
                stream.send(request, (_channel.DATA, b"".join(stdin)), (_channel.EOF, b""))
            else:
                stream.send(request)
                threading.Thread(target=_feed, args=(stream, stdin, faults), daemon=True).start()
            wake = functools.partial(stream.inbox.put, (_channel.WAKE, b""))
            with execution.stop.calling(wake) if execution.stop else nullcontext():
                done = self._follow(stream, execution)
        finally:
            if not stream.ended:
                stream.send((_channel.KILL, b""))
        if faults:
            raise faults[0]
        return done

    def close(self) -> None:
        self._channel.close()

    def _follow(self, stream: Stream, execution: Execution) -> Completed:
        deadline = None if execution.timeout is None else time.monotonic() + execution.timeout
        killed = timed_out = False
        while True:
            kind, payload = _next_frame(stream, deadline)
            if kind == _channel.END:
                code, self.oom_kills = map(int, payload.split())
                return Completed(None if killed else code, timed_out)
            if kind == _channel.LOST or (kind is None and killed):
                raise GuestLost
            if kind in (_channel.DATA, _channel.STDERR):
                sink = execution.stderr if kind == _channel.STDERR else None
                (sink or execution.stdout)(payload)
                stream.consumed(len(payload))
            elif not killed:
                killed, timed_out = True, kind is None
                deadline = time.monotonic() + _ANSWER_SECONDS
                stream.send((_channel.KILL, b""))

    def _ask(self, kind: bytes, argument: str = "") -> str:
        stream = self._channel.open()
        stream.send((kind, _encode(argument)))
        answer, payload = _next_frame(stream, time.monotonic() + _ANSWER_SECONDS)
        if answer != _channel.END:
            raise GuestLost
        return payload.decode(errors="replace")

    def _connected(self, stream: Stream, port: int) -> None:
        if port not in self._exposed:
            raise ValueError("the guest asked for a port that was never exposed")
        _tunnel.carry(stream, port)


def _next_frame(stream: Stream, deadline: float | None) -> tuple[bytes | None, bytes]:
    """The kind is None past the deadline, unless the stream has ended anyway."""
    left = None if deadline is None or stream.ended else deadline - time.monotonic()
    if left is not None and left <= 0:
        return None, b""
    try:
        return stream.inbox.get(timeout=left)
    except Empty:
        return None, b""


def _feed(stream: Stream, chunks: Iterable[bytes], faults: list[BaseException]) -> None:
    try:
        if all(stream.write(chunk) for chunk in chunks):
            stream.send((_channel.EOF, b""))
    except Exception as fault:  # noqa: BLE001 (raised again in the caller's thread)
        faults.append(fault)
        stream.inbox.put((_channel.WAKE, b""))


def _pack(words: Iterable[str]) -> bytes:
    return b"".join(struct.pack(">I", len(word)) + word for word in map(_encode, words))


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half a surrogate pair, from JSON
        return text.encode(errors="replace")
