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
            "Grade patches that you already have, with no agent and no model.",
            _grade,
            _options.FOR_GRADE,
            uses=("source", "grader", "sandbox", "executor"),
        ),
        Command(
            "validate",
            "Check that each task is resolved by its own solution, and is not resolved by an "
            "empty patch. It calls no model.",
            _validate,
            _options.FOR_VALIDATE,
            uses=("source", "grader", "sandbox", "executor"),
        ),
    ]
