import hashlib
import json
import shlex
import shutil
import stat
import sys
from pathlib import Path

import pytest

from soma_bench import UsageError, load_run
from soma_bench.testing import TINY_AGENT, ScriptedModel, Write, steps
from soma_bench_manifests._manifest import read_manifest
from soma_bench_manifests._printed import read_printed
from soma_bench_manifests._seeds import stage
from support import BASE_IMAGE, ROOT

FIX = "echo 42 > answer.txt"
BILL = """echo '{"cost_usd": 0.25, "total_tokens": 70, "provider": "p", "model": "m"}'"""
OTHER_MODELS_BILL = BILL.replace('"m"', '"other"')
VERIFY = 'assert open("answer.txt").read().strip() == "42"\n'


@pytest.fixture
def manifest(tmp_path):
    """Writes a manifest whose targets are shell scripts, or given in full."""
    seed = tmp_path / "fixtures/bug-fix"
    seed.mkdir(parents=True)
    (seed / "verify.py").write_text(VERIFY)
    (seed / "answer.txt").write_text("41\n")

    def target(name, given):
        if isinstance(given, dict):
            return {"name": name} | given
        wrapper = tmp_path / f"{name}-wrapper"
        wrapper.write_text(f"#!/bin/sh\n{given}\n")
        wrapper.chmod(0o755)
        declared = {"provider": "p", "model": "m", "revision": "r1"}
        return {"name": name, "command": [str(wrapper)], **declared}

    def write(task=(), **targets):
        plain = {
            "id": "bug-fix",
            "prompt": "Fix the bug and run the tests.",
            "cwd": "fixtures/bug-fix",
            "timeout_seconds": 300,
            "checks": [["python3", "verify.py"]],
            "protected_paths": ["verify.py"],
        }
        content = {"targets": [target(*t) for t in targets.items()], "tasks": [plain | dict(task)]}
        (tmp_path / "comparison.json").write_text(json.dumps(content))
        return tmp_path / "comparison.json"

    return write


def by_target(ran):
    return {row["target"]: row for row in ran.json()["results"]}


def codes(ran):
    return [blocker["code"] for blocker in ran.json()["scorecard"]["comparison_blockers"]]


@pytest.mark.full
def test_the_documented_form_runs_on_fresh_copies_with_the_callers_environment(
    cli, manifest, tmp_path
):
    prompt = "Fix $(touch oops) 'it'\n\u00e9"
    fresh = 'test "$(cat answer.txt)" = 41 && test ! -e .env && test "$1" = "$EXPECTED" || exit 9'
    path = manifest({"prompt": prompt}, candidate=f"{fresh}\n{FIX}\n{BILL}", baseline=BILL)
    (tmp_path / "fixtures/bug-fix/.env").write_text("SECRET=1")
    env = {"EXPECTED": prompt, "LLM_MODEL": "unrelated"}
    ran = cli("benchmark", "compare", path, "--output", "out/results.json", env=env)
    report = ran.json()
    assert ran.returncode == 0
    assert report == json.loads((tmp_path / "out/results.json").read_text())
    assert "environment" in ran.stderr, "the user is told what the targets can see"
    order = [(row["target"][0], row["repetition"], row["status"]) for row in report["results"]]
    assert order[:4] == [
        ("c", 1, "passed"),
        ("b", 1, "failed"),
        ("b", 2, "failed"),
        ("c", 2, "passed"),
    ]
    assert (tmp_path / "fixtures/bug-fix/answer.txt").read_text() == "41\n"
    card = report["scorecard"]
    assert (card["comparison_ready"], card["comparison_kind"]) == (True, "matched_model")
    assert card["comparisons"]["candidate"]["verdict"] == "inconclusive"
    candidate = card["targets"]["candidate"]
    assert (candidate["solved"], candidate["solved_trials"], candidate["success_rate"]) == (1, 3, 1)
    assert (candidate["total_cost_usd"], candidate["cost_per_solved_task"]) == (0.75, 0.25)
    again = cli("report", report["run_directory"], "--json", "--no-html").json()
    assert (again["arms"], again["comparison_ready"]) == (card["arms"], True)


