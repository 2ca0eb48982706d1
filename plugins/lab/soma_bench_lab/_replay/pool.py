"""Sharing a replay's jobs between this process and others, which run `worker.py`."""

from __future__ import annotations

import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from attrs import frozen

from soma_bench import InfrastructureError, Miner, Settings, Stop, processes
from soma_bench_lab import _options
from soma_bench_lab._replay.jobs import Done, Job
from soma_bench_lab._replay.lineup import Lineup

# A fresh Python, since a fork is not safe once there are threads, nor at all on macOS.
_WORKER = (sys.executable, "-P", "-m", "soma_bench_lab._replay.worker")
_SECONDS_TO_END = 30


@frozen(kw_only=True)
class Setup:
    """All that a worker is told at its start."""

    miners: Mapping[str, Miner]
    settings: Settings
    folder: Path
    counted_with: str
    core: int | None = None


def send(stream: IO[bytes], value: object) -> None:
    """Send one value, for `pickle.load` at the other end."""
    pickle.dump(value, stream)
    stream.flush()


class Pool:
    """Each process takes the next job when it is free. A thread of ours looks after each worker."""

    def __init__(
        self, jobs: Sequence[Job], finds_cuts: Callable[[], bool], notify: Callable[[str], None]
    ) -> None:
        self._count = len(jobs)
        self._waiting = queue.SimpleQueue[tuple[int, Job]]()
        for numbered in enumerate(jobs):
            self._waiting.put(numbered)
        self._finished = queue.SimpleQueue[tuple[int, Done] | Exception]()
        self._finds_cuts = finds_cuts
        self._notify = notify
        self._stop = Stop()
        self._threads: list[threading.Thread] = []

    def start_workers(self, setups: Sequence[Setup], *, delay: float) -> None:
        """Start one for each, after this many seconds, if there are still jobs by then."""
        for setup in setups:
            thread = threading.Thread(target=self._employ, args=(setup, delay), daemon=True)
            thread.start()
            self._threads.append(thread)

    def outcomes(self, lineup: Lineup) -> Iterator[Done]:
        """In the order of the jobs. This process does its share with `lineup`."""
        ahead: dict[int, Done] = {}
        for wanted in range(self._count):
            while wanted not in ahead:
                if self._finished.empty() and (taken := self._take()):
                    number, job = taken
                    ahead[number] = lineup.replay(job, finds_cuts=self._finds_cuts())
                    continue
                finished = self._finished.get()
                if isinstance(finished, Exception):
                    raise finished
                number, done = finished
                ahead[number] = done
            yield ahead.pop(wanted)

    def stop(self) -> None:
        """Tell the workers to end, without waiting for them."""
        self._stop.set()

    def close(self) -> None:
        """End the workers, and wait until they are gone."""
        self.stop()
        for thread in self._threads:
            thread.join()

    def _take(self) -> tuple[int, Job] | None:
        try:
            return self._waiting.get_nowait()
        except queue.Empty:
            return None

    def _employ(self, setup: Setup, delay: float) -> None:
        if self._stop.wait(delay) or self._waiting.empty():
            return
        try:
            worker = _Worker(self._notify)
            try:
                with self._stop.calling(worker.dismiss):
                    worker.ask(setup)
                    while taken := self._take():
                        number, job = taken
                        self._finished.put((number, worker.ask((job, self._finds_cuts()))))
            finally:
                worker.close()
        except Exception as error:  # noqa: BLE001 (raised again in the main thread)
            self._finished.put(error)


class _Worker:
    """It ends when its input closes, which happens even if we are killed."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        # In a session of its own, it does not get the terminal's Ctrl-C, which is ours to report.
        self._process = subprocess.Popen(
            [*_WORKER, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._last_resort = threading.Timer(
            _SECONDS_TO_END, processes.kill_group, [self._process.pid]
        )
        self._last_resort.daemon = True
        self._is_dismissed = threading.Lock()

    def ask(self, request: object) -> Any:
        """Its answer. Until then it may send lines for the user."""
        try:
            send(self._requests, request)
            while isinstance(reply := pickle.load(self._replies), str):
                self._notify(reply)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.dismiss()
            code = self._process.wait()
            ending = f"signal {-code}" if code < 0 else f"exit code {code}"
            raise InfrastructureError(
                f"One of the replay's processes died with {ending}. If memory ran out, try "
                f"{_options.JOBS.flag} 1."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def dismiss(self) -> None:
        """Tell it to end. Any thread may, and more than once."""
        if self._is_dismissed.acquire(blocking=False):
            self._last_resort.start()
            with suppress(OSError):
                self._requests.close()

    def close(self) -> None:
        """Wait until it has ended its miners, and is gone."""
        self.dismiss()
        with self._replies:
            self._replies.read()
        self._process.wait()
        self._last_resort.cancel()
