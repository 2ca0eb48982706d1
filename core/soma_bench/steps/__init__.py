"""Any conversation as what the agent did, and the output that it got back.

Tool calls of all three APIs and commands that an agent writes in plain text are read alike.
"""

from soma_bench.steps._effects import Effect, effect_of
from soma_bench.steps._kinds import kind_of
from soma_bench.steps._noise import COLOUR_CODE, content_lines, deed_of, without_noise
from soma_bench.steps._reader import Action, Output, Step, StepReader, steps_of
from soma_bench.steps._repeats import loops, re_reads
from soma_bench.steps._trail import Move, Trail

__all__ = [
    "COLOUR_CODE",
    "Action",
    "Effect",
    "Move",
    "Output",
    "Step",
    "StepReader",
    "Trail",
    "content_lines",
    "deed_of",
    "effect_of",
    "kind_of",
    "loops",
    "re_reads",
    "steps_of",
    "without_noise",
]
