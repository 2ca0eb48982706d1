"""What a scorecard makes of a miner's services, of labels and of the score's other parts."""

import json

import pytest
from attrs import evolve

import soma_bench
from soma_bench import CallFigures, Failure, ServiceUsage, Usage, UsageError
from soma_bench_compare import scorecard
from support.compare import result, usage, write_run
from support.core import FIX, make_tasks, run_args
from support.jev import ASKING_MINER, billed, with_jev
from support.tasks import SAVED, installed, jsonl, soma_row, swebench_row, with_cache

JEV = {"jev": ServiceUsage(calls=4, input_tokens=3000, cost=0.08)}
LABELS = {"0": "short", "1": "long"}


def thrice(name, tasks=6, of_task=lambda task: {}, **fields):
    return [
        result(task, name, repetition=n, **fields | of_task(task))
        for task in range(tasks)
        for n in (1, 2, 3)
    ]


@pytest.fixture
def card(tmp_path):
    return lambda results, **given: scorecard(write_run(tmp_path / "run", results), **given)


def labels(card):
    return [task.complexity for task in card.comparisons["miner"].soma_score.tasks]


def test_jev_is_in_every_cost_and_in_the_score_but_in_no_count_of_tokens(card):
    found = card(thrice("baseline") + thrice("miner", usage=usage(500, 0.05), service_usage=JEV))
    miner, comparison = found.arms["miner"], found.comparisons["miner"]
    costs = [miner.cost, miner.known_cost, miner.total_spend, miner.compared.cost]
    assert costs == pytest.approx([18 * 0.13] * 4)
    assert (miner.cost_per_solved, miner.service_cost) == pytest.approx((0.13, 18 * 0.08))
    assert (miner.service_usage["jev"].calls, found.arms["baseline"].service_usage) == (72, {})
    assert comparison.cost_ratio.value == comparison.billed_cost_ratio.value == 1.3
    assert comparison.spend_verdict == "dearer"
    assert miner.tokens.total == miner.compared.tokens.weighted == 9000
    assert comparison.token_ratio.value == comparison.weighted_token_ratio.value == 0.5
    score = comparison.soma_score
    assert (score.tasks[0].tokens, score.saving, score.gates[0].passed) == (1100, -0.1, False)


@pytest.mark.parametrize("model_cost, jev_cost", [(0.05, None), (None, 0.08)])
def test_with_an_unknown_cost_tokens_give_no_verdict_on_a_miner_that_asks_jev(
    card, model_cost, jev_cost
):
    asked = {"jev": evolve(JEV["jev"], cost=jev_cost)}
    miners = thrice("miner", usage=usage(500, model_cost), service_usage=asked)
    found = card(thrice("baseline") + miners)
    miner, comparison = found.arms["miner"], found.comparisons["miner"]
    assert miner.cost is miner.total_spend is miner.compared.cost is comparison.cost_ratio is None
    assert miner.known_cost == pytest.approx(18 * (model_cost or jev_cost))
    assert comparison.spend_verdict == "unknown" and "Its cost is unknown" in comparison.summary
    assert comparison.soma_score.saving == -0.1


def test_a_crash_after_asking_jev_counts_as_no_less_than_the_baseline(card):
    crash = {"failure": Failure("miner", "run", "It broke."), "service_usage": JEV}
    comparison = card(thrice("baseline") + thrice("miner", usage=usage(1, 0), **crash)).comparisons
    assert comparison["miner"].cost_ratio.value == 1


def test_a_solve_that_the_network_would_not_take_gets_a_note(card):
    miners = thrice("miner")
    miners[0] = evolve(miners[0], status="timeout")
    found = card(thrice("baseline") + miners)
    assert "counts 1 attempt as solved that ran out of time" in found.notes[0]


def test_with_the_networks_three_repetitions_there_is_always_a_score(card):
    baseline = [result(0, "baseline", n == 1, n) for n in (1, 2, 3)]
    lost = [result(0, "miner", False, n) for n in (1, 2, 3)]
    assert card(baseline + lost).comparisons["miner"].soma_score.tasks[0].group == "ignored"
    twice = card(baseline[:2] + lost[:2])
    assert twice.comparisons["miner"].soma_score is None and "--repetitions 3" in twice.notes[0]


def test_the_interval_holds_both_ends_of_unknown_usage(card):
    def call(tokens):
        sizes = {"size": 4000, "reply_size": 40, "shared_size": 0, "shared_text_size": 0}
        rest = {"cost": None, "host": None, "kind": "whole", "has_cache_marks": False}
        counts = {"cache_read_tokens": 0, "cache_creation_tokens": 0, "output_tokens": tokens and 9}
        return CallFigures(prompt_tokens=tokens, follows=None, **counts, **sizes, **rest)

    def score(second):
        baseline = thrice("baseline", 60, calls=(call(1000), call(1000)))
        found = card(baseline + thrice("miner", 60, calls=(call(1000), call(second))))
        return found.comparisons["miner"].soma_score

    known, unknown = score(1000), score(None)
    assert known.high < 0.1 and unknown.value == pytest.approx(0, abs=0.01)
    assert unknown.high > 0.5, "the call may have used nothing"


def test_without_labels_the_baselines_steps_are_split_into_thirds(card):
    def guess(*steps):
        baseline = thrice("baseline", 6, lambda task: {"metadata": {"agent_steps": steps[task]}})
        return card(baseline + thrice("miner"))

    found = guess(50, 8, 20, 9, 60, 21)
    assert labels(found) == ["long", "short", "medium", "short", "long", "medium"]
    assert "Score on long tasks (guessed)" in found.to_markdown()
    assert labels(guess(5, 5, 5, 9, 9, 9)) == ["short"] * 3 + ["long"] * 3
    assert labels(guess(5, 5, 5, 5, 5, 5)) == [None] * 6
    by_calls = thrice("baseline", 3, lambda task: {"usage": evolve(usage(), calls=9 - task)})
    assert labels(card(by_calls + thrice("miner", 3))) == ["long", "medium", "short"]


