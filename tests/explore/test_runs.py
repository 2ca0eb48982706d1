import json
import shlex

import pytest

from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, Shell, Write, by_prompt, steps
from support import ROOT, rows
from support.docker import derived_image
from support.docs import blocks
from support.tasks import TRUTH, jsonl, swebench_row

pytestmark = pytest.mark.docker
EXPLORE = ("--benchmark-type", "swe_explorer_explore", "--tasks", "rows.jsonl")
HALF = json.dumps([{"path": "/testbed/lamp.py", "start": 1, "end": 10}])


@pytest.fixture(scope="module")
def image():
    with derived_image("WORKDIR /testbed\nRUN seq 10 > lamp.py && seq 20 > wick.py") as name:
        yield name


def test_the_manuals_row_is_a_valid_task(tmp_path, cli, image):
    page = ROOT / "docs/reference/task-formats.md"
    (text,) = (text for _, text in blocks(page, "json") if "ground_truth" in text)
    jsonl(tmp_path / "rows.jsonl", json.loads(text) | {"image": image})
    (task,) = cli("validate", *EXPLORE, "--json").json()["tasks"]
    assert (task["valid"], task["gold"], task["no_change"]) == (True, "f1_score 1", "f1_score 0")


def test_where_the_regions_are_found(tmp_path, cli, image):
    open_ended = json.dumps([["wick.py", -10, -1]])
    scripts = {
        "in-file": steps(Write("explore-result.json", HALF), Say('[{"path": "other.py"}]')),
        "in-words": steps(Shell("echo '[1, 2]'"), Say(f"I read these:\n{HALF}\nGood luck.")),
        "in-tool-result": steps(Shell(f"echo '{HALF}'"), Say('Not [{"path": "other.py"}].')),
        "open-ended": steps(Shell("seq 99 > wick.py"), Write("explore-result.json", open_ended)),
        "nowhere": steps(Write("explore-result.json", "[{")),
    }
    row = swebench_row(image=image, ground_truth=TRUTH)
    tasks = (row | {"instance_id": name, "problem_statement": name} for name in scripts)
    jsonl(tmp_path / "rows.jsonl", *tasks)
    agent = ("--backend", "command", "--command", shlex.join(TINY_AGENT))
    with ScriptedModel(by_prompt(scripts)) as model:
        done = cli(
            "run", *agent, *EXPLORE, "--output-dir", "out", "--concurrency", 2, env=model.env
        )

    assert done.returncode == 0
    found = {r["instance_id"]: r["metadata"]["patch_evaluation"] for r in rows(tmp_path / "out")}
    assert {name: (e["regions_source"], e["scores"]["recall"]) for name, e in found.items()} == {
        "in-file": ("file", 0.5),
        "in-words": ("trajectory", 0.5),
        "in-tool-result": ("trajectory", 0.5),
        "open-ended": ("file", 0.5),
        "nowhere": (None, 0),
    }
    assert found["open-ended"]["scores_without_file_lengths"]["recall"] == 0
    assert all(e["status"] == "completed" and "resolved" not in e for e in found.values())


def test_the_gold_answer_scores_full_marks(tmp_path, cli, image):
    jsonl(tmp_path / "rows.jsonl", swebench_row(image=image, ground_truth=TRUTH))
    cli("run", "--backend", "gold", *EXPLORE, "--output-dir", "out")
    [row] = rows(tmp_path / "out")
    assert row["metadata"]["patch_evaluation"]["scores"]["f1_score"] == 1
    assert cli("validate", *EXPLORE).returncode == 0
