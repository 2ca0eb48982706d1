"""What a container may use."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from attrs import frozen

from soma_bench import Environment, Option, Settings, UsageError
from soma_bench.options import CONCURRENCY
from soma_bench_docker import _options

T = TypeVar("T")
Number = TypeVar("Number", int, float)

# The engine refuses less.
_LEAST_MEMORY = 6 << 20
_LEAST_CPUS = 0.01
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",  # `nproc` goes by it too
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "PYTHON_CPU_COUNT",
    "PYTEST_XDIST_AUTO_NUM_WORKERS",
    "GOMAXPROCS",
    "CARGO_BUILD_JOBS",
    "RAYON_NUM_THREADS",
    "CMAKE_BUILD_PARALLEL_LEVEL",
)


@frozen
class Limits:
    """The CPUs, bytes of memory, processes and open files of one container. 0 is no limit."""

    cpus: float
    memory: int
    pids: int
    nofile: int

    @classmethod
    def of(cls, settings: Settings, environment: Environment, engine: Mapping[str, Any]) -> Limits:
        """The user's limits, else the task's, else the defaults, as far as the engine has them."""
        lifted = settings[_options.CPUS] == 0

        def choose(option: Option[T], unlimited: T, tasks_own: T | None = None) -> T:
            if settings.origin(option):
                return settings[option]
            if lifted:
                return unlimited
            return tasks_own or option.default

        cpus = min(choose(_options.CPUS, 0.0, environment.cpus), engine["NCPU"])
        if cpus:
            cpus = max(cpus, _LEAST_CPUS)
        origin = settings.origin(_options.MEMORY) or "The task's memory"
        memory = _size(choose(_options.MEMORY, "0", environment.memory), origin)
        pids = choose(_options.PIDS, 0)
        # An engine that lacks a cgroup controller, as a rootless one may, cannot apply its limit.
        if not engine.get("CpuCfsQuota", True):
            cpus = 0
        if not engine.get("MemoryLimit", True):
            memory = 0
        if not engine.get("PidsLimit", True):
            pids = 0
        return cls(cpus, memory, pids, nofile=choose(_options.NOFILE, 0))

    @classmethod
    def of_shared(
        cls, settings: Settings, environment: Environment, engine: Mapping[str, Any]
    ) -> Limits:
        """For a container that serves all attempts, which limits meant for one must not starve."""
        users = cls.of(settings, environment, engine)
        own = cls.of(Settings(), environment, engine)
        return cls(
            cpus=_at_least(users.cpus, own.cpus),
            memory=_at_least(users.memory, own.memory),
            pids=_at_least(users.pids, own.pids) * settings[CONCURRENCY],
            nofile=_at_least(users.nofile, own.nofile),
        )

    def thread_variables(self) -> dict[str, str]:
        """Programs count the host's CPUs, and under a quota so many threads stall them."""
        if not self.cpus:
            return {}
        return dict.fromkeys(_THREAD_COUNTS, str(math.ceil(self.cpus)))

    def host_config(self) -> dict[str, Any]:
        """All but `nofile`, which the guest sets."""
        return {
            "nano_cpus": int(self.cpus * 1e9) or None,
            "mem_limit": self.memory or None,
            "memswap_limit": self.memory or None,  # memory and swap together, so no swap
            "pids_limit": self.pids or None,
        }


def _at_least(limit: Number, least: Number) -> Number:
    """A limit that is lifted stays so."""
    if limit == 0:
        return limit
    return max(limit, least)


def _size(text: str, origin: str) -> int:
    """The bytes in a size such as `512m` or `1.5 GiB`."""
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.strip().lower()):
        size = int(float(found[1]) * _UNITS[found[2]])
        if size == 0 or size >= _LEAST_MEMORY:
            return size
    raise UsageError(f"{origin} is {text!r}; use a size such as 512m or 8g, or 0 for no limit.")
