"""Capturing an agent's work as a patch, applying a patch, and cutting one into its files."""

from soma_bench.patches._apply import Applied, apply
from soma_bench.patches._capture import Snapshot, capture, move_snapshot, snapshot
from soma_bench.patches._diff import FileChange, split

__all__ = [
    "Applied",
    "FileChange",
    "Snapshot",
    "apply",
    "capture",
    "move_snapshot",
    "snapshot",
    "split",
]
