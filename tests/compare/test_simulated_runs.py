"""Many runs on the rough provider's books, without the agents and the HTTP around them."""

import json
import random

import pytest

from soma_bench import Registry, Settings, Usage
from soma_bench._providers.hosts import Provider
from soma_bench._proxy.meter import metered
from soma_bench._proxy.reply import Reply
from soma_bench._wires import APIS
from soma_bench.metering._figures import CallMeasurer
from soma_bench.prices import Pricing
from soma_bench.recording import Call
from soma_bench_compare import Report
from soma_bench_compare._rates import BilledCall, PriceList
from support import rough_module
from support.compare import result, write_run

FAULTS = {"503": 0.03, "stale": 0.02, "cut": 0.01, "no_usage": 0.01}
SYSTEM = {"role": "system", "content": "rules " * 300}


def conversation(task, chance, kept):
    """Each request of an agent whose tool output is cut to the share `kept` when it first shows."""
    history = [SYSTEM, {"role": "user", "content": f"Task {task}. " * 20}]
    for turn in range(chance.randint(4, 12)):
        yield {"messages": list(history)}
        output = f"{task} {turn} " + "x" * round(chance.randint(200, 3000) * kept)
        history += [{"role": "assistant", "content": "ls"}, {"role": "tool", "content": output}]


def attempt(provider, requests):
    """What the proxy would have put in the row."""
    measurer, usage = CallMeasurer(), Usage()
    for body in requests:
        while True:
            line = provider.admit(body)
            if line["fault"] in ("503", "stale"):
                continue
            data = json.dumps(rough_module().chat(line, "m", "Done.", None, False)[0]).encode()
            reply, is_cut = Reply(APIS["chat"]), line["fault"] == "cut"
            reply.feed(data[:40] if is_cut else data)
            reply.end()
            error = "It broke." if is_cut else None
            call = Call(
                number=1, wire="chat", path="", started="", request=body, sent=body, error=error
            )
            call = metered(call, reply, Provider(), None)
            measurer.add(call)
            usage += call.usage
            if not is_cut:
                break
    return {"usage": usage, "calls": tuple(measurer.figures)}


def true_ratio(kept):
    """Over many tasks, each alone on a flawless provider."""
    provider, totals = rough_module().Provider([]), [0.0, 0.0]
    provider.server_close()
    for task in range(1500):
        for arm, share in enumerate((1, kept)):
            provider._cache.clear()
            requests = conversation(task, random.Random(-task - 1), share)
            totals[arm] += sum(provider.admit(body)["cost"] for body in requests)
    return totals[1] / totals[0]


def simulated_ratio(folder, seed, kept):
    provider, results = rough_module().Provider([], faults=FAULTS, seed=seed), []
    provider.server_close()
    for arm, share in (("baseline", 1), ("miner", kept)):
        for task in range(20):
            requests = conversation(task, random.Random(f"{seed} {task}"), share)
            results.append(result(task, arm, **attempt(provider, requests)))
    report = Report.of([write_run(folder, results)], Registry(), Settings())
    return report.scorecard.comparisons["miner"].cost_ratio


@pytest.mark.full
def test_the_cost_ratios_interval_covers_a_known_saving(tmp_path):
    truth = true_ratio(0.6)
    ratios = [simulated_ratio(tmp_path, seed, 0.6) for seed in range(200)]
    covered = sum(ratio.low <= truth <= ratio.high for ratio in ratios) / len(ratios)
    width = sum(ratio.high - ratio.low for ratio in ratios) / len(ratios)
    mean = sum(ratio.value for ratio in ratios) / len(ratios)
    print(f"truth {truth:.4f}, mean {mean:.4f}, covered {covered:.1%}, width {width:.3f}")
    assert covered >= 0.93
    assert mean == pytest.approx(truth, abs=0.005)
    assert width < 0.2, "an interval that wide would cover anything"


@pytest.mark.parametrize("levels", [[1], [1, 0.5]])
def test_prices_are_found_from_the_bills_whatever_the_hour_and_the_length(levels):
    def price(counts):
        rates = (3, 0.3, 3.75, 15) if sum(counts[:3]) <= 200_000 else (6, 0.6, 7.5, 22.5)
        return sum(count * rate for count, rate in zip(counts, rates, strict=True)) / 1e6

    chance, bills = random.Random(1), []
    for number in range(400):
        counts = (
            chance.randint(0, 3000),
            chance.randint(0, 250_000),
            *chance.sample(range(900), 2),
        )
        bills.append(
            BilledCall(
                number // 40, counts, counts, price(counts) * levels[number // 40 % len(levels)]
            )
        )
    prices = PriceList.of(bills, Pricing(None))
    for base in (10_000, 220_000):
        cached, fresh = (100, base, 0, 50), (base, 100, 0, 50)
        ratio = prices.cost(fresh) / prices.cost(cached)
        assert ratio == pytest.approx(price(fresh) / price(cached), rel=0.01)
    if levels == [1]:
        assert [prices.cost(bill.counts) for bill in bills] == pytest.approx(
            [b.cost for b in bills], rel=1e-4
        )


def test_a_price_cut_between_the_arms_is_no_saving_when_only_one_has_long_prompts():
    def price(counts):
        return sum(count * rate for count, rate in zip(counts, (3, 0.3, 0, 15), strict=True)) / 1e6

    chance, bills = random.Random(1), []
    for number, (level, longest) in enumerate([(1, 60_000)] * 5 + [(0.5, 25_000)] * 5):
        for cached in range(0, longest, 2000):
            counts = (chance.randint(100, 3000), cached, 0, chance.randint(10, 900))
            bills.append(BilledCall(number, counts, counts, price(counts) * level))
    prices = PriceList.of(bills, Pricing(None))
    short, long = (900, 9000, 0, 300), (900, 50_000, 0, 300)
    ratio = prices.cost(short) / prices.cost(long)
    assert ratio == pytest.approx(price(short) / price(long), rel=0.005)
