"""Where a recorded agent relied on earlier output, and whether a miner had removed that output.

A use is one action whose text holds evidence that only an earlier output had shown:

- lines that an edit quotes, copies, or addresses by their numbers;
- a path or a symbol.

What the system prompt, the user or the agent itself had written before makes no use, and neither do
keywords, common words and short lines. Uses are found in the recording alone, so every miner has
the same ones. A use is cut if any of its evidence is nowhere in what the miner sent at that call.
"""

from soma_bench_lab._uses.finder import UseFinder
from soma_bench_lab._uses.use import Use, as_cut, missing_evidence

__all__ = ["Use", "UseFinder", "as_cut", "missing_evidence"]
