"""Counting and pricing one reply."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from soma_bench import Settings, Usage, UsageError
from soma_bench._providers import usage as dialects
from soma_bench._providers.hosts import Provider
from soma_bench._proxy.meter import metered as meter_call
from soma_bench._proxy.reply import Reply as Arriving
from soma_bench._proxy.upstream import Upstream
from soma_bench._wires import APIS
from soma_bench._wires.api import Progress
from soma_bench.prices import Pricing
from soma_bench.recording import Call
from soma_bench.testing import Say, ToolCall
from soma_bench.testing._replies import Reply, render
from support.core import counts

BILLED = Usage(
    input_tokens=3, cache_read_tokens=50, cache_creation_tokens=700, output_tokens=9, calls=1
)


def arrived(wire, *chunks):
    reply = Arriving(APIS[wire])
    reply.status = 200
    for chunk in chunks:
        reply.feed(chunk)
    reply.end()
    return reply


def metered(reply, pricing=None):
    call = Call(number=1, wire=reply.api.wire, path="/", started="", request={})
    return meter_call(call, reply, Provider(), pricing)


def stream(*events):
    return b"".join(f"data: {json.dumps(event)}\n\n".encode() for event in events)


def count_tokens(wire, raw):
    return dialects.count_tokens(APIS[wire], raw)


@given(
    wire=st.sampled_from(["chat", "responses", "anthropic"]),
    text=st.text(min_size=1),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    streamed=st.booleans(),
    cuts=st.lists(st.integers(0, 2500)) | st.just(range(5000)),
)
def test_a_reply_split_at_any_bytes_reads_the_same(wire, text, newline, streamed, cuts):
    whole, events = render(wire, Reply(Say(text), "id", "m", BILLED))
    lines = [": keep-alive", ""]
    for event in events:
        lines += [f"data: {json.dumps(event, ensure_ascii=False)}", ""]
    body = newline.join(lines) if streamed else "\n\n" + json.dumps(whole, ensure_ascii=False)
    data, edges = body.encode(), [0, *sorted(cuts), None]
    reply = arrived(wire, *(data[a:b] for a, b in itertools.pairwise(edges)))
    assert reply.progress >= Progress.FINISHED
    call = metered(reply)
    assert (counts(call.usage), call.reply["content"]) == (counts(BILLED), text)


@pytest.mark.parametrize("thinking", ["", "Hm."])
@pytest.mark.parametrize("action", [Say("héllo"), ToolCall("look", {"path": "a b"})])
@pytest.mark.parametrize("wire", ["chat", "responses", "anthropic"])
def test_a_stream_is_recorded_as_the_whole_reply_that_it_stands_for(wire, action, thinking):
    whole, events = render(wire, Reply(action, "id", "m", BILLED, "Host", thinking=thinking))
    recorded = metered(arrived(wire, stream(*events))).response
    for call in recorded.get("choices", [{}])[0].get("message", {}).get("tool_calls", ()):
        del call["index"]
        recorded["choices"][0]["message"]["content"] = None
    for choice in recorded.get("choices", ()):
        del choice["logprobs"]
    assert recorded == whole


def test_signatures_and_encrypted_reasoning_are_recorded():
    def delta(**fields):
        return {"choices": [{"index": 0, "delta": fields}]}

    text = {"type": "reasoning.text", "index": 0, "format": "f"}
    sealed = {"type": "reasoning.encrypted", "index": 0, "id": "a", "data": "sealed"}
    calls = [
        {"index": 0, "id": name, "function": {"name": "ls", "arguments": "{}"}, "extra_content": 1}
        for name in "ab"  # as Gemini numbers them
    ]
    chat = stream(
        delta(reasoning_details=[text | {"text": "be"}]),
        delta(reasoning_details=[text | {"text": "cause", "signature": "signed"}, sealed]),
        *(delta(tool_calls=[call]) for call in calls),
    )
    message = metered(arrived("chat", chat)).response["choices"][0]["message"]
    details = [text | {"text": "because", "signature": "signed"}, sealed]
    assert message == {"reasoning_details": details, "tool_calls": calls}

    block = {"type": "thinking", "thinking": "", "signature": ""}
    pieces = [{"thinking": "why"}, {"signature": "signed"}]
    messages = stream(
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": piece} for piece in pieces),
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
    )
    call = metered(arrived("anthropic", messages))
    assert call.response["content"] == [block | pieces[0] | pieces[1]]
    assert call.finish_reason == "length"


PLAIN = {"prompt_tokens": 100, "completion_tokens": 7}


@pytest.mark.parametrize(
    ("event", "expected", "cost"),
    [
        pytest.param(
            {"choices": [{"usage": PLAIN | {"cached_tokens": 60}}]},
            [40, 60, 0],
            None,
            id="Moonshot",
        ),
        pytest.param({"x_groq": {"usage": PLAIN}}, [100, None, 0], None, id="Groq"),
        pytest.param(
            {"usage": PLAIN, "timings": {"cache_n": 60}}, [40, 60, 0], None, id="llama.cpp"
        ),
        pytest.param(
            {"usage": PLAIN | {"estimated_cost": 0.5}}, [100, None, 0], 0.5, id="DeepInfra"
        ),
        pytest.param(
            {"usage": PLAIN | {"cost": {"total_cost": 0.5}}}, [100, None, 0], 0.5, id="Perplexity"
        ),
        pytest.param({"usage": PLAIN | {"cost_in_usd_ticks": 5e9}}, [100, None, 0], 0.5, id="xAI"),
        pytest.param(
            {
                "usage": PLAIN
                | {
                    "prompt_tokens_details": {
                        "cached_tokens": 60,
                        "cache_creation_input_tokens": 30,
                    }
                }
            },
            [10, 60, 30],
            None,
            id="Alibaba",
        ),
        pytest.param(
            {"usage": PLAIN | {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}},
            [10, 60, 30],
            None,
            id="LiteLLM",
        ),
        pytest.param(
            {"usage": PLAIN | {"cache_read_input_tokens": 600}},
            [100, 600, 0],
            None,
            id="a gateway that leaves the cache out of the prompt",
        ),
    ],
)
def test_usage_is_read_in_each_providers_dialect(event, expected, cost):
    usage = metered(
        arrived("chat", stream({"choices": [{"delta": {"content": "a"}}]}, event))
    ).usage
    assert (counts(usage), usage.cost) == ([*expected, 7, 1], cost)


def test_cache_reads_are_unknown_only_if_no_call_reports_them():
    silent = count_tokens("chat", PLAIN)
    hit = count_tokens("chat", PLAIN | {"prompt_tokens_details": {"cached_tokens": 60}})
    never = sum([silent, Usage(failed_calls=1), silent], Usage())
    assert (never.cache_read_tokens, never.total_tokens) == (None, 214)
    assert counts(silent + hit) == counts(hit + silent) == [140, 60, 0, 14, 2]


@pytest.mark.parametrize(
    ("wire", "raw", "expected"),
    [
        ("anthropic", {"input_tokens": 3, "cache_creation_input_tokens": 1000}, [3, None, 1000]),
        ("responses", {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}}, [5, 4, 0]),
        ("chat", {"prompt_tokens": 9, "prompt_tokens_details": None}, [9, None, 0]),
        ("chat", {"prompt_tokens": 9, "prompt_cache_hit_tokens": 4}, [5, 4, 0]),
        (
            "chat",
            {
                "prompt_tokens": 9,
                "prompt_cache_hit_tokens": 4,
                "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 6},
            },
            [0, 4, 6],
        ),
        (
            "anthropic",
            {
                "input_tokens": 3,
                "cache_read_input_tokens": 0,
                "iterations": [
                    {"type": "compaction", "input_tokens": 100},
                    {"type": "message", "input_tokens": 3},
                ],
            },
            [103, 0, 0],
        ),
    ],
)
def test_each_prompt_token_is_counted_once(wire, raw, expected):
    usage = count_tokens(wire, raw | {"output_tokens": 2, "completion_tokens": 2})
    assert counts(usage) == [*expected, 2, 1]


@pytest.mark.parametrize(
    "raw", [{}, {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": "many"}]
)
def test_missing_usage_is_unknown_and_never_zero(raw):
    assert count_tokens("chat", raw) == Usage.unknown()


def test_a_cut_anthropic_stream_has_a_known_prompt_but_no_known_output():
    _, events = render("anthropic", Reply(Say("hello"), "id", "m", BILLED))
    reply = arrived("anthropic", stream(*events[:4]))
    usage = metered(reply, Pricing("claude-sonnet-4-5")).usage
    assert (usage.output_tokens, usage.cost, usage.known_tokens) == (None, None, 753)
    assert reply.progress is Progress.WRITING


def test_bytes_that_are_no_event_do_not_stop_the_meter():
    usage = b'data: {"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":1}}\n\n'
    reply = arrived("chat", b'data: \xff\n\ndata: [1]\n\ndata: {"choices":7}\n\n', usage)
    assert counts(metered(reply).usage) == [5, None, 0, 1, 1]


@pytest.mark.parametrize(
    ("reported", "pricing", "cost"),
    [
        ({"cost": 0.5}, Pricing("gpt-4o"), 0.5),
        (
            {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            None,
            2.1,
        ),
        ({}, Pricing("gpt-4o"), (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6),
        ({}, Pricing.of(Settings({"prices": "input=1, output=5"}), "gpt-4o"), None),
        ({}, Pricing.of(Settings({"prices": "input=1,output=5,cache_read=0.5"})), 1300 / 1e6),
        ({"cost": float("nan")}, None, None),
        ({"cost": 10**400}, None, None),
        ({}, Pricing("a-model-of-my-own"), None),
        ({}, Pricing("deepseek-r1:14b"), None),  # on Ollama, not the hosted model
    ],
)
def test_the_providers_figure_comes_first_then_a_price_list_then_unknown(reported, pricing, cost):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100} | reported
    usage["prompt_tokens_details"] = {"cached_tokens": 400}
    reply = arrived("chat", json.dumps({"choices": [], "usage": usage}).encode())
    assert metered(reply, pricing).usage.cost == pytest.approx(cost)


def test_cache_writes_are_priced_once_and_by_their_lifetime():
    pricing, usage = Pricing("claude-sonnet-4-5"), Usage(input_tokens=3, cache_creation_tokens=1000)
    assert pricing.cost(usage) == pytest.approx((3 * 3 + 1000 * 3.75) / 1e6)
    assert pricing.cost(usage, hour_cache_tokens=1000) == pytest.approx((3 * 3 + 1000 * 6) / 1e6)


@pytest.mark.parametrize("text", ["input=1", "input=1,output=x", "in=1,out=2", "input=-1,output=1"])
def test_unreadable_prices_are_refused(text):
    with pytest.raises(UsageError, match="--prices"):
        Pricing.of(Settings({"prices": text}))


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("openrouter/qwen/qwen3-coder", "qwen/qwen3-coder"),
        ("openrouter/auto", "openrouter/auto"),
        ("gpt-4o", "openai/gpt-4o"),
        ("openrouter/o3-mini", "openai/o3-mini"),
    ],
)
def test_model_ids_follow_openrouters_rules_there_and_nowhere_else(given, sent):
    def model(**variables):
        return Upstream.of(Settings({"model": given}, variables)).model

    assert model(OPENROUTER_API_KEY="k") == sent
    assert model(LLM_API_KEY="k", LLM_BASE_URL="https://openrouter.ai/api/v1") == sent
    assert model(LLM_API_KEY="k", LLM_BASE_URL="http://127.0.0.1:1/v1") == given


def test_reasoning_that_only_the_total_shows_is_output():
    raw = {"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": 135}
    assert count_tokens("chat", raw).output_tokens == 103


def test_an_openai_key_is_not_sent_to_openrouter_when_its_own_is_set():
    keys = {"OPENAI_API_KEY": "sk-proj-1", "OPENROUTER_API_KEY": "sk-or-2"}
    flags = {"model": "m", "base_url": "https://openrouter.ai/api/v1"}
    assert Upstream.of(Settings(flags, keys)).key == "sk-or-2"
    assert Upstream.of(Settings({"model": "m"}, keys)).key == "sk-proj-1"
