"""Whose fault an attempt's ending is. Pure functions of what the proxy and the backend saw."""

from __future__ import annotations

from http import HTTPStatus

from attrs import evolve, frozen

from soma_bench import options
from soma_bench._model.findings import Failure
from soma_bench._model.work import Ending
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy import limits
from soma_bench._proxy.outcome import OUTAGES, CutReply, Held, Outcome, ProviderFault

_TIME_TO_FIRST_CALL = 60.0  # a working agent needs far less
_AGENTS_PATIENCE = 5.0  # seconds; none gives up on a model sooner
_REMEDIES = {
    Meaning.BAD_KEY: "Check the API key.",
    Meaning.NO_CREDIT: "Add credit to the account.",
}
_FOR_A_FULL_WINDOW = (
    "An agent that can summarise does so sooner with a lower --context-window. Otherwise choose a "
    "--model with a larger window."
)
_FOR_A_LARGE_REQUEST = "Raise that limit at the server or gateway, or lower --context-window."


@frozen(kw_only=True)
class Timeout:
    """The agent was stopped at its time limit."""

    after: float
    limit: float
    set_by: str
    expected_calls: bool
    """The agent cannot work without a model."""
    at_deadline: bool = False
    """The run's deadline came before the agent had used its own time."""


def blame(
    outcome: Outcome, ending: Ending, timeout: Timeout | None, *, must_have_called: bool = False
) -> Failure | None:
    """An agent cannot tell why its model went silent, so the proxy's view comes first.

    `must_have_called` says that it needs a model and ended by itself.
    """
    own = _with_refusals(ending.failure, outcome)
    if isinstance(outcome.halted_by, ProviderFault):
        return of_provider(outcome.halted_by, outcome)
    if outcome.halted_by:
        return outcome.halted_by
    fault = outcome.last_fault and of_provider(outcome.last_fault, outcome)
    if own and own.kind in ("miner", "infrastructure"):
        return own
    if hang := _of_hang(outcome.held_by_forwarder, own, timeout):
        return hang
    if fault and fault.kind != "agent":
        return fault
    if timeout:
        return _of_timeout(timeout, outcome)
    if own and own.kind != "agent":
        return own
    if must_have_called and not _has_called(outcome) and not ending.bypassed_proxy:
        if outcome.turned_away:  # it did call
            return Failure("infrastructure", "run", own.message if own else _refusals(outcome))
        return ending.if_no_call or _of_no_call(own)
    if own and outcome.last_call_abandoned:
        message = f"The provider never finished its last reply. {own.message}"
        return Failure("infrastructure", "run", message, retryable=True)
    if fault:
        return fault
    return _of_our_cap(outcome.cut_reply, ending) or own


def _with_refusals(own: Failure | None, outcome: Outcome) -> Failure | None:
    """An agent that the proxy has turned away may report nothing but its exit code."""
    if own is None or not outcome.turned_away:
        return own
    return evolve(own, message=f"{_refusals(outcome)}\n{own.message}")


def _refusals(outcome: Outcome) -> str:
    return "\n".join(map(limits.explained, outcome.turned_away))


def _has_called(outcome: Outcome) -> bool:
    return bool(outcome.replies or outcome.usage.calls or outcome.usage.failed_calls)


def _of_no_call(own: Failure | None) -> Failure:
    """Such an attempt says nothing about the agent or its compressor."""
    said = own.message if own else "Its output is in the attempt's folder."
    return Failure("infrastructure", "run", f"The agent ended without calling the model. {said}")


def of_provider(fault: ProviderFault, outcome: Outcome) -> Failure:
    """Nothing here asks about the arm, so one error has one outcome in all of them."""
    error = fault.error
    if fault.caused_by_miner:
        message = f"{error.message}\nIt accepted the same request without the miner's change."
        return Failure("miner", "run", f"The miner changed the request. {message}")
    remedies = _REMEDIES | {Meaning.NO_MODEL: _remedy_for_no_model(fault)}
    if remedy := remedies.get(error.meaning):
        return Failure("infrastructure", "run", f"{error.message}\n{remedy}", fatal=True)
    if error.meaning in OUTAGES:
        return _of_outage(fault, outcome)
    if error.meaning is Meaning.OVERFLOW:
        return _of_overflow(error, outcome)
    if outcome.replies and error.meaning is not Meaning.UNUSABLE:
        return Failure("agent", "run", error.message, by_provider=True)
    # The agent has done nothing yet that could be refused.
    remedy = error.remedy
    if not remedy and not outcome.replies:
        remedy = remedies[Meaning.NO_MODEL]
    message = f"{error.message}\n{remedy}".strip()
    return Failure("infrastructure", "run", message, by_provider=True)