def test_a_file_beats_the_rows_labels_and_then_nothing_is_guessed(card, tmp_path):
    def of_task(task):
        label = ["Medium ", "medium", "medium", "hard"][task]
        return {"metadata": {"task": {"complexity": label}, "agent_steps": task}}

    results = thrice("baseline", 4, of_task) + thrice("miner", 4, of_task)
    found = card(results)
    assert labels(found) == ["medium"] * 3 + [None] and "leave out 1 task" in found.notes[0]
    forms = [
        "0,short\n1,long\n2,\n",
        '"Instance_ID";"Complexity"\n"0";"Short";\n# mine\n1; long\n',
        "task\tcomplexity\n0\tshort\n1\tlong",
        json.dumps(LABELS, separators=(",\n", ": ")),
        json.dumps(LABELS | {"2": None}, indent=2),
        "".join(json.dumps({"instance_id": k, "complexity": v}) + "\n" for k, v in LABELS.items()),
    ]
    saved = [*(form.encode() for form in forms), *(save(forms[0]) for save in SAVED.values())]
    for content in saved:
        (tmp_path / "labels").write_bytes(content)
        found = card(results, complexity=tmp_path / "labels")
        assert labels(found) == ["short", "long", "medium", None], content


@pytest.mark.parametrize(
    "text, message",
    [
        ("0,short\n1,lnog\n", "labels:2: 1 is 'lnog'; use one of: short, medium, long"),
        ("0,short\n0,long\n", "labels:2: 0 is both short and long"),
        ("0\n", "labels:1: expected a task's id and its label"),
        ("other,short\n", "it labels none of these tasks"),
        ('{"0": "short",}', "labels:1: not valid JSON"),
        ("", "there is no label in it"),
    ],
)
def test_a_bad_file_of_labels_is_named_by_its_line(card, tmp_path, text, message):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(UsageError, match=message):
        card(thrice("baseline") + thrice("miner"), complexity=tmp_path / "labels")


def test_a_rows_complexity_reaches_its_task_in_every_format_and_through_a_manifest(tmp_path):
    found = [swebench_row(1, complexity="long"), soma_row(2, complexity="short"), swebench_row(3)]
    tasks, manifest = jsonl(tmp_path / "rows.jsonl", *found), tmp_path / "manifest.jsonl"
    command = installed().commands["benchmark-make-manifest"]
    command.run(installed(), with_cache(tmp_path, tasks=tasks, output_file=manifest))
    for path in (tasks, manifest):
        loaded = soma_bench.load_tasks(installed(), with_cache(tmp_path, tasks=path))
        assert [task.info.get("complexity") for task in loaded] == ["long", "short", None]


@pytest.mark.full
def test_every_part_is_in_the_terminal_markdown_json_and_the_report(cli, tmp_path):
    writes = usage(500, 0.05) + Usage(cache_creation_tokens=900)
    results = thrice("baseline") + thrice("asks", usage=usage(500, 0.05), service_usage=JEV)
    results += thrice("mute", usage=writes, metadata={"services_withheld": True})
    folder = write_run(tmp_path / "run", results)
    (tmp_path / "labels.json").write_text(json.dumps(LABELS))
    printed = cli("report", folder, "--complexity", "labels.json").stdout
    page = (folder / "report.html").read_text()
    markdown = (folder / "scorecard.md").read_text().replace("\\", "")
    for text in (printed, markdown, page):
        for part in (
            *(
                "Of that, calls to jev",
                "$1.44",
                "(72 calls, 54,000 input tokens)",
                "input tokens as 0.2",
            ),
            *("-0.0688", "0.5000", "Score on short tasks", "Gate, stage 1", "place 2 among"),
            *("Score with cache writes as input", "-0.2427", "mute ran without Jev"),
        ):
            assert part in text
    assert "$0.1300" in page.partition('id="grid"')[2], "an attempt's cost has Jev's in it"
    stored = json.loads((folder / "scorecard.json").read_text())
    asks, mute = (stored["comparisons"][name]["soma_score"] for name in ("asks", "mute"))
    assert (asks["rank"], mute["rank"], asks["with_cache_writes"]) == (2, 1, None)
    assert mute["low"] < mute["value"] == mute["by_complexity"]["long"]["value"] < mute["high"]
    assert mute["with_cache_writes"]["gates"][0]["passed"] is False
    assert stored["arms"]["asks"]["service_usage"]["jev"]["input_tokens"] == 54_000


@pytest.mark.full
def test_the_arms_of_a_real_run_cost_what_the_model_and_jev_billed(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "asks.py").write_text(ASKING_MINER)
    flags = ["--baseline", "--miner", "asks.py", "--repetitions", 2, "--json"]
    with with_jev(["ls", FIX.command], faults={"503": 0.2}, seed=1) as provider:
        card = cli(*run_args(*flags), env=provider.env).json()["scorecard"]
    bill = sum(line["cost"] for line in provider.bill + provider.jev_bill)
    assert sum(arm["cost"] for arm in card["arms"].values()) == pytest.approx(bill)
    asks, (task,) = card["arms"]["asks"], card["comparisons"]["asks"]["soma_score"]["tasks"]
    assert asks["service_usage"] == billed(provider.jev_bill)
    jev_term = 0.2 * asks["service_usage"]["jev"]["input_tokens"]
    weighted = asks["compared"]["tokens"]["weighted"]
    assert jev_term and 2 * task["tokens"] == pytest.approx(weighted + jev_term, abs=0.1)
