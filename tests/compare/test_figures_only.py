"""`--figures-only`, with a canary in every place that a user's text can come from."""

import json
import shlex

import pytest
from attrs import evolve, frozen

from soma_bench import Evaluation, Failure, Registry, Settings
from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, Shell, Write, steps
from soma_bench_compare import Report, _options
from soma_bench_compare._figures_only import figures_of
from soma_bench_compare._report import store
from support.compare import result, write_run
from support.core import make_tasks, run_args

WRITTEN = ("report.html", "scorecard.json", "scorecard.md", "attempts.csv")
MINER = """
def compress_messages(messages, path=None, metadata=None):  # CANARY source
    return [m | {"content": "CANARY cut"} if m["role"] == "tool" else m for m in messages]
"""


def report_of(*runs, **options):
    settings = Settings().override({getattr(_options, k.upper()): v for k, v in options.items()})
    return Report.of(runs, Registry(), settings)


def text_in(folder, names=WRITTEN):
    return "\n".join((folder / name).read_text() for name in names)


def canary_run(folder, setting):
    fields = {
        "model": "/home/CANARY/models/small",
        "failure": Failure("agent", "run", "CANARY failure"),
        "warnings": ("CANARY warning",),
        "evaluation": Evaluation(
            status="completed", resolved=False, reason="CANARY reason", details={"CANARY": "key"}
        ),
        "metadata": {"service_errors": {"CANARY code": 1}},
    }
    rows = [result(task, arm, **fields) for task in "ab" for arm in ("baseline", "m")]
    write_run(
        folder,
        rows,
        settings={"command": f"CANARY {setting}"},
        endpoint=f"CANARY-{setting}.example",
        under_test={"agent_settings": "CANARY label"},
    )
    record = json.loads((folder / "run.json").read_text())
    record["skipped_tasks"] = {"c": "CANARY cause"}
    (folder / "run.json").write_text(json.dumps(record))
    return folder


@pytest.mark.full
def test_a_run_writes_a_page_with_none_of_its_texts(cli, tmp_path):
    (tmp_path / "CANARY-tasks/lamp/repo").mkdir(parents=True)
    (tmp_path / "CANARY-tasks/lamp/repo/CANARY.txt").write_text("CANARY code")
    task = {"instruction": "CANARY prompt", "checks": [["sh", "-c", "echo CANARY log; false"]]}
    (tmp_path / "CANARY-tasks/lamp/task.yaml").write_text(json.dumps(task))
    (tmp_path / "cut.py").write_text(MINER)
    script = steps(Shell("cat CANARY.txt"), Write("new", "CANARY patch"), Say("CANARY reply"))
    command = ["run", "--backend", "command", "--command", shlex.join(TINY_AGENT), "--baseline"]
    command += ["--miner", "cut.py", "--tasks", "CANARY-tasks", "--sandbox", "local"]
    folder = tmp_path / "CANARY-run"
    with ScriptedModel(script) as model:
        done = cli(*command, "--output-dir", folder, "--figures-only", env=model.env)
    assert done.returncode == 0
    written = text_in(folder)
    for private in ("CANARY", str(tmp_path), "127.0.0.1", "compress_messages", "bash"):
        assert private not in written
    assert ">Figures only<" in written and "<polyline" in written

    report_of(folder).save(folder)
    full = text_in(folder, ["report.html"])
    assert ">Full report<" in full and ">Figures only<" not in full
    assert all(f"CANARY {each}" in full for each in ("prompt", "log", "cut", "patch", "reply"))


def test_messages_settings_and_paths_stay_out_of_every_file_and_of_what_is_printed(tmp_path, cli):
    runs = [canary_run(tmp_path / f"CANARY-{n}", n) for n in (1, 2)]
    report_of(*runs, require=("no_worse",)).save(tmp_path / "full")
    for name in WRITTEN:
        assert "CANARY" in text_in(tmp_path / "full", [name])

    flags = ["--figures-only", "--require", "no_worse", "--against", "CANARY-2/baseline"]
    done = cli("report", *runs, *flags, "--output-dir", "shared", "--markdown")
    assert done.returncode == 3
    assert "CANARY" not in text_in(tmp_path / "shared") + done.stdout
    card = json.loads((tmp_path / "shared/scorecard.json").read_text())
    assert card["baseline"] == "baseline (2)" and "is called baseline (2)" in done.stderr
    assert card["arms"]["m (1)"]["model"] == "small"
    assert "different_settings" in [each["code"] for each in card["comparison_blockers"]]


def test_an_earlier_pages_details_do_not_stay_beside_it(tmp_path, monkeypatch):
    run = canary_run(tmp_path / "run", 1)
    monkeypatch.setattr(store, "LARGEST_INLINE", 10)
    report_of(run).save(tmp_path / "out")
    assert (tmp_path / "out/report-files").exists()
    report_of(run, figures_only=True).save(tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*WRITTEN, ".written"}


def test_every_figure_and_verdict_is_kept(tmp_path):
    rows = [
        result(task, arm, task >= lost, repetition)
        for arm, lost in {"baseline": 1, "good": 0, "bad": 9}.items()
        for task in range(12)
        for repetition in range(1, 6)
    ]
    card = report_of(write_run(tmp_path, rows), require=("no_worse", "cheaper")).scorecard
    assert card.ranking and card.comparisons["bad"].soma_score
    assert evolve(figures_of(card), notes=card.notes).to_json() == card.to_json()


def test_a_text_that_is_new_in_the_scorecard_is_left_out(tmp_path):
    @frozen
    class Later:
        figure: int
        text: str
        texts: tuple[str, ...]
        by_text: dict[str, int]

    card = report_of(canary_run(tmp_path, 1)).scorecard
    shared = figures_of(evolve(card, ranking=(Later(7, "CANARY", ("CANARY",), {"CANARY": 1}),)))
    assert shared.ranking == (Later(7, "", (), {}),)


def test_an_arm_named_after_a_path_or_a_prompt_is_numbered(tmp_path):
    names = ["baseline", "/home/CANARY/small", "m[ASK=CANARY, be brief]", "m[AT=/CANARY/x]"]
    names.append("m[HEAD=10,MODE=tail]")
    rows = [result("t", name, runtime_backend=name) for name in names]
    report = report_of(write_run(tmp_path, rows), figures_only=True, require=("no_worse",))
    report.save(tmp_path / "shared")
    assert "CANARY" not in text_in(tmp_path / "shared")
    assert set(report.scorecard.arms) == {"baseline", "small (1)", "m (1)", "m (2)", names[-1]}


@pytest.mark.full
def test_a_runs_requirements_judge_an_arm_that_was_renamed(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "m.py").write_text(f"ASK = ''{MINER}")
    flags = ["--baseline", "--miner=m.py", "--set=ASK=CANARY ask", "--require=no_worse", "--json"]
    with ScriptedModel(steps(Say())) as model:
        done = cli(*run_args(*flags, "--figures-only"), env=model.env)
    assert done.returncode == 3 and "CANARY" not in text_in(tmp_path / "out")
    assert [check["arm"] for check in done.json()["requirements"]["checks"]] == ["m (1)"]
