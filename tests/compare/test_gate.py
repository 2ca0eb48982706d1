"""`--require`: the exit code, and what it is based on."""

import json
import shlex
import shutil
from string import Template
from types import SimpleNamespace

import pytest
import yaml
from attrs import evolve

import soma_bench
from soma_bench import (
    Arm,
    Attempt,
    Conclusion,
    ExitCode,
    Failure,
    Plan,
    Registry,
    Settings,
    UnmetConditions,
    UsageError,
    hookimpl,
)
from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, Shell, steps
from soma_bench_compare import scorecard
from support import ROOT, rows
from support.compare import arm, figures, report, result, usage, write_run
from support.core import FIX, PRICES, SOLVE, make_tasks, run_args

BOTH = "no_worse,cheaper"
HALF = usage(500, 0.05)
ALL_SOLVED = [1] * 60
FAULT = Failure("infrastructure", "run", "The engine went away.")


def failed(requirements):
    checks = [each for each in requirements["checks"] if not each["holds"]]
    codes = [blocker["code"] for blocker in requirements["blockers"]]
    return [f"{each['arm']} {each['condition']}" for each in checks] + codes


def with_last(results, **fields):
    return [*results[:-1], evolve(results[-1], **fields)]


GOOD = arm("mine", ALL_SOLVED, usage=HALF)


@pytest.mark.parametrize(
    ("baseline", "miners", "require", "failures"),
    [
        (ALL_SOLVED, GOOD, BOTH, []),
        ([0] * 60, GOOD, BOTH, []),
        ([0] * 60, GOOD, ["better", " cheaper"], []),
        (ALL_SOLVED, GOOD, "better", ["mine better"]),
        (ALL_SOLVED, arm("mine", ALL_SOLVED), "no_worse", []),
        (ALL_SOLVED, arm("mine", ALL_SOLVED), BOTH, ["mine cheaper"]),
        (ALL_SOLVED, arm("mine", [0] * 60, usage=HALF), BOTH, ["mine no_worse"]),
        ([1] * 8, GOOD[:8], BOTH, ["mine no_worse"]),
        ([0] * 60, GOOD + arm("dear", ALL_SOLVED), BOTH, ["dear cheaper"]),
        (ALL_SOLVED, [], BOTH, ["single_arm"]),
        (ALL_SOLVED, GOOD[:-1], BOTH, ["missing_attempts"]),
        (ALL_SOLVED, with_last(GOOD, failure=FAULT), BOTH, ["infrastructure_errors"]),
        ([0] * 60, with_last(GOOD, failure=Failure("miner", "run", "x")), BOTH, ["miner_failed"]),
    ],
)
def test_report_exits_3_unless_every_condition_holds_with_no_blocker(
    tmp_path, capsys, baseline, miners, require, failures
):
    folder = write_run(tmp_path / "run", arm("baseline", baseline) + miners)
    code = report(folder, require=require, json=True, html=False)
    requirements = json.loads(capsys.readouterr().out)["requirements"]
    assert failed(requirements) == failures
    assert (code, requirements["met"]) == ((3, False) if failures else (0, True))


@pytest.mark.parametrize("markdown", [False, True])
def test_it_says_what_failed_and_still_writes_the_files(tmp_path, capsys, markdown):
    folder = write_run(tmp_path / "run", arm("baseline", [1] * 8) + arm("mine", [0] * 8))
    assert report(folder, require=BOTH, markdown=markdown) == 3
    for text in (capsys.readouterr().out, (folder / "scorecard.md").read_text()):
        text = text.replace("\\", "")
        assert "no_worse fails for mine: its verdict against baseline is worse" in text
        assert "cheaper fails for mine: its verdict on spending" in text
    assert not json.loads((folder / "scorecard.json").read_text())["requirements"]["met"]
    assert "no_worse fails for mine" in (folder / "report.html").read_text()
    assert report(folder, html=False) == 0


