"""Which of a plan's tasks cannot be run or graded, and why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from soma_bench import options, terminal
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import ChecksServices, runs_services
from soma_bench._model.protocols import SandboxProvider
from soma_bench._model.services import ROOT
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import GOLD_ARM, Attempt, Task
from soma_bench._registry import Registry
from soma_bench._run.networks import refusal_over_network
from soma_bench.files import Problems


def refusals(registry: Registry, settings: Settings, attempts: Sequence[Attempt]) -> dict[str, str]:
    """The first cause for each such task, by its `benchmark_id`."""
    provider = registry.sandboxes.chosen(settings)
    by_agents = [each for each in attempts if each.patch is None]
    with_agents = {each.task.benchmark_id for each in by_agents}
    with_gold = {
        each.task.benchmark_id for each in by_agents if each.arm.backend == GOLD_ARM.backend
    }
    found = {}
    for name, task in {each.task.benchmark_id: each.task for each in attempts}.items():
        cause = None
        if name in with_agents:
            cause = task.refusal or refusal_over_network(task, settings, provider)
        if cause is None and name in with_gold and not task.has_solution:
            cause = "it has no gold patch or solution script to apply."
        if cause is None and settings[options.GRADE]:
            cause = _by_grader(registry, settings, task)
        if cause := cause or _by_provider(provider, task):
            found[name] = cause
    return found


def refuse(causes: Mapping[str, str], *, others_can_run: bool) -> None:
    """Raise for them all. Those with one cause are named together, as that is often every one."""
    problems = Problems()
    for cause, names in by_cause(causes).items():
        problems.add(terminal.some(names, most=5 if others_can_run else 1), cause)
    if problems and others_can_run:
        remedy = f"{options.SKIP_UNSUPPORTED.flag} runs the other tasks."
        raise UsageError(problems.listing(), remedy=remedy)
    problems.raise_if_any()


def by_cause(causes: Mapping[str, str]) -> dict[str, list[str]]:
    """The names that have each cause."""
    names: dict[str, list[str]] = {}
    for name, cause in causes.items():
        names.setdefault(cause, []).append(name)
    return names


def _by_grader(registry: Registry, settings: Settings, task: Task) -> str | None:
    grader = registry.graders[task.grading.grader]
    try:
        grader.check(task, settings)
    except UsageError as error:
        return task.refusal or str(error)
    return None


def _by_provider(provider: SandboxProvider, task: Task) -> str | None:
    needs = ["the tests' user"] if task.grading.user not in (None, ROOT) else []
    for environment in (task.environment, task.grading.environment):
        if not (environment and environment.service):
            continue
        needs += environment.service.engine_settings
        if isinstance(provider, ChecksServices):
            try:
                provider.check_service(environment)
            except UsageError as error:
                return str(error)
    if needs and not runs_services(provider):
        return (
            f"it sets {', '.join(dict.fromkeys(needs))}, which the {provider.name} sandbox cannot "
            "apply. Choose another --sandbox."
        )
    return None
