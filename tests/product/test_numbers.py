"""With no flag, no figure flatters, and like is compared with like."""

import contextlib
import json
import shlex
from collections import Counter

import pandas
import pytest
from attrs import evolve

from soma_bench import (
    Evaluation,
    Failure,
    Plan,
    Registry,
    Score,
    Settings,
    Usage,
    execute,
    hookimpl,
    load_run,
    load_tasks,
    run_plan,
)
from soma_bench.prices import Pricing
from soma_bench.testing import TINY_AGENT, ScriptedModel, by_prompt, steps
from soma_bench_compare import scorecard
from support import report_no_cost, rough_provider, rows
from support.compare import arm, result, usage, write_run
from support.core import SOLVE, make_tasks, run_args
from support.docker import derived_image, docker, unique
from support.miner import miner_source
from support.tasks import folder_of, jsonl, swebench_row

WORK = ["seq 3000", "seq 3001", "seq 3002", "ls", "echo fixed > answer.txt"]
BREAKS_THE_CACHE = """
def compress_messages(messages):
    cut = lambda text: f"{len(messages)} {text[: len(text) * 2 // 3]}"
    return [m | {"content": cut(m["content"])} if m["role"] == "tool" else m for m in messages]
"""


@pytest.mark.full
@pytest.mark.shared
@pytest.mark.parametrize(
    "flags", [["--prices", "input=1,output=4"], ["--model", "qwen/qwen3-coder"]], ids=["n1", "n2"]
)
def test_n1_n2_without_a_price_for_each_kind_weighted_tokens_decide(
    cli, tmp_path, monkeypatch, flags
):
    report_no_cost(monkeypatch)
    make_tasks(tmp_path, 3)
    (tmp_path / "cut.py").write_text(BREAKS_THE_CACHE)
    args = run_args("--baseline", "--miner", "cut.py", "--json", prices=None)
    with rough_provider(WORK, faults={"503": 0.1}) as provider:
        card = cli(*args, *flags, env=provider.env).json()["scorecard"]
    comparison = card["comparisons"]["cut"]
    assert (card["arms"]["baseline"]["cost"], comparison["cost_ratio"]) == (None, None)
    assert comparison["token_ratio"]["value"] < 1 and comparison["spend_verdict"] == "dearer"
    replayed = cli("miner", "replay", "mask", "--from", "out", "--tokenizer", "none", "--json")
    assert replayed.json()["miners"][0]["before"]["cost"] is None


