"""Who gets a network: nobody unasked, and no task that declares one is denied it unasked."""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench import options, terminal
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import MayNeedNetwork, always_has_network
from soma_bench._model.protocols import Grader, SandboxProvider
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Attempt, Task

USUAL_NETWORK = "bridge"
_YES, _NO = "--agent-network", "--no-agent-network"


def agents_network(task: Task, settings: Settings) -> str | None:
    """The network that the agent's sandbox joins."""
    is_given = settings[options.AGENT_NETWORK] and task.network.agent is not False
    return USUAL_NETWORK if is_given else None


def grading_network(task: Task, settings: Settings, grader: Grader) -> str | None:
    """The network that the task's tests get at first."""
    if settings.origin(options.GRADE_NETWORK):
        chosen = settings[options.GRADE_NETWORK]
        return None if chosen == "none" else chosen
    if isinstance(grader, MayNeedNetwork) and grader.needs_network(task):
        return USUAL_NETWORK
    follows_the_agent = grader.place == "agent" and task.network.tests is not False
    if follows_the_agent and settings[options.AGENT_NETWORK]:
        return USUAL_NETWORK
    return None


def refusal_over_network(task: Task, settings: Settings, provider: SandboxProvider) -> str | None:
    """Why the network that the task would get is not the one that it allows."""
    if settings[options.AGENT_NETWORK]:
        if hosts := task.network.only_hosts:
            return (
                f"it allows only the hosts {terminal.some(hosts)}, and {_YES} would open all. "
                f"{_NO} runs it with none."
            )
    elif task.network.agent is False and always_has_network(provider):
        return (
            f"it forbids a network, and the {provider.name} sandbox always has one. "
            f"{_YES} accepts that."
        )
    return None


def check_network_choice(
    attempts: Sequence[Attempt], settings: Settings, provider: SandboxProvider
) -> None:
    """Stop until the user has chosen for the tasks that declare a network."""
    if settings[options.AGENT_NETWORK] is not None:
        if not settings[options.AGENT_NETWORK] and always_has_network(provider):
            raise UsageError(
                f"The {provider.name} sandbox always has a network, so it cannot obey {_NO}. "
                "Choose another --sandbox."
            )
        return
    tests_are_open = settings[options.GRADE] and not settings.origin(options.GRADE_NETWORK)
    names = dict.fromkeys(
        each.task.benchmark_id
        for each in attempts
        if (each.patch is None and each.task.network.agent)
        or (tests_are_open and each.task.network.tests)
    )
    if names:
        raise UsageError(
            f"{len(names)} task(s) declare that they need a network: {terminal.some(list(names))}.",
            remedy=f"Add {_YES} to give them the internet, or {_NO} to run them without it.",
        )
