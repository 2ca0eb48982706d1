import json
from pathlib import Path

import pytest

from soma_bench import Registry, UsageError, load_tasks
from soma_bench._run.task_hashes import task_sha256
from soma_bench_huggingface import plugin as huggingface
from soma_bench_rows import plugin as rows
from soma_bench_soma_tasks import (
    DEFAULT_BENCHMARK_NAME,
    is_swebench_benchmark,
    load_task_rows,
    materialize_task_cache,
)
from support.tasks import SAVED, TRUTH, installed, jsonl, soma_row, source, swebench_row, with_cache

ROWS = [soma_row(1), soma_row(2)]


def test_the_command_caches_a_list_in_the_established_format(tmp_path, cli):
    env = {"SOMA_BENCHMARK_CACHE_DIR": tmp_path / "cache"}
    tasks = jsonl(tmp_path / "tasks-1.jsonl", *ROWS)
    name = ("--benchmark", "../my list")
    done = cli("benchmark-load-tasks", "--tasks", tasks, *name, "--print-instance-ids", env=env)

    home = tmp_path / "cache" / "my-list"
    assert done.json() == {
        "benchmark_name": "../my list",
        "dataset_config": "default",
        "split": "test",
        "row_count": 2,
        "rows_path": str(home / "splits/default/test/rows.jsonl"),
        "dataset_info_path": str(home / "dataset-info.json"),
        "meta_path": str(home / "splits/default/test/meta.json"),
    }
    assert done.stderr.split() == ["Acme__lamp-1", "Acme__lamp-2"]
    cached = Path(done.json()["rows_path"]).read_text().splitlines()
    assert [json.loads(line) for line in cached] == [{"row": row} for row in ROWS]
    info = json.loads((home / "dataset-info.json").read_text())["dataset_info"]["default"]
    assert info["splits"] == {"test": {"name": "test", "num_examples": 2}}
    planned = cli("run", "--backend", "noop", *name, "--dry-run", "--json", env=env)
    assert planned.returncode == 0 and "Acme__lamp-2" in planned.stdout


def test_a_new_list_replaces_the_old_and_a_faulty_one_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("SOMA_BENCHMARK_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "tasks.jsonl"
    materialize_task_cache(tasks_path=jsonl(path, *ROWS))
    materialize_task_cache(tasks_path=jsonl(path, soma_row(3)), split="dev")
    with pytest.raises(UsageError, match=r"tasks.jsonl:2: .*duplicate.*tasks.jsonl:1"):
        materialize_task_cache(tasks_path=jsonl(path, soma_row(4), soma_row(4)))
    with pytest.raises(UsageError, match="no tasks"):
        materialize_task_cache(tasks_path=jsonl(path))
    [task] = source("soma_tasks").load(DEFAULT_BENCHMARK_NAME, with_cache(tmp_path))
    assert (task.instance_id, task.info["benchmark"]) == ("Acme__lamp-3", "soma-is-tasks")


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_list_is_recognised_however_it_was_saved(tmp_path, save):
    path = jsonl(tmp_path / "mes tâches", *ROWS)
    path.write_bytes(save(path.read_text()))
    assert source("soma_tasks").confidence(path, with_cache(tmp_path)) == 3
    assert load_task_rows(path) == ROWS


def test_a_name_that_was_never_cached_names_the_command(tmp_path, cli):
    env = {"SOMA_BENCHMARK_CACHE_DIR": tmp_path}
    done = cli("run", "--backend", "noop", "--benchmark", DEFAULT_BENCHMARK_NAME, env=env)
    assert done.returncode == 2 and "benchmark-load-tasks" in done.stderr


def test_swebench_is_told_by_its_name():
    assert is_swebench_benchmark("princeton-nlp/SWE-bench_Lite")
    assert not is_swebench_benchmark(DEFAULT_BENCHMARK_NAME)


def load(tmp_path, row, registry=None, **flags):
    settings = with_cache(tmp_path, tasks=jsonl(tmp_path / "list.jsonl", row), **flags)
    (task,) = load_tasks(registry or installed(), settings)
    return task


def test_a_row_follows_its_images(tmp_path):
    task = load(tmp_path, soma_row(images=json.dumps(soma_row()["images"])))
    assert (task.environment.image, task.environment.workdir) == ("acme/tasks:lamp", "/repo")
    assert task.grading.grader == "run_tests"
    assert task.grading.data == soma_row(run_tests="/soma/go.sh")


COMPETITION = "dendritexhq/soma-competition-tasks-dind"


@pytest.mark.parametrize(
    ("image", "flags", "inside", "mirror"),
    [
        ("acme/tasks:lamp", {}, None, None),
        ("acme/tasks:lamp", {"dind_repository": "h:5000/dind"}, "h:5000/dind", "h:5000/dind"),
        ("acme/tasks:lamp", {"dind_repository": "a/dind", "agent_image": "mine"}, None, "a/dind"),
        ("acme/soma-is-tasks:lamp", {}, COMPETITION, COMPETITION),
        ("dendritexhq/built:lamp", {}, COMPETITION, COMPETITION),
    ],
)
def test_where_a_rows_images_are_published(tmp_path, image, flags, inside, mirror):
    row = soma_row()
    row["images"]["env"]["ref"] = image
    task = load(tmp_path, row, **flags)
    assert task.environment.inside == (inside and f"{inside}:acme__lamp-7")
    assert task.grading.environment.mirror == (mirror and f"{mirror}:Acme__lamp-7.test")


def test_the_repository_has_no_tag_and_is_no_part_of_a_task(tmp_path):
    with pytest.raises(UsageError, match="use a repository without a tag"):
        load(tmp_path, soma_row(), dind_repository="acme/dind:latest")
    published = load(tmp_path, soma_row(), dind_repository="acme/dind")
    assert task_sha256(published) == task_sha256(load(tmp_path, soma_row()))


@pytest.mark.parametrize(
    ("row", "field"),
    [(soma_row(), "images.test"), (swebench_row(docker_image="a", test_image="b"), "test_image")],
)
def test_without_this_plugin_a_row_is_refused_and_not_taken_for_swebench(tmp_path, row, field):
    assert load(tmp_path, row).grading.grader == "run_tests"
    without = Registry()
    without.register(rows, "rows")
    without.register(huggingface, "huggingface")
    with pytest.raises(UsageError, match=f"list.jsonl:1: {field}: .*install the plugin"):
        load(tmp_path, row, without)


@pytest.mark.parametrize("test", [{"workdir": "/repo"}, {"ref": 7}, "acme/tasks:lamp.test"])
def test_a_test_image_that_cannot_be_used_is_a_fault(tmp_path, test):
    with pytest.raises(UsageError, match=r"list.jsonl:1: images.test(.ref)?: (missing|expected)"):
        load(tmp_path, soma_row(images={"env": {"ref": "a"}, "test": test}))


def test_the_nulls_of_a_mixed_table_make_no_test_image(tmp_path):
    images = {"env": {"ref": "a"}, "test": {"ref": None, "workdir": None}}
    assert load(tmp_path, swebench_row(images=images, test_image=None)).grading.grader == "swebench"


def test_a_list_can_be_joined_to_ground_truth(tmp_path):
    truth = jsonl(tmp_path / "truth.jsonl", {"instance_id": "Acme__lamp-7", "ground_truth": TRUTH})
    task = load(tmp_path, soma_row(), benchmark_type="swe_explorer_explore", join_with=[truth])
    assert (task.grading.grader, task.environment.image) == ("explore", "acme/tasks:lamp")
