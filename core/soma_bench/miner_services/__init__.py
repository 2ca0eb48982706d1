"""What a miner's services share, in a run, a check and a replay: their limits and their records.

`Rounds` is the `MinerServices` of one request. For each service it is handed the function that
gets the answers, which may be a client's, a script or a recording. `jev` and `miner_model` have
each service's own rules and client.
"""

from soma_bench.miner_services._offers import lacking, require_offered
from soma_bench.miner_services._records import (
    Asked,
    Tally,
    append_asked,
    read_asked,
)
from soma_bench.miner_services._rounds import GRACE_SECONDS, Rounds, Send, not_offered
from soma_bench.miner_services._rules import RULES

__all__ = [
    "GRACE_SECONDS",
    "RULES",
    "Asked",
    "Rounds",
    "Send",
    "Tally",
    "append_asked",
    "lacking",
    "not_offered",
    "read_asked",
    "require_offered",
]
