"""The compression sidecar and the reference miners of SOMA Bench.

Other plugins may use its options, and the means to examine a miner more closely than a run does.
"""

from soma_bench_miner._checking import CheckedSession, CheckedSidecar, open_for_checking
from soma_bench_miner._exchange import LOG_KEY, UNBINDS_REASONING, EntryPoint, Exchange
from soma_bench_miner._faults import MinerFault
from soma_bench_miner._imports import MissingImport, missing_imports
from soma_bench_miner._options import (
    BUILD_CONTEXT,
    CONFINE,
    IMAGE,
    READ,
    REBUILD,
    RUNTIME,
    SIDECAR_OPTIONS,
    TIMEOUT,
    UNCONFINED,
)

__all__ = [
    "BUILD_CONTEXT",
    "CONFINE",
    "IMAGE",
    "LOG_KEY",
    "READ",
    "REBUILD",
    "RUNTIME",
    "SIDECAR_OPTIONS",
    "TIMEOUT",
    "UNBINDS_REASONING",
    "UNCONFINED",
    "CheckedSession",
    "CheckedSidecar",
    "EntryPoint",
    "Exchange",
    "MinerFault",
    "MissingImport",
    "missing_imports",
    "open_for_checking",
]
