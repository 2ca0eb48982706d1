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
from soma_bench._wires.api import Body, dig
from soma_bench.files import dumps, loads


class Meaning(enum.Enum):
    PASSING = enum.auto()
    """A rate limit, an overload or a broken connection."""
    UNREACHABLE = enum.auto()
    TIMED_OUT = enum.auto()
    ROUTERS_REFUSAL = enum.auto()
    """A refusal that a router gives both for a bad request and for a host's passing trouble."""
    REFUSAL = enum.auto()
    OVERFLOW = enum.auto()
    BAD_KEY = enum.auto()
    NO_CREDIT = enum.auto()
    NO_MODEL = enum.auto()
    UNUSABLE = enum.auto()
    """Anything else that neither waiting nor another request would mend."""


@frozen
class ProviderError:
    meaning: Meaning
    message: str
    """For the user, with the provider's own reason."""
    status: int | None = None
    retry_after: float | None = None
    remedy: str = ""
    """What to try if it lasts."""
    text: str = field(default="", repr=False)
    """All that the provider said."""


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

FAULTY_FINISH_REASONS = {
    "error",  # OpenRouter, Mistral, vLLM
    "abort",  # vLLM
    "aborted",  # DeepSeek
    "insufficient_system_resource",
    "network_error",  # Z.ai
}

_REFUSING = (400, 413, 422)
_PASSING = (408, 409, 423, 424, 425, 429, 498, 499)
_CODE_FIELDS = ("code", "type", "status", "reason", "error_type", "error_code", "limit_source")
_LONGEST_WAIT = 600.0
_LONGEST_REASON = 600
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


def hidden_error(reply: Body) -> object:
    """MiniMax answers HTTP 200, with its error in a field of its own."""
    if code := dig(reply, "base_resp", "status_code"):
        return {"code": code, "message": dig(reply, "base_resp", "status_msg")}
    return None


def _judge(
    status: int | None,
    label: str,
    body: object,
    retry_after: float | None,
    circumstances: Circumstances,
) -> ProviderError:
    codes, reason = set(_codes(body)), _reason(body)
    meaning = _by_code(codes, circumstances) or _by_status(status, retry_after, circumstances)
    if meaning is None:
        meaning = _by_wording(status, body, circumstances) or _otherwise(status, body)
    return ProviderError(
        meaning,
        f"The provider answered {label}: {reason[:_LONGEST_REASON]}",
        status,
        retry_after,
        "If this is not a rate limit, add credit." if "insufficient_quota" in codes else "",
        body if isinstance(body, str) else dumps(body).decode(),
    )


def _by_code(codes: set[str], circumstances: Circumstances) -> Meaning | None:
    for meaning, known in _CODES.items():
        if codes & known:
            if meaning is Meaning.NO_MODEL and circumstances.has_answered:
                return Meaning.PASSING
            return meaning
    if "insufficient_quota" in codes:
        return Meaning.NO_CREDIT if circumstances.provider.quota_means_credit else Meaning.PASSING
    return None


def _by_status(
    status: int | None, retry_after: float | None, circumstances: Circumstances
) -> Meaning | None:
    if status == 401:
        return Meaning.BAD_KEY
    if status == 402:
        return Meaning.NO_CREDIT if retry_after is None else Meaning.PASSING
    if status == 404:
        return Meaning.PASSING if circumstances.has_answered else Meaning.NO_MODEL
    if status == 413:
        return Meaning.OVERFLOW
    return Meaning.PASSING if status in _PASSING else None


def _by_wording(status: int | None, body: object, circumstances: Circumstances) -> Meaning | None:
    possible = [Meaning.OVERFLOW, Meaning.NO_CREDIT]
    if not circumstances.has_answered:
        possible += [Meaning.BAD_KEY, Meaning.NO_MODEL]
    if status in _REFUSING:
        possible.append(Meaning.ROUTERS_REFUSAL)
    for meaning in possible:
        # A router's host speaks of its own key and credit, which are not the user's.
        reason = _reason(body) if meaning is Meaning.OVERFLOW else _message(body)
        for pattern in _WORDING[meaning]:
            if meaning is Meaning.OVERFLOW:
                # Agents' own prompts speak of a context window, so the words beside it count too.
                pattern = rf"(\w{{1,20}} )?(?:{pattern})( \w{{1,20}})?"
            if _says(pattern, reason[:_LONGEST_SEARCHED], circumstances.request):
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
    error = _innermost(body)
    if status in _REFUSING:
        from_a_host = dig(error, "metadata", "raw") or dig(error, "metadata", "provider_name")
        return Meaning.ROUTERS_REFUSAL if from_a_host else Meaning.REFUSAL
    moderated = dig(error, "metadata", "reasons") or dig(error, "metadata", "flagged_input")
    return Meaning.REFUSAL if moderated else Meaning.UNUSABLE


def _innermost(body: object) -> object:
    if isinstance(body, list) and body:  # Gemini's is in a list
        body = body[0]
    inner = dig(body, "error")
    return inner if isinstance(inner, dict) else body


def _codes(body: object) -> Iterator[str]:
    error = _innermost(body)
    details = dig(error, "details")
    holders = [
        error,
        dig(error, "metadata"),
        *(details if isinstance(details, list) else [details]),
    ]
    for holder in holders:
        for name in _CODE_FIELDS:
            if isinstance(code := dig(holder, name), str | int):
                yield str(code).lower()
    # The code of a router's host counts only for overflow: the host's key is not the user's.
    with contextlib.suppress(ValueError, TypeError):
        yield from _CODES[Meaning.OVERFLOW] & set(_codes(loads(dig(error, "metadata", "raw"))))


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
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return min(float(headers[name]) * unit, _LONGEST_WAIT)
    with contextlib.suppress(ValueError):
        until = parsedate_to_datetime(headers.get("retry-after", ""))
        return min(max(until.timestamp() - time.time(), 0), _LONGEST_WAIT)
    return None
