"""Any conversation as what the agent did, and the output that it got back.

Tool calls of all three APIs and commands that an agent writes in plain text are read alike.
"""

from soma_bench.steps._kinds import kind_of
from soma_bench.steps._reader import Action, Output, Step, StepReader, steps_of

__all__ = ["Action", "Output", "Step", "StepReader", "kind_of", "steps_of"]
