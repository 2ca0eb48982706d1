"""The record of an attempt's model calls, and what can be told from it.

`calls.jsonl` holds every call, and `trajectory.json` the same conversation in ATIF. The
tracker follows a sequence of calls, live or recorded, and says when a compressor broke the cache.
"""

from soma_bench.recording._atif_reader import TrajectoryCall, check_trajectory, trajectory_calls
from soma_bench.recording._atif_writer import write_trajectory
from soma_bench.recording._calls import Call, is_recording, read_calls
from soma_bench.recording._prefixes import PrefixBreak, PrefixTracker

__all__ = [
    "Call",
    "PrefixBreak",
    "PrefixTracker",
    "TrajectoryCall",
    "check_trajectory",
    "is_recording",
    "read_calls",
    "trajectory_calls",
    "write_trajectory",
]
