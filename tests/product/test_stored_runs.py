"""A folder that a release wrote opens whole, and resumes. Its model was scripted."""

import json
import shutil
from pathlib import Path

import pytest

from soma_bench import load_run
from soma_bench.recording import read_calls
from soma_bench.testing import ScriptedModel
from soma_bench_compare import scorecard
from support import ROOT, rows
from support.core import SOLVE, run_args


@pytest.fixture
def stored(tmp_path):
    example = ROOT / "tests/stored_runs/format-1"
    return shutil.copytree(example, tmp_path, dirs_exist_ok=True) / "out"


def same_command(stored, *more):
    settings = load_run(stored).record["arms"]["baseline"]["settings"]
    flags = ["--baseline", "--miner", "upper.py", "--prices", settings["prices"], *more]
    return run_args(*flags, agent=settings["command"])


def fields(value, prefix=""):
    if isinstance(value, dict):
        for name, each in value.items():
            yield prefix + name
            yield from fields(each, f"{prefix}{name}.")


def test_rows_patches_and_recordings_open(stored):
    run = load_run(stored)
    assert [(each.arm, each.solved) for each in run.results] == [
        ("baseline", True),
        ("upper", True),
    ]
    assert [each.usage.total_tokens for each in run.results] == [418, 418]
    assert b"+fixed" in Path(run.results[1].capture.patch_path).read_bytes()
    *_, last = read_calls(run.attempt_folder(run.results[1]))
    assert [side["messages"][3]["content"] for side in (last.request, last.sent)] == [
        "broken\n",
        "BROKEN\n",
    ]
    assert list(scorecard(run).comparisons) == ["upper"]


def test_it_resumes_and_new_rows_have_every_old_field(cli, stored):
    before = rows(stored)
    summary = json.loads((stored / "evaluation-summary.json").read_text())
    with ScriptedModel(SOLVE) as model:
        ran = cli(*same_command(stored, "--repetitions", 2, "--json"), env=model.env)
    after = rows(stored)
    assert (ran.returncode, after[:2], len(after)) == (0, before, 4)
    assert ran.json()["total_spent"]["model_calls_count"] == 6 + len(model.exchanges) == 12
    assert ran.json()["scorecard"]["comparison_ready"]
    assert set(fields(summary)) <= set(fields(ran.json()))
    for old in before:
        new = next(row for row in after[2:] if row["arm"] == old["arm"])
        assert set(fields(old)) <= set(fields(new))


def test_it_reports_replays_and_resumes_without_a_paid_call(cli, stored):
    before, names = rows(stored), {path.name for path in stored.iterdir()}
    card = cli("report", "out", "--json").json()
    assert card["comparison_ready"] and card["report"] == str(stored / "report.html")
    replayed = cli("miner", "replay", "upper.py", "--from", "out", "--tokenizer", "none", "--json")
    assert replayed.json()["miners"][0]["calls"] == 3
    with ScriptedModel(SOLVE) as model:
        ran = cli(*same_command(stored), env=model.env)
    assert (ran.returncode, model.exchanges, rows(stored)) == (0, [], before)
    added = {path.name for path in stored.iterdir()} - names
    written = {"attempts.csv", "report.html", "scorecard.json", "scorecard.md"}
    assert added == {".lock", ".report-cache", ".written", *written}


def test_a_cost_that_rested_on_a_guessed_price_decides_nothing(stored):
    """Its prices name no rate for the cache, which its calls used."""
    comparison = scorecard(stored).comparisons["upper"]
    assert comparison.cost_ratio is None and comparison.weighted_token_ratio is not None
    assert load_run(stored).results[0].usage.cost == pytest.approx(0.000418)


@pytest.mark.full
def test_a_value_that_it_stored_in_the_clear_still_matches_and_is_then_gone(cli, stored):
    record = json.loads((stored / "run.json").read_text())
    for arm in record["arms"].values():
        arm["settings"]["command_env"] = ["TOK=hush"]
    (stored / "run.json").write_text(json.dumps(record))
    with ScriptedModel(SOLVE) as model:
        codes = [
            cli(*same_command(stored, "--command-env", entry), env=model.env).returncode
            for entry in ("TOK=other", "TOK=hush")
        ]
    assert codes == [2, 0] and "hush" not in (stored / "run.json").read_text()


def test_a_secret_in_its_logs_does_not_reach_a_new_report(cli, stored):
    (stored / "instances/t00/command/stdout.log").write_text("MY_TOKEN=invented-0123456789")
    cli("report", "out", env={"MY_TOKEN": "invented-0123456789"})
    page = (stored / "report.html").read_text()
    assert "MY_TOKEN=[redacted]" in page and "invented-0123456789" not in page