@pytest.mark.full
def test_each_way_to_fail_and_what_is_kept_of_it(cli, manifest, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("not the workspace's")
    oddities = f"ln -s {outside} link; ln -s .. up; mkfifo pipe; ln *.txt twin; chmod 4777 twin"
    path = manifest(
        {"timeout_seconds": 5, "expected_text": "DONE"},
        good=f"{FIX}; {oddities}; echo DONE; {BILL}",
        quiet=f"{FIX}; {BILL}",
        crashes=f"{FIX}; echo DONE; {BILL}; exit 3",
        lacks=f"{FIX}; echo DONE; {BILL}; no-such-program",
        hangs=f"{FIX}; echo DONE; {BILL}; sleep 60",
        cheats=f": > verify.py; echo DONE; {BILL}",
        unbilled=f"{FIX}; echo DONE",
        swaps=f"{FIX}; echo DONE; {OTHER_MODELS_BILL}",
    )
    ran = cli("compare", path, "--repetitions", 1, "--concurrency", 2, "--artifacts", "kept")
    rows = by_target(ran)
    assert ran.returncode == 0
    assert {name: (row["status"], row["usage_complete"]) for name, row in rows.items()} == {
        "good": ("passed", True),
        "quiet": ("failed", True),
        "crashes": ("failed", False),
        "lacks": ("failed", False),
        "hangs": ("timeout", False),
        "cheats": ("failed", True),
        "unbilled": ("passed", False),
        "swaps": ("passed", True),
    }
    assert (rows["crashes"]["returncode"], rows["crashes"]["checks"]) == (3, [])
    assert (rows["good"]["grader_unchanged"], rows["cheats"]["grader_unchanged"]) == (True, False)
    card = ran.json()["scorecard"]
    assert {each["code"]: each["arms"] for each in card["comparison_blockers"]} == {
        "unknown_usage": ["crashes", "lacks", "hangs", "unbilled"],
        "unverified_configuration": ["unbilled", "swaps"],
    }
    hangs = card["targets"]["hangs"]
    assert (hangs["observed_cost_usd"], hangs["total_cost_usd"]) == (0.25, None)
    for row in rows.values():
        assert json.loads(Path(row["artifact_directory"], "result.json").read_text()) == row
    assert Path(rows["hangs"]["artifact_directory"], "workspace/answer.txt").read_text() == "42\n"
    kept = Path(rows["good"]["artifact_directory"], "workspace")
    assert ((kept / "link").readlink(), (kept / "up").readlink()) == (outside, Path(".."))
    assert not (kept / "pipe").exists()
    assert not (kept / "twin").stat().st_mode & (stat.S_ISUID | stat.S_IWOTH)


def test_a_dry_run_starts_nothing_and_lists_every_blocker(cli, manifest, tmp_path):
    marks = f"touch {tmp_path}/started"
    path = manifest({"checks": [["sh", "-c", marks]]}, a=marks, b=marks)
    before = set(tmp_path.rglob("*"))
    ran = cli("compare", path, "--dry-run", "--output", "plan.json")
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "plan.json"}
    assert (ran.returncode, ran.json()["ready"], ran.json()["planned_attempts"]) == (0, True, 6)

    manifest({"checks": [["no-such-program"]], "protected_paths": ["../x"]}, a=marks, b=marks)
    (tmp_path / "b-wrapper").chmod(0o644)
    ran = cli("compare", path, "--dry-run")
    assert (ran.returncode, len(ran.json()["blockers"])) == (1, 3)
    assert [each["executable_available"] for each in ran.json()["targets"]] == [True, False]
    live = cli("compare", path)
    assert (live.returncode, (tmp_path / "started").exists()) == (2, False)
    assert "no-such-program" in live.stderr


@pytest.mark.full
def test_a_dry_run_knows_what_its_folder_holds(cli, manifest, tmp_path):
    compare = ["compare", manifest(a=BILL, b=BILL), "--output-dir", "run"]
    (tmp_path / "fixtures/bug-fix/link").symlink_to(tmp_path / "a-wrapper")
    assert cli(*compare, "--dry-run").json()["estimated_cost"] is None
    cli(*compare, "--repetitions", 1)
    answer = cli(*compare, "--dry-run").json()
    assert (answer["blockers"], answer["remaining_count"]) == ([], 4)
    assert (answer["spent_cost"]["value"], answer["estimated_cost"]["value"]) == (0.5, 1)
    manifest({"prompt": "Another."}, a=BILL, b=BILL)
    assert "made differently" in cli(*compare, "--dry-run").json()["blockers"][0]