def test_n1_a_budget_still_holds_without_a_price_for_the_cache(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--prices", "input=1e6,output=0", "--max-attempt-cost", 1), env=model.env)
    assert load_run(tmp_path / "out").results[0].failure.limit == "max_attempt_cost"


def test_n2_a_list_price_holds_only_at_its_own_provider():
    call = Usage(input_tokens=1000, cache_read_tokens=1000)
    assert Pricing("gpt-4o", "https://api.openai.com/v1").cost(call) == pytest.approx(0.00375)
    assert Pricing("gpt-4o", "https://elsewhere.example/v1").cost(call) is None
    assert Pricing("gpt-4", "https://api.openai.com/v1").cost(call) is None


def repeated(name, outcomes, times):
    return [each for n in range(times) for each in arm(name, outcomes, repetition=n + 1)]


@pytest.mark.parametrize("outcomes", [[1, 0], [0, 0]])
def test_n3_there_is_no_soma_score_until_a_loss_can_lower_it(tmp_path, outcomes):
    scores = []
    for times in (1, 5):
        results = repeated("baseline", [1, 1], times) + repeated("m", outcomes, times)
        scores.append(scorecard(write_run(tmp_path, results)).comparisons["m"].soma_score)
    assert scores[0] is None and scores[1].value <= -0.5


@pytest.mark.full
def test_n4_n5_a_crash_is_no_saving_and_stays_a_loss_in_predictions(cli, tmp_path):
    make_tasks(tmp_path, 4)
    (tmp_path / "crash.py").write_text(miner_source("assert not messages"))
    solved_at_once = by_prompt({"t00": steps(), "t01": steps(), "t02": SOLVE, "t03": SOLVE})
    with ScriptedModel(SOLVE) as model:
        ran = cli(*run_args("--baseline", "--miner", "crash.py", "--json"), env=model.env)
    comparison = ran.json()["scorecard"]["comparisons"]["crash"]
    assert comparison["cost_ratio"]["value"] == pytest.approx(1)
    assert comparison["spend_verdict"] == "inconclusive"

    agent = ["sh", "-c", 'echo fixed > answer.txt; exec "$@"', "sh", *TINY_AGENT]
    with ScriptedModel(solved_at_once) as model:
        ran = cli(
            *run_args("--miner", "crash.py", "--output-dir", "half", agent=agent), env=model.env
        )
    assert "2 of 4" in ran.stdout
    for given in ("half/predictions.crash@1.jsonl", "half"):
        assert (
            "2 of 4"
            in cli("grade", "--tasks", "tasks", "--sandbox", "local", "--predictions", given).stdout
        )


@pytest.mark.parametrize("kind", ["agent", "budget"])
def test_n4_no_early_failure_is_a_saving_and_equal_arms_stay_equal(tmp_path, kind):
    def attempts(name, failing):
        early = {"failure": Failure(kind, "run", "It stopped."), "usage": usage(10, 0.001)}
        return [result(n, name, n != failing, **(early if n == failing else {})) for n in range(4)]

    for baselines_failure in (None, 1):
        run = write_run(tmp_path, attempts("baseline", baselines_failure) + attempts("m", 0))
        assert scorecard(run).comparisons["m"].cost_ratio.value == 1


def test_n4_a_replay_that_crashes_saves_nothing(cli, tmp_path):
    body = "assert path != '/messages'\nfor m in messages:\n    m['content'] = m['content'] or ''"
    (tmp_path / "m.py").write_text(
        miner_source(body).replace("(messages):", "(messages, path):", 1)
    )
    found = cli("miner", "replay", "m.py", "identity", "--tokenizer", "none", "--json").json()
    assert found["miners"][0]["ended_early"] == 1
    assert found["miners"][0]["before"] == found["miners"][1]["before"]


class Partial:
    """A third party's grader. The task's score is the number in answer.txt."""

    name, summary, options, place = "partial", "Partial credit.", (), "fresh"

    def __init__(self, **scale):
        self.scale = scale

    def check(self, task, settings):
        pass

    def grade(self, submission):
        added = [line for line in submission.patch.split(b"\n") if line[:1] == b"+"]
        value = added[-1][1:] if added else self.scale.get("no_work", 0)
        return Evaluation(status="completed", score=Score(value, name="credit", **self.scale))

    @hookimpl
    def soma_bench_graders(self):
        return [self]


def scored_tasks(folder, grader, count):
    registry = Registry.discover()
    registry.register(grader, "third party")
    tasks = load_tasks(registry, Settings({"tasks": make_tasks(folder, count), "sandbox": "local"}))
    return registry, [evolve(t, grading=evolve(t.grading, grader="partial")) for t in tasks]


@pytest.mark.parametrize(
    ("scale", "mean"), [({}, 0.25), ({"higher_is_better": False, "no_work": 9}, 7)]
)
def test_n6_an_empty_patch_scores_as_no_work(tmp_path, capsys, scale, mean):
    registry, tasks = scored_tasks(tmp_path, Partial(**scale), 4)
    command = "sh -c 'case $0 in *t00*) echo 1 > answer.txt;; esac'"
    flags = {
        "backend": "command",
        "command": command,
        "sandbox": "local",
        "output_dir": tmp_path / "out",
    }
    run_plan(registry, Plan.of(registry, Settings(flags), tasks=tasks))
    printed = capsys.readouterr().out
    assert f"no verdict  {mean:.3f}" in printed and "credit" in printed
    assert scorecard(tmp_path / "out").arms["baseline"].scores["credit"].value == mean


@pytest.mark.parametrize(("higher_is_better", "verdict"), [(True, "worse"), (False, "better")])
def test_n6_the_verdict_goes_by_the_score_and_its_direction(tmp_path, higher_is_better, verdict):
    def scored(name, value):
        score = Score(value, higher_is_better=higher_is_better, no_work=not higher_is_better)
        return arm(name, [1] * 20, evaluation=Evaluation(status="completed", score=score))

    card = scorecard(write_run(tmp_path, scored("baseline", 0.8) + scored("m", 0.2)))
    assert (card.comparison_ready, card.comparisons["m"].verdict) == (True, verdict)
    assert f"m scores {verdict} than baseline: score -0.600" in card.comparisons["m"].summary


@pytest.mark.parametrize(("scale", "valid"), [({}, True), ({"best": 1}, False)])
def test_n6_validate_handles_a_score(tmp_path, capsys, scale, valid):
    registry, tasks = scored_tasks(tmp_path, Partial(**scale), 1)

    class Source:
        name, summary, options = "scored", "Scored tasks.", ()

        def confidence(self, location, settings):
            return 4

        def load(self, location, settings):
            return [evolve(tasks[0], gold_script="echo 0.5 > answer.txt")]

        @hookimpl
        def soma_bench_sources(self):
            return [self]

    registry.register(Source(), "source")
    flags = {"tasks": tmp_path, "sandbox": "local", "output_dir": tmp_path / "out", "json": True}
    registry.commands["validate"].run(registry, Settings(flags))
    (found,) = json.loads(capsys.readouterr().out)["tasks"]
    assert (found["valid"], found["gold"], found["no_change"]) == (valid, "credit 0.5", "credit 0")


def test_n7_every_loss_is_false_in_a_table_of_the_rows(tmp_path):
    untested = Evaluation(status="not-evaluated")
    results = [
        result(0, "m"),
        result(1, "m", evaluation=Evaluation(status="skipped-empty-patch")),
        result(2, "m", evaluation=untested, failure=Failure("miner", "run", "It raised.")),
    ]
    table = pandas.json_normalize(rows(write_run(tmp_path, results)))
    assert list(table["metadata.patch_evaluation.resolved"]) == [True, False, False]


@pytest.mark.docker
def test_n8_a_rebuilt_tag_does_not_change_a_runs_image(cli, tmp_path):
    make_tasks(tmp_path, check=["ls", "/first"])
    tag = f"soma-test/{unique()}"
    args = run_args("--default-image", tag, "--baseline", sandbox="docker")
    with ScriptedModel(SOLVE) as model, derived_image("RUN touch /second") as second:
        with derived_image("RUN touch /first") as first:
            docker("tag", first, tag)
            cli(*args, env=model.env)
            docker("tag", second, tag)
            assert cli(*args, "--miner", "identity", env=model.env).returncode == 0
        paid = len(model.exchanges)
        refused = cli(*args, "--miner", "mask", env=model.env)
        assert (refused.returncode, len(model.exchanges)) == (2, paid)
        apart = run_args(
            "--default-image", tag, "--miner", "mask", "--output-dir", "b", sandbox="docker"
        )
        cli(*apart, env=model.env)
        docker("rmi", tag)
    assert [each.solved for each in load_run(tmp_path / "out").results] == [True, True]
    blockers = scorecard(tmp_path / "out", tmp_path / "b").comparison_blockers
    assert [each.code for each in blockers] == ["different_images"]


@pytest.mark.full
def test_n9_a_changed_variable_endpoint_or_helper_is_noticed(cli, tmp_path):
    make_tasks(tmp_path)
    files = {"m.py": miner_source("", "import near"), "near.py": "import far", "lib/far.py": ""}
    folder_of(tmp_path, files)
    args = run_args("--command-env", "MODE", "--miner", "m.py")
    with ScriptedModel(SOLVE) as model, ScriptedModel(SOLVE) as other:
        env = model.env | {"MODE": "a", "PYTHONPATH": tmp_path / "lib"}
        assert cli(*args, env=env).returncode == 0
        assert "1 of 1 attempts are done" in cli(*args, env=env).stderr
        assert "the value of MODE has changed" in cli(*args, env=env | {"MODE": "b"}).stderr
        assert "the endpoint was" in cli(*args, env=env | other.env).stderr
        (tmp_path / "lib/far.py").write_text("KEEP = 2")
        assert "runs as the arm m@" in cli(*args, env=env).stderr


@pytest.mark.docker
@pytest.mark.parametrize("name", ["app/tests/t.py", "tests/solution/expected.txt"])
def test_n9_every_file_of_a_task_counts(cli, tmp_path, name):
    files = {
        "task.yaml": "instruction: Mend it.",
        "Dockerfile": "FROM soma-test/base:bookworm\nWORKDIR /app\n",
        "run-tests.sh": "echo '1 passed in 0.1s'",
        "tests/test_it.py": "",
        name: "one",
    }
    task = folder_of(tmp_path / "tasks/t", files)
    args = run_args(agent="true", sandbox="docker")
    assert cli(*args).returncode == 0
    (task / name).write_text("two")
    assert "task t: its text, files, image or tests have changed" in cli(*args).stderr


@pytest.mark.full
def test_n10_suites_of_one_name_get_a_folder_each(cli, tmp_path):
    make_tasks(tmp_path / "suiteA", 2), make_tasks(tmp_path / "suiteB")

    def run(suite):
        args = ["--tasks", f"{suite}/tasks", "--backend", "noop", "--sandbox", "local", "--json"]
        return cli("run", *args).json()

    a, b, again_a, again_b = map(run, ["suiteA", "suiteB"] * 2)
    assert (a["row_count"], b["row_count"]) == (2, 1)
    assert (a, b) == (again_a, again_b) and a["output_dir"].endswith("outputs/tasks-noop")


@pytest.mark.parametrize("flag", ["--model", "--backend", "--tasks", "--timeout"])
def test_n11_a_repeated_flag_is_an_error(cli, flag):
    ran = cli("run", flag, "1", flag, "2")
    assert ran.returncode == 2 and f"{flag} is given 2 times" in ran.stderr


class CutsEverything:
    """A third party's compressor, and its own sidecar and session."""

    name, summary, options, metadata = "cuts", "Cuts every message.", (), {}

    def open(self, miner, context):
        return contextlib.nullcontext(self)

    def session(self, folder):
        return contextlib.nullcontext(self)

    def compress(self, request):
        return [message | {"content": "cut"} for message in request.messages]

    @hookimpl
    def soma_bench_compressors(self):
        return [self]


@pytest.mark.shared
def test_n12_protection_holds_for_every_compressor(tmp_path):
    registry = Registry.discover()
    registry.register(CutsEverything(), "third party")
    flags = {"tasks": make_tasks(tmp_path), "backend": "command", "command": shlex.join(TINY_AGENT)}
    flags |= {"sandbox": "local", "output_dir": tmp_path / "out", "retry_delay": 0}
    flags |= {"miner": ["identity"], "compressor": "cuts", "protect": "all-user"}
    with rough_provider(["ls"], faults={"503": 0.3}) as provider:
        execute(registry, Plan.of(registry, Settings(flags, provider.env)))
    system, task, *rest = provider.seen[-1]["messages"]
    assert system["content"].startswith("You fix bugs") and task["content"] == "Mend t00."
    assert [message["content"] for message in rest] == ["cut", "cut"]


def test_n13_each_miner_is_compared_with_its_own_models_baseline(tmp_path):
    for model, tokens in (("a", 1000), ("b", 4000)):
        results = arm("baseline", [1] * 3, model=model, usage=usage(tokens))
        write_run(
            tmp_path / model, results + arm("m", [1] * 3, model=model, usage=usage(tokens // 2))
        )
    card = scorecard(tmp_path / "a", tmp_path / "b")
    for model in "ab":
        found = card.comparisons[f"{model}/m"]
        assert (found.baseline, found.token_ratio.value) == (f"{model}/baseline", 0.5)
    assert "Against their baselines" in card.to_markdown()


@pytest.mark.full
def test_n14_a_miners_predictions_bear_its_name(cli, tmp_path):
    make_tasks(tmp_path)

    def names():
        return sorted(path.name for path in tmp_path.glob("out/predictions*"))

    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--miner", "mask"), env=model.env)
        assert names() == ["predictions.mask@1.jsonl"]
        cli(*run_args("--miner", "mask", "--baseline"), env=model.env)
    assert names() == ["predictions.jsonl", "predictions.mask@1.jsonl"]
    assert "__baseline__" in (tmp_path / "out/predictions.jsonl").read_text()


def test_n15_a_sample_is_spread_over_repositories_and_grows(tmp_path):
    repositories = ["big"] * 60 + ["middle"] * 30 + ["small"] * 10
    listed = (swebench_row(n, repo=repo) for n, repo in enumerate(repositories))
    registry, path = Registry.discover(), jsonl(tmp_path / "rows.jsonl", *listed)

    def drawn(size, **flags):
        tasks = load_tasks(registry, Settings({"tasks": path, "sample": size, **flags}))
        return {task.instance_id: task.info["repo"] for task in tasks}

    assert Counter(drawn(20).values()) == {"big": 12, "middle": 6, "small": 2}
    assert all(drawn(size).keys() < drawn(size + 1).keys() for size in range(1, 30))
    assert drawn(20) == drawn(20, seed=0) != drawn(20, seed=1)


@pytest.mark.full
def test_n15_a_rate_from_limit_is_labelled_as_that_of_the_first_tasks(cli, tmp_path):
    make_tasks(tmp_path, 3)
    assert "resolved (first 2 tasks)" in cli(*run_args("--limit", 2, agent="true")).stdout
    assert "Resolve rate of the first 2 tasks" in cli("report", "out").stdout
    assert "first" not in cli(*run_args(agent="true")).stdout
