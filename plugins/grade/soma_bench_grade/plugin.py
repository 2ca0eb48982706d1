"""The hooks: the commands `grade` and `validate`."""

from collections.abc import Iterable

from soma_bench import Command, Registry, Settings, hookimpl
from soma_bench_grade import _options


def _grade(registry: Registry, settings: Settings) -> int:
    from soma_bench_grade._grade import grade

    return grade(registry, settings)


def _validate(registry: Registry, settings: Settings) -> int:
    from soma_bench_grade._validate import validate

    return validate(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer `grade` and `validate`."""
    return [
        Command(
            "grade",
            "Grade patches that you already have. This runs no agent and calls no model.",
            _grade,
            _options.FOR_GRADE,
            uses=("source", "grader", "sandbox", "executor"),
            order=50,
            examples={
                "Grade a file of predictions.": (
                    "soma-bench grade --predictions predictions.jsonl --tasks my-tasks"
                )
            },
        ),
        Command(
            "validate",
            "Check that tasks are graded correctly. Each must be resolved by its own solution, "
            "and not by an empty patch. This calls no model.",
            _validate,
            _options.FOR_VALIDATE,
            uses=("source", "grader", "sandbox", "executor"),
            order=55,
            examples={"Check a folder of tasks.": "soma-bench validate --tasks my-tasks"},
        ),
    ]