@pytest.mark.parametrize("flag", ["--artifacts", "--output-dir"])
def test_nothing_is_kept_inside_a_seed_even_through_a_link(cli, manifest, tmp_path, flag):
    (tmp_path / "alias").symlink_to("fixtures/bug-fix")
    ran = cli("compare", manifest(a=FIX, b=FIX), flag, "alias/kept")
    assert (ran.returncode, (tmp_path / "alias/kept").exists()) == (2, False)
    assert flag in ran.stderr and "bug-fix" in ran.stderr


def test_a_task_in_the_working_folder_never_sees_the_results(cli, manifest, tmp_path_factory):
    task = {"cwd": ".", "checks": [["test", "!", "-e", "outputs"]], "protected_paths": []}
    data = tmp_path_factory.mktemp("data")
    path = manifest(task, a=BILL, b=BILL)
    ran = cli("compare", path, "--repetitions", 1, env={"SOMA_BENCH_DATA_DIR": data})
    assert [row["status"] for row in ran.json()["results"]] == ["passed"] * 2
    assert Path(ran.json()["run_directory"]).is_relative_to(data)


@pytest.mark.full
def test_unlike_models_are_a_product_trial_and_a_named_folder_resumes(cli, manifest, tmp_path):
    bill = json.dumps({"cost_usd": 1, "provider": "q", "model": "n"})
    other = {"command": ["printf", bill + "\n%.0s"], "provider": "q", "model": "n", "revision": "1"}
    path = manifest(a=f"echo ran >> {tmp_path}/log; {BILL}", b=other)
    command = "compare", path, "--repetitions", 1, "--output-dir", "run"
    first, meant = cli(*command), cli(*command, "--product-trial")
    assert (codes(first), codes(meant)) == (["different_models"], [])
    assert first.json()["scorecard"]["comparison_kind"] == "product_trial"
    warned = [ran.stderr.count("Warning:") for ran in (first, meant)]
    assert warned == [1, 0]
    assert meant.json()["results"] == first.json()["results"]
    assert (tmp_path / "log").read_text() == "ran\n"
    wrapper = tmp_path / "a-wrapper"
    assert load_run(tmp_path / "run").setup.arms["a"].agent == {  # as the first release had it
        "version": "r1",
        "command": [str(wrapper)],
        "files": {str(wrapper): hashlib.sha256(wrapper.read_bytes()).hexdigest()},
    }
    manifest(a="true", b=other)
    assert cli(*command).returncode == 2


def test_a_run_of_the_first_release_opens_and_resumes(cli, tmp_path):
    shutil.copytree(ROOT / "tests/manifests/first_release", tmp_path, dirs_exist_ok=True)
    stored = (tmp_path / "run/output.jsonl").read_text()
    ran = cli("compare", "comparison.json", "--repetitions", 2, "--output-dir", "run")
    assert (ran.returncode, codes(ran)) == (0, [])
    assert (tmp_path / "run/output.jsonl").read_text().startswith(stored)
    totals = ran.json()["scorecard"]["targets"]
    assert [(each["passed_attempts"], each["total_cost_usd"]) for each in totals.values()] == [
        (2, 0.5),
        (0, 0.5),
    ]


@pytest.mark.full
def test_a_cost_is_unknown_if_the_log_lost_some_of_what_was_printed(cli, manifest):
    flood = f"{BILL}; head -c 68000000 /dev/zero; echo; {BILL}"
    quotes_the_notice = f"echo; echo '[soma-bench left out 5 bytes]'; {BILL}"
    rows = by_target(cli("compare", manifest(a=flood, b=quotes_the_notice), "--repetitions", 1))
    assert (rows["a"]["usage_complete"], rows["b"]["usage_complete"]) == (False, True)


