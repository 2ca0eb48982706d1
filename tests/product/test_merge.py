"""`soma-bench merge`, and `report` on parts and copies. The model is scripted."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import soma_bench
from soma_bench import UsageError, load_run, locked
from soma_bench._run.merging import writing
from soma_bench._run.merging.merge import merge
from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, steps
from soma_bench_compare import scorecard
from support import ROOT, rows
from support.core import FIX, PRICES, SHORTENING_MINER, make_tasks

pytestmark = pytest.mark.full

CALLS = 2
"""Of each attempt."""


def machine(folder):
    """Its own agent, miner and tasks, and the flags that run them."""
    make_tasks(folder, 3)
    (folder / "agent.py").write_text(TINY_AGENT[-1])
    (folder / "cut.py").write_text(SHORTENING_MINER)
    return {
        "backend": "command",
        "command": f"python3 -S {folder / 'agent.py'}",
        "tasks": folder / "tasks",
        "miner": folder / "cut.py",
        "sandbox": "local",
        "prices": PRICES,
    }


def as_args(flags):
    return [word for name, value in flags.items() for word in (f"--{name}", value)]


def run(model, flags, folder, **more):
    access = {"model": "scripted", "base_url": model.base_url, "api_key": model.api_key}
    return soma_bench.run(**{"baseline": True} | flags | access | more, output_dir=folder)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(steps(FIX, Say())) as model:
        yield model


@pytest.fixture(scope="module")
def made(tmp_path_factory, model):
    """Shard 1 has t00 and t02, and shard 2 has t01. Each has its own paths and server."""
    root = tmp_path_factory.mktemp("machines")
    first, second = machine(root / "first"), machine(root / "second")
    run(model, first, root / "parts/one", shard="1/2")
    with ScriptedModel(steps(FIX, Say())) as other:
        run(other, second, root / "parts/two", shard="2/2")
    run(model, first, root / "again", shard="2/2")
    return SimpleNamespace(root=root, flags=first)


@pytest.fixture
def parts(made, tmp_path):
    """The shards as a CI job downloads them, and a second run of the second."""
    shutil.copytree(made.root / "parts", tmp_path / "parts")
    again = shutil.copytree(made.root / "again", tmp_path / "again")
    return SimpleNamespace(one=tmp_path / "parts/one", two=tmp_path / "parts/two", again=again)


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def edit_record(folder, change):
    record = json.loads((folder / "run.json").read_text())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


def edit_rows(folder, change):
    found = rows(folder)
    change(found)
    (folder / "output.jsonl").write_text("".join(json.dumps(row) + "\n" for row in found))


def paid_calls(run):
    return run.summary()["total_spent"]["model_calls_count"]


def codes(card):
    return [blocker.code for blocker in card.comparison_blockers]


def test_shards_of_two_machines_become_one_ordinary_run(cli, parts, made, model, tmp_path):
    before = content(tmp_path / "parts")
    ran = cli("merge", parts.one, parts.two, "--output-dir", "all", "--json")
    found, folder = ran.json(), tmp_path / "all"
    assert (ran.returncode, found["row_count"], found["missing_shards"]) == (0, 6, [])
    assert found["scorecard"]["comparison_ready"] and "several loopback ports" in ran.stderr
    assert found["total_spent"]["model_calls_count"] == 6 * CALLS
    assert content(tmp_path / "parts") == before
    shutil.rmtree(tmp_path / "parts")

    assert {each.name for each in parts.again.iterdir()} <= {each.name for each in folder.iterdir()}
    assert not any(bytes(made.root / "parts") in data for data, _ in content(folder).values())
    assert all(
        Path(row["metadata"]["patch_capture"]["patch_path"]).is_file() for row in rows(folder)
    )
    assert len(list(csv.DictReader((folder / "attempts.csv").read_text().splitlines()))) == 6
    assert (folder / "predictions.cut@1.jsonl").read_text().count("+fixed") == 3
    assert (folder / "miners/cut.py").read_text() == SHORTENING_MINER

    third, calls = machine(tmp_path / "third"), len(model.exchanges)
    resumed = cli("run", *as_args(third), "--baseline", "--output-dir", "all", env=model.env)
    assert (resumed.returncode, len(model.exchanges), len(rows(folder))) == (0, calls, 6)
    grading = ["--tasks", third["tasks"], "--sandbox", "local", "--instance-id", "t01", "--json"]
    graded = cli("grade", "--predictions", "all", *grading).json()
    assert graded["patch_evaluation"]["resolved_count"] == 2
    replay = cli("miner", "replay", "identity", "--from", "all", "--tokenizer", "none", "--json")
    assert replay.json()["miners"][0]["calls"] == 3 * CALLS


def test_a_missing_shard_is_named_blocks_a_gate_and_is_all_that_a_resume_runs(
    cli, parts, made, model, tmp_path
):
    ran = cli("merge", parts.one, "--output-dir", "half", "--json")
    assert (ran.returncode, ran.json()["missing_shards"]) == (1, ["2/2"])
    assert "lacks the shard(s) 2/2" in ran.stderr
    gate = ["--require", "no_worse", "--json"]
    gated = cli("merge", parts.one, "--output-dir", "gated", *gate)
    (blocker,) = gated.json()["requirements"]["blockers"]
    assert (gated.returncode, blocker["code"]) == (3, "missing_shards")
    whole = cli("merge", "parts", "--output-dir", "whole", *gate).json()["requirements"]
    assert (len(whole["checks"]), whole["blockers"]) == (1, [])
    assert codes(scorecard(parts.one, product_trial=True)) == ["missing_shards"]

    calls = len(model.exchanges)
    flags = [*as_args(made.flags), "--baseline", "--shard", "1/2", *gate]
    assert cli("run", *flags, env=model.env).returncode == 3
    finished = run(model, made.flags, tmp_path / "half")
    assert len(model.exchanges) - calls == 2 * CALLS
    assert finished.exit_code == 0 and scorecard(finished).comparison_ready


def test_parts_may_split_by_arm(parts, tmp_path):
    miners = shutil.copytree(parts.again, tmp_path / "miners")
    for folder, gone in [(parts.two, "cut"), (miners, "baseline")]:
        edit_record(folder, lambda record, gone=gone: record["arms"].pop(gone))
        kept = [row for row in rows(folder) if row["arm"] != gone]
        edit_rows(folder, lambda found, kept=kept: found.__setitem__(slice(None), kept))
    merged = merge([parts.one, parts.two, miners], tmp_path / "all")
    assert (len(merged.run.results), merged.run.halted) == (6, None)
    assert merge([parts.one, parts.two], tmp_path / "less").missing_shards == ["2/2"]


def test_identical_attempts_and_their_spending_count_once(parts, tmp_path):
    copy = shutil.copytree(parts.one, tmp_path / "copy")
    earlier = merge([parts.one, parts.two], tmp_path / "earlier").run
    merged = merge([parts.one, parts.one, copy, earlier.folder, parts.two], tmp_path / "all")
    assert (len(merged.run.results), merged.duplicate_count) == (6, 10)
    assert merged.run.summary() == earlier.summary()
    assert len(merged.run.setup.starts) == 2
    assert not list(merged.run.folder.rglob("earlier"))


def test_a_copy_that_went_on_replaces_what_it_ran_again(parts, made, model, tmp_path):
    copy = shutil.copytree(parts.again, tmp_path / "copies/backup")
    went_on = shutil.copytree(parts.again, tmp_path / "copies/run")
    run(model, made.flags, went_on, shard="2/2", redo="t01")
    merged = merge([copy, went_on], tmp_path / "all").run
    new = {each.run_id for each in load_run(went_on).results}
    assert {each.run_id for each in merged.results} == new
    assert (len(merged.results), paid_calls(merged)) == (2, 4 * CALLS)
    assert len(load_run(merged.folder / "superseded.jsonl").results) == 2
    assert scorecard(tmp_path / "copies").arms["cut"].attempts == 1


def test_a_fault_gives_way_to_another_parts_result_and_stays_paid_for(parts, tmp_path):
    fault = {"kind": "infrastructure", "phase": "run", "message": "The engine died."}
    edit_rows(parts.two, lambda found: [row.update(failure=fault) for row in found])
    merged = merge([parts.two, parts.one, parts.again], tmp_path / "all").run
    assert [each.solved for each in merged.results] == [True] * 6
    assert paid_calls(merged) == 8 * CALLS
    assert sum(each.earlier_usage.calls for each in merged.results) == 2 * CALLS
    assert (merged.folder / "instances/t01/command/earlier/1/calls.jsonl").is_file()
    twice = merge([parts.two, merged.folder, parts.again], tmp_path / "twice").run
    assert twice.summary() == merged.summary()


def test_a_killed_parts_paid_work_is_only_graded(parts, made, model, tmp_path):
    (parts.two / "output.jsonl").write_text('{"format_version": 1, "bench')
    merged = merge([parts.one, parts.two], tmp_path / "all").run
    assert "for 2 attempt(s)" in merged.halted and paid_calls(merged) == 6 * CALLS
    shutil.rmtree(tmp_path / "parts")
    calls = len(model.exchanges)
    assert [each.solved for each in run(model, made.flags, merged.folder).results] == [True] * 6
    assert len(model.exchanges) == calls


def in_arm(name, **fields):
    return lambda folder: edit_record(folder, lambda record: record["arms"][name].update(fields))


def in_row(**fields):
    return lambda folder: edit_rows(folder, lambda found: found[0]["metadata"].update(fields))


def linked(name):
    def link(folder):
        (folder / name).rename(folder.parent / "outside")
        (folder / name).symlink_to(folder.parent / "outside")

    return link


def patch_above(folder):
    run_dir = rows(folder)[0]["metadata"]["run_dir"]
    in_row(patch_capture={"patch_path": f"{run_dir}/instances/../../one/run.json"})(folder)


def under_a_stop_rule(folder):
    edit_record(folder, lambda record: record.update(stop_rules={"a-rule": {}}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (in_arm("baseline", model="other"), "arm baseline, from .* the model was 'scripted'"),
        (in_arm("cut", miner={"name": "cut", "sha256": "0"}), "the miner's source has changed"),
        (in_arm("cut", settings={"max_calls": 3}), "--max-calls was 500"),
        (in_arm("cut", context_window=1000), "the context window was"),
        (in_arm("cut", paths={}), "the agent's command was"),
        (in_row(attempt_dir="instances/../../one"), "output.jsonl:1: its attempt_dir"),
        (in_row(prompt_path="/somewhere/else"), "output.jsonl:1: /somewhere/else leads out"),
        (patch_above, "leads out"),
        (linked("instances/t01/command/patch-eval/agent.patch"), "is a link"),
        (linked("instances/t01"), "is a link"),
        (linked("spend.jsonl"), "is a link"),
        (under_a_stop_rule, "ran under the stop rule a-rule"),
        (lambda folder: (folder / "run.json").unlink(), "has no run.json"),
        (lambda folder: (folder / "spend.jsonl").write_text("{}\n"), "spend.jsonl:1: not a"),
        (lambda folder: (folder / "output.jsonl").write_text("{}\n"), "output.jsonl:1: not a"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_and_nothing_is_made(parts, tmp_path, spoil, message):
    spoil(parts.two)
    with pytest.raises(UsageError, match=message):
        merge([parts.one, parts.two], tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_two_results_of_one_attempt_and_a_changed_task_are_refused(parts, tmp_path):
    with pytest.raises(
        UsageError, match=r"different results(?s:.*)task t01, arm cut, repetition 1"
    ):
        merge([parts.two, parts.again], tmp_path / "all")
    edit_record(parts.again, lambda record: record["tasks"].update(t01="another"))
    with pytest.raises(UsageError, match=r"task t01, from .* have changed"):
        merge([parts.two, parts.again], tmp_path / "all")


def test_one_miner_under_two_names_is_refused_with_both(parts, tmp_path):
    def edited_there(record):
        record["arms"]["cut@1a2b3c4d"] = record["arms"]["cut"]
        record["arms"]["cut"] = record["arms"]["cut"] | {"miner": {"name": "cut", "sha256": "0"}}

    edit_record(parts.two, edited_there)
    with pytest.raises(UsageError, match=r"is the arm cut in .*one, but cut@1a2b3c4d in .*two"):
        merge([parts.one, parts.two], tmp_path / "all")


def test_a_running_part_and_a_taken_destination_are_refused(parts, tmp_path):
    with locked(parts.two), pytest.raises(UsageError, match="is still running"):
        merge([parts.one, parts.two], tmp_path / "all")
    before = content(tmp_path)
    for folder, message in [
        (parts.one, "parts are never changed"),
        (parts.one / "inner", "parts are never changed"),
        (parts.again, "name it as one more part"),
        (parts.again / "run.json", "is there already"),
    ]:
        with pytest.raises(UsageError, match=message):
            merge([parts.one, parts.two], folder)
    assert content(tmp_path) == before


def test_a_link_among_an_attempts_files_is_not_followed(parts, tmp_path):
    (tmp_path / "private").write_text("not for the merge")
    (parts.two / "instances/t01/command/extra").symlink_to(tmp_path / "private")
    merged = merge([parts.one, parts.two], tmp_path / "all")
    assert not list(merged.run.folder.rglob("extra")) and "command/extra" in merged.notes[-1]


def test_a_merge_that_fails_or_is_killed_can_be_made_again(parts, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(writing, "write_record", full_disk)
        with pytest.raises(OSError, match="No space"):
            merge([parts.one, parts.two], tmp_path / "all")
    assert not (tmp_path / "all").exists()
    (tmp_path / "all/.merging/instances").mkdir(parents=True)
    assert len(merge([parts.one, parts.two], tmp_path / "all").run.results) == 6


def test_a_run_of_the_first_release_merges_with_its_copy(tmp_path):
    stored = ROOT / "tests/stored_runs/format-1/out"
    copy = shutil.copytree(stored, tmp_path / "copy")
    merged = merge([stored, copy], tmp_path / "all").run
    assert (len(merged.results), paid_calls(merged)) == (2, 6)
    assert b"+fixed" in merged.results[1].patch() and scorecard(merged).comparison_ready


def test_a_report_on_shards_of_two_machines_has_two_arms(parts):
    card = scorecard(parts.one, parts.two)
    assert {name: arm.attempts for name, arm in card.arms.items()} == {"baseline": 3, "cut": 3}
    assert card.comparison_ready
    in_arm("cut", paths={})(parts.two)
    assert not scorecard(parts.one, parts.two).comparison_ready


def test_a_report_counts_a_copy_or_a_merge_once_and_a_true_repetition_again(parts, tmp_path):
    folder = tmp_path / "parts"
    shutil.copytree(parts.one, folder / "backup")
    merge([parts.one, parts.two], folder / "whole")
    card = scorecard(folder)
    assert card.arms["cut"].attempts == 3 and card.comparison_ready
    assert "parts/backup is a copy or a part of parts/whole" in " ".join(card.notes)
    shutil.copytree(parts.again, folder / "again")
    assert scorecard(folder).arms["cut"].attempts == 4


def test_copies_that_each_went_on_add_only_their_new_attempts(parts, made, model, tmp_path):
    flags = made.flags | {"miner": (), "shard": "2/2", "repetitions": 2}
    for name in ("idle", "left", "right"):
        copy = shutil.copytree(parts.again, tmp_path / "copies" / name)
        if name != "idle":
            run(model, flags, copy)
    card = scorecard(tmp_path / "copies")
    assert {name: arm.attempts for name, arm in card.arms.items()} == {"baseline": 3, "cut": 1}
    assert "duplicate_attempts" not in codes(card)
