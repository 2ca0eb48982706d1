"""Registers `soma-bench compare`, with the backend and the grader that its runs use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from attrs import evolve

from soma_bench import (
    Agent,
    Backend,
    Command,
    Context,
    Evaluation,
    Grader,
    Kind,
    Registry,
    Sandboxes,
    Settings,
    Submission,
    Task,
    hookimpl,
    is_local,
)
from soma_bench_command import COMMAND, MOUNT
from soma_bench_manifests import _grading, _options, _target_agent


class TargetBackend:
    """The command backend's agent, under the name and description that manifests' runs store."""

    name = _target_agent.BACKEND
    summary = "A command target of a comparison manifest. Only `soma-bench compare` uses it."
    options = (COMMAND, MOUNT, _options.REVISION)
    needs_model = False

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        return _target_agent.describe(settings)

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        on_host = is_local(context.registry.sandboxes.chosen(context.settings))
        return nullcontext(_target_agent.agent_of(context.settings, on_host=on_host))


class ManifestGrader:
    """Adds a manifest's rules to the `script` grader's."""

    name = _grading.GRADER
    summary = "A comparison manifest's checks, protected paths and expected text."
    options = ()
    place: Literal["agent"] = "agent"

    def check(self, task: Task, settings: Settings) -> None:
        """`soma-bench compare` has checked every task before it makes a plan."""

    def grade(self, submission: Submission) -> Evaluation:
        return _grading.grade(submission)


def _compare(registry: Registry, settings: Settings) -> int:
    from soma_bench_manifests._command import compare_command

    return compare_command(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer the command, also as superqode spells it."""
    summary = (
        "Compare the agents that a manifest file lists. The file calls them targets, and also "
        "lists the tasks."
    )
    uses: list[Kind] = ["source", "backend", "compressor", "grader", "sandbox", "executor"]
    compare = Command("compare", summary, _compare, _options.FOR_COMPARE, uses=uses, order=60)
    alias = evolve(
        compare,
        name="benchmark compare",
        summary="Another name for `compare`.",
        group="Classic commands",
        order=250,
    )
    return [compare, alias]


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer the backend of command targets."""
    return [TargetBackend()]


@hookimpl
def soma_bench_graders() -> Iterable[Grader]:
    """Offer the grader of a manifest's tasks."""
    return [ManifestGrader()]