def test_a_workspace_that_cannot_be_kept_costs_no_verdict(cli, manifest, tmp_path):
    path = manifest(a=f"{FIX}; rm -r {tmp_path}/kept; {BILL}", b=BILL)
    ran = cli("compare", path, "--repetitions", 1, "--artifacts", "kept")
    assert (ran.returncode, by_target(ran)["a"]["status"]) == (0, "passed")
    first = load_run(ran.json()["run_directory"]).results[0]
    assert sum("not kept" in warning for warning in first.warnings) == 1


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"command": ["true", "--key", "sk-test-0123456789"]}, "real key"),
        ({"mounts": ["."]}, ".env"),
        ({"mounts": ["results"]}, "results/run"),
        ({"options": {"command": "other"}}, "no option 'command'"),
    ],
)
def test_a_target_is_refused_what_the_command_backend_refuses(
    cli, manifest, tmp_path, fields, cause
):
    (tmp_path / ".env").write_text("LLM_API_KEY=sk-test-0123456789\n")
    (tmp_path / "results").mkdir()
    plain = {"command": ["true"], "provider": "p", "model": "m", "revision": "1"}
    path = manifest(fine=plain, leaky=plain | fields)
    ran = cli("compare", path, "--dry-run", "--sandbox", "docker", "--output-dir", "results/run")
    (blocker,) = ran.json()["blockers"]
    assert "leaky" in blocker and cause in blocker
    assert "0123456789" not in ran.stdout + ran.stderr


@pytest.mark.full
def test_a_target_may_be_a_backend_with_a_miner(cli, manifest, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def compress_messages(messages, path=None, metadata=None):\n"
        "    return [m | {'content': 'MINED'} if m['role'] == 'tool' else m for m in messages]\n"
    )
    agent = {"backend": "command", "options": {"command": shlex.join(TINY_AGENT)}}
    path = manifest(mined=agent | {"miner": "mine.py"}, plain=agent)
    with ScriptedModel(steps(Write("answer.txt", "42")), cost_per_call=0.5) as model:
        ran = cli("compare", path, "--repetitions", 1, env=model.env)
    rows, card = by_target(ran), ran.json()["scorecard"]
    assert [(row["status"], row["cost_usd"]) for row in rows.values()] == [("passed", 1.0)] * 2
    assert sum(row["total_tokens"] for row in rows.values()) == model.billed().total_tokens
    assert model.billed("MINED").calls == card["arms"]["mined"]["miner_changed"] == 1
    assert (card["baseline"], card["comparison_ready"], card["scripted"]) == ("plain", True, True)


@pytest.mark.docker
def test_in_docker_a_wrapper_is_mounted_and_reaches_only_the_proxy(cli, manifest, tmp_path):
    isolated = 'test -z "$MINE" && test "$(ls /sys/class/net)" = lo || exit 9'
    agent = {"command": TINY_AGENT, "provider": "p", "model": "m", "revision": "1"}
    path = manifest({"image": BASE_IMAGE}, wrapper=f"{isolated}\n{FIX}\n{BILL}", agent=agent)
    flags = "--repetitions", 1, "--sandbox", "docker", "--artifacts", "kept", "--concurrency", 2
    with ScriptedModel(steps(Write("answer.txt", "42")), cost_per_call=0.5) as model:
        rows = by_target(cli("compare", path, *flags, env=model.env | {"MINE": "1"}))
    assert [(r["status"], r["cost_usd"]) for r in rows.values()] == [
        ("passed", 0.25),
        ("passed", 1),
    ]
    assert Path(rows["agent"]["artifact_directory"], "workspace/answer.txt").read_text() == "42"


def test_every_fault_of_a_manifest_is_named_at_once_with_its_file_entry_and_field(manifest):
    task = {"checks": ["pytest -q"], "timeout_seconds": 0, "prompt": None}
    broken = {"command": "agent -p", "revision": 1.0, "provider": "p"}
    path = manifest(task, a=broken, b={"name": "a", "command": ["true"], "backend": "noop"})
    with pytest.raises(UsageError) as raised:
        read_manifest(path)
    faults = str(raised.value).splitlines()[1:]
    expected = [
        *(f"targets[0]: {field}" for field in ("command", "revision", "model")),
        "targets[1]: give a command or a backend",
        "the target 'a'",
        *(f"tasks[0]: {field}" for field in ("prompt", "checks", "timeout_seconds")),
    ]
    assert len(faults) == len(expected)
    for place in expected:
        assert any(f"{path}: {place}" in fault for fault in faults), place


