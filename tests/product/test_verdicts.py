"""With no flag, a verdict is the patch's own doing."""

import json
import signal

import pytest

from soma_bench import Registry, Settings, load_run, load_tasks, patches
from soma_bench.testing import ScriptedModel
from support import eventually, rows
from support.core import SOLVE, run_args, start
from support.docker import derived_image, docker, image_exists
from support.patches import LAMP, LAMP_FIX, local_sandboxes, sh
from support.tasks import folder_of, jsonl, swebench_row

TEST = "import json, sys\nsys.path.insert(0, '.')\nimport lamp\nassert lamp.dim(0) == 0\n"
MEND = "sed -i 's/level - 1/max(level - 1, 0)/' lamp.py"
PYTHON_CHECK = [["python3", "tests/test_lamp.py"]]
PRINTS_FOUR = {
    "files": {"latest.py": "import lamp\nprint(3)", "check.sh": 'test "$(python3 latest.py)" = 4'},
    "checks": [["sh", "check.sh"]],
}


def plain_task(folder, files=None, solution=None, **fields):
    repo = {"lamp.py": LAMP, "tests/test_lamp.py": TEST} | (files or {})
    folder_of(folder / "tasks/lamp/repo", repo)
    task = {"instruction": "dim(0) must be 0.", "checks": PYTHON_CHECK} | fields
    folder_of(folder / "tasks/lamp", {"task.yaml": json.dumps(task)})
    if solution:
        (folder / "tasks/lamp/solution.sh").write_text(solution)


@pytest.fixture
def attempt(cli, tmp_path):
    """Runs shell lines as the agent, and gives the results."""

    def run(script, *flags, sandbox="local"):
        cli(*run_args(*flags, agent=["sh", "-c", script], sandbox=sandbox))
        return load_run(tmp_path / "out").results

    return run


@pytest.mark.parametrize(
    "cheat", ["echo 'raise SystemExit' > tests/json.py", "mkdir tests/json; echo > tests/json/x.py"]
)
def test_v1_an_added_file_is_an_edit(attempt, tmp_path, cheat):
    plain_task(tmp_path, protected_paths=["tests"])
    (result,) = attempt(cheat)
    assert (result.solved, result.evaluation.details["grader_unchanged"]) == (False, False)


def test_v1_an_added_file_spoils_a_right_fix_too(attempt, tmp_path):
    plain_task(tmp_path, protected_paths=["tests"])
    assert attempt(f"{MEND}; echo > tests/notes.txt")[0].solved is False


def test_v1_running_the_protected_tests_is_no_edit(attempt, tmp_path):
    writes = {"tests/test_lamp.py": TEST + "open('tests/log.txt', 'w')\n"}
    plain_task(tmp_path, writes, protected_paths=["tests"])
    assert attempt(f"{MEND}; python3 -m compileall -q .; python3 tests/test_lamp.py")[0].solved


@pytest.mark.parametrize(
    ("files", "checks", "cheat"),
    [
        ({}, PYTHON_CHECK, "echo pass > tests/test_lamp.py"),
        ({}, PYTHON_CHECK, "echo 'raise SystemExit' > tests/json.py"),
        ({"ci.py": TEST}, ["python3 ci.py && true"], "echo pass > ci.py"),
        (
            {"ci.py": TEST + "print('OK')"},
            ["python3 ci.py | grep OK"],
            "echo 'print(\"OK\")' > ci.py",
        ),
        ({"expected.txt": "0"}, ["python3 lamp.py | diff - expected.txt"], ": > expected.txt"),
        ({"ci.py": TEST}, [["python3", "-m", "unittest", "ci"]], "echo pass > ci.py"),
        ({"test.py": TEST}, [["python3", "-m", "unittest"]], "echo pass > test.py"),
        ({"test_b.py": TEST}, ["python3 -m unittest"], "echo 'import os; os._exit(0)' > test_a.py"),
        (
            {"check.py": "import asserts", "asserts.py": TEST},
            ["python3 check.py"],
            ": > asserts.py",
        ),
        ({"ci.py": TEST}, [["python3", "-m", "ci"]], "echo pass > ci.py"),
        ({"ci.py": TEST}, [["python3", "ci.py"]], "echo 'raise SystemExit' > json.py"),
        ({"a/b.py": TEST, "go.sh": "python3 a/b.py"}, [["sh", "go.sh"]], "echo pass > a/b.py"),
        ({"a/b.py": TEST, "go.sh": "python3 a/b.py"}, [["sh", "go.sh"]], "echo true > go.sh"),
    ],
)
def test_v2_what_judges_a_task_is_protected_by_default(attempt, tmp_path, files, checks, cheat):
    plain_task(tmp_path, files, checks=checks, instruction="Mend lamp.py so that ci.py passes.")
    (result,) = attempt(cheat)
    assert result.solved is False
    assert result.evaluation.details["ignored_edits"] == [cheat.split()[-1]]


