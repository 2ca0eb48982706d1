"""`--from RUN`: which arms are read, and whose prices hold."""

import json
import shutil

import pytest

from soma_bench import Settings, UsageError
from soma_bench_lab._replay.tables import as_text
from soma_bench_lab._sources import runs
from soma_bench_lab._sources.reading import Sources
from support import ROOT

STORED = ROOT / "tests/stored_runs/format-1/out"
"""It has the arms baseline and upper, each with 376 tokens of input and 42 of output."""


def copy_of_run(folder, prices=None, rename=None):
    """With other `--prices` and no recorded costs, or with another name for the baseline."""
    shutil.copytree(STORED, folder)
    record = json.loads((folder / "run.json").read_text())
    if prices:
        for arm in record["arms"].values():
            arm["settings"]["prices"] = prices
        for file in folder.rglob("calls.jsonl"):
            rows = list(map(json.loads, file.read_text().splitlines()))
            for row in rows:
                row.get("usage", {})["cost"] = None
            file.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
    if rename:
        record["arms"][rename] = record["arms"].pop("baseline")
        (folder / "instances/t00/command").rename(folder / f"instances/t00/command+{rename}")
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def read(*paths, arm=None):
    return list(Sources(Settings({"from": list(paths), "arm": arm})))


def arms(*paths, **choice):
    return [each.arm.name for each in read(*paths, **choice)]


@pytest.mark.parametrize("place", ["", "output.jsonl", "instances", "instances/t00", ".."])
def test_only_the_baseline_is_read_and_a_note_names_the_rest(place):
    (conversation,) = read(STORED / place)
    assert conversation.arm.name == "baseline"
    assert "leaves out upper. --arm" in str(conversation.notes)


def test_arms_are_chosen_by_name_or_by_an_attempts_folder():
    assert arms(STORED, arm=["upper"]) == ["upper"]
    assert arms(STORED, arm=["upper", "baseline"]) == ["baseline", "upper"]
    assert arms(STORED / "instances/t00/command+upper") == ["upper"]
    assert arms(STORED / "instances/t00/command+upper/calls.jsonl") == ["upper"]


def test_an_unknown_arm_is_refused_with_those_that_there_are(tmp_path):
    for names in (["uper"], ["baseline", "uper"]):
        with pytest.raises(UsageError, match=r"no recorded arm 'uper'.*are: baseline, upper"):
            read(STORED, arm=names)
    with pytest.raises(UsageError, match="names no run"):
        read(tmp_path, arm=["upper"])


def test_the_check_reads_every_arm_unless_one_is_named(lab):
    assert lab("check", STORED, file="identity")[1]["conversations"] == 2
    assert lab("check", STORED, file="identity", arm=["upper"])[1]["conversations"] == 1


def test_replay_gives_each_chosen_arm_its_own_figures(lab):
    _, result = lab("replay", STORED, miners=["identity"], arm=["baseline", "upper"])
    (miner,) = result["miners"]
    assert {arm: each["before"] for arm, each in miner["by_arm"].items()} == {
        each["arm"]: each["before"] for each in miner["conversations"]
    }
    assert "On the arm upper" in as_text(result)


def test_without_a_baseline_the_first_arm_that_adds_least_is_read(tmp_path):
    run = copy_of_run(tmp_path / "run", rename="plain")
    assert arms(run) == ["plain"]
    assert arms(run, STORED, arm=["plain", "baseline"]) == ["plain", "baseline"]
    shutil.rmtree(run / "instances/t00/command+plain")
    (conversation,) = read(run)
    assert conversation.arm.name == "upper" and "recorded with a miner" in str(conversation.notes)


def test_repetitions_are_read_and_attempts_that_were_set_aside_are_not(tmp_path):
    attempt = copy_of_run(tmp_path / "runs/a") / "instances/t00/command"
    shutil.copytree(attempt, attempt.with_name("command@2"))
    shutil.copytree(attempt.with_name("command@2"), attempt / "earlier/1")
    names = [each.id for each in read(tmp_path / "runs")]
    assert names == ["a/instances/t00/command", "a/instances/t00/command@2"]


def test_the_service_calls_of_arms_that_are_left_out_are_still_found():
    found = runs.service_recordings(Settings({"from": [STORED]}))
    assert [each.parent.name for each in found] == ["command", "command+upper"]


def test_each_run_keeps_its_own_prices_unless_a_flag_gives_others(lab, tmp_path):
    dear = copy_of_run(tmp_path / "dear", prices="input=10,output=100")
    sources = [STORED, dear / "instances/t00/command+upper"]

    def costs(**flags):
        _, result = lab("replay", sources, miners=["identity"], jobs=1, **flags)
        conversations = result["miners"][0]["conversations"]
        assert [each["arm"] for each in conversations] == ["baseline", "upper"]
        return [each["before"]["cost"] * 1e6 for each in conversations], " ".join(result["notes"])

    own, notes = costs()
    assert own == pytest.approx([376 + 42, 3760 + 4200])
    assert "the run's --prices input=10,output=100" in notes
    assert costs(prices="input=2,output=0")[0] == pytest.approx([752, 752])
    assert costs(model="gpt-4o")[0] == pytest.approx([376 * 2.5 + 420] * 2)
