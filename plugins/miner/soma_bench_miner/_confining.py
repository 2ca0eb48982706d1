"""For other compressors: finding a program's code, and confining the program to it."""

from soma_bench_miner._sidecar.confinement import confined, is_available
from soma_bench_miner._sidecar.dependencies import ImportSearch, code_sha256, granted_paths
from soma_bench_miner._sidecar.interpreter import Interpreter, inherited_variables
from soma_bench_miner._sidecar.readable import Readable, data_paths, private_paths, readable
from soma_bench_miner._sidecar.vocabulary import users_cache

__all__ = [
    "ImportSearch",
    "Interpreter",
    "Readable",
    "code_sha256",
    "confined",
    "data_paths",
    "granted_paths",
    "inherited_variables",
    "is_available",
    "private_paths",
    "readable",
    "users_cache",
]
