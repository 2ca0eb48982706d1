"""`attempts.csv`, as a run and a report write it."""

import csv
import io
import json
import signal

import pytest

from soma_bench import Evaluation, Failure, Score, ServiceUsage, Usage, attempts_table
from soma_bench.testing import ScriptedModel
from soma_bench_compare import scorecard
from support.compare import arm, report, result, write_run
from support.core import SOLVE, TOKENS, make_tasks, run_args, start


def read(content):
    return list(csv.DictReader(io.StringIO(content.decode(), newline="")))


def table_of(*results):
    return read(attempts_table((each.arm, each) for each in results))


def arms_in(path):
    return {row["arm"] for row in read(path.read_bytes())}


def test_a_run_of_one_arm_writes_rows_that_add_up_to_its_summary(cli, tmp_path):
    make_tasks(tmp_path, 2)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/attempts.csv").write_text("my own\n")
    with ScriptedModel(SOLVE) as model:
        summary = cli(*run_args("--json"), env=model.env).json()
    assert (tmp_path / "out/attempts.csv").read_text() == "my own\n"
    rows = read((tmp_path / "out/attempts.soma-bench.csv").read_bytes())
    assert [list(row.values())[:4] for row in rows] == [
        ["t00", "baseline", "1", "1"],
        ["t01", "baseline", "1", "1"],
    ]
    for kind in TOKENS:
        assert sum(int(row[kind]) for row in rows) == summary["token_usage"][kind]
    assert sum(float(row["cost"]) for row in rows) == pytest.approx(summary["cost_usd"])


@pytest.mark.full
def test_an_interrupted_run_writes_what_is_done(tmp_path):
    make_tasks(tmp_path, 2)
    agent = "sh -c 'case \"$*\" in *t01*) sleep 60;; esac' sh {prompt}"
    with start(run_args("--concurrency", "1", agent=agent), tmp_path) as process:
        next(line for line in process.stderr if "t00" in line and "unresolved" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    rows = read((tmp_path / "out/attempts.csv").read_bytes())
    assert [(row["instance_id"], row["solved"]) for row in rows] == [("t00", "0")]


def test_unknown_is_empty_and_a_failure_has_no_message():
    failure = Failure("infrastructure", "run", "private words")
    (row,) = table_of(result(0, "baseline", usage=Usage.unknown(0), failure=failure, seconds={}))
    assert {row[name] for name in (*TOKENS, "solved", "cost", "calls", "seconds")} == {""}
    assert row["failure_kind"] == "infrastructure"
    assert "private words" not in json.dumps(row)


def test_the_cost_has_the_miners_own_calls():
    (row,) = table_of(result(0, "mine", service_usage={"jev": ServiceUsage(calls=1, cost=0.2)}))
    assert row["cost"] == "0.3"


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "\n=1", "  =1", "\uff1d1", "'=1"]
)
def test_users_text_is_no_formula_and_a_negative_score_stays_a_number(text):
    evaluation = Evaluation(status="completed", score=Score(-0.5, name=text))
    (row,) = table_of(result(text, text, model=text, evaluation=evaluation))
    assert {row[name] for name in ("instance_id", "benchmark_id", "arm", "model")} == {f"'{text}"}
    assert row[f"score_{text}"] == "-0.5"


@pytest.mark.parametrize("text", ["a-b", 'a,"b"\n=c', "mine[KEEP=-1]", "täsk"])
def test_other_text_reads_back_as_it_was(text):
    assert [row["instance_id"] for row in table_of(result(text, "baseline"))] == [text]


def test_scores_have_the_scorecards_mean_with_a_loss_as_no_work(tmp_path):
    scored = result(0, "mine", evaluation=Evaluation(status="completed", score=Score(0.8)))
    lost = result(1, "mine", evaluation=Evaluation(status="skipped-empty-patch"))
    assert [row["score"] for row in table_of(scored, lost)] == ["0.8", "0.0"]
    card = scorecard(write_run(tmp_path / "run", [scored, lost]))
    assert card.arms["mine"].scores["score"].value == 0.4


def test_a_report_uses_its_own_names_and_leaves_a_runs_table_whole(tmp_path, capsys):
    one = write_run(tmp_path / "one", arm("baseline", [1]) + arm("a", [1]) + arm("b", [0]))
    two = write_run(tmp_path / "two", arm("baseline", [0]))
    report(one, two, output_dir=tmp_path / "both")
    assert arms_in(tmp_path / "both/attempts.csv") == {"one/baseline", "a", "b", "two"}
    report(one, arm="a", output_dir=tmp_path / "part")
    assert arms_in(tmp_path / "part/attempts.csv") == {"baseline", "a"}

    report(one, arm="a")
    assert "still lists all of the run's arms" in capsys.readouterr().err
    report(two, output_dir=one)
    assert arms_in(one / "attempts.report.csv") == {"baseline"}
    assert arms_in(one / "attempts.csv") == {"baseline", "a", "b"}
