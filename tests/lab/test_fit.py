"""The scale, the cache and the prices that replay fits to recorded usage."""

import itertools
import random

import pytest
from attrs import evolve

from soma_bench import Settings, Usage
from soma_bench.prices import Pricing
from soma_bench_lab._replay import figures
from soma_bench_lab._replay.baseline import Baseline, Prompts
from soma_bench_lab._replay.billing import Prices, Rates
from soma_bench_lab._replay.cache import Size
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.pricing import price_all
from soma_bench_lab._replay.replayer import Replayed, ReplayedConversation
from soma_bench_lab._replay.scale import Scale
from soma_bench_lab._replay.tokens import Tokens
from soma_bench_lab._sources.conversations import Conversation, Recorded, Request
from soma_bench_lab._sources.reading import Sources
from support.miner import chat, write_conversations

COUNTER = TokenCounter.of(Settings({"tokenizer": "none"}))
OUTPUT = 30


class Provider:
    """Has its own tokenizer and hidden tools, and a cache whose true parameters are known."""

    def __init__(self, minimum=0, block=1, expires_every=0, markers=False, shared=False, tools=150):
        self.minimum, self.block, self.expires_every = minimum, block, expires_every
        self.markers, self.shared, self.tools = markers, shared, tools
        self.entries = set()
        self.calls = self.weighted = 0

    def bill(self, messages, is_first):
        self.calls += 1
        has_expired = self.expires_every and self.calls % self.expires_every == 0
        if has_expired or (is_first and not self.shared):
            self.entries.clear()
        prompt, read, key = self.tools, 0, None
        for message in messages:
            prompt += len(message["content"]) * 3 // 10 + 12
            key = hash((key, message["content"]))
            if key in self.entries:
                read = prompt - prompt % self.block
            if not self.markers or message is messages[-1]:
                self.entries.add(key)
        read *= read >= self.minimum
        written = prompt - read if self.markers and prompt >= self.minimum else 0
        self.weighted += prompt - read + read / 10 + 3 * OUTPUT
        return Recorded(
            messages=messages, prompt=prompt, output=OUTPUT, cache_read=read, cache_write=written
        )


def prompts_of(seed, turns=25, system=400, outputs=(200, 2600)):
    draw = random.Random(seed)
    messages = [{"role": "system", "content": "s" * system}, {"role": "user", "content": f"{seed}"}]
    for turn in range(turns):
        yield list(messages)
        messages.append({"role": "assistant", "content": f"{turn}" + "a" * draw.randint(20, 200)})
        messages.append({"role": "user", "content": f"{turn}" + "o" * draw.randint(*outputs)})


def cut(messages):
    """Of each output it keeps the start."""
    return [
        each | {"content": each["content"][:250]} if n > 2 else each
        for n, each in enumerate(messages)
    ]


def mask(messages):
    """It breaks the cache at every call."""
    return [*cut(messages[:-6]), *messages[-6:]]


def recording(provider, count=4, model="m", miner=list, marks=None, **shape):
    body = {"model": model}
    if provider.markers if marks is None else marks:
        body["cache_control"] = {"type": "ephemeral"}
    return [
        [
            Request(
                wire="chat", messages=each, body=body, recorded=provider.bill(miner(each), not n)
            )
            for n, each in enumerate(prompts_of(seed, **shape))
        ]
        for seed in range(count)
    ]


def replayed(requests, miners=(list,), **about):
    baseline = Baseline(Conversation("c", requests, **about), COUNTER)
    calls = [baseline.add(each) for each in requests]
    by_miner = {}
    for miner in miners:
        prompts = Prompts(COUNTER)
        for request, call in zip(requests, calls, strict=True):
            prompt = prompts.count(request, miner(request.messages))
            prompts.add(request, prompt, uses_markers=call.uses_markers)
        by_miner[miner.__name__] = Replayed(id="c", changed=1, charges=prompts.charges)
    return ReplayedConversation(baseline.finish(), by_miner)


def priced(conversations, miners=(list,), **flags):
    records = [replayed(each, miners) for each in conversations]
    return price_all(records, Prices(Settings(flags)), "bytes")


def weighted(usages):
    total = sum(usages, Usage())
    return total.prompt_tokens - 0.9 * total.cache_read_tokens + 3 * total.output_tokens


def with_counts(requests, **counts):
    return [evolve(each, recorded=evolve(each.recorded, **counts)) for each in requests]


def without_usage(requests):
    return [evolve(each, recorded=None) for each in requests]


