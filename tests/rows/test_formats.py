"""A third party's row format works in every source of rows, and may add a benchmark type."""

import pyarrow
import pyarrow.parquet
import pytest

from soma_bench import (
    Environment,
    Grading,
    Registry,
    Settings,
    Task,
    UsageError,
    hookimpl,
    load_tasks,
)
from soma_bench._run.task_hashes import task_sha256
from soma_bench.testing import contracts
from soma_bench_rows import BENCHMARK_TYPE, EDIT, EXPLORE, SOLVE
from support.tasks import TRUTH, installed, jsonl, soma_row, swebench_row, with_cache

# Its `ground_truth` is not SWE-Explore's, and must not start a join.
RIDDLE = {"instance_id": "sphinx", "riddle": "What walks on four legs?", "ground_truth": "man"}


class Riddles:
    name, summary, options = "riddles", "Rows with a riddle.", ()
    benchmark_types = (SOLVE, "rhyme")

    def confidence(self, row, settings):
        return 3 if "riddle" in row.data else 0

    def task(self, row, settings, benchmark):
        name = row.data.get("instance_id") or row.data["title"]
        return Task(
            instance_id=name,
            prompt=f"{settings[BENCHMARK_TYPE]}: {row.data['riddle']}",
            environment=Environment(image="thebes"),
            grading=Grading(grader="riddles", data={"instance_id": name}),
            info={"benchmark": benchmark},
        )

    @hookimpl
    def soma_bench_row_formats(self):
        return [self]


@pytest.fixture(scope="module")
def with_riddles():
    registry = Registry.discover()
    registry.register(Riddles(), "riddles")
    return registry


@pytest.fixture
def load(with_riddles, tmp_path):
    def load(*rows, **flags):
        path = jsonl(tmp_path / "rows.jsonl", *rows)
        return load_tasks(with_riddles, with_cache(tmp_path, tasks=path, **flags))

    return load


@pytest.mark.parametrize("kind", [SOLVE, "rhyme"])
def test_every_source_of_rows_asks_the_formats(with_riddles, tmp_path, kind):
    def run(command, **flags):
        assert with_riddles.commands[command].run(with_riddles, with_cache(tmp_path, **flags)) == 0

    file = jsonl(tmp_path / "rows.jsonl", RIDDLE)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([RIDDLE]), tmp_path / "rows.parquet")
    run("benchmark-load-tasks", tasks=file, benchmark="riddles")
    run("benchmark-make-manifest", tasks=file, benchmark_type=kind, output_file=tmp_path / "made")
    entry = {"trajectory_id": "t", "instance_id": "sphinx", "repo": "r", "hidden_eval": RIDDLE}
    typed = {"benchmark_type": kind}
    for source, location, flags in [
        ("huggingface", file, typed),
        ("huggingface", tmp_path / "rows.parquet", typed),
        ("huggingface", "riddles", typed),
        ("soma_tasks", file, typed),
        ("soma_tasks", "riddles", typed),
        ("manifest", tmp_path / "made", {}),
        ("manifest", jsonl(tmp_path / "written", entry | {"metadata": typed}), {}),
    ]:
        (task,) = with_riddles.sources[source].load(location, with_cache(tmp_path, **flags))
        found = (task.prompt, task.grading.grader, task.refusal)
        assert found == (f"{kind}: What walks on four legs?", "riddles", None), (source, location)


def test_each_row_of_a_file_goes_to_its_own_format(load):
    tasks = load(swebench_row(1), RIDDLE, soma_row(2))
    assert [task.grading.grader for task in tasks] == ["swebench", "riddles", "run_tests"]


def test_a_format_says_which_field_is_the_id(load):
    titled = {"title": "sphinx", "riddle": "?"}
    assert load(titled)[0].instance_id == "sphinx"
    with pytest.raises(UsageError, match=r"rows.jsonl:2: instance_id: duplicate 'sphinx'"):
        load(titled, RIDDLE)


def test_a_misspelt_type_is_refused_with_those_of_every_format(load):
    valid = f"rhyme, {EDIT}, {EXPLORE}, {SOLVE}"
    with pytest.raises(UsageError, match=f"^--benchmark-type is 'rime'; use one of: {valid}.$"):
        load(RIDDLE, benchmark_type="rime")


@pytest.mark.parametrize(("row", "kind"), [(RIDDLE, EDIT), (swebench_row(), "rhyme")])
def test_a_type_that_the_rows_format_lacks_is_never_passed_over(load, row, kind):
    with pytest.raises(UsageError, match=f"rows.jsonl:1: .* has no --benchmark-type {kind}"):
        load(row, benchmark_type=kind)


# Stored runs hold these, as the release 09dc355 made them.
@pytest.mark.parametrize(
    ("row", "kind", "start"),
    [
        (swebench_row, SOLVE, "3b46aa01d2be7a4a"),
        (swebench_row, EDIT, "01b6d46e2d28f814"),
        (swebench_row, EXPLORE, "abeb9c150a330969"),
        (soma_row, SOLVE, "e0affbf57a53c8b5"),
        (soma_row, EDIT, "bb4114ca37707e17"),
        (soma_row, EXPLORE, "87f460afad8d0dee"),
    ],
)
def test_a_rows_task_keeps_its_hash(tmp_path, row, kind, start):
    path = jsonl(tmp_path / "rows.jsonl", row(ground_truth=TRUTH))
    (task,) = load_tasks(
        installed(), Settings({"tasks": path, "benchmark_type": kind, "hints": True})
    )
    assert task_sha256(task).startswith(start)


class TestSweBenchRows(contracts.RowFormatContract):
    name = "swebench"

    @pytest.fixture
    def row(self):
        return swebench_row()

    @pytest.fixture
    def faulty_row(self):
        return swebench_row(problem_statement=3)


class TestSomaRows(contracts.RowFormatContract):
    name = "soma_tasks"

    @pytest.fixture
    def row(self):
        return soma_row()

    @pytest.fixture
    def faulty_row(self):
        return soma_row(images={"test": {"ref": "t"}})
