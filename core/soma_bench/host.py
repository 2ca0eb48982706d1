"""This machine: its platform, and the user's folders for caches and data."""

import platform
import sys
from pathlib import Path

from soma_bench._model.settings import Settings
from soma_bench.files import user_path

__all__ = ["CACHE_VARIABLE", "cache_dir", "data_dir", "host_platform"]

CACHE_VARIABLE = "SOMA_BENCH_CACHE_DIR"


def host_platform() -> str:
    """This machine in Node's words, such as `linux-x64`."""
    machine = platform.machine().lower()
    arch = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}.get(machine, machine)
    return f"{sys.platform}-{arch}"


def cache_dir(settings: Settings) -> Path:
    """`SOMA_BENCH_CACHE_DIR`, else `soma-bench` in the user's cache folder."""
    from platformdirs import user_cache_path

    chosen = settings.environment.get(CACHE_VARIABLE, "").strip()
    return user_path(chosen).absolute() if chosen else user_cache_path("soma-bench")


def data_dir(settings: Settings) -> Path:
    """`SOMA_BENCH_DATA_DIR`, else `soma-bench` in the user's data folder. It is never a cache."""
    from platformdirs import user_data_path

    chosen = settings.environment.get("SOMA_BENCH_DATA_DIR", "").strip()
    return user_path(chosen).absolute() if chosen else user_data_path("soma-bench")