CACHES = {
    "OpenAI": {"minimum": 1024, "block": 128},
    "DeepSeek": {"minimum": 64, "block": 64},
    "llama.cpp": {"minimum": 0, "block": 1},
    "vLLM, with an odd block": {"minimum": 528, "block": 528},
    "Anthropic": {"minimum": 1024, "block": 1, "markers": True},
    "Anthropic's larger minimum": {"minimum": 4096, "block": 1, "markers": True},
    "expiry": {"minimum": 1024, "block": 128, "expires_every": 7},
    "expiry, with markers": {"minimum": 2048, "block": 1, "markers": True, "expires_every": 9},
}


@pytest.mark.parametrize("name", CACHES)
def test_the_fit_recovers_a_cache_and_predicts_what_it_bills_with_a_miner(name):
    cache = CACHES[name]
    result = priced(recording(Provider(**cache)), miners=(list, cut, mask))
    (fit,) = result.json["cache_model"]
    assert (fit["minimum_tokens"], fit["block_tokens"]) == (cache["minimum"], cache["block"])
    missed = 1 / cache["expires_every"] if "expires_every" in cache else 0
    assert fit["miss_rate"] == pytest.approx(missed, abs=0.02 if missed else 0.001)
    assert fit["calls"] == 100 and abs(fit["error"]) < 0.01 and abs(fit["held_out_error"]) < 0.1
    for miner in (cut, mask):
        provider = Provider(**cache)
        recording(provider, miner=miner)
        predicted = weighted(each.after for each in result.by_miner[miner.__name__])
        assert predicted == pytest.approx(provider.weighted, rel=0.03)
    for each in result.by_miner["list"]:
        assert each.after == each.before
        assert bool(each.before.cache_creation_tokens) == ("markers" in cache)


def test_first_calls_hit_where_conversations_share_the_cache():
    provider = Provider(1024, 128, shared=True)
    result = priced(recording(provider, count=10, turns=4, system=40_000))
    (fit,) = result.json["cache_model"]
    assert fit["first_call_share"] == pytest.approx(0.9, abs=0.02)
    assert (fit["minimum_tokens"], fit["miss_rate"]) == (1024, 0)
    before = weighted(each.before for each in result.by_miner["list"])
    assert before == pytest.approx(provider.weighted, rel=0.01)


def test_one_miss_of_a_long_prompt_is_no_minimum():
    (requests,) = recording(Provider(), count=1, turns=60, system=80_000)
    requests[1:2] = with_counts(requests[1:2], cache_read=0)
    (fit,) = priced([requests]).json["cache_model"]
    assert fit["minimum_tokens"] == 1024 and fit["miss_rate"] > 0


def test_a_provider_that_bills_no_writes_is_not_held_to_the_agents_markers():
    result = priced(recording(Provider(64, 64), marks=True), miners=[mask])
    provider = Provider(64, 64)
    recording(provider, miner=mask)
    after = [each.after for each in result.by_miner["mask"]]
    assert weighted(after) == pytest.approx(provider.weighted, rel=0.02)
    assert not any(each.cache_creation_tokens for each in after)


def test_a_transcript_with_cache_writes_is_priced_as_if_it_had_the_usual_markers():
    def edit_far_back(messages):
        if len(messages) < 40:
            return messages
        return [*messages[:15], {"role": "user", "content": "gone"}, *messages[16:]]

    def lost(provider):
        (requests,) = recording(provider, count=1, marks=False, system=8000)
        transcript = [evolve(each, as_sent=False) for each in requests]
        (each,) = priced([transcript], [edit_far_back]).by_miner["edit_far_back"]
        return each.before.cache_read_tokens - each.after.cache_read_tokens

    # No marker finds an entry that lies so far back, so all that follows the system prompt is lost.
    between = sum(len(each["content"]) * 0.3 + 12 for each in list(prompts_of(0))[-1][1:15])
    assert lost(Provider(markers=True)) - lost(Provider()) == pytest.approx(between, rel=0.02)


def test_a_provider_that_cached_nothing_gives_no_miner_a_hit():
    result = priced(recording(Provider(minimum=10**9), marks=True), miners=[mask])
    assert result.json["cache_model"][0]["miss_rate"] == 1
    for each in result.by_miner["mask"]:
        assert each.after.prompt_tokens == each.after.input_tokens < each.before.input_tokens
    assert any("cached nothing" in note for note in result.notes)


def test_too_few_calls_keep_the_defaults_and_say_so():
    result = priced(recording(Provider(64, 64), count=1, turns=4))
    (fit,) = result.json["cache_model"]
    assert (fit["fitted"], fit["minimum_tokens"], fit["block_tokens"]) == (False, 1024, 1)
    assert fit["error"] > 0.1 and fit["held_out_error"] is None
    assert any("Too few calls" in note and "distrust" in note for note in result.notes)