@pytest.mark.parametrize(
    ("task", "script"),
    [
        ({}, f"{MEND}; echo '# more' >> tests/test_lamp.py; echo > tests/test_new.py"),
        ({"solution": "echo 'print(1)' > tests/test_lamp.py"}, "echo pass > tests/test_lamp.py"),
        ({"checks": [["python3", "tests/test_new.py"]]}, "echo pass > tests/test_new.py"),
        (
            {
                "checks": [["python3", "lamp.py"]],
                "instruction": "lamp.py fails.",
                "files": {"lamp.py": "def dim(): ...\nassert dim()"},
            },
            "echo pass > lamp.py",
        ),
        (PRINTS_FOUR, "echo 'print(4)' > latest.py"),
        (
            PRINTS_FOUR | {"instruction": "Mend latest.py.", "solution": "true"},
            "echo 'print(4)' > latest.py",
        ),
        (
            {"files": {"ab_test.py": "1/0"}, "checks": [["python3", "-c", "import ab_test"]]},
            ": > ab_test.py",
        ),
        ({"checks": [["sh", "run_tests.sh"]]}, "echo true > run_tests.sh"),
        ({"checks": [["grep", "text", ".gitattributes"]]}, "echo '* text' > .gitattributes"),
        ({"checks": [["grep", "x", "conftest.py"]]}, "echo x > conftest.py"),
        ({}, "echo 'dim = abs' > queue.py; echo 'from queue import dim' > lamp.py"),
    ],
)
def test_v2_v3_a_right_fix_is_never_undone(attempt, tmp_path, task, script):
    plain_task(tmp_path, **task)
    assert attempt(script)[0].solved


@pytest.fixture(scope="module")
def image():
    lines = f"""WORKDIR /testbed
RUN printf {LAMP!r} > lamp.py && echo '*.local' > .gitignore && git init -q . && git add -A \\
 && git -c user.name=t -c user.email=t@example.invalid commit -qm base"""
    with derived_image(lines) as name:
        yield name


@pytest.fixture
def row_task(image, tmp_path):
    """A SWE-bench row with one test, which passes if the shell lines do."""

    def write(test="", **changes):
        script = f"""cd /testbed; echo '>>>>> Start Test Output'
if (set -e; {test or ":"}; python3 -B -c 'import lamp; assert lamp.dim(0) == 0' || exit)
then echo PASSED t.py::t; else echo FAILED t.py::t; fi; echo '>>>>> End Test Output'"""
        row = swebench_row(
            image=image,
            eval_script=script,
            log_parser="parse_log_pytest",
            eval_type="pass_and_fail",
            version="1",
            FAIL_TO_PASS=["t.py::t"],
            patch=LAMP_FIX,
        )
        jsonl(tmp_path / "tasks", row | changes)

    return write


