"""What providers' errors mean, from their own docs and from reports of their users."""

from email.utils import formatdate

import pytest

from soma_bench._providers import errors, hosts
from soma_bench._providers.errors import Circumstances, Meaning


def judge(status, body, *, request=b"", has_answered=True, provider=hosts.Provider(), **headers):  # noqa: B008
    seen = Circumstances(provider=provider, request=request, has_answered=has_answered)
    return errors.of_status(status, body, headers, seen)


def said(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens",
        "Input tokens exceed the configured limit of 272000 tokens",
        "Your input exceeds the context window of this model",
        "prompt is too long: 213462 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 190000 + 21333 > 200000",
        "Input is too long for requested model",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",
        "Input length 140000 exceeds the maximum allowed input length of 131072 tokens",
        "litellm.ContextWindowExceededError: litellm.BadRequestError",
        "Your request exceeded model token limit: 262144 (requested: 300000)",
        "Range of input length should be [1, 129024]",
        "Prompt exceeds max length",
        "invalid params, context window exceeds limit",
        "Please reduce the length of the messages or completion.",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens",
        "The input (70000 tokens) is longer than the model's context length (65536 tokens).",
        "max_tokens must be at least 1, got 0.",
        "`inputs` tokens + `max_new_tokens` must be <= 4096",
        "request (69716 tokens) exceeds the available context size (65536 tokens)",
        "Context size has been exceeded",
    ],
)
def test_an_overflow_in_any_providers_words(message):
    wrapped = said("Provider returned error", metadata={"raw": message})
    for status, body in [
        (400, said(message)),
        (422, {"error": message}),
        (400, wrapped),
        (500, message),
    ]:
        assert judge(status, body).meaning is Meaning.OVERFLOW


@pytest.mark.parametrize(
    ("status", "body", "meaning"),
    [
        (400, said("?", type="exceed_context_size_error"), Meaning.OVERFLOW),
        (400, said("?", metadata={"raw": '{"error": {"code": "1261"}}'}), Meaning.OVERFLOW),
        (413, "<html>Request Entity Too Large</html>", Meaning.OVERFLOW),
        (413, said("Request too large for model", code="rate_limit_exceeded"), Meaning.PASSING),
        (429, said("Too many tokens, please wait"), Meaning.PASSING),
        (429, said("You exceeded your current quota", code="insufficient_quota"), Meaning.PASSING),
        (402, said("?", metadata={"limit_source": "openrouter_in_flight_budget"}), Meaning.PASSING),
        (498, said("Capacity exceeded"), Meaning.PASSING),
        (524, "A timeout occurred", Meaning.PASSING),
        (400, said("Invalid model reference", code="model_not_found"), Meaning.PASSING),
        (400, said("Your credit balance is too low"), Meaning.NO_CREDIT),
        (429, said("?", details={"error_code": "enforced_spend_limit_reached"}), Meaning.NO_CREDIT),
        (429, said("?", type="budget_exceeded"), Meaning.NO_CREDIT),
        (429, said("Insufficient balance", code="1113"), Meaning.NO_CREDIT),
        (403, said("Key limit exceeded"), Meaning.NO_CREDIT),
        (400, [said("?", details=[{"reason": "API_KEY_INVALID"}])], Meaning.BAD_KEY),
        (400, said("Provider returned error", metadata={"raw": "x"}), Meaning.ROUTERS_REFUSAL),
        (403, said("Flagged", metadata={"reasons": ["violence"]}), Meaning.REFUSAL),
        (400, said("max_tokens is too large: 9000"), Meaning.REFUSAL),
        (400, said("x is not a valid model ID"), Meaning.REFUSAL),
        (403, said("This region is not served."), Meaning.UNUSABLE),
    ],
)
def test_an_error_after_the_provider_has_answered(status, body, meaning):
    assert judge(status, body).meaning is meaning


def test_at_openai_a_spent_quota_is_a_lack_of_credit():
    openai = hosts.provider_at("https://api.openai.com/v1", None)
    assert (
        judge(429, said("?", code="insufficient_quota"), provider=openai).meaning
        is Meaning.NO_CREDIT
    )


@pytest.mark.parametrize(
    "words", ["the prompt is too long now", "credit balance is too low", "Invalid model"]
)
def test_words_count_only_if_the_request_lacks_them(words):
    body = said(f"Bad value: '{words}'")
    assert judge(400, body, has_answered=False).meaning is not Meaning.REFUSAL
    assert judge(400, body, has_answered=False, request=words.encode()).meaning is Meaning.REFUSAL


def test_an_agents_talk_of_its_context_window_hides_no_overflow():
    request = b"Keep the context window small."
    assert (
        judge(400, said("context window exceeds limit"), request=request).meaning
        is Meaning.OVERFLOW
    )


def test_retry_after_in_each_of_its_forms():
    def wait(**headers):
        return judge(429, {}, **{n.replace("_", "-"): v for n, v in headers.items()}).retry_after

    assert (wait(retry_after="7"), wait(retry_after_ms="250", retry_after="7")) == (7, 0.25)
    assert (wait(retry_after=formatdate(0)), wait(retry_after=formatdate(2**32))) == (0, 600)
    assert wait(retry_after="soon") is wait() is None


def test_a_quotation_is_known_although_its_lines_were_joined():
    request = rb'{"content": "Error:\n  insufficient\n    funds"}'
    body = said("Cannot process: insufficient\n    funds")
    assert judge(400, body, request=request).meaning is Meaning.REFUSAL


def test_the_empty_account_of_a_routers_host_is_not_the_users():
    body = said("Provider returned error", metadata={"raw": "Insufficient balance"})
    assert judge(400, body).meaning is Meaning.ROUTERS_REFUSAL