def test_a_count_of_zero_that_the_server_left_out_is_a_miss():
    conversations = recording(Provider(1024, 128, expires_every=5))
    terse = [
        [with_counts([each], cache_read=each.recorded.cache_read or None)[0] for each in requests]
        for requests in conversations
    ]
    assert priced(terse).json == priced(conversations).json


def test_each_model_has_its_own_fit_which_conversations_without_usage_borrow():
    never = recording(Provider(minimum=10**9), count=1, model="never")
    blocks = recording(Provider(64, 64), count=1, model="blocks")
    unknown = recording(Provider(), count=1, model="unknown")
    result = priced([*never, *blocks, without_usage(never[0]), without_usage(unknown[0])])
    fits = {each["model"]: each for each in result.json["cache_model"]}
    assert {name: each["block_tokens"] for name, each in fits.items()} == {"never": 1, "blocks": 64}
    recorded, _, borrowing, default = (each.before for each in result.by_miner["list"])
    assert borrowing.cache_read_tokens == 0 < default.cache_read_tokens
    assert borrowing.prompt_tokens == pytest.approx(recorded.prompt_tokens, rel=0.04)
    assert default.prompt_tokens < 0.85 * recorded.prompt_tokens
    notes = " ".join(result.notes)
    assert "take the fit of their model (1 of" in notes and "no recorded usage (1 of" in notes


def test_the_held_out_error_is_of_conversations_that_the_fit_never_saw():
    (hits,), (misses,) = recording(Provider(), count=1), recording(Provider(10**9), count=1)
    (fit,) = priced([hits, misses]).json["cache_model"]
    assert abs(fit["error"]) < 0.02 and fit["held_out_error"] > 2


def test_a_log_with_only_totals_sets_the_scale_and_the_misses():
    provider = Provider(expires_every=4)
    (requests,) = recording(provider, count=1)
    totals = priced([requests]).by_miner["list"][0].recorded
    talk = [evolve(each, reply={"role": "assistant", "content": "a"}) for each in requests]
    record = replayed(without_usage(talk), totals=totals)
    result = price_all([record], Prices(Settings()), "bytes")
    (conversation,) = result.by_miner["list"]
    assert conversation.recorded == totals and conversation.is_scaled
    assert conversation.before.prompt_tokens == totals.prompt_tokens
    assert conversation.before.output_tokens == totals.output_tokens
    assert weighted([conversation.before]) == pytest.approx(provider.weighted, rel=0.01)
    assert any("fitted to totals" in note for note in result.notes)
    estimate = Usage(input_tokens=9000, cache_read_tokens=None, output_tokens=1)
    record = replayed(without_usage(talk), totals=estimate, totals_are_exact=False)
    (conversation,) = price_all([record], Prices(Settings()), "bytes").by_miner["list"]
    assert conversation.recorded == estimate and not conversation.is_scaled


def test_totals_without_a_cached_count_or_an_output_set_only_the_scale():
    (requests,) = recording(Provider(), count=1)
    talk = [evolve(each, reply={"role": "assistant", "content": "a"}) for each in requests]
    totals = Usage(input_tokens=500_000, cache_read_tokens=None, output_tokens=None)
    result = price_all([replayed(without_usage(talk), totals=totals)], Prices(Settings()), "bytes")
    before = result.by_miner["list"][0].before
    assert before.prompt_tokens == 500_000 and before.cache_read_tokens and before.output_tokens
    assert not result.json["cache_model"][0]["fitted"]


def test_a_fork_keeps_its_cached_first_prompt_to_itself():
    first, second = recording(Provider(), count=2, system=8000)
    result = priced([first[:15], first[15:], second])
    (fit,) = result.json["cache_model"]
    assert abs(fit["held_out_error"]) < 0.01
    for each in result.by_miner["list"]:
        assert weighted([each.before]) == pytest.approx(weighted([each.recorded]), rel=0.01)


def test_calls_without_usage_still_fill_the_cache_and_leave_a_partial_sum():
    (whole,) = recording(Provider(), count=1, system=8000)
    gappy = [each if n % 2 else evolve(each, recorded=None) for n, each in enumerate(whole)]
    result = priced([gappy])
    assert abs(result.json["cache_model"][0]["error"]) < 0.01
    assert any("lack usage" in note and "13 of them" in note for note in result.notes)
    shown = figures.detail(result.by_miner["list"][0])
    part = shown["recorded_in_part"]
    assert shown["recorded"] is None
    assert (part["calls"], part["raw_tokens"]) == (12, sum(e.recorded.prompt for e in whole[1::2]))


