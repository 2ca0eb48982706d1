"""Choosing where a miner runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from soma_bench import Context, Miner, SomaBenchError, UsageError
from soma_bench_miner import _options, miners
from soma_bench_miner.sidecar import confinement
from soma_bench_miner.sidecar.container import open_containers
from soma_bench_miner.sidecar.pipe import Runtime
from soma_bench_miner.sidecar.process import ProcessRuntime

_CANNOT_CONFINE = "This machine cannot confine a process, which takes Landlock and libseccomp"
_TRUST_IT = "If you trust the miner, give --no-confine-miner."


@contextmanager
def open_runtime(miner: Miner, helpers: Mapping[str, bytes], context: Context) -> Iterator[Runtime]:
    settings = context.settings
    asked = settings[_options.RUNTIME]
    for option, needs in ((_options.IMAGE, "container"), (_options.PYTHON, "process")):
        if asked != needs and settings.origin(option) == option.flag:
            raise UsageError(f"{option.flag} needs {_options.RUNTIME.flag} {needs}.")
    confine = settings[_options.CONFINE] and asked == "process" and confinement.is_available()
    opening: AbstractContextManager[Runtime]
    if asked == "container":
        opening = open_containers(miner, helpers, context)
    elif confine or not settings[_options.CONFINE] or _is_ours(miner):
        opening = ProcessRuntime.open(miner, helpers, context, confine=confine)
    else:
        opening = _container_instead(miner, helpers, context)
    with opening as runtime:
        yield runtime


def _is_ours(miner: Miner) -> bool:
    return Path(miner.origin).parent == Path(miners.__file__).parent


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
            raise UsageError(f"The miner needs a container: {error}\n{_TRUST_IT}") from None
        yield runtime
