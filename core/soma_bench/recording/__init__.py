"""Reading the proxy's record of an attempt's model calls."""

from soma_bench.recording._atif_writer import write_trajectory
from soma_bench.recording._calls import Call, read_calls
from soma_bench.recording._changes import CallChanges, Change, ChangeTracker, DiffLine, changes
from soma_bench.recording._prefixes import PrefixBreak, PrefixTracker

__all__ = [
    "Call",
    "CallChanges",
    "Change",
    "ChangeTracker",
    "DiffLine",
    "PrefixBreak",
    "PrefixTracker",
    "changes",
    "read_calls",
    "write_trajectory",
]
