"""The compression sidecar and the reference miners of SOMA Bench.

Other plugins may use its options, and the means to examine a miner more closely than a run does.
Another compressor may find its programs' code, and confine them, as this one does.
"""

from typing import TYPE_CHECKING

from soma_bench_miner._checking import (
    COMPRESSOR_NAME,
    CheckedSession,
    CheckedSidecar,
    open_for_checking,
)
from soma_bench_miner._exchange import LOG_KEY, UNBINDS_REASONING, EntryPoint, Exchange
from soma_bench_miner._faults import MinerFault
from soma_bench_miner._imports import MissingImport, missing_imports
from soma_bench_miner._options import (
    BUILD_CONTEXT,
    CONFINE,
    FORK,
    IMAGE,
    READ,
    REBUILD,
    RUNTIME,
    SIDECAR_OPTIONS,
    TIMEOUT,
    UNCONFINED,
)

if TYPE_CHECKING:
    from soma_bench_miner._confining import (
        ImportSearch,
        Interpreter,
        Readable,
        code_sha256,
        confined,
        data_paths,
        granted_paths,
        inherited_variables,
        is_available,
        private_paths,
        readable,
        users_cache,
    )
else:

    def __getattr__(name):
        """These are slow to load, and this module is imported at every start."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from soma_bench_miner import _confining

        return getattr(_confining, name)


__all__ = [
    "BUILD_CONTEXT",
    "COMPRESSOR_NAME",
    "CONFINE",
    "FORK",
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
    "ImportSearch",
    "Interpreter",
    "MinerFault",
    "MissingImport",
    "Readable",
    "code_sha256",
    "confined",
    "data_paths",
    "granted_paths",
    "inherited_variables",
    "is_available",
    "missing_imports",
    "open_for_checking",
    "private_paths",
    "readable",
    "users_cache",
]
