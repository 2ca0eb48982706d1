"""Where a recorded agent relied on earlier output, and whether a miner had removed that output.

A use is one action whose text holds evidence that came from an earlier output:

- lines that an edit quotes, copies, or addresses by their numbers;
- a path or a symbol, when the agent first names it.

What the system prompt or the user wrote makes no use, nor what the agent wrote before an output
showed it, nor do keywords and common words. Uses are found in the recording alone, so every miner
has the same ones. A use is cut if any of its evidence is nowhere in what the miner sent at that
call, or only in a copy that the agent made of an output's line.
"""

from soma_bench.uses._aliases import Aliases
from soma_bench.uses._edits import strings_in
from soma_bench.uses._finder import AgentCall, UseFinder
from soma_bench.uses._matching import Clue, readable
from soma_bench.uses._use import Use, as_cut, missing_evidence
from soma_bench.uses._words import is_name, is_symbol, is_telling, is_uncommon

__all__ = [
    "AgentCall",
    "Aliases",
    "Clue",
    "Use",
    "UseFinder",
    "as_cut",
    "is_name",
    "is_symbol",
    "is_telling",
    "is_uncommon",
    "missing_evidence",
    "readable",
    "strings_in",
]
