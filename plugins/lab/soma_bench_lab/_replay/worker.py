"""The program that does a replay's jobs for `pool.py`.

It reads pickled values, and answers each with one: first a `Setup` with None, and then each job
with its outcome. A text on the way is a line for the user, and an error is its last answer.
"""

from __future__ import annotations

import functools
import gc
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

from soma_bench import Context, InfrastructureError, Registry, SomaBenchError, Stop, UsageError
from soma_bench_lab._replay.cores import kept_on
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.lineup import Lineup
from soma_bench_lab._replay.pool import Setup, send


def main() -> None:
    """Serve until the input closes."""
    sys.path[:] = sys.argv[1:]  # the replay's, to which a script may have added its plugins
    # Both get descriptors of their own, so that no plugin or child of one reads or writes there.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    reply = functools.partial(send, replies)
    stop = Stop()
    with suppress(BrokenPipeError):  # the replay was killed
        try:
            _serve(_received(requests, stop), reply, stop)
        except UsageError as error:  # as the plain classes, since not every error can be pickled
            reply(UsageError(str(error)))
        except (SomaBenchError, OSError) as error:
            reply(InfrastructureError(str(error)))
    sys.stdout.flush()
    os._exit(0)  # the replay waits for us, and all that matters has been closed


def _serve(requests: Iterator[Any], reply: Callable[[object], None], stop: Stop) -> None:
    registry = Registry.discover()
    setup: Setup | None = next(requests, None)
    if setup is None or stop.is_set():
        return
    counter = TokenCounter.of(setup.settings)
    if counter.method != setup.counted_with:
        raise InfrastructureError(
            f"The replay began with {setup.counted_with}, but one of its processes would count "
            f"with {counter.method}. Run it again."
        )
    gc.freeze()  # what is loaded by now lives until we exit, so the collector can skip it
    context = Context(
        registry=registry,
        settings=setup.settings,
        run_id=os.urandom(6).hex(),
        folder=setup.folder,
        notify=reply,
        stop=stop,
    )
    with kept_on(setup.core), ExitStack() as cleanup:
        lineup = Lineup(setup.miners, counter, context, cleanup)
        reply(None)
        for job, finds_cuts in requests:
            reply(lineup.replay(job, finds_cuts=finds_cuts))


def _received(stream: IO[bytes], stop: Stop) -> Iterator[Any]:
    """A thread reads them, so that the end of the input also stops a job in progress."""
    received = queue.SimpleQueue[Any]()

    def read() -> None:
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    received.put(pickle.load(stream))
        finally:
            received.put(None)
            stop.set()

    threading.Thread(target=read, daemon=True).start()
    return iter(received.get, None)


if __name__ == "__main__":
    main()
