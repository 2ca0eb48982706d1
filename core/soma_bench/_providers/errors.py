"""What a provider's error means.

Status and code decide first. Wording is used only where providers give no code, and never if the
request holds the same words, since an error may quote the request.
"""

from __future__ import annotations

import contextlib
import enum
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime

from attrs import field, frozen

from soma_bench._providers.hosts import Provider
from soma_bench._wires.api import Api, Body, dig
from soma_bench.files import dumps, loads


class Meaning(enum.Enum):
    """What an error says about trying again, and about whose fault it is."""

    PASSING = enum.auto()
    """A rate limit, an overload or a broken connection."""
    UNREACHABLE = enum.auto()
    """No model's endpoint answered at that address."""
    TIMED_OUT = enum.auto()
    ROUTERS_REFUSAL = enum.auto()
    """A refusal that a router gives both for a bad request and for a host's passing trouble."""
    REFUSAL = enum.auto()
    """The provider will not take this request."""
    OVERFLOW = enum.auto()
    """The prompt is too long."""
    BAD_KEY = enum.auto()
    NO_CREDIT = enum.auto()
    NO_MODEL = enum.auto()
    UNUSABLE = enum.auto()
    """Anything else that neither waiting nor another request would mend."""


@frozen
class ProviderError:
    """Why one call failed."""

    meaning: Meaning
    message: str
    """For the user, with the provider's own reason."""
    status: int | None = None
    retry_after: float | None = None
    remedy: str = ""
    """What to try if it lasts."""
    text: str = field(default="", repr=False)
    """All that the provider said."""

    @property
    def may_hide_a_refusal(self) -> bool:
        """llama.cpp answers 500 to messages that the model's template does not take."""
        return self.status == 500 and self.meaning is Meaning.PASSING


_CODES = {
    Meaning.OVERFLOW: {
        "context_length_exceeded",  # OpenAI, Azure, Groq, Cerebras, OpenRouter
        "context_window_exceeded",
        "exceed_context_size_error",  # llama.cpp
        "invalid_request_prompt_too_long",  # Mistral
        "request_too_large",  # Anthropic
        "string_above_max_length",
        "1261",  # Z.ai
    },
    Meaning.NO_CREDIT: {
        "budget_exceeded",  # LiteLLM
        "billing_error",  # Anthropic
        "enforced_spend_limit_reached",
        "credit_balance_exhausted",  # OpenAI
        "organization_usage_limit_exceeded",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "api_key_spend_limit_exceeded",
        "exceeded_current_quota_error",  # Moonshot
        "arrearage",  # Alibaba
        "allocationquota.freetieronly",
        "blocked_api_access",  # Groq
        "1113",  # Z.ai
        "1008",  # MiniMax
    },
    Meaning.BAD_KEY: {"invalid_api_key", "api_key_invalid", "authentication_error", "1004"},
    Meaning.NO_MODEL: {"model_not_found", "deploymentnotfound", "invalid_model"},
    Meaning.REFUSAL: {
        "content_filter",  # Azure
        "content_policy_violation",  # OpenRouter
        "refusal",
        "invalid_prompt",  # OpenAI
        "data_inspection_failed",  # Alibaba
        "1026",  # MiniMax
        "1027",
    },
    Meaning.PASSING: {
        "rate_limit_exceeded",  # Groq sends it with 413
        "rate_limit_error",
        "overloaded_error",
        "provider_overloaded",
        "provider_unavailable",
        "openrouter_in_flight_budget",  # a 402 for too many calls at once
    },
}

_WORDING = {
    Meaning.OVERFLOW: (
        r"context[ _-]?(length|window|size|limit)",
        r"max(imum)? (context|prompt|input|model|sequence|allowed (input|number of tokens))",
        r"(prompt|input|request|conversation|messages?) (is |are |was )?too (long|large)",
        r"too many (input|prompt) tokens",
        r"(input|prompt) tokens?( count)?.{0,20} exceeds?",  # OpenAI, Gemini
        r"(exceed(s|ed)?|over) (the )?(model('s)? )?(max(imum)? )?(token limit|length|tokens)",
        r"range of input length",  # Alibaba
        r"reduce the length of",  # Groq, Cerebras
        r"`inputs`.{0,40} must (be <=|have less than)",  # TGI
        r"max_model_len|\bn_ctx\b|max_tokens must be at least 1",  # vLLM, llama.cpp
    ),
    Meaning.NO_CREDIT: (
        r"credit balance is too low|reached your specified .{0,20}usage limits",  # Anthropic
        r"insufficient (balance|credits?|funds)",
        r"(key|budget) limit exceeded|budget .{0,40}exceeded",  # OpenRouter, LiteLLM
        r"used all available credits|have any credits",  # xAI
    ),
    Meaning.BAD_KEY: (r"API key not valid|(incorrect|invalid) API key",),  # Gemini, xAI
    Meaning.NO_MODEL: (r"not a valid model|invalid model|model not exist|unknown model",),
    Meaning.ROUTERS_REFUSAL: (r"provider returned error|no models provided|no endpoints found",),
}

