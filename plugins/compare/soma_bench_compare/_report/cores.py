"""Spreading the reading of a large run over the machine's cores."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_WORKERS = 8
_work: Callable[[int], Any]
"""In a worker, what it does with the item at an index."""


def map_on_cores(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """As `map`, on several cores where forking is safe. Only the results are pickled."""
    if sys.platform != "linux" or threading.active_count() > 1:
        yield from map(function, items)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    def work(index: int) -> R:
        return function(items[index])

    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    pool = ProcessPoolExecutor(workers, get_context("fork"), _start_worker, (work,))
    try:
        yield from pool.map(_work_at, range(len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    gc.freeze()  # or each collection would walk, and so copy, all of the parent's rows
    gc.set_threshold(100_000)  # a recording is very many objects, and no cycles


def _work_at(index: int) -> Any:
    return _work(index)
