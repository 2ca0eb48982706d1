"""How many processes a replay may use, and on which cores."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points

from soma_bench import Context, ForwardingSidecar, Registry, Sidecar
from soma_bench_lab import _options
from soma_bench_miner import REBUILD

# Each process finds a file of its own under these.
_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/")


def process_count(
    context: Context, sidecars: Iterable[Sidecar | ForwardingSidecar], *, has_services: bool
) -> int:
    """As many as `--jobs` says, or one for each core, unless the work cannot be shared."""
    asked = context.settings[_options.JOBS]
    count = asked or _usable_cores()
    if count > 1 and (reason := _reason_for_one(context, sidecars, has_services)):
        if asked:
            context.notify(f"A replay {reason} runs in one process.")
        return 1
    return count


def cores_for(processes: int) -> list[int | None]:
    """A core of its own for each process, if they fill the machine anyway. Otherwise None.

    A process and its miner take turns at every call, which is quicker on one core than across two.
    """
    if sys.platform == "linux" and processes == _usable_cores():
        return [*sorted(os.sched_getaffinity(0))]
    return [None] * processes


@contextmanager
def kept_on(core: int | None) -> Iterator[None]:
    """Keep this thread, and whatever it starts, on one core."""
    if sys.platform != "linux" or core is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _reason_for_one(
    context: Context, sidecars: Iterable[Sidecar | ForwardingSidecar], has_services: bool
) -> str | None:
    settings = context.settings
    # One process holds the budget and the answers, and a proxy may have a port or a store.
    if has_services or any(isinstance(each, ForwardingSidecar) for each in sidecars):
        return "with services or a forwarding proxy"
    if settings[REBUILD]:  # each would remove the image that the others are using
        return f"with {REBUILD.flag}"
    for path in (*settings[_options.FROM], settings[_options.TOKENIZER]):
        if str(path).startswith(_DESCRIPTORS):
            return f"that reads {path}"
    if by_hand := _plugins_not_installed(context.registry):
        return f"with the plugin {min(by_hand)}, which is not installed,"
    return None


def _plugins_not_installed(registry: Registry) -> set[str]:
    """Those that a script has registered, which another process would lack."""
    plugins = {name for each in registry.catalogs.values() for name in each.plugin_of.values()}
    return plugins - entry_points(group="soma_bench").names


def _usable_cores() -> int:
    """Those that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