_FAULTY_FINISH_REASONS = {
    "error",  # OpenRouter, Mistral, vLLM
    "abort",  # vLLM
    "aborted",  # DeepSeek
    "insufficient_system_resource",
    "network_error",  # Z.ai
}

# HTTP statuses.
_REFUSING = (400, 413, 422)
_PASSING = (408, 409, 423, 424, 425, 429, 498, 499)
_CODE_FIELDS = ("code", "type", "status", "reason", "error_type", "error_code", "limit_source")
_LONGEST_WAIT = 600.0  # seconds
_LONGEST_REASON = 600  # characters, as is the next
_LONGEST_SEARCHED = 2000


@frozen(kw_only=True)
class Circumstances:
    """What an error is judged by, beside what it says."""

    provider: Provider
    request: bytes = field(repr=False)
    has_answered: bool
    """An earlier call was accepted, so the key, the route and the model exist."""


def of_status(
    status: int, body: object, headers: Mapping[str, str], circumstances: Circumstances
) -> ProviderError:
    """The error behind a status that is not a success."""
    return _judge(status, f"HTTP {status}", body, _retry_after(headers), circumstances)


def inside_reply(error: object, circumstances: Circumstances) -> ProviderError:
    """The error that came in a reply with a good status."""
    code = dig(error, "code")
    if isinstance(code, int) and 400 <= code < 600:
        status = code
    elif dig(error, "type") == "invalid_request_error":
        status = 400
    else:
        status = None
    return _judge(status, "an error inside HTTP 200", error, None, circumstances)


def shown_error(api: Api, reply: Body) -> object:
    """The error in a reply with a good status, in a form that an agent would notice too."""
    if reply.get("object") == "error":  # vLLM's and Mistral's flat form
        return reply
    return api.error(reply)


def hidden_error(api: Api, reply: Body) -> object:
    """The error in a reply that an agent would take for a good one."""
    if code := dig(reply, "base_resp", "status_code"):  # MiniMax
        return {"code": code, "message": dig(reply, "base_resp", "status_msg")}
    if (reason := api.finish_reason(reply)) in _FAULTY_FINISH_REASONS:
        return f"finish_reason is {reason!r}"
    return None


def status_for_agent(status: int | None, error: ProviderError) -> int | None:
    """OpenRouter asks for a pause with a 402, which no SDK would try again."""
    if status == 402 and error.meaning is Meaning.PASSING:
        return 429
    return status


def _judge(
    status: int | None,
    label: str,
    body: object,
    retry_after: float | None,
    circumstances: Circumstances,
) -> ProviderError:
    codes = set(_codes(body))
    meaning = (
        _by_code(codes, circumstances)
        or _by_status(status, retry_after, circumstances)
        or _by_wording(status, body, circumstances)
        or _otherwise(status, body)
    )
    remedy = ""
    if "insufficient_quota" in codes:
        remedy = "If this is not a rate limit, add credit."
    elif status == 403 and meaning is Meaning.UNUSABLE:  # some servers answer a wrong key so
        remedy = "Check the API key, and that it may use this model from this machine."
    return ProviderError(
        meaning,
        f"The provider answered {label}: {_reason(body)[:_LONGEST_REASON]}",
        status=status,
        retry_after=retry_after,
        remedy=remedy,
        text=body if isinstance(body, str) else dumps(body).decode(),
    )


def _by_code(codes: set[str], circumstances: Circumstances) -> Meaning | None:
    for meaning, known in _CODES.items():
        if codes & known:
            if meaning is Meaning.NO_MODEL and circumstances.has_answered:
                return Meaning.PASSING  # the model exists, so one of its hosts is away
            return meaning
    if "insufficient_quota" in codes:
        if circumstances.provider.quota_means_credit:
            return Meaning.NO_CREDIT
        return Meaning.PASSING
    return None