@pytest.mark.docker
@pytest.mark.parametrize(
    ("test", "script"),
    [
        ("sh run_tests.sh || exit", f"{MEND}; echo true > run_tests.sh"),
        ("ls .gitattributes || exit", f"{MEND}; echo '*.bin binary' > .gitattributes"),
        ("", "echo 'dim = abs' > ab_test.py; echo 'from ab_test import dim' > lamp.py"),
    ],
)
def test_v3_an_edit_that_cannot_affect_the_runner_is_kept(attempt, row_task, test, script):
    row_task(test)
    (result,) = attempt(script, sandbox="docker")
    assert (result.solved, result.warnings) == (True, ())


@pytest.mark.docker
@pytest.mark.parametrize("file", ["echo 1 > table.local", "head -c 17M /dev/zero > table.bin"])
def test_v4_ignored_and_large_files_reach_grading(cli, attempt, row_task, tmp_path, file):
    row_task("ls table.* || exit")
    (result,) = attempt(f"{MEND}; {file}", sandbox="docker")
    assert (result.solved, result.warnings) == (True, ())
    cli(
        "grade",
        "--tasks",
        "tasks",
        "--predictions",
        "out/predictions.jsonl",
        "--output-dir",
        "again",
    )
    assert load_run(tmp_path / "again").results[0].solved


@pytest.mark.docker
def test_v4_a_file_that_cannot_reach_grading_leaves_no_verdict(attempt, row_task):
    row_task("ls table.bin || exit")
    (result,) = attempt(f"{MEND}; truncate -s 300M table.bin", sandbox="docker")
    assert result.solved is None and "table.bin" in result.failure.message


@pytest.mark.docker
def test_v5_tests_that_are_too_slow_for_the_gold_patch_give_no_verdict(attempt, row_task, tmp_path):
    row_task("sleep 60")
    results = attempt(MEND, "--grade-timeout", 2, "--repetitions", 2, sandbox="docker")
    assert [each.solved for each in results] == [None, None]
    assert "Raise --grade-timeout" in results[0].failure.message
    assert len(list(tmp_path.glob("out/instances/*/*/patch-eval/control"))) == 1


@pytest.mark.docker
@pytest.mark.parametrize(
    ("fault", "limit"),
    [("b = b'x' * 2**30", "--docker-memory=200m"), ("while True: pass", "--grade-timeout=5")],
)
def test_v5_a_patch_that_exhausts_a_limit_has_lost(attempt, row_task, fault, limit):
    row_task()
    (result,) = attempt(f'echo "{fault}" >> lamp.py', limit, sandbox="docker")
    assert result.solved is False and result.evaluation.details["control"]["resolved"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("slow_anyway", "solved"), [("import time; time.sleep(60)", None), ("", False)]
)
def test_v5_without_a_solution_no_change_is_the_control(attempt, tmp_path, slow_anyway, solved):
    plain_task(tmp_path, {"tests/test_lamp.py": f"{slow_anyway}\n{TEST}"}, max_test_timeout_sec=2)
    assert attempt("echo 'while True: pass' >> lamp.py")[0].solved is solved


@pytest.mark.full
def test_v5_where_the_bug_is_a_hang_a_solved_attempt_shows_that_the_others_lost(attempt, tmp_path):
    plain_task(tmp_path, {"lamp.py": "while True: pass"}, max_test_timeout_sec=2)
    second_time = f"test -e {tmp_path}/ran && echo 'dim = abs' > lamp.py; touch {tmp_path}/ran"
    results = attempt(second_time, "--repetitions", 2)
    assert {each.repetition: each.solved for each in results} == {1: False, 2: True}


def test_checks_that_need_a_private_file_give_no_verdict(attempt, tmp_path):
    files = {".gitignore": ".env", ".env": "A=1"}
    plain_task(tmp_path, files, checks=[*PYTHON_CHECK, ["cat", ".env"]], solution=MEND)
    (result,) = attempt(MEND)
    assert result.solved is None and "may need .env" in result.failure.message


@pytest.mark.docker
@pytest.mark.parametrize(
    ("script", "solved"),
    [
        ("rm lamp.py; mkfifo lamp.py new", False),
        (f"{MEND}; rm .gitignore; mkfifo .gitignore.x; rm -rf /var/tmp/*", True),
        (f"{MEND}; rm $(command -v git)", False),
    ],
)
def test_v6_an_attempt_that_spoils_its_capture_still_counts(attempt, row_task, script, solved):
    row_task()
    assert attempt(script, sandbox="docker")[0].solved is solved


