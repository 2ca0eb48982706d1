import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

import soma_bench
from soma_bench import (
    Compression,
    Evaluation,
    Failure,
    Option,
    Registry,
    Role,
    Settings,
    Usage,
    UsageError,
    hookimpl,
    options,
)
from soma_bench_compare import Report, Scorecard, TargetFacts, scorecard
from support.compare import arm, figures, result, usage, write_run

NO_VERDICT = Evaluation(status="not-evaluated")


@pytest.fixture
def card(tmp_path):
    return lambda results, **given: scorecard(write_run(tmp_path / "run", results), **given)


def codes(card):
    return [blocker.code for blocker in card.comparison_blockers]


@pytest.mark.parametrize(
    "before, after, verdict",
    [
        ([0], [1], "inconclusive"),
        ([1], [0], "inconclusive"),
        ([1], [1], "inconclusive"),
        ([1] * 5, [0] * 5, "inconclusive"),  # one time in 16 by luck
        ([1] * 6, [0] * 6, "worse"),
        ([1] * 20, [1] * 20, "inconclusive"),
        ([1] * 55, [1] * 55, "inconclusive"),
        ([1] * 56, [1] * 56, "no_worse"),
        ([0] * 10 + [1] * 10, [1] * 20, "better"),
        ([1] * 500, [0] * 10 + [1] * 490, "no_worse"),
    ],
)
def test_verdicts(card, before, after, verdict):
    found = card(arm("baseline", before) + arm("miner", after)).comparisons["miner"]
    assert found.verdict == verdict
    assert (found.shortfall is not None) == ("more attempts" in found.summary)
    assert (found.shortfall is not None) == (verdict == "inconclusive")


def test_many_repetitions_of_one_task_stay_inconclusive(card):
    rows = [result(0, a, a == "miner", n) for a in ("baseline", "miner") for n in range(1, 51)]
    assert card(rows).comparisons["miner"].verdict == "inconclusive"


def test_the_margin_decides_what_is_no_worse(card):
    rows = arm("baseline", [1] * 20) + arm("miner", [1] * 20)
    found = card(rows, margin=15).comparisons["miner"]
    assert found.verdict == "no_worse"
    assert "within 15 points" in found.summary


def test_one_lucky_miner_among_several_is_not_called_better(card):
    rows = arm("baseline", [0] * 7 + [1] * 13) + arm("lucky", [1] * 20)
    alone = card(rows).comparisons["lucky"]
    others = [row for name in "abcd" for row in arm(name, [0] * 7 + [1] * 13)]
    among = card(rows + others).comparisons["lucky"]
    assert (alone.verdict, among.verdict) == ("better", "no_worse")
    assert among.p_value_adjusted == 5 * alone.p_value
    assert among.resolve_difference.low < alone.resolve_difference.low


def test_an_arms_figures_count_failed_attempts(card):
    each = Usage(input_tokens=100, cache_read_tokens=300, output_tokens=10, cost=1, calls=3)
    fault = Failure("miner", "run", "It raised.")
    found = card(
        [
            result("a", "miner", True, 1, usage=each, earlier_usage=usage(cost=0.5)),
            result("a", "miner", True, 2, usage=each),
            result("b", "miner", True, 1, usage=each),
            result("b", "miner", None, 2, usage=each, failure=fault, evaluation=NO_VERDICT),
        ]
    ).arms["miner"]
    assert (found.solved, found.judged, found.resolve_rate.value) == (3, 4, 0.75)
    assert (found.pass_at_k, found.pass_all_k) == ({1: 0.75, 2: 1}, {1: 0.75, 2: 0.5})
    assert (found.tokens.total, found.tokens.weighted, found.cache_hit_rate) == (1640, 640, 0.75)
    assert (found.cost, found.cost_per_solved, found.total_spend) == (4, 4 / 3, 4.5)
    assert (found.calls, found.seconds, found.failures) == (12, 12, {"miner": 1})


def test_fewer_tokens_at_a_higher_cost_is_dearer(card):
    rows = arm("baseline", [1] * 60) + arm("miner", [1] * 60, usage=usage(500, 0.15))
    found = card(rows)
    assert found.comparisons["miner"].token_ratio.value == 0.5
    assert "**No worse; dearer.**" in found.to_markdown()
    assert "costs 50.0% more" in found.to_markdown()


