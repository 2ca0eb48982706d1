"""Whether an agent could work with these replies: the checks of the endpoint, tools and streams."""

from __future__ import annotations

import re
from collections.abc import Iterator

from soma_bench import Settings, options
from soma_bench._builtin.doctor.allowance import MOST_PAID_CALLS
from soma_bench._builtin.doctor.finding import Finding, Status
from soma_bench._builtin.doctor.route import Route
from soma_bench._builtin.doctor.trial import Trial, Turn
from soma_bench._providers.errors import Meaning
from soma_bench._providers.requests import REPAIR_WARNINGS
from soma_bench._proxy.bookkeeper import ABANDONED
from soma_bench._proxy.outcome import ProviderFault
from soma_bench._proxy.recovery import REFUSALS
from soma_bench._run.blame import of_provider
from soma_bench.files import dumps
from soma_bench.recording import Call

_LONGEST_QUOTE = 120  # characters
_FOR_TOOLS = (
    "Choose a --model that can call tools. A server of your own may need them switched on, as "
    "with llama.cpp's --jinja or vLLM's --enable-auto-tool-choice."
)
_FOR_STREAMS = (
    "Agents read replies as streams. Let any gateway in between pass them on whole, or choose "
    "another --base-url or --provider."
)
_FOR_OUTAGES = "Try again later, or choose another --base-url or --provider."


def findings(trial: Trial, route: Route, settings: Settings) -> Iterator[Finding]:
    """A fault is given to one check. Those that it kept from being made are left out."""
    fault = None if trial.was_answered else _fault(trial, route, settings)
    found = [_endpoint(trial, route), _tools(trial, route), _streams(trial, route)]
    yield from (each for each in found if each and not (fault and each.check == fault.check))
    if fault:
        yield fault


def _fault(trial: Trial, route: Route, settings: Settings) -> Finding:
    """Why the last request got no answer."""
    outcome = trial.outcome
    fault = outcome.halted_by or outcome.last_fault
    if isinstance(fault, ProviderFault) and fault.error.meaning is not Meaning.TIMED_OUT:
        return _of_error(fault, trial, route)
    if fault and not isinstance(fault, ProviderFault):
        if fault.kind != "budget":
            return Finding("endpoint", Status.FIX, fault.message)
        if outcome.usage.calls >= MOST_PAID_CALLS:
            return _of_broken_replies(trial, route)
        detail = "The replies were far longer than the requests allowed, so the calls were stopped."
        return Finding("endpoint", Status.FIX, detail, "Choose another --base-url or --provider.")
    seconds = settings[options.CALL_TIMEOUT]
    detail = f"No complete reply came within {seconds:g} s."
    if refused := [call.error for call in trial.calls[-1:] if call.usage.failed_calls]:
        detail += f" {refused[0]}"
    remedy = "Check --base-url and the server. If it is only slow, raise --call-timeout."
    return Finding("endpoint", Status.FIX, detail, remedy)


def _of_error(fault: ProviderFault, trial: Trial, route: Route) -> Finding:
    error = fault.error
    if error.meaning is Meaning.PASSING and _is_broken(trial.calls[-1]):
        return _of_broken_replies(trial, route)
    # A model's name may hold the words that are looked for, as `llama3-groq-tool-use` does.
    reason = re.sub(rf"\b{re.escape(route.upstream.model)}\b", "", error.message)
    may_be_about_a_field = error.meaning in (*REFUSALS, Meaning.NO_MODEL)
    if may_be_about_a_field or error.may_hide_a_refusal:
        if trial.turns and trial.turns[-1].tool_calls:
            detail = f"The tool's result was refused. {error.message}"
            return Finding("tools", Status.FIX, detail, "Choose another --model or --provider.")
        if _mentions(reason, r"tools?(_choice)?|functions?"):
            return Finding("tools", Status.FIX, error.message, _FOR_TOOLS)
        if _mentions(reason, r"stream(s|ing)?"):
            return Finding("streams", Status.FIX, error.message, _FOR_STREAMS)
    if error.meaning is Meaning.OVERFLOW:
        remedy = "This prompt is shorter than an agent's. Give the model a larger context window."
        return Finding("endpoint", Status.FIX, error.message, remedy)
    # In the words that a run would use, which put the remedy after the error.
    remedy = of_provider(fault, trial.outcome).message.removeprefix(error.message)
    if error.retry_after:
        remedy += f" It asks for a wait of {error.retry_after:.0f} s."
    if error.meaning is Meaning.PASSING or not remedy:
        remedy += f" {_FOR_OUTAGES}"
    return Finding("endpoint", Status.FIX, error.message, remedy)