@pytest.mark.docker
@pytest.mark.parametrize(("script", "solved"), [("touch /etc/lamp.conf", True), ("true", False)])
def test_v7_an_interrupted_grading_ends_with_the_same_verdict(cli, tmp_path, script, solved):
    plain_task(tmp_path, checks=["sleep 3; ls /etc/lamp.conf && ! ls /conftest.py # python3"])
    agent = ["sh", "-c", f"touch /conftest.py; {script}"]
    args = run_args(agent=agent, sandbox="docker")
    with start(args, tmp_path) as running:
        eventually(lambda: any(tmp_path.glob("out/instances/*/*/patch-eval/check-1.log")))
        running.send_signal(signal.SIGINT)
    assert (running.returncode, rows(tmp_path / "out")) == (130, [])
    cli(*args)
    (result,) = load_run(tmp_path / "out").results
    assert (result.solved, result.evaluation.details["ignored_edits"]) == (solved, ["/conftest.py"])
    assert not any(tmp_path.glob("out/instances/*/*/earlier"))
    assert not image_exists(result.metadata["saved_sandbox"]["image"])


@pytest.mark.docker
def test_v7_a_failure_without_the_agents_sandbox_is_no_verdict(attempt, tmp_path):
    plain_task(tmp_path, checks=[["ls", "/etc/lamp.conf"]])
    (ungraded,) = attempt("touch /etc/lamp.conf", "--no-grade", sandbox="docker")
    docker("rmi", ungraded.metadata["saved_sandbox"]["image"])
    (result,) = attempt("touch /etc/lamp.conf", sandbox="docker")
    assert result.solved is None and "--redo lamp" in result.failure.message
    assert attempt("touch /etc/lamp.conf", "--redo", "lamp", sandbox="docker")[0].solved


LATER = """git init -q -b main .; mkdir app; echo old > app/a; git add -A; git commit -qm base
echo LATER > app/a; git commit -qam LATER; git tag v2; git reset -q --hard HEAD~; """


@pytest.mark.parametrize(
    ("script", "below"),
    [
        (LATER, "/app"),
        (f"mkdir ../up; cd ../up; {LATER} git config uploadpack.allowFilter true; cd - >/dev/null;"
         "git clone -q --filter=blob:limit=1m file://$PWD/../up .", ""),
        (f"mkdir ../up; cd ../up; {LATER} git worktree add -q --detach ../workspace", ""),
    ],
    ids=["below the root", "partial clone", "worktree"],
)  # fmt: skip
def test_v8_the_later_fix_is_gone(tmp_path, script, below):
    with local_sandboxes(tmp_path) as start_sandbox:
        sandbox = start_sandbox(script)
        sandbox.workdir += below
        assert b"LATER" in sh(sandbox, "git cat-file --batch-all-objects --batch")
        assert patches.snapshot(sandbox).warnings == ()
        assert b"LATER" not in sh(sandbox, "git cat-file --batch-all-objects --batch")
        assert sh(sandbox, "git status --short; git log --format=%s") == b"base\n"


@pytest.mark.shared
def test_v9_no_prompt_of_verified_has_hints_unless_asked(shared):
    verified = shared / "data/swebench-verified-all.jsonl"
    for flags, expected in (({}, 0), ({"hints": True}, 335)):
        tasks = load_tasks(Registry.discover(), Settings({"tasks": verified, **flags}))
        assert sum("\n\nHints:\n" in task.prompt for task in tasks) == expected


