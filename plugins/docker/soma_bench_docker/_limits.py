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

_LEAST_MEMORY = 6 << 20  # the engine refuses less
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
    """0 means no limit."""

    cpus: float
    memory: int
    pids: int
    nofile: int

    @classmethod
    def of(cls, settings: Settings, environment: Environment, engine: Mapping[str, Any]) -> Limits:
        """The user's limits, else the task's, else the defaults, as far as the engine has them."""
        lifted = settings[_options.CPUS] == 0

        def choose(option: Option[T], none: T, asked: T | None = None) -> T:
            if settings.origin(option):
                return settings[option]
            return none if lifted else asked or option.default

        cpus = min(choose(_options.CPUS, 0.0, environment.cpus), engine["NCPU"])
        origin = settings.origin(_options.MEMORY) or "The task's memory"
        memory = _size(choose(_options.MEMORY, "0", environment.memory), origin)
        return cls(
            cpus=max(cpus, 0.01) if cpus and engine.get("CpuCfsQuota", True) else 0,
            memory=memory if engine.get("MemoryLimit", True) else 0,
            pids=choose(_options.PIDS, 0) if engine.get("PidsLimit", True) else 0,
            nofile=choose(_options.NOFILE, 0),
        )

    @classmethod
    def of_gateway(
        cls, settings: Settings, environment: Environment, engine: Mapping[str, Any]
    ) -> Limits:
        """A gateway serves all attempts at once, so limits meant for one must not starve it."""
        one, asked = cls.of(settings, environment, engine), cls.of(Settings(), environment, engine)
        return cls(
            cpus=one.cpus and max(one.cpus, asked.cpus),
            memory=one.memory and max(one.memory, asked.memory),
            pids=one.pids and max(one.pids, asked.pids) * settings[CONCURRENCY],
            nofile=one.nofile and max(one.nofile, asked.nofile),
        )

    def thread_variables(self) -> dict[str, str]:
        """Programs count the host's CPUs, and under a quota so many threads stall them."""
        threads = str(math.ceil(self.cpus))
        return dict.fromkeys(_THREAD_COUNTS, threads) if self.cpus else {}

    def host_config(self) -> dict[str, Any]:
        """All but `nofile`, which the guest sets."""
        return {
            "nano_cpus": int(self.cpus * 1e9) or None,
            "mem_limit": self.memory or None,
            "memswap_limit": self.memory or None,
            "pids_limit": self.pids or None,
        }


def _size(text: str, origin: str) -> int:
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.strip().lower()):
        size = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))
        if size == 0 or size >= _LEAST_MEMORY:
            return size
    raise UsageError(f"{origin} is {text!r}; use a size such as 512m or 8g, or 0 for no limit.")