def test_breaking_the_cache_is_no_saving_although_the_network_would_count_one(card):
    cached = Usage(input_tokens=100, cache_read_tokens=5000, cost=None, calls=2)
    rewritten = Usage(input_tokens=100, cache_creation_tokens=2000, cost=None, calls=2)
    arms = (("baseline", cached), ("miner", rewritten))
    found = card(
        [r for n in (1, 2) for a, u in arms for r in arm(a, [1] * 3, usage=u, repetition=n)]
    )
    assert found.comparisons["miner"].spend_verdict == "dearer"
    assert found.comparisons["miner"].soma_score.saving > 0
    assert found.comparisons["miner"].soma_score.with_cache_writes.saving < 0
    assert "Providers do bill them" in " ".join(found.notes)


def test_without_prices_spending_goes_by_weighted_tokens(card):
    rows = arm("baseline", [1] * 9, usage=usage(1000, None))
    found = card(rows + arm("miner", [1] * 9, usage=usage(600, None)))
    assert found.comparison_ready
    assert found.arms["miner"].cost is found.comparisons["miner"].cost_ratio is None
    assert "40.0% fewer weighted tokens" in found.comparisons["miner"].summary


def test_one_attempt_with_unknown_usage_is_not_free(card):
    rows = arm("baseline", [1] * 9) + arm("miner", [1] * 8)
    found = card([*rows, result(8, "miner", usage=Usage.unknown())])
    miner, comparison = found.arms["miner"], found.comparisons["miner"]
    assert miner.cost is miner.tokens.total is miner.cost_per_solved is None
    assert miner.known_cost == pytest.approx(0.8)
    assert comparison.cost_ratio is comparison.token_ratio is comparison.soma_score is None
    assert comparison.spend_verdict == "unknown"


@pytest.mark.parametrize(
    "failure",
    [Failure("infrastructure", "run", "Lost."), Failure("budget", "run", "Spent.", "max_cost")],
)
def test_an_attempt_cut_short_from_outside_is_neither_a_loss_nor_a_saving(card, failure):
    cut = result(3, "miner", False, usage=usage(10, 0.001), failure=failure)
    found = card([*arm("baseline", [1] * 4), *arm("miner", [1] * 3), cut])
    comparison = found.comparisons["miner"]
    assert (comparison.tasks, comparison.resolve_difference.value) == (3, 0)
    assert comparison.cost_ratio.value == pytest.approx(1)
    assert found.arms["miner"].cost == pytest.approx(0.301)


@pytest.mark.parametrize(
    "code, fields",
    [
        ("infrastructure_errors", {"failure": Failure("infrastructure", "grade", "No image.")}),
        ("run_budget", {"failure": Failure("budget", "run", "Spent.", "max_cost")}),
        ("ungraded", {"evaluation": Evaluation(status="disabled")}),
        ("unknown_usage", {"usage": Usage.unknown()}),
        ("miner_never_ran", {"compression": Compression(miner="miner")}),
        ("services_failed", {"metadata": {"service_errors": {"upstream_error": 3}}}),
        ("miner_bypassed", {"compression": Compression(miner="miner", calls=2, failed=1)}),
        ("miner_bypassed", {"compression": Compression(miner="miner", calls=1, skipped=1)}),
    ],
)
def test_a_blocker_names_its_row(card, code, fields):
    found = card([*arm("baseline", [1, 1]), result(0, "miner"), result(1, "miner", **fields)])
    [blocker] = found.to_json()["comparison_blockers"]
    assert (blocker["code"], found.comparison_ready) == (code, False)
    assert blocker["rows"] == [{"arm": "miner", "task": "1", "repetition": 1}]
    assert "(provisional)" in found.to_markdown()


def test_an_attempts_own_limit_is_no_blocker(card):
    limit = Failure("budget", "run", "Too many calls.", "max_calls")
    assert card(arm("baseline", [1]) + arm("miner", [0], failure=limit)).comparison_ready


