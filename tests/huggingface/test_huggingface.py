import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow
import pyarrow.parquet
import pytest

from soma_bench import UsageError
from support import clean_env
from support.tasks import SAVED, TRUTH, folder_of, jsonl, source, swebench_row, with_cache

ROWS = [swebench_row(1), swebench_row(2)]
EXPLORED = [{"instance_id": f"Acme__lamp-{n}", "ground_truth": TRUTH} for n in (2, 3)]


@pytest.fixture
def load(tmp_path):
    def load(location, **flags):
        settings = with_cache(tmp_path, **flags)
        assert source("huggingface").confidence(location, settings)
        return source("huggingface").load(location, settings)

    return load


@pytest.fixture
def offline(tmp_path):
    return {"HF_HOME": tmp_path / "hf", "HF_HUB_OFFLINE": 1, "SOMA_BENCHMARK_CACHE_DIR": tmp_path}


def cache(tmp_path, slug, split, rows, complete=True):
    """Writes the format by hand, as earlier releases left it."""
    place = tmp_path / "cache" / slug / "splits" / "default" / split
    jsonl(place / "rows.jsonl", *({"row": row} for row in rows))
    (place / "meta.json").write_text(json.dumps({"complete": complete}))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("as_array", [False, True])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, load, save, as_array):
    clean = jsonl(tmp_path / "clean.jsonl", *ROWS)
    saved = tmp_path / "mes tâches.txt"
    saved.write_bytes(save(json.dumps(ROWS, indent=2) if as_array else clean.read_text()))
    assert load(saved) == load(clean)


def test_parquet_reads_like_json(tmp_path, load):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "rows")
    assert load(tmp_path / "rows") == load(jsonl(tmp_path / "rows.jsonl", *ROWS))
    (tmp_path / "rows").write_bytes((tmp_path / "rows").read_bytes()[:100])
    with pytest.raises(UsageError, match="not a readable Parquet file"):
        load(tmp_path / "rows")


def test_a_local_file_does_not_import_datasets(tmp_path):
    program = """import sys, pathlib, soma_bench
source = soma_bench.Registry.discover().sources["huggingface"]
assert source.load(pathlib.Path(sys.argv[1]), soma_bench.Settings())
print({"datasets", "pyarrow"} & set(sys.modules))"""
    argv = [sys.executable, "-c", program, jsonl(tmp_path / "rows.jsonl", *ROWS)]
    assert subprocess.check_output(argv, text=True) == "set()\n"


def test_the_real_loader_reads_a_dataset_folder(tmp_path, offline):
    card = """---
configs:
- config_name: small
  data_files: [{split: dev, path: dev.jsonl}, {split: test, path: test.jsonl}]
- config_name: large
  data_files: [{split: train, path: train.jsonl}]
---
"""
    data = folder_of(tmp_path / "data", {"README.md": card})
    for number, split in enumerate(("dev", "test", "train")):
        jsonl(data / f"{split}.jsonl", swebench_row(number, created_at="2022-07-18T01:36:33Z"))
    # A process of its own, since `datasets` reads its variables on import.
    program = """import sys, soma_bench
source = soma_bench.Registry.discover().sources["huggingface"]
for variables in {}, {"SOMA_BENCHMARK_CONFIG": "large"}, {"SOMA_BENCHMARK_SPLIT": "valid"}:
    try:
        [task] = source.load(sys.argv[1], soma_bench.Settings({}, variables))
        print(task.instance_id, task.grading.data["created_at"])
    except soma_bench.UsageError as error:
        print(error)
try:
    source.load(sys.argv[2], soma_bench.Settings())
except soma_bench.UsageError as error:
    print(error.cause)"""
    other = jsonl(tmp_path / "other/test.jsonl", {"text": "a"}, {"text": "b"}).parent
    argv = [sys.executable, "-c", program, data, other]
    assert subprocess.check_output(argv, text=True, env=clean_env(offline)).splitlines() == [
        "Acme__lamp-1 2022-07-18T01:36:33",
        "Acme__lamp-2 2022-07-18T01:36:33",
        f"{data} has no split 'valid'; use one of: dev, test.",
        f"Could not load the dataset {other}: it has no column instance_id, only ['text']",
    ]