@pytest.mark.parametrize(("total", "is_whole"), [(10**6, True), (10, False)])
def test_totals_stand_for_missing_usage_unless_they_are_less_than_the_known_calls(total, is_whole):
    ((first, *rest),) = recording(Provider(), count=1)
    totals = Usage(input_tokens=total)
    record = replayed([first, *without_usage(rest)], totals=totals)
    assert (record.baseline.recorded == totals) == is_whole


def test_usage_without_a_cached_count_is_shown_with_null_there(lab, tmp_path):
    usage = [{"prompt_tokens": 2000 + 900 * n, "completion_tokens": 5} for n in range(3)]
    row = {"messages": chat("a" * 3000, "b" * 3000), "usage": usage, "model": "m"}
    _, report = lab("replay", write_conversations(tmp_path / "in.jsonl", row), miners=["identity"])
    (conversation,) = report["miners"][0]["conversations"]
    recorded = conversation["recorded"]
    assert (recorded["raw_tokens"], recorded["output_tokens"]) == (8700, 15)
    assert recorded["cache_read_tokens"] is None and recorded["weighted_tokens"] is None
    assert conversation["saved"]["weighted_tokens"] == 0
    (fit,) = report["cache_model"]
    assert (fit["fitted"], fit["calls"], fit["error"]) == (False, 0, None)


def test_the_scale_tells_the_tokenizer_from_the_framing_and_the_overhead():
    sizes = [Size(tokens, 2 * n) for n, tokens in enumerate((100, 150, 4000, 4100, 9000, 9050), 1)]
    points = [(each, 1.5 * each.tokens + 30 * each.messages + 500) for each in sizes]
    scale = Scale.pooled([points]).fitted_to(points)
    assert (scale.factor, scale.per_message, scale.overhead) == pytest.approx(
        (1.5, 30, 500), rel=0.05
    )
    assert Scale().fitted_to([(Size(100, 1), 150)]) == Scale(overhead=50)
    assert Scale().fitted_to([(Size(100, 1), 50)]) == Scale(factor=0.5)
    assert Scale().fitted_to([(Size(100, 1), 900), (Size(101, 1), 105)]).factor == 1


def test_without_a_price_the_recorded_costs_give_one():
    def with_cost(request):
        counts = request.recorded
        cost = 3 * counts.prompt - 2.7 * counts.cache_read + 15 * counts.output
        return evolve(request, recorded=evolve(counts, cost=cost / 1e6))

    recorded = recording(Provider(1024, 128, expires_every=7))
    conversations = [list(map(with_cost, each)) for each in recorded]
    implied = priced(conversations, [mask])
    given = priced(conversations, [mask], prices="input=3,output=15,cache_read=0.3")
    assert "Cost follows the prices that the recorded costs imply" in implied.cost_note
    costs = [[each.after.cost for each in result.by_miner["mask"]] for result in (implied, given)]
    assert costs[0] == pytest.approx(costs[1])


@pytest.mark.parametrize("prompt", [1000, 200_000, 200_001, 900_000])
def test_rates_follow_a_list_price_that_rises_with_the_prompt(prompt):
    pricing = Pricing("gemini-2.5-pro")
    usage = Usage(input_tokens=prompt - 500, cache_read_tokens=500, output_tokens=70)
    cost = Rates(pricing, "").cost(Tokens(prompt - 500, 500, 0, 70))
    assert cost == pytest.approx(pricing.cost(usage))


@pytest.mark.full
def test_half_of_the_real_conversations_predict_the_other_half(shared):
    sources = Sources(Settings({"from": shared / "data/trajectories-long.jsonl"}))
    real = [each for each in (list(one.requests) for one in sources) if each[0].recorded]
    assert len(real) == 10
    whole = [replayed(each) for each in real]
    blind = [replayed(with_counts(each, cache_read=None, cache_write=None)) for each in real]
    prices = Prices(Settings({"prices": "input=1,output=1"}))
    for half in random.Random(1).sample(list(itertools.combinations(range(10), 5)), 12):
        known = [each for n, each in enumerate(whole) if n not in half]
        result = price_all([*(blind[n] for n in half), *known], prices, "bytes")
        (fit,) = result.json["cache_model"]
        assert fit["conversations"] == 5 and fit["block_tokens"] == pytest.approx(2020, rel=0.02)
        predicted = weighted(each.before for each in result.by_miner["list"][:5])
        billed = weighted(whole[n].baseline.recorded for n in half)
        assert predicted == pytest.approx(billed, rel=0.1)
