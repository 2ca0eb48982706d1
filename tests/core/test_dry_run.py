"""A dry run says what the real run would do in its folder, and writes nothing."""

import json
import re
import shlex
import shutil

import pytest
from attrs import evolve

import soma_bench
from soma_bench import (
    Decision,
    Failure,
    Plan,
    Registry,
    ServiceUsage,
    Usage,
    UsageError,
    hookimpl,
    load_run,
    locked,
)
from soma_bench.testing import TINY_AGENT, ScriptedModel
from soma_bench.testing._running import settings_for
from support import ROOT
from support.core import PRICES, SOLVE, make_tasks, run_args

IDENTITY = "def compress_messages(messages):\n    return messages\n"
ATTEMPT = 0.75  # three calls


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(SOLVE, cost_per_call=0.25) as model:
        yield model


def plan_in(place, model, registry, /, **flags):
    usual = {
        "backend": "command",
        "command": shlex.join(TINY_AGENT),
        "tasks": place / "tasks",
        "output_dir": place / "out",
        "prices": PRICES,
    }
    return Plan.of(registry, settings_for(usual | flags, model))


@pytest.fixture(scope="module")
def half_done(tmp_path_factory, model):
    place, registry = tmp_path_factory.mktemp("half"), Registry.discover()
    make_tasks(place, 8)
    soma_bench.execute(registry, plan_in(place, model, registry, limit=4), notify=print)
    return place


@pytest.fixture
def out(half_done, tmp_path):
    """A run's folder with four of eight attempts."""
    return shutil.copytree(half_done, tmp_path, dirs_exist_ok=True) / "out"


@pytest.fixture
def registry():
    return Registry.discover()


@pytest.fixture
def ask(out, model, registry):
    """The JSON of a dry run, which may change no file and make no call."""

    def dry_run(**flags):
        before = files_in(out.parent), len(model.exchanges)
        plan = plan_in(out.parent, model, registry, **flags)
        try:
            return soma_bench.dry_run(registry, plan)
        finally:
            assert (files_in(out.parent), len(model.exchanges)) == before

    return dry_run


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