def test_missing_repeated_and_lone_rows(card):
    assert codes(card(arm("baseline", [1, 1]) + arm("miner", [1]))) == ["missing_attempts"]
    assert codes(card(arm("baseline", [1]) * 2 + arm("miner", [1]))) == ["duplicate_attempts"]
    assert codes(card(arm("baseline", [1]))) == ["single_arm"]


@pytest.mark.parametrize(
    "expected, rows, record",
    [
        ([], arm("miner", [1, 1]), {"settings": {"max_calls": 500, "miner_timeout": 3}}),
        ([], arm("baseline", [1, 1], runtime_backend="other"), {}),
        (["different_agents"], arm("miner", [1, 1], runtime_backend="other"), {}),
        (["different_agents"], arm("miner", [1, 1]), {"agent": {"version": "2.0"}}),
        (["different_agents"], arm("miner", [1, 1], agent_setup=2), {}),
        (["different_settings"], arm("miner", [1, 1]), {"settings": {"max_calls": 9}}),
        (["different_settings"], arm("miner", [1, 1]), {"translation": "messages-to-chat"}),
        (["different_models"], arm("miner", [1, 1], model="other"), {}),
        (["different_tasks"], arm("miner", [1]), {}),
        (["changed_tasks"], arm("miner", [1, 1], task_sha256="other"), {}),
    ],
)
def test_separate_runs_must_be_alike(tmp_path, expected, rows, record):
    runs = (
        write_run(tmp_path / "a", arm("baseline", [1, 1])),
        write_run(tmp_path / "b", rows, **record),
    )
    assert codes(scorecard(*runs)) == expected
    trial = scorecard(*runs, product_trial=True)
    assert trial.comparison_kind == "product_trial"
    assert codes(trial) == [code for code in expected if code.endswith("_tasks")]


@pytest.mark.parametrize(
    "kind, expected", [("forwarded", []), ("estimated", ["different_settings"])]
)
def test_arms_must_get_one_kind_of_token_count(card, kind, expected):
    baseline = arm("baseline", [1, 1], metadata={"token_counts": {"forwarded": 1, "estimated": 0}})
    mined = arm("miner", [1, 1], metadata={"token_counts": {kind: 2}})
    assert codes(card(baseline + mined)) == expected


def two_runs_that_differ_in(tmp_path, setting):
    return [
        write_run(tmp_path / name, arm(name, [1, 1]), settings={setting: name})
        for name in ("baseline", "miner")
    ]


@pytest.mark.parametrize("setting", ["protect", "miner_timeout", "openclaw_plugin_timeout"])
def test_a_compressors_own_settings_may_differ(tmp_path, setting):
    assert codes(scorecard(*two_runs_that_differ_in(tmp_path, setting))) == []


@pytest.mark.parametrize(
    "name, role, expected",
    [("foo_plugins", None, ["different_settings"]), ("foo_level", Role.COMPRESSION, [])],
)
def test_a_third_partys_setting_is_under_test_by_its_role_and_not_its_name(
    tmp_path, name, role, expected
):
    option = Option(name, str, "", "Made up.", role=role)
    backend = SimpleNamespace(name="foo", summary="Made up.", options=(option,))

    class Plugin:
        @hookimpl
        def soma_bench_backends(self):
            return [backend]

    registry = Registry()
    registry.register(Plugin(), "foo")
    report = Report.of(two_runs_that_differ_in(tmp_path, name), registry, Settings())
    assert codes(report.scorecard) == expected


@pytest.mark.parametrize("is_built, expected", [(False, ["different_images"]), (True, [])])
def test_one_name_must_stand_for_one_image_unless_it_was_built(card, is_built, expected):
    def in_image(name, image_id):
        facts = {"image": "task:1", "image_id": image_id, "image_is_built": is_built}
        return arm(name, [1], metadata={"sandbox": facts})

    assert codes(card(in_image("baseline", "a") + in_image("miner", "b"))) == expected


def test_a_compressor_inside_the_agent_is_the_arms_miner(tmp_path):
    skipping = Compression(calls=2, changed=1, skipped=1)
    rows = arm("engine", [1], compression=skipping)
    on = write_run(tmp_path / "on", rows, own_compressor="engine")
    found = scorecard(on, write_run(tmp_path / "off", arm("baseline", [1])))
    assert (found.baseline, found.arms["engine"].miner, codes(found)) == ("baseline", "engine", [])