def _mentions(reason: str, words: str) -> bool:
    return bool(re.search(rf"\b({words})\b", reason, re.IGNORECASE))


def _is_broken(call: Call) -> bool:
    """The endpoint took the request, but its reply was of no use."""
    return call.status == 200 and call.error not in (None, ABANDONED)


def _of_broken_replies(trial: Trial, route: Route) -> Finding:
    broken = [call for call in trial.calls if _is_broken(call)] or trial.calls
    bodies = [call.response for call in trial.calls if isinstance(call.response, dict)]
    # Some servers, such as LM Studio, answer a wrong path with status 200.
    if not any(map(route.providers_api.is_whole, bodies)):
        detail = f"It answers, but not with a model's reply. {broken[-1].error}"
        remedy = "Check --model and --base-url, which usually ends in /v1."
        return Finding("endpoint", Status.FIX, detail, remedy)
    detail = f"{len(broken)} replies broke off. {broken[-1].error}"
    return Finding("streams", Status.FIX, detail, _FOR_STREAMS)


def _endpoint(trial: Trial, route: Route) -> Finding:
    if not trial.turns:
        return Finding("endpoint", Status.OK, f"It was reached on {route}.")
    outcome = trial.outcome
    notes = [f"It answers on {route}."]
    if hosts := sorted({call.host for call in outcome.calls if call.host}):
        notes.append(f"The host is {' and '.join(hosts)}.")
    if refused := outcome.usage.failed_calls:
        notes.append(f"{refused} call(s) failed and were tried again, as in a run.")
    if outcome.repairs:
        notes.append(f"It needs: {'; '.join(sorted(each.value for each in outcome.repairs))}.")
    warnings = [text for repair, text in REPAIR_WARNINGS.items() if repair in outcome.repairs]
    if route.translation:
        warnings += route.translation.warnings
    if not warnings:
        return Finding("endpoint", Status.OK, " ".join(notes))
    remedy = "To avoid that, choose a --backend that speaks the model's own API."
    return Finding("endpoint", Status.WARN, " ".join([*notes, *warnings]), remedy)


def _tools(trial: Trial, route: Route) -> Finding | None:
    if not trial.turns:
        return None
    if any(turn.called_the_tool for turn in trial.turns[:-1]):
        if trial.turns[0].called_the_tool:
            return Finding("tools", Status.OK, "The model called a tool, and took its result.")
        detail = "The model called a tool only when it was asked twice. An agent asks once."
        return Finding("tools", Status.WARN, detail, _remedy_for(trial.turns[0], route))
    if not trial.was_answered:
        return None
    last = trial.turns[-1]
    remedy = _remedy_for(last, route)
    if last.was_cut_by_cap:
        detail = "The model used up this check's limit on output before it called the tool."
        return Finding("tools", Status.UNKNOWN, detail, remedy)
    if last.tool_calls:
        call = dumps(last.tool_calls[0]).decode()[:_LONGEST_QUOTE]
        return Finding("tools", Status.FIX, f"No agent could run the model's call: {call}", remedy)
    if not last.text.strip():
        return Finding("tools", Status.FIX, "The model's reply was empty.", remedy)
    detail = f"The model answered in text, and called no tool: {last.text[:_LONGEST_QUOTE]!r}"
    return Finding("tools", Status.FIX, detail, remedy)


def _remedy_for(turn: Turn, route: Route) -> str:
    if not turn.was_cut_by_cap:
        return _FOR_TOOLS
    more = f"""--extra-body '{{"{route.providers_api.output_cap_fields[-1]}": 16000}}'"""
    return f"It may have spent that on reasoning. Check again with --effort low, or with {more}."


def _streams(trial: Trial, route: Route) -> Finding | None:
    if not trial.turns:
        return None
    if not all(turn.was_streamed for turn in trial.turns):
        detail = "The endpoint was asked for a stream, and sent its reply in one piece."
        return Finding("streams", Status.FIX, detail, _FOR_STREAMS)
    if broken := [call for call in trial.calls if _is_broken(call)]:
        detail = f"{len(broken)} stream(s) broke off and were asked for again. {broken[-1].error}"
        remedy = "If that is common, a run pays for many such replies. Try another --provider."
        return Finding("streams", Status.WARN, detail, remedy)
    if route.translation:
        return Finding("streams", Status.OK, "Each reply was complete, and was sent as a stream.")
    return Finding("streams", Status.OK, "Each reply came as a stream, and ended properly.")
