"""`soma-bench run`."""

import soma_bench
from soma_bench import Command, Registry, Settings, options


def _run(registry: Registry, settings: Settings) -> int:
    return soma_bench.run_plan(registry, soma_bench.Plan.of(registry, settings))


COMMAND = Command(
    "run",
    "Run an agent on tasks, with or without miners, and grade its work. If a run is "
    "stopped, the same command resumes it.",
    _run,
    (*options.ALL, options.DRY_RUN, options.ESTIMATE_FROM, options.JSON),
    uses=(
        "source",
        "backend",
        "compressor",
        "grader",
        "sandbox",
        "executor",
        "stop rule",
        "reporter",
    ),
    group="Main commands",
    order=30,
    examples={
        "Try your tasks with an agent that does nothing. This calls no model.": (
            "soma-bench run --backend noop --tasks my-tasks"
        )
    },
)