def test_a_run_with_no_result_meets_nothing(tmp_path, capsys):
    folder = write_run(tmp_path / "run", arm("baseline", [1]) + arm("mine", [1]))
    (folder / "output.jsonl").write_text("")
    assert report(folder, require=BOTH, json=True) == 3
    assert failed(json.loads(capsys.readouterr().out)["requirements"]) == ["missing_attempts"]
    assert concluded(folder, "mine", tasks=1).exit_code == 3
    with pytest.raises(UsageError, match="does not exist"):
        report(tmp_path / "nowhere", require=BOTH)


@pytest.mark.parametrize("require", ["", "no_worse,", "noworse", "worse"])
def test_a_bad_condition_is_bad_usage(tmp_path, require):
    with pytest.raises(UsageError, match="use any of no_worse, better, cheaper"):
        report(write_run(tmp_path / "run", GOOD), require=require)


def test_a_scorecard_in_python_takes_conditions_and_arms(tmp_path):
    folder = write_run(tmp_path / "run", arm("baseline", ALL_SOLVED) + arm("old", [0] * 60) + GOOD)
    assert not scorecard(folder, require=BOTH).requirements.met
    card = scorecard(folder, require=["no_worse", "cheaper"], arms=["mine"])
    assert card.requirements.met and list(card.arms) == ["baseline", "mine"]
    assert scorecard(folder, arms="old").requirements is None


def test_a_report_says_that_a_miners_name_chooses_its_first_version(tmp_path, capsys):
    edited = arm("mine@1a2b3c4d", [0] * 60)
    folder = write_run(tmp_path / "run", arm("baseline", ALL_SOLVED) + GOOD + edited)
    report(folder, arm="mine", html=False)
    assert "first version, not mine@1a2b3c4d" in capsys.readouterr().err


def test_a_run_in_python_raises_where_the_command_exits_3(tmp_path, capsys):
    flags = {"tasks": make_tasks(tmp_path), "backend": "command", "sandbox": "local"}
    flags |= {"command": shlex.join(TINY_AGENT), "prices": PRICES, "output_dir": tmp_path / "out"}
    with ScriptedModel(steps(FIX, Say())) as model:
        flags |= {"model": "scripted", "base_url": model.base_url, "api_key": model.api_key}
        with pytest.raises(UnmetConditions, match="single_arm"):
            soma_bench.run(**flags, require="no_worse")
        assert not model.exchanges
        with pytest.raises(UnmetConditions, match="no_worse fails for identity"):
            soma_bench.run(**flags, require="no_worse", baseline=True, miner="identity")
    assert len(rows(tmp_path / "out")) == 2 and not capsys.readouterr().out


def plan_of(folder, *names, tasks=60):
    attempts = [
        Attempt(SimpleNamespace(benchmark_id=str(task)), Arm(name, "agent"))
        for task in range(tasks)
        for name in names
    ]
    return Plan(attempts, Settings({"require": BOTH, "json": True}), folder)


def concluded(folder, *names, tasks=60):
    reporter = Registry.discover().reporters["scorecard"]
    return reporter.conclude(soma_bench.load_run(folder), plan_of(folder, *names, tasks=tasks))


def test_a_run_is_not_judged_by_the_folders_earlier_miners(tmp_path):
    ruinous, unfinished = arm("old", [0] * 60), with_last(arm("older", [1] * 9), failure=FAULT)
    folder = write_run(tmp_path / "run", arm("baseline", ALL_SOLVED) + ruinous + unfinished + GOOD)
    conclusion = concluded(folder, "mine")
    assert conclusion.exit_code == 0
    assert conclusion.json["requirements"]["judged_apart"]
    # Among three miners its interval would be too wide.
    assert conclusion.json["scorecard"]["comparisons"]["mine"]["verdict"] == "inconclusive"
    assert concluded(folder, "baseline", "mine", "old").exit_code == 3
    assert report(folder, require=BOTH, html=False) == 3
    assert report(folder, require=BOTH, html=False, arm="mine") == 0


