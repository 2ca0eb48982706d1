"""The checks of `--call`."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from soma_bench import Backend, Option, Registry, Settings, options, terminal
from soma_bench._builtin.clean import idle_context
from soma_bench._builtin.doctor import figures, replies
from soma_bench._builtin.doctor.allowance import Allowance, output_cap
from soma_bench._builtin.doctor.finding import Finding, Status
from soma_bench._builtin.doctor.prompts import Conversation
from soma_bench._builtin.doctor.route import Route
from soma_bench._builtin.doctor.trial import make_calls
from soma_bench._model.usage import Usage
from soma_bench.redaction import Redactor

_CHECKS = ("endpoint", "tools", "streams", "usage", "caching", "prices")
# A run sits out an outage of minutes, but somebody is waiting for this command.
_UNLESS_GIVEN: dict[Option[Any], int] = {
    options.CALL_TIMEOUT: 60,
    options.PROVIDER_RETRIES: 3,
    options.RETRY_DELAY: 1,
}


def check_endpoint(
    registry: Registry, settings: Settings, backend: Backend | None, *, has_model: bool
) -> list[Finding]:
    """Say what the calls may cost, and make them. The last finding is what they did cost."""
    if not has_model:
        return [*_with_the_untried([]), figures.spent(Usage())]
    route = Route.of(registry, settings, backend)
    conversation = Conversation(route.api, route.upstream.model, output_cap(route))
    allowance = Allowance.of(route, conversation.request())
    limits = {each: value for each, value in _UNLESS_GIVEN.items() if not settings.origin(each)}
    # This one matters only if the endpoint ignores the limit on output.
    settings = settings.override({**limits, options.MAX_TOKENS: allowance.all_tokens})
    redactor = Redactor.of(registry, settings)

    def say(text: str) -> None:
        terminal.say(redactor.text(text))

    say(f"Calling {route.upstream.model} on {route}.\n{allowance.sentence(route.pricing)}")
    context = evolve(idle_context(registry, settings, "doctor"), notify=say)
    trial = make_calls(context, route, conversation)
    found = [*replies.findings(trial, route, settings), *figures.findings(trial, route)]
    return [*_with_the_untried(found), figures.spent(trial.outcome.usage)]


def _with_the_untried(found: list[Finding]) -> list[Finding]:
    by_check = {each.check: each for each in found}
    why = "See the fault above."
    return [by_check.get(name) or Finding(name, Status.NOT_TRIED, why) for name in _CHECKS]
