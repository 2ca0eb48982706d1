"""Core's own plugin."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager

import soma_bench
from soma_bench import (
    Backend,
    Command,
    Context,
    Environment,
    Executor,
    Ledger,
    Sandboxes,
    SandboxProvider,
    Workers,
    hookimpl,
)
from soma_bench._builtin import clean, doctor, merge, plugins, run
from soma_bench._builtin.reference_backends import GoldBackend, NoopBackend


class LocalProvider:
    """The `local` sandbox."""

    is_local = True
    always_has_network = True
    name = "local"
    summary = "A temporary folder on this machine. It is no security boundary."
    options = ()

    def open(self, context: Context) -> AbstractContextManager[Sandboxes]:
        from soma_bench._builtin.local_sandboxes import open_local

        return open_local()

    def check_service(self, environment: Environment) -> None:
        from soma_bench._builtin.local_sandboxes import refuse_image

        refuse_image(environment)


class ThreadExecutor:
    """The `threads` executor."""

    name = "threads"
    summary = "Runs attempts on this machine."
    options = ()

    def open(self, context: Context, ledger: Ledger) -> AbstractContextManager[Workers]:
        return soma_bench.Worker(context, ledger)


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer `gold` and `noop`, which control runs need."""
    return [GoldBackend(), NoopBackend()]


@hookimpl
def soma_bench_sandboxes() -> Iterable[SandboxProvider]:
    """Offer `local`."""
    return [LocalProvider()]


@hookimpl
def soma_bench_executors() -> Iterable[Executor]:
    """Offer `threads`."""
    return [ThreadExecutor()]


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer `run` and its helpers."""
    return [module.COMMAND for module in (run, merge, plugins, doctor, clean)]