def change_rows(out, change):
    rows = [change(result).to_row() for result in load_run(out).results]
    (out / "output.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def costing(dollars, **more):
    return Usage(cost=dollars, known_cost=dollars, calls=3, **more)


def counts(answer):
    return [answer[f"{kind}_count"] for kind in ("done", "new", "rerun", "grade_only", "remaining")]


def notes(answer):
    return " ".join(answer["estimate_notes"])


def test_it_says_what_is_done_and_what_the_rest_will_cost(cli, out, model):
    text = cli(*run_args("--dry-run"), env=model.env)
    assert text.returncode == 0
    for line in ("Done +4 of 8", "Left +4 to run", r"Spent +\$3.00", r"Cost left +\$3.00 \(\$"):
        assert re.search(line, text.stdout)
    assert "8 tasks can detect a difference" in text.stdout

    answer = cli(*run_args("--dry-run", "--json"), env=model.env).json()
    cost = answer["estimated_cost"]
    assert (answer["attempt_count"], answer["remaining_count"], cost["value"]) == (8, 4, 3)
    assert 0 < cost["low"] < 3 < cost["high"]
    assert answer["estimated_total_cost"] == {name: 3 + each for name, each in cost.items()}
    assert answer["estimate_basis"] == {
        "attempt_count": 4,
        "task_count": 4,
        "folders": {str(out): 4},
    }


def test_with_nothing_to_go_on_it_says_how_to_get_an_estimate(ask, out):
    answer = ask(output_dir=out.parent / "new/deeper")
    assert (answer["remaining_count"], answer["estimated_cost"]) == (8, None)
    assert answer["estimated_total_cost"] is None
    assert "--sample 4" in notes(answer) and "--estimate-from" in notes(answer)
    shard = ask(output_dir=out.parent / "new", shard="1/2")
    assert (shard["remaining_count"], "another shard" in notes(shard)) == (4, True)


def test_nothing_left_and_work_without_a_model_cost_nothing(ask, out):
    free = {"value": 0, "low": 0, "high": 0}
    assert (counts(ask(limit=4)), ask(limit=4)["estimated_cost"]) == ([4, 0, 0, 0, 0], free)
    assert ask(backend="noop", output_dir=out.parent / "new")["estimated_cost"] == free


def test_what_it_foresees_is_what_the_run_then_does(ask, out, model, registry):
    """One row is lost after its agent ended, one failed, one is redone, and one is cut off."""
    fault = Failure("infrastructure", "run", "The engine died.")
    change_rows(out, lambda row: evolve(row, failure=fault) if row.instance_id == "t01" else row)
    (out / "instances/t01/command/agent-result.json").unlink()
    for name in ("output.jsonl", "spend.jsonl"):
        (out / name).write_bytes((out / name).read_bytes()[:-20])

    answer = ask(redo=["t02"], limit=5)
    assert counts(answer) == [1, 1, 2, 1, 4]
    paid = model.billed().cost
    plan = plan_in(out.parent, model, registry, redo=["t02"], limit=5)
    run = soma_bench.execute(registry, plan, notify=print)
    assert run.setup.starts[-1].attempts == answer["remaining_count"]
    assert model.billed().cost - paid == answer["estimated_cost"]["value"] == 3 * ATTEMPT
    assert ask()["estimated_cost"]["value"] == 3 * ATTEMPT, "a redo does not make tasks dearer"


@pytest.mark.parametrize(
    ("flags", "damage", "code", "words"),
    [
        (["--max-calls", 7], None, 2, "--max-calls was 500"),
        ([], ("tasks/t00/repo/new.txt", "x"), 2, "task t00"),
        ([], ("out/output.jsonl", "{\n"), 2, "output.jsonl:1"),
        (["--output-dir", "mine"], ("mine/output.jsonl", "{}\n"), 2, "run.json is not"),
        (["--output-dir", "file/out"], ("file", ""), 2, "Not a directory"),
        (["--max-cost", 3, "--redo", "t00"], None, 2, "nothing can be redone"),
        (["--max-cost", 3], None, 1, "--max-cost 3 is spent: 4 attempt(s) were not started"),
    ],
)
def test_a_refusal_has_the_runs_own_words_and_code(cli, out, model, flags, damage, code, words):
    if damage:
        path = out.parent / damage[0]
        path.parent.mkdir(exist_ok=True)
        path.write_text(damage[1])
    dry, real = (cli(*run_args(*flags, *more), env=model.env) for more in (["--dry-run"], []))
    assert (dry.returncode, real.returncode) == (code, code)
    assert words in dry.stderr
    assert dry.stderr.removeprefix("The run would stop early: ") in real.stderr


def test_a_run_that_is_going_gets_its_forecast_and_the_refusal(cli, out, model):
    with locked(out):
        dry = cli(*run_args("--dry-run", "--json"), env=model.env)
        real = cli(*run_args(), env=model.env)
    assert (dry.returncode, dry.stderr) == (real.returncode, real.stderr)
    assert "Another run is using" in dry.json()["refusal"]
    assert (dry.json()["remaining_count"], dry.json()["estimated_cost"]["value"]) == (4, 3)


def test_a_running_attempt_is_paid_once_and_a_killed_one_twice(ask, out):
    begun = {"attempt": ["t04", "baseline", 1], "try": 1}
    paid = begun | {"usage": {"cost": 0.25, "known_cost": 0.25, "calls": 1}}
    with (out / "spend.jsonl").open("a") as spend:
        spend.writelines(json.dumps(line) + "\n" for line in (begun, paid, begun))
    assert ask()["estimated_total_cost"]["value"] == 8 * ATTEMPT + 2 * 0.25
    with locked(out):
        assert ask()["estimated_total_cost"]["value"] == 8 * ATTEMPT


def test_an_attempt_that_only_waits_for_its_grade_shows_its_whole_cost(ask, out):
    rows = (out / "output.jsonl").read_text().splitlines(keepends=True)
    (out / "output.jsonl").write_text("".join(rows[:-1]))
    answer = ask()
    assert (answer["grade_only_count"], answer["estimate_basis"]["attempt_count"]) == (1, 4)
    assert "not finished" not in notes(answer)


def test_it_does_not_ask_the_endpoint_for_the_window(ask, out, monkeypatch):
    monkeypatch.setattr("soma_bench._proxy.window_lookup.look_up_window", pytest.fail)
    assert ask(backend="copilot", output_dir=out.parent / "new")["remaining_count"] == 8


def test_an_edited_miner_is_a_new_arm_that_its_earlier_version_stands_in_for(
    ask, out, model, registry
):
    miner = out.parent / "mine.py"
    miner.write_text(IDENTITY)
    flags = {"baseline": True, "miner": [str(miner)], "limit": 1}
    assert "estimated from the arm baseline, with a wider interval" in notes(ask(**flags))
    soma_bench.execute(registry, plan_in(out.parent, model, registry, **flags), notify=print)
    change_rows(out, lambda row: evolve(row, usage=costing(0.5)) if row.arm == "mine" else row)
    unedited = ask(**flags | {"limit": 4})["estimated_cost"]

    miner.write_text(IDENTITY + "# edited\n")
    answer = ask(**flags | {"limit": 4})
    (new,) = answer["remaining_by_arm"].keys() - {"baseline"}
    assert answer["remaining_by_arm"] == {"baseline": 0, new: 4}
    assert f"{new} has no finished attempt, so it is estimated from the arm mine," in notes(answer)
    assert "has been edited" in answer["warnings"][0]
    cost = answer["estimated_cost"]
    assert (cost["value"], unedited["value"]) == pytest.approx((4 * 0.5, 3 * 0.5))

    change_rows(out, lambda row: evolve(row, usage=costing(0.01)) if row.arm == "mine" else row)
    assert ask(**flags | {"limit": 4})["estimated_cost"]["high"] > 4 * ATTEMPT, (
        "the edit may undo it"
    )
    crash = Failure("miner", "run", "It raised.")
    change_rows(out, lambda row: evolve(row, failure=crash) if row.arm == "mine" else row)
    assert "estimated from the arm baseline," in notes(ask(**flags | {"limit": 4}))


def test_another_run_gives_each_task_its_own_cost(ask, out):
    change_rows(out, lambda row: evolve(row, usage=costing(10 ** int(row.instance_id[1:]))))
    flags = {"output_dir": out.parent / "new", "estimate_from": out}
    answer = ask(**flags, instance_id=["t00", "t01"], repetitions=2)
    assert answer["estimated_cost"]["value"] == 22
    assert (answer["spent_cost"]["value"], answer["estimate_basis"]["folders"]) == (
        0,
        {str(out): 4},
    )

    other = ask(**flags, instance_id=["t00", "t01"], repetitions=2, max_calls=9)
    assert "--max-calls was 500 and is now 9" in notes(other)
    assert other["estimated_cost"]["high"] > answer["estimated_cost"]["high"]

    (out.parent / "tasks/t00/repo/new.txt").write_text("another task under this id")
    assert ask(**flags, instance_id=["t00"])["estimated_cost"]["value"] == 1111 / 4


def test_a_run_of_another_model_or_none_is_refused_as_a_basis(ask, out, model, registry):
    new = out.parent / "new"
    with pytest.raises(UsageError, match="this run has command on other"):
        ask(output_dir=new, estimate_from=out, model="other")
    with pytest.raises(UsageError, match="does not exist"):
        ask(estimate_from=new)
    with pytest.raises(UsageError, match="goes with --dry-run"):
        soma_bench.execute(registry, plan_in(out.parent, model, registry, estimate_from=out))


@pytest.mark.parametrize(
    ("fields", "each"),
    [
        ({"service_usage": {"jev": ServiceUsage(calls=1, cost=0.5)}}, ATTEMPT + 0.5),
        ({"earlier_usage": costing(0.5), "metadata": {"tries": 2}}, ATTEMPT + 0.5),
        ({"failure": Failure("agent", "run", "It crashed.")}, ATTEMPT),
        ({"usage": costing(ATTEMPT) + Usage.unknown(2), "calls": ()}, ATTEMPT + 2 * 0.25),
    ],
    ids=["a miner's service", "a retry", "a failed agent", "calls without usage"],
)
def test_it_counts_what_the_bill_counts(ask, out, fields, each):
    change_rows(out, lambda row: evolve(row, **fields))
    assert ask()["estimated_cost"]["value"] == 4 * each


@pytest.mark.parametrize(
    ("usage", "words"),
    [(Usage.unknown(3), "reported its usage"), (Usage(), "made no model call")],
)
def test_attempts_without_usage_or_calls_are_not_taken_as_free(ask, out, usage, words):
    change_rows(out, lambda row: evolve(row, usage=usage, calls=()))
    assert ask()["estimated_cost"] is None
    assert words in notes(ask())


def test_tokens_without_a_price_get_one_as_the_advice_says(ask, out):
    tokens = sum(row.usage.total_tokens for row in load_run(out).results)
    change_rows(
        out,
        lambda row: evolve(
            row,
            usage=evolve(row.usage, cost=None, known_cost=0.0),
            calls=tuple(evolve(call, cost=None) for call in row.calls),
        ),
    )
    answer = ask()
    assert (answer["estimated_cost"], answer["spent_cost"]) == (None, None)
    assert "--prices" in notes(answer)
    dearer = PRICES.replace("=1", "=2")
    priced = ask(output_dir=out.parent / "new", estimate_from=out, prices=dearer, limit=4)
    assert priced["estimated_cost"]["value"] == pytest.approx(2 * tokens / 1e6)


def test_first_tasks_widen_the_interval_and_a_long_unfinished_one_raises_the_estimate(ask, out):
    first = ask()
    assert "not a random sample" in notes(first)
    assert "not a random sample" in notes(ask(baseline=True, miner=["mask"], until_decided=True))
    record = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(record | {"only_the_first": None}))
    assert "not a random sample" in notes(ask()), "as in a run that was interrupted"
    (out.parent / "tasks/t07").rename(out.parent / "tasks/a-first")
    assert ask()["estimated_cost"]["high"] < first["estimated_cost"]["high"]

    begun = {"attempt": ["t05", "baseline", 1], "try": 1}
    paid = begun | {"usage": {"cost": 9, "known_cost": 9, "calls": 1}}
    with (out / "spend.jsonl").open("a") as spend:
        spend.write(f"{json.dumps(begun)}\n{json.dumps(paid)}\n")
    answer = ask()
    assert (answer["spent_cost"]["value"], "are not finished" in notes(answer)) == (12, True)
    assert answer["estimated_cost"]["value"] > 4 * (4 * ATTEMPT + 9) / 5