def _of_overflow(error: ProviderError, outcome: Outcome) -> Failure:
    """Before its first reply, an agent has done nothing that could have made its prompt long."""
    limit, remedy = "the model's context window", _FOR_A_FULL_WINDOW
    if error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        limit, remedy = "the endpoint's limit on its size", _FOR_A_LARGE_REQUEST
    elif not outcome.replies:
        remedy = "Give the model a larger window, or choose another --model."
    message = f"{error.message}\nThe request is over {limit}. {remedy}"
    return Failure("agent" if outcome.replies else "infrastructure", "run", message)


def _remedy_for_no_model(fault: ProviderFault) -> str:
    """An endpoint that lacks the agent's API answers much like one that lacks the model."""
    remedy = "Check --model and --base-url."
    if fault.pinned_host:
        remedy = "Check --model, --provider and --base-url."
    if fault.route:
        remedy += f" For this agent, the endpoint must serve the API at {fault.route}."
    return remedy


def _of_outage(fault: ProviderFault, outcome: Outcome) -> Failure:
    lines = [fault.error.message]
    if fault.lasted_retries:
        lines.append(f"It lasted through {fault.lasted_retries} more tries (--provider-retries).")
    if fault.lasted_retries and fault.pinned_host:
        lines.append(f"The run is pinned to {fault.pinned_host}; `--provider any` frees it.")
    # After some replies it may be this one request that the provider cannot take. The first call
    # of the next try then tells.
    is_down = fault.lasted_retries > 0 and not outcome.replies
    return Failure(
        "infrastructure",
        "run",
        "\n".join([*lines, fault.error.remedy]).strip(),
        retryable=not is_down,
        retry_after=fault.error.retry_after,
        fatal=is_down,
        by_provider=True,
    )


def _of_hang(held: Held | None, own: Failure | None, timeout: Timeout | None) -> Failure | None:
    """The agent ran out of time, or gave up, while it waited for a forwarder."""
    if held is None or not (own or timeout):
        return None
    if held.seconds <= (timeout.limit / 2 if timeout else _AGENTS_PATIENCE):
        return None
    message = (
        f"The forwarding proxy had not answered after {held.seconds:.0f} s, not counting waits "
        "for the model."
    )
    return Failure("miner", "run", f"{message}\n{held.log}".strip())


def _of_timeout(timeout: Timeout, outcome: Outcome) -> Failure:
    if timeout.at_deadline:
        message = (
            f"The run's deadline stopped the agent after {timeout.after:.1f} of its "
            f"{timeout.limit:g} s. Setting up and waiting for the provider took the rest."
        )
        return Failure("infrastructure", "run", message)
    if outcome.longest_abandoned > timeout.limit / 2:
        message = "One reply that never ended took most of the attempt's time."
        return Failure("infrastructure", "run", message, retryable=True)
    if timeout.expected_calls and not outcome.requests and timeout.limit >= _TIME_TO_FIRST_CALL:
        message = "The agent made no model call in its time. Is the machine overloaded?"
        return Failure("infrastructure", "run", message, retryable=True)
    message = f"Stopped after {timeout.after:.1f} s; {timeout.set_by} is {timeout.limit:g} s."
    return Failure("budget", "run", message, options.TIMEOUT.name)


def _of_our_cap(cut: CutReply | None, ending: Ending) -> Failure | None:
    if cut is None or cut.cap is None:
        return None
    flag = options.EXTRA_BODY.flag if cut.cap_was_replaced else ending.output_cap_flag
    if flag is None:
        return None
    message = (
        f"The last reply ended on `length`, at the cap of {cut.cap:,} output tokens that SOMA "
        f"Bench set. If that happens again, raise it with {flag}."
    )
    return Failure("infrastructure", "run", message)