def test_a_targets_facts_come_back_from_its_row_and_decide_its_blockers(card):
    facts = TargetFacts(provider="p", configuration_verified=False, details={"revision": "1"})
    marked = facts.added_to(result(0, "miner", runtime_backend="other"))
    assert TargetFacts.of(soma_bench.Result.from_row(marked.to_row())) == facts
    assert TargetFacts.of(result(0, "miner")) is None
    assert codes(card([result(0, "baseline"), marked])) == ["unverified_configuration"]


def test_arms_that_share_a_name_are_called_by_their_folders(tmp_path):
    plugin = Compression(miner="engine", calls=2, changed=2)
    record = {"miner": None}
    on = write_run(tmp_path / "on/out", arm("baseline", [1, 1], compression=plugin), **record)
    off = write_run(tmp_path / "off/out", arm("baseline", [1, 0]))
    found = scorecard(on, soma_bench.load_run(off))
    assert (list(found.arms), found.comparison_ready) == (["off/out", "on/out"], True)
    assert found.comparisons["on/out"].resolve_difference.value == 0.5
    assert scorecard(on, off, against="on/out").comparisons["off/out"].pairs.only_baseline == 1


def test_runs_of_one_configuration_on_different_tasks_are_one_arm(tmp_path):
    runs = [write_run(tmp_path / t, [result(t, "baseline"), result(t, "miner")]) for t in "xyz"]
    found = scorecard(*runs)
    assert (list(found.arms), found.comparisons["miner"].tasks) == (["baseline", "miner"], 3)


def old_row(task, resolved, **metadata):
    graded = {"patch_evaluation": {"status": "completed", "resolved": resolved}}
    row = {"instance_id": task, "runtime_backend": "x", "status": "completed"}
    return json.dumps(row | {"metadata": graded | metadata}) + "\n"


def test_results_of_earlier_releases_with_a_folder_for_each_attempt(tmp_path):
    flat = {"input_tokens": 30_000, "cache_read_tokens": 400_000, "output_tokens": 10_000}
    nested = {
        "total": {"input_tokens": 24_000, "cache_read_tokens": 260_000, "output_tokens": 10_000}
    }
    by_folder = {
        "off": {"token_usage": flat},
        "on": {"token_usage": nested, "plugin": {"enabled": True}},
    }
    for name, metadata in by_folder.items():
        for n in range(5):
            (tmp_path / name / str(n)).mkdir(parents=True)
            (tmp_path / name / str(n) / "output.jsonl").write_text(old_row("t", True, **metadata))
    found = scorecard(tmp_path / "on", tmp_path / "off")
    [task] = found.comparisons["plugin"].soma_score.tasks
    assert (task.runs, task.solved, round(task.score, 4)) == (5, 5, 0.3219)
    assert found.comparison_ready
    assert "were not recorded" in " ".join(found.notes)


def test_exploration_tasks_are_compared_by_score(card):
    def scored(task, name, hit):
        details = {"scores": {"hit_file_rate": hit}}
        return result(task, name, evaluation=Evaluation(status="completed", details=details))

    rows = [scored(t, "baseline", 0.5) for t in range(3)]
    found = card(rows + [scored(t, "miner", hit) for t, hit in enumerate([0.6, 0.7, 0.8])])
    comparison = found.comparisons["miner"]
    assert found.comparison_ready
    assert found.arms["miner"].resolve_rate is comparison.soma_score is None
    assert comparison.score_differences["hit_file_rate"].value == pytest.approx(0.2)
    assert "scored, not solved" in comparison.summary


