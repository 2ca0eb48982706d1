"""Joining a running Ray cluster as its driver."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

from soma_bench import Context, Ledger, UsageError, Workers
from soma_bench_ray._options import ADDRESS

_REMEDY = f"Start one with `ray start --head`, or name yours with {ADDRESS.flag} HOST:PORT."


@contextlib.contextmanager
def open_cluster(address: str, context: Context, ledger: Ledger) -> Iterator[Workers]:
    """Join the cluster, and leave it when the run's workers have been closed."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError(
            "--executor ray needs Ray, which is not installed. "
            'In the folder of SOMA Bench, run: pip install ".[ray]"'
        )
    # Under `uv run`, Ray would store the working folder in the cluster, and with it `.env`.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    # This loads Ray, which is slow, and which reads that variable as it loads.
    from soma_bench_ray._cluster import Cluster

    with (
        _stdout_to_stderr(),
        _connected(address),
        contextlib.closing(Cluster(context, ledger)) as cluster,
    ):
        yield cluster


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    if ray.is_initialized():  # a caller of the Python API has a connection of its own
        yield
        return
    if address != "auto":
        _check_listening(address)
    try:
        with _keeping_sigterm():
            # Nothing is given here that is secret: Ray stores and shows a job's configuration.
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        ray.shutdown()
        said = str(error).strip().partition(" Please ")[0]
        raise UsageError(
            f"Could not join a Ray cluster ({address}): {said}", remedy=_REMEDY
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _check_listening(address: str) -> None:
    """Ray itself would keep trying a wrong address for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"{ADDRESS.flag} is {address!r}; use HOST:PORT, or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"No Ray cluster answers at {address}: {error}. {_REMEDY}") from error


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Ray announces dead workers and nodes on stdout, which is for results."""
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's handler exits at once; the run's own first stops the agents and saves their work."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
