"""Docker sandboxes for SOMA Bench."""

from soma_bench_docker._options import PROJECT

__all__ = ["PROJECT"]
