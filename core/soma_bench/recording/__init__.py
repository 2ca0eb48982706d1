"""Reading the proxy's record of an attempt's model calls."""

from soma_bench.recording._atif_writer import write_trajectory
from soma_bench.recording._calls import Call, read_calls
from soma_bench.recording._changes import Change, changes
from soma_bench.recording._messages import as_chat, messages_of
from soma_bench.recording._prefixes import PrefixBreak, PrefixTracker, shared_prefix

__all__ = [
    "Call",
    "Change",
    "PrefixBreak",
    "PrefixTracker",
    "as_chat",
    "changes",
    "messages_of",
    "read_calls",
    "shared_prefix",
    "write_trajectory",
]
