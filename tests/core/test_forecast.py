"""The interval of a cost forecast holds what the rest of a run then costs."""

import functools
import heapq
import json
import random
import shlex
import shutil
import sys
from statistics import fmean, median

import pytest

import soma_bench
from soma_bench import Plan, Registry
from soma_bench._run.dry_run import rehearse
from soma_bench._run.forecast.prediction import Paid, ToPay, predict
from soma_bench.testing._running import settings_for
from support import rough_provider
from support.core import POST, PRICES, make_tasks


def coverage(trials):
    """The share of intervals that hold the truth, and their usual high over their low."""
    held = fmean(cost.low <= truth <= cost.high for cost, truth in trials)
    return held, median(cost.high / cost.low for cost, _ in trials)


def from_first_fifth(draw, done):
    paid = [Paid(f"done-{n}", "arm", draw()) for n in range(done)]
    left = [ToPay(f"left-{n}", "arm") for n in range(4 * done)]
    return predict(paid, left), sum(draw() for _ in left)


@pytest.mark.parametrize(("done", "widest"), [(4, 28), (20, 4.5), (100, 2)])
def test_it_holds_lognormal_costs_and_narrows(done, widest):
    chance = random.Random(done)
    draw = functools.partial(chance.lognormvariate, 0, 1)
    trials = [from_first_fifth(draw, done) for _ in range(20_000 // (done + 20))]
    held, width = coverage(trials)
    assert held >= 0.95 and width < widest


@pytest.mark.parametrize(("done", "widest"), [(4, 5.5), (10, 2.1), (20, 1.5)])
def test_it_is_narrow_for_tasks_that_cost_much_the_same(done, widest):
    draw = functools.partial(random.Random(done).lognormvariate, 0, 0.1)
    held, width = coverage([from_first_fifth(draw, done) for _ in range(200)])
    assert held >= 0.95 and width < widest


@pytest.mark.parametrize("done", [4, 20])
def test_it_holds_the_costs_of_real_conversations(shared, done):
    costs = []
    for name in ("trajectories.jsonl", "trajectories-long.jsonl"):
        for line in (shared / "data" / name).read_text().splitlines():
            cost = history = 0
            for message in json.loads(line)["messages"]:
                size = len(json.dumps(message))
                cost += history / 10 + 4 * size if message["role"] == "assistant" else size
                history += size
            costs.append(cost)
    chance = random.Random(done)
    held, _ = coverage([from_first_fifth(lambda: chance.choice(costs), done) for _ in range(600)])
    assert held >= 0.95


def test_an_arm_that_has_not_run_gets_a_wider_interval_which_holds_a_halved_cost():
    chance, own, borrowed = random.Random(1), [], []
    for _ in range(200):
        sizes = {f"t{n}": chance.lognormvariate(0, 1) for n in range(20)}
        paid = [
            Paid(task, "a", size * chance.lognormvariate(0, 0.5)) for task, size in sizes.items()
        ]
        again = sum(size * chance.lognormvariate(0, 0.5) for size in sizes.values())
        own.append((predict(paid, [ToPay(task, "a") for task in sizes]), again))
        borrowed.append((predict(paid, [ToPay(task, "a", True) for task in sizes]), again / 2))
    assert coverage(own)[0] >= 0.95 and coverage(borrowed)[0] >= 0.95
    assert coverage(borrowed)[1] > 2 * coverage(own)[1]


def test_it_holds_though_the_short_attempts_finish_first():
    chance, allowing, ignoring = random.Random(1), [], []
    for _ in range(200):
        # An attempt takes as long as it costs, and 16 run at once.
        waiting = [chance.lognormvariate(0, 1) for _ in range(100)]
        running, paid = [(waiting.pop(), 0.0) for _ in range(16)], []
        heapq.heapify(running)
        while len(paid) < 20:
            now, began = heapq.heappop(running)
            paid.append(Paid(f"done-{len(paid)}", "arm", now - began))
            heapq.heappush(running, (now + waiting.pop(), now))
        begun = [Paid(f"left-{n}", "arm", now - began) for n, (_, began) in enumerate(running)]
        left = [ToPay(f"left-{n}", "arm") for n in range(80)]
        truth = sum(waiting) + sum(end - began for end, began in running)
        allowing.append((predict(paid, left, cut_short=begun), truth))
        ignoring.append((predict(paid, left), truth))
    assert coverage(allowing)[0] >= 0.95
    assert coverage(ignoring)[0] < 0.5
    assert median(cost.value / truth for cost, truth in allowing) > 0.72


# It lengthens its conversation for each line of its task's file, and repeats a call that fails.
AGENT = f"""{POST}
import contextlib
for line in open("steps.txt"):
    HELLO["messages"].append({{"role": "user", "content": line}})
    reply = b""
    while b"[DONE]" not in reply:
        with contextlib.suppress(Exception):
            reply = call("/v1/chat/completions", HELLO | {{"stream": True}}).read()
"""


@pytest.mark.full
def test_a_forecast_from_a_fifth_of_a_run_with_faults_holds_the_providers_bill(tmp_path):
    """One run is paid for. Each seed's fifth of its rows is put into a folder of its own."""
    chance, registry = random.Random(1), Registry.discover()
    for task in sorted(make_tasks(tmp_path, 25).iterdir()):
        steps = range(1 + int(chance.lognormvariate(1, 0.8)))
        lines = (f"{task.name} {'x' * chance.randrange(500, 4000)}\n" for _ in steps)
        (task / "repo/steps.txt").write_text("".join(lines))
    faults = {"503": 0.02, "429": 0.01, "cut": 0.02, "no_usage": 0.03, "stale": 0.01}

    def plan(folder, **flags):
        flags |= {"backend": "command", "command": shlex.join([sys.executable, "-S", "-c", AGENT])}
        flags |= {"tasks": tmp_path / "tasks", "output_dir": folder, "prices": PRICES}
        return Plan.of(registry, settings_for({"grade": False, **flags}, provider))

    with rough_provider([], faults=faults) as provider:
        run = soma_bench.execute(registry, plan(tmp_path / "whole", concurrency=8), notify=print)
    bill = sum(line["cost"] for line in provider.bill)
    assert {"cut", "no_usage"} < {line["fault"] for line in provider.bill}

    totals = []
    for seed in range(10):
        folder = tmp_path / f"fifth-{seed}"
        folder.mkdir()
        shutil.copy(run.folder / "run.json", folder)
        names = [f'"{task.benchmark_id}"' for task in plan(folder, sample=5, seed=seed).tasks]
        for file in ("output.jsonl", "spend.jsonl"):
            lines = (run.folder / file).read_text().splitlines(keepends=True)
            (folder / file).write_text("".join(x for x in lines if any(n in x for n in names)))
        answer = rehearse(registry, plan(folder))
        assert answer.counts.remaining_count == 20
        totals.append(answer.total)
    assert sum(total.low <= bill <= total.high for total in totals) >= 9
    assert fmean(total.value for total in totals) == pytest.approx(bill, rel=0.25)
    assert median(total.high / total.low for total in totals) < 15