@pytest.mark.full
def test_report_prints_each_format_and_labels_a_scripted_model(cli, tmp_path):
    name = "a|b[red]<i>\x1b[2J"
    rows = arm("baseline", [1, 0], model="scripted-1") + arm(name, [1, 1], model="scripted-1")
    folder = write_run(tmp_path / "run", rows)
    text = cli("report", folder).stdout
    assert "a|b[red]<i>?[2J" in text
    assert text.endswith(f"Report: {folder / 'report.html'}\n")
    markdown = cli("report", folder / "output.jsonl", "--markdown", "--no-html").stdout
    assert markdown == (folder / "scorecard.md").read_text()
    assert r"a\|b\[red\]\<i\>" in markdown
    for shown in (text, markdown, (folder / "report.html").read_text()):
        assert "say nothing about a real model" in shown
    printed = cli("report", folder, "--json", "--score-version", "B").json()
    expected = scorecard(folder, score_version="B")
    assert isinstance(expected, Scorecard)
    assert printed == expected.to_json() | {"report": str(folder / "report.html")}
    assert printed["scripted"]


def test_an_arm_that_has_no_row_yet_is_shown_as_missing(cli, tmp_path):
    folder = write_run(tmp_path / "run", arm("baseline", [1]) + arm("miner", [1]))
    (folder / "output.jsonl").write_text(json.dumps(result(0, "baseline").to_row()) + "\n")
    assert "missing_attempts" in cli("report", folder).stdout
    assert scorecard(folder).arms["miner"].attempts == 0


def test_bad_input_is_named(tmp_path):
    run = write_run(tmp_path / "run", arm("baseline", [1]))
    for arguments, keywords, message in [
        ([tmp_path / "absent"], {}, "does not exist"),
        ([run, run / "output.jsonl"], {}, "named twice"),
        ([write_run(tmp_path / "empty", [])], {}, "no result yet"),
        ([run], {"against": "other"}, "The arms are: baseline"),
        ([run], {"margin": -1}, "0 or more"),
        ([run], {"score_version": "Z"}, "A, B, Doc"),
    ]:
        with pytest.raises(UsageError, match=message):
            scorecard(*arguments, **keywords)


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("model", ["scripted-1", "made-up"])
@pytest.mark.parametrize("arms", [["baseline"], ["baseline", "miner"]])
def test_every_run_of_a_scripted_model_ends_by_saying_so(tmp_path, capsys, arms, model, as_json):
    folder = write_run(tmp_path / "run", [result(0, name, model=model) for name in arms])
    settings = Settings().override({options.JSON: as_json})
    Registry.discover().reporters["scorecard"].report(soma_bench.load_run(folder), settings)
    out, err = capsys.readouterr()
    said = (err if as_json else out).count("say nothing about a real model")
    assert said == (model == "scripted-1")
    assert not (as_json and out)


def test_a_run_of_one_arm_ends_with_a_hint_and_loads_nothing_slow(tmp_path):
    folder = write_run(tmp_path / "run", [result(0, "baseline")])
    program = (
        "import sys, soma_bench;"
        "reporter = soma_bench.Registry.discover().reporters['scorecard'];"
        "reporter.report(soma_bench.load_run(sys.argv[1]), soma_bench.Settings());"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, folder], capture_output=True, text=True)
    assert not {"jinja2", "numpy", "scipy", "soma_bench_compare._records"} & {*done.stdout.split()}
    assert f"soma-bench report {folder}" in done.stderr


@pytest.mark.parametrize("broken", ["baseline", "mine"])
def test_an_arm_that_only_failed_is_not_said_to_cost_the_same(tmp_path, broken):
    crashed = {"failure": Failure("agent", "run", "It crashed."), "usage": usage(10, 0.001)}
    results = [
        each
        for name in ("baseline", "mine")
        for each in (arm(name, [0] * 5, **crashed) if name == broken else arm(name, [1] * 5))
    ]
    comparison = scorecard(write_run(tmp_path, results)).comparisons["mine"]
    assert (comparison.cost_ratio.value, comparison.spend_verdict) == (1, "inconclusive")
    assert f"Every attempt of {broken} failed" in comparison.summary
    assert "No clear change" not in comparison.summary


def test_the_cache_hit_rate_leaves_out_only_the_calls_without_usage(tmp_path):
    calls = (figures(1000, 600, 0.1), figures(None, None, None))
    partly_known = result(0, "baseline", usage=Usage.unknown(2), calls=calls)
    card = scorecard(write_run(tmp_path, [partly_known, result(1, "baseline")]))
    assert card.arms["baseline"].cache_hit_rate == 600 / 2000
    assert "| Cache hit rate | about 30.0% |" in card.to_markdown()