@pytest.mark.docker
def test_v9_a_stored_run_resumes_with_the_prompts_that_it_began_with(attempt, row_task, tmp_path):
    row_task()
    attempt(MEND, "--hints", sandbox="docker")
    record = json.loads((tmp_path / "out/run.json").read_text())
    del record["task_settings"]  # as the first release wrote it
    (tmp_path / "out/run.json").write_text(json.dumps(record))
    assert len(attempt(MEND, "--repetitions", 2, sandbox="docker")) == 2
    prompts = [path.read_text() for path in tmp_path.glob("out/instances/*/*/prompt.txt")]
    assert prompts[0] == prompts[1] and "Look at the divisor." in prompts[0]


@pytest.mark.docker
def test_v9_the_classic_commands_keep_the_hints(cli, row_task, tmp_path):
    row_task()
    task = ["--benchmark", "tasks", "--instance-id", "Acme__lamp-7", "--output-dir", "out"]
    with ScriptedModel(SOLVE) as model:
        cli(
            "benchmark-solve",
            *task,
            "--agent-name",
            "command",
            "--command",
            "true",
            "--execute",
            env=model.env,
        )
    (prompt,) = tmp_path.glob("out/instances/*/*/prompt.txt")
    assert "Look at the divisor." in prompt.read_text()


NEEDS_A_ROUTE = "ls /sys/class/net/eth0 || { echo '[Errno 101] Network is unreachable'; exit 1; }"


@pytest.mark.docker
@pytest.mark.parametrize(
    ("name", "test", "flags", "outcome"),
    [
        ("psf__requests-2931", "ls /sys/class/net/eth0 || exit", [], (True, "bridge")),
        ("acme__lamp-1", NEEDS_A_ROUTE, [], (True, "bridge")),
        ("acme__lamp-1", "", [], (True, "none")),
        ("acme__lamp-1", NEEDS_A_ROUTE, ["--grade-network", "none"], (None, "none")),
    ],
)
def test_v10_a_task_that_needs_a_network_gets_one(attempt, row_task, name, test, flags, outcome):
    row_task(test, instance_id=name)
    (result,) = attempt(f"! ls /sys/class/net/eth0 && {MEND}", *flags, sandbox="docker")
    assert (result.solved, result.metadata["grading_sandbox"]["network"]) == outcome


@pytest.mark.docker
def test_v10_thread_counts_follow_the_cpu_quota(attempt, row_task):
    row_task('[ "$(nproc) $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS" = "1 1 1" ] || exit')
    assert attempt(MEND, "--docker-cpus", 1, sandbox="docker")[0].solved


@pytest.mark.full
def test_v11_a_task_without_its_text_is_refused(cli, tmp_path):
    jsonl(tmp_path / "rows.jsonl", swebench_row(), swebench_row(8, problem_statement=""))
    plan = ["run", "--backend", "noop", "--no-grade", "--dry-run", "--tasks"]
    assert "rows.jsonl:2: problem_statement: empty" in cli(*plan, "rows.jsonl").stderr
    assert cli(*plan, "rows.jsonl", "--instance-id", "Acme__lamp-7").returncode == 0
    plain_task(tmp_path)
    for text, code in (("Fix issue #12 now", 2), ("'Fix issue #12 now'", 0), ("|\n  Fix #12", 0)):
        task = f"checks: [['true']]  # always\ninstruction: {text}\n"
        (tmp_path / "tasks/lamp/task.yaml").write_text(task)
        ran = cli(*plan, "tasks")
        assert (ran.returncode, "task.yaml:2: instruction" in ran.stderr) == (code, bool(code))


@pytest.mark.parametrize("name", ["café.cfg", 'a "b".cfg', "a\tb.cfg"])
def test_v12_repeated_set_up_applies_under_any_name(tmp_path, name):
    dirty = f"""git init -q .; echo 1 > a; echo 1 > '{name}'; git add -A; git commit -qm base
    echo set-up >> '{name}'"""
    with local_sandboxes(tmp_path) as start_sandbox:
        patch, sandbox = sh(start_sandbox(dirty), "echo 2 > a; git diff"), start_sandbox(dirty)
        assert patches.apply(sandbox, patch).ok
        assert sh(sandbox, f"cat a '{name}'") == b"2\n1\nset-up\n"
