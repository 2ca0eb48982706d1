"""The compression sidecar and the reference miners of SOMA Bench."""

from soma_bench_miner._options import (
    BUILD_CONTEXT,
    CONFINE,
    IMAGE,
    REBUILD,
    RUNTIME,
    SIDECAR_OPTIONS,
    TIMEOUT,
)

__all__ = [
    "BUILD_CONTEXT",
    "CONFINE",
    "IMAGE",
    "REBUILD",
    "RUNTIME",
    "SIDECAR_OPTIONS",
    "TIMEOUT",
]