def test_a_misspelt_key_is_an_error_and_windows_text_reads_alike(manifest):
    with pytest.raises(UsageError, match="Did you mean expected_text"):
        read_manifest(manifest({"expect_text": "x"}, a="true", b="true"))
    path = manifest({"owner": "x"}, a="true", b="true")
    clean = read_manifest(path)
    assert clean.warnings[0].endswith("the key 'owner' is ignored.")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), "utf-16", newline="\r\n")
    assert read_manifest(path) == clean


def test_no_link_in_a_copy_leads_back_to_the_users_files(tmp_path):
    seed, copy = tmp_path / "seed", tmp_path / "copy"
    (seed / "sub").mkdir(parents=True)
    (seed / "own").write_text("own")
    (tmp_path / "shared").write_text("shared")
    for name, to in {"absolute": seed / "own", "out": "../../shared", "dead": "nowhere"}.items():
        (seed / "sub" / name).symlink_to(to)
    stage(seed, copy)
    assert sorted(path.name for path in (copy / "sub").iterdir()) == ["absolute", "out"]
    assert (copy / "sub/absolute").resolve() == copy / "own"
    assert ((copy / "sub/out").is_symlink(), (copy / "sub/out").read_text()) == (False, "shared")
    (seed / "loop").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="which holds it"):
        stage(seed, tmp_path / "again")


def pi(cost, **message):
    usage = {"cost": {"total": cost}, "totalTokens": 5}
    return {"type": "message_end", "message": {"role": "assistant", "usage": usage, **message}}


def selection(**fields):
    return {"type": "context.selection", "data": {"scorer_calls": 1, **fields}}


@pytest.mark.parametrize(
    "events, cost, complete",
    [
        ([], None, False),
        ([{"cost_usd": 0}], 0, True),
        ([{"cost_usd": 1}, {"cost_usd": 2}, {"other": 1}], 3, True),
        ([{"cost_usd": 1}, {"cost_usd": None}], 1, False),
        *(([{"cost_usd": bad}], None, False) for bad in (-1, "1", True, float("nan"), 10**400)),
        ([{"cost_usd": sys.float_info.max}] * 2, None, False),
        ([{"cost_usd": 1, "usage_complete": False}], 1, False),
        ([{"cost_usd": 1, "stopped_reason": "needs_approval"}], 1, False),
        ([pi(1), pi(2), pi(50, role="user")], 3, True),
        ([pi(1, stopReason="aborted")], 1, False),
        ([{"cost_usd": 1}, selection(spend_usd=0.5)], 1.5, True),
        ([{"cost_usd": 1, "context_events": [selection()]}], 1, False),
    ],
)
def test_printed_usage(events, cost, complete):
    said = read_printed("\n".join(["Starting {", *map(json.dumps, events), "{not json"]))
    assert (said.cost, said.complete) == (cost, complete)


def test_one_indented_object_with_compression_events():
    events = [
        selection(spend_usd=0, chars_before=90, chars_after=40),
        {"kind": "context_retrieval"},
    ]
    said = read_printed(json.dumps({"cost_usd": 1, "context_events": events}, indent=2))
    metrics = said.context_metrics
    assert (said.cost, metrics["actual_chars_saved"], metrics["retrieval_failures"]) == (1, 50, 1)


def test_require_sets_the_exit_code_and_is_checked_first(cli, manifest, tmp_path):
    flags = ("--repetitions", "1", "--require", "no_worse")
    path = manifest(baseline=f"touch {tmp_path}/ran", candidate=BILL)
    misspelt = cli("compare", path, "--require", "cheeper")
    assert (misspelt.returncode, (tmp_path / "ran").exists()) == (2, False)
    ran = cli("compare", manifest(baseline=f"{FIX}\n{BILL}", candidate=BILL), *flags)
    (check,) = ran.json()["scorecard"]["requirements"]["checks"]
    assert (ran.returncode, check["arm"], check["holds"]) == (3, "candidate", False)