@pytest.mark.parametrize(("limit", "words"), [(4, "will probably run out"), (7, "may run out")])
def test_it_warns_of_a_budget_that_is_too_small(ask, limit, words):
    assert words in ask(max_cost=limit)["warnings"][0]
    assert ask(max_cost=1000)["warnings"] == []


def test_an_attempt_that_the_spent_budget_cut_short_is_still_left(ask, out):
    cut = Failure("budget", "run", "The run's budget is spent.", limit="max_cost")
    change_rows(out, lambda row: evolve(row, failure=cut) if row.instance_id == "t03" else row)
    spent, raised = ask(max_cost=3), ask(max_cost=1000)
    assert counts(spent) == counts(raised) == [3, 4, 1, 0, 5]
    assert "1 attempt(s) were cut short and 4" in spent["halted"]


class AfterSomeTasks:
    name, summary, options = "some", "Decides the arm mask after two tasks.", ()

    @hookimpl
    def soma_bench_stop_rules(self):
        return [self]

    def is_on(self, settings):
        return True

    def watch(self, schedule):
        return self

    def observe(self, result):
        if result.key == ("t01", "mask", 1):
            yield Decision("mask", "enough", 2)


def test_attempts_that_a_decision_spares_are_not_left(ask, out, model, registry):
    registry.register(AfterSomeTasks(), "some")
    flags = {"baseline": True, "miner": ["mask"]}
    assert "running to the end" in notes(ask(**flags))
    plan = plan_in(out.parent, model, registry, concurrency=1, **flags)
    soma_bench.execute(registry, plan, notify=print)
    answer = ask(**flags)
    assert (answer["done_count"], answer["spared_count"], answer["remaining_count"]) == (6, 10, 0)
    assert answer["estimated_cost"]["value"] == 0


def test_costs_that_the_first_release_guessed_count_only_at_given_prices(cli, tmp_path, model):
    """Its prices name no rate for the cache, which its calls used."""
    shutil.copytree(ROOT / "tests/stored_runs/format-1", tmp_path, dirs_exist_ok=True)
    run = load_run(tmp_path / "out")
    settings, before = run.setup.arms["baseline"].settings, files_in(tmp_path / "out")

    def ask(*flags, prices):
        flags += ("--baseline", "--miner", "upper.py", "--repetitions", 3, "--dry-run", "--json")
        return cli(
            *run_args(*flags, agent=settings["command"], prices=prices), env=model.env
        ).json()

    answer = ask(prices=settings["prices"])
    assert (answer["remaining_count"], files_in(tmp_path / "out")) == (4, before)
    assert (answer["estimated_cost"], answer["spent_cost"]) == (None, None)
    assert "--prices" in notes(answer)
    priced = ask("--output-dir", "new", "--estimate-from", "out", prices=PRICES)
    tokens = sum(result.usage.total_tokens for result in run.results)
    assert priced["estimated_cost"]["value"] == pytest.approx(3 * tokens / 1e6)
