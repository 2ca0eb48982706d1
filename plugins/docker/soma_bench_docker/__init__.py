"""Docker sandboxes for SOMA Bench."""

from soma_bench_docker._options import KEEP_CONTAINERS

__all__ = ["KEEP_CONTAINERS"]