def test_a_run_is_judged_on_its_tasks_and_on_all_that_its_miner_has_run(tmp_path):
    baseline = arm("baseline", [1] * 80)
    assert concluded(write_run(tmp_path / "wider", baseline + GOOD), "mine").exit_code == 0
    later_losses = [result(task, "mine", False) for task in range(60, 80)]
    folder = write_run(tmp_path / "losses", baseline + GOOD + later_losses)
    assert failed(concluded(folder, "mine").json["requirements"]) == ["mine no_worse"]


def test_the_arms_that_are_judged_apart_share_one_price_list(tmp_path):
    def billed(name, cost, repetition=1):
        calls = (figures(1000, 0, cost),)
        return arm(name, ALL_SOLVED, repetition=repetition, usage=usage(1000, cost), calls=calls)

    # The model was cheaper when the earlier miner ran, and that is no merit of the later one.
    results = billed("baseline", 0.1) + billed("baseline", 0.1, repetition=2)
    results += billed("old", 0.05) + billed("mine", 0.1)
    conclusion = concluded(write_run(tmp_path / "run", results, repetitions=1), "mine")
    assert failed(conclusion.json["requirements"]) == ["mine cheaper"]


def test_a_fault_of_the_baseline_blocks_and_an_earlier_miner_is_no_baseline(tmp_path):
    folder = write_run(tmp_path / "a", with_last(arm("baseline", ALL_SOLVED), failure=FAULT) + GOOD)
    assert failed(concluded(folder, "mine").json["requirements"]) == ["infrastructure_errors"]
    folder = write_run(tmp_path / "b", arm("old", ALL_SOLVED) + GOOD)
    assert failed(concluded(folder, "mine").json["requirements"]) == ["single_arm"]


def test_an_unfinished_baseline_that_the_command_would_not_run_is_foreseen(tmp_path):
    folder = write_run(tmp_path / "run", arm("baseline", [1] * 58))
    foresee = Registry.discover().reporters["scorecard"].foresee
    assert "lacks 2 attempts" in foresee(plan_of(folder, "mine")).reason
    assert foresee(plan_of(folder, "mine", tasks=58)) is None
    assert foresee(plan_of(folder, "baseline", "mine")) is None


def test_a_run_that_could_never_pass_spends_nothing(cli, tmp_path):
    make_tasks(tmp_path)
    two_arms = ["--baseline", "--miner", "identity"]
    with ScriptedModel(SOLVE) as model:
        one_arm = cli(*run_args("--require", BOTH, "--json"), env=model.env)
        ungraded = cli(*run_args("--require", BOTH, "--no-grade", *two_arms), env=model.env)
        misspelt = cli(*run_args("--require", "cheeper", *two_arms), env=model.env)
        assert not model.exchanges
    assert [each.returncode for each in (one_arm, ungraded, misspelt)] == [3, 3, 2]
    assert failed(one_arm.json()["requirements"]) == ["single_arm"]
    assert "--no-grade" in ungraded.stderr
    assert not (tmp_path / "out").exists()


class PlainReporter:
    name, summary, options = "plain", "Only adds to the JSON.", ()

    @hookimpl
    def soma_bench_reporters(self):
        return [self]

    def report(self, run, settings):
        return {"rows_seen": len(run.results)}


class StrictReporter(PlainReporter):
    name = "strict"

    def foresee(self, plan):
        return None

    def conclude(self, run, plan):
        return Conclusion(json={"strict": True}, exit_code=ExitCode.UNMET, reason="Too few.")


def test_any_reporter_can_set_the_exit_code_and_none_has_to(tmp_path, capsys):
    registry = Registry.discover()
    flags = {"tasks": make_tasks(tmp_path), "backend": "noop", "sandbox": "local", "json": True}
    plan = Plan.of(registry, Settings(flags | {"output_dir": tmp_path / "out"}))
    registry.register(PlainReporter(), "plain")
    assert soma_bench.run_plan(registry, plan) == 0
    capsys.readouterr()
    registry.register(StrictReporter(), "strict")
    assert soma_bench.run_plan(registry, plan) == 3
    out, err = capsys.readouterr()
    assert (json.loads(out)["rows_seen"], json.loads(out)["strict"]) == (1, True)
    assert err.endswith("Too few.\n")