def test_a_hub_that_refuses_gets_the_token_and_the_user_a_remedy(tmp_path, cli, offline):
    tokens = set()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.add(self.headers["Authorization"])
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_HEAD = do_GET

    (tmp_path / ".env").write_text("HF_TOKEN=hf_secret\n")
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = offline | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_OFFLINE": 0,
            "HF_HUB_DISABLE_TELEMETRY": 1,
            "HF_UPDATE_DOWNLOAD_COUNTS": 0,
            "HF_TOKEN": "",
        }
        done = cli("run", "--backend", "noop", "--benchmark", "acme/private", env=env)
        hub.shutdown()
    assert done.returncode == 2 and "set HF_TOKEN if it is private" in done.stderr
    assert "Bearer hf_secret" in tokens and "hf_secret" not in done.stderr


def test_a_cached_dataset_is_read_from_the_cache(tmp_path, load):
    cache(tmp_path, "SWE-bench-Mini", "dev", ROWS[:1])
    cache(tmp_path, "SWE-bench-Mini", "test", ROWS)
    assert len(load("SWE-bench/Mini")) == 2
    assert len(load("SWE-bench/Mini", split="dev")) == 1


def test_part_of_a_split_is_never_taken_for_the_whole(tmp_path, load):
    cache(tmp_path, "mine", "test", ROWS, complete=False)
    with pytest.raises(UsageError, match="no complete rows"):
        load("mine")


@pytest.mark.parametrize(
    "first", ["SWE-bench/SWE-bench_Verified", "SWE-Explore-Bench/SWE-Explore-Bench"]
)
def test_explore_rows_are_joined_from_either_side(tmp_path, load, capsys, first):
    cache(tmp_path, "SWE-bench-SWE-bench_Verified", "test", ROWS)
    cache(tmp_path, "SWE-Explore-Bench-SWE-Explore-Bench", "train", EXPLORED)
    split = "train" if "Explore" in first else "test"
    [task] = load(first, benchmark_type="swe_explorer_explore", split=split)
    assert task.grading.data == swebench_row(2, ground_truth=TRUTH)
    assert "1 of 2 rows" in capsys.readouterr().err


def test_a_local_file_is_joined_only_with_what_the_user_names(tmp_path, load):
    explored = jsonl(tmp_path / "explored.jsonl", *EXPLORED)
    with pytest.raises(UsageError, match="--join-with SWE-bench/SWE-bench_Verified"):
        load(explored)
    parts = [jsonl(tmp_path / f"{n}.jsonl", swebench_row(n)) for n in (1, 2, 3)]
    assert len(load(explored, join_with=parts)) == 2
    with pytest.raises(UsageError, match="no row has a match"):
        load(explored, join_with=parts[:1])


@pytest.mark.shared
def test_all_of_verified_plans_in_a_dry_run(cli, shared):
    tasks = shared / "data" / "swebench-verified-all.jsonl"
    planned = cli("run", "--backend", "noop", "--tasks", tasks, "--dry-run", "--json")
    assert planned.returncode == 0
    ids = [json.loads(line)["instance_id"] for line in tasks.read_bytes().splitlines()]
    assert len(ids) == 500 and all(f'"{each}"' in planned.stdout for each in ids)


@pytest.mark.shared
def test_the_naming_rule_gives_every_published_image(tmp_path, load, shared):
    lines = (shared / "data" / "swebench-verified-all.jsonl").read_bytes().splitlines()
    rows = [json.loads(line) for line in lines]
    published = [row.pop("image") for row in rows]
    tasks = load(jsonl(tmp_path / "classic.jsonl", *rows), benchmark_type="swe_explorer_edit")
    assert [task.environment.image for task in tasks] == published


def test_a_cached_copy_of_a_dataset_says_how_to_get_past_it(tmp_path, load, capsys):
    cache(tmp_path, "acme-lamps", "test", ROWS)
    assert len(load("acme/lamps")) == 2
    assert "--refresh-cache" in capsys.readouterr().err
