"""Choosing where a miner runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from soma_bench import Context, Miner, Settings, SomaBenchError, UsageError
from soma_bench_miner import _miners, _options
from soma_bench_miner._sidecar import confinement
from soma_bench_miner._sidecar.container import open_containers
from soma_bench_miner._sidecar.pipe import Runtime
from soma_bench_miner._sidecar.process import ProcessRuntime

_CANNOT_CONFINE = "This machine cannot confine a process, which takes Landlock and libseccomp"
_TRUST_IT = f"If you trust the miner, give {_options.UNCONFINED}."


def open_runtime(
    miner: Miner, helpers: Mapping[str, bytes], context: Context
) -> AbstractContextManager[Runtime]:
    """The runtime that was asked for. A user's miner is confined unless they say otherwise."""
    settings = context.settings
    _refuse_flags_of_the_other_runtime(settings)
    if settings[_options.RUNTIME] == "container":
        return open_containers(miner, helpers, context)
    if not settings[_options.CONFINE]:
        return ProcessRuntime.open(miner, helpers, context, confine=False)
    if confinement.is_available():
        return ProcessRuntime.open(miner, helpers, context, confine=True)
    if _is_reference_miner(miner):
        return ProcessRuntime.open(miner, helpers, context, confine=False)
    return _container_instead(miner, helpers, context)


def _refuse_flags_of_the_other_runtime(settings: Settings) -> None:
    """Only flags: a variable may be left over in `.env`, for other runs."""
    for option, runtime in ((_options.IMAGE, "container"), (_options.PYTHON, "process")):
        if settings[_options.RUNTIME] != runtime and settings.origin(option) == option.flag:
            raise UsageError(f"{option.flag} needs {_options.RUNTIME.flag} {runtime}.")


def _is_reference_miner(miner: Miner) -> bool:
    return not miner.files and Path(miner.origin).parent == Path(_miners.__file__).parent


@contextmanager
def _container_instead(
    miner: Miner, helpers: Mapping[str, bytes], context: Context
) -> Iterator[Runtime]:
    if origin := context.settings.origin(_options.PYTHON):
        raise UsageError(f"{_CANNOT_CONFINE}, and a container cannot use {origin}. {_TRUST_IT}")
    context.notify(f"{_CANNOT_CONFINE}, so {miner.name} runs in a container.")
    with ExitStack() as stack:
        try:
            runtime = stack.enter_context(open_containers(miner, helpers, context))
        except SomaBenchError as error:
            raise UsageError(f"The miner needs a container: {error}", remedy=_TRUST_IT) from None
        yield runtime