MINER = """
def compress_messages(messages):
    return [m | {"content": %r} if m["role"] == "tool" else m for m in messages]
"""


def giving_up_on_ruin(request):
    if "RUIN" in json.dumps(request.messages):
        return Say()
    return steps(Shell("seq 2000"), FIX, Say())(request)


@pytest.mark.full
def test_a_mended_miner_passes_beside_its_broken_version(cli, tmp_path):
    make_tasks(tmp_path, 3)
    miner = tmp_path / "mine.py"
    flags = run_args("--miner", miner, "--no-confine-miner", "--require", BOTH, "--margin", "90")
    with ScriptedModel(giving_up_on_ruin) as model:
        miner.write_text((MINER % "").replace("''", "1 / 0"))
        broken = cli(*flags, "--baseline", env=model.env)
        miner.write_text(MINER % "cut")
        mended = cli(*flags, "--json", env=model.env)
    assert (broken.returncode, mended.returncode) == (3, 0)
    assert "Blocked by miner_failed (mine)" in broken.stdout
    (judged,) = {check["arm"] for check in mended.json()["requirements"]["checks"]}
    assert judged.startswith("mine@")


@pytest.mark.full
def test_the_ci_example_gates_each_commit_on_one_baseline(cli, tmp_path):
    workflow = yaml.safe_load((ROOT / "examples/ci/gate.yml").read_text())
    scripts = [step.get("run", "") for step in workflow["jobs"]["gate"]["steps"]]
    baseline, *others = [each for each in scripts if each.startswith("soma-bench")]
    agent = tmp_path / "agent"
    agent.write_text(f'#!/bin/sh\nexec {shlex.join(TINY_AGENT)} "$@"\n')
    agent.chmod(0o755)
    cache = tmp_path / "cache"

    def job(name, miner, model):
        """In a fresh checkout, as a runner has it."""
        checkout = tmp_path / name
        make_tasks(checkout, 3)
        (checkout / "miner.py").write_text(miner)
        env = workflow["env"] | model.env | {"GITHUB_STEP_SUMMARY": "summary.md"}
        env["SETUP"] = env["SETUP"].replace("openclaw", f"command --command {agent}")
        env["SETUP"] += f" --sandbox local --no-confine-miner --prices {PRICES}"
        env["CONDITIONS"] = env["CONDITIONS"].replace("10", "90")  # for three tasks

        def step(script):
            command, _, output = Template(script).substitute(env).partition(" >> ")
            done = cli(*shlex.split(command)[1:], cwd=checkout, env=env)
            for name in shlex.split(output):
                (checkout / name).write_text(done.stdout)
            return done.returncode

        if cache.exists():
            shutil.copytree(cache, checkout / "outputs/gate")
        codes = [step(baseline)]
        shutil.copytree(checkout / "outputs/gate", cache, dirs_exist_ok=True)
        return codes + [step(script) for script in others], (checkout / "summary.md").read_text()

    with ScriptedModel(giving_up_on_ruin) as model:
        codes, summary = job("bad", MINER % "RUIN", model)
        assert codes == [0, 3, 3]
        assert "no\\_worse fails for miner" in summary
        paid = len(model.exchanges)
        codes, summary = job("good", MINER % "cut", model)
        assert codes == [0, 0, 0]
        assert "are met" in summary
        assert len(model.exchanges) - paid == 3 * 3  # the miner's attempts alone
    assert len(rows(cache)) == 3
    figures = {
        path.name: path.read_text() for path in tmp_path.glob("good/figures/*.*") if path.is_file()
    }
    assert {"report.html", "attempts.csv"} <= figures.keys()
    assert not any("Mend t00" in text for text in figures.values())