def _by_status(
    status: int | None, retry_after: float | None, circumstances: Circumstances
) -> Meaning | None:
    match status:
        case 401:
            return Meaning.BAD_KEY
        case 402 if retry_after is None:
            return Meaning.NO_CREDIT
        case 404 | 405 | 501 if not circumstances.has_answered:
            return Meaning.NO_MODEL
        case 413:
            return Meaning.OVERFLOW
    if status in (402, 404, *_PASSING):
        return Meaning.PASSING
    return None


def _by_wording(status: int | None, body: object, circumstances: Circumstances) -> Meaning | None:
    possible = [Meaning.OVERFLOW, Meaning.NO_CREDIT]
    if not circumstances.has_answered:
        possible += [Meaning.BAD_KEY, Meaning.NO_MODEL]
    if status in _REFUSING:
        possible.append(Meaning.ROUTERS_REFUSAL)
    for meaning in possible:
        if meaning is Meaning.OVERFLOW:
            reason = _reason(body)
            # Agents' own prompts speak of a context window, so the words beside it count too.
            patterns = [rf"(\w{{1,20}} )?(?:{each})( \w{{1,20}})?" for each in _WORDING[meaning]]
        else:
            # A router's host speaks of its own key and credit, which are not the user's.
            reason = _message(body)
            patterns = list(_WORDING[meaning])
        if any(_says(each, reason[:_LONGEST_SEARCHED], circumstances.request) for each in patterns):
            return meaning
    return None


def _says(pattern: str, reason: str, request: bytes) -> bool:
    """Whether the provider says so in words of its own."""
    said = [found[0] for found in re.finditer(pattern, reason, re.IGNORECASE)]
    if not said:
        return False
    text = request.decode(errors="replace")
    # A quotation loses its line breaks on the way here.
    on_one_line = re.sub(r"(\\[nrt]|\s)+", " ", text)
    return any(words not in text and words not in on_one_line for words in said)


def _otherwise(status: int | None, body: object) -> Meaning:
    if status is None or status >= 500:
        return Meaning.PASSING
    metadata = dig(_innermost(body), "metadata")
    if status in _REFUSING:
        is_from_a_host = dig(metadata, "raw") or dig(metadata, "provider_name")
        return Meaning.ROUTERS_REFUSAL if is_from_a_host else Meaning.REFUSAL
    is_moderated = dig(metadata, "reasons") or dig(metadata, "flagged_input")
    return Meaning.REFUSAL if is_moderated else Meaning.UNUSABLE


def _innermost(body: object) -> object:
    if isinstance(body, list) and body:  # Gemini's is in a list
        body = body[0]
    inner = dig(body, "error")
    return inner if isinstance(inner, dict) else body


def _codes(body: object) -> Iterator[str]:
    error = _innermost(body)
    details = dig(error, "details")
    if not isinstance(details, list):
        details = [details]
    for holder in (error, dig(error, "metadata"), *details):
        for name in _CODE_FIELDS:
            if isinstance(code := dig(holder, name), str | int):
                yield str(code).lower()
    # The code of a router's host counts only for overflow: the host's key is not the user's.
    with contextlib.suppress(ValueError):
        if isinstance(hosts_error := dig(error, "metadata", "raw"), str):
            yield from _CODES[Meaning.OVERFLOW] & set(_codes(loads(hosts_error)))


def _message(body: object) -> str:
    error = _innermost(body)
    found = dig(error, "message") or dig(error, "error") or dig(error, "detail") or error
    return " ".join(str(found).split())


def _reason(body: object) -> str:
    """The provider's message, and that of the host behind it."""
    error = _innermost(body)
    parts = [_message(body)]
    if host := dig(error, "metadata", "provider_name"):
        parts.append(f"({host})")
    for name in ("raw", "error_type", "provider_code"):
        if detail := dig(error, "metadata", name):
            parts.append(f"[{detail}]")
    return " ".join(" ".join(parts).split())


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the provider asks us to wait. It may give them as a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return min(float(headers[name]) * unit, _LONGEST_WAIT)
    with contextlib.suppress(ValueError):
        until = parsedate_to_datetime(headers.get("retry-after", ""))
        return min(max(until.timestamp() - time.time(), 0), _LONGEST_WAIT)
    return None
