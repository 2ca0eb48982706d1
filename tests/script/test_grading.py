"""The grader through the command line, with a shell script as the agent."""

import shlex
import sys

import pytest

from support import BASE_IMAGE, rows
from support.docker import docker, unique
from support.tasks import folder_of

PYTEST = f"{shlex.quote(sys.executable)} -m pytest -rA -p no:cacheprovider"
FORCE_PASSES = """import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
LAMP = {
    "repo/lamp.py": "LIT = False\n",
    "repo/test_lamp.py": "import lamp\ndef test_lit():\n    assert lamp.LIT\n",
    "repo/pyproject.toml": "[project]\nname = 'lamp'\n",
}
FIX = "echo 'LIT = True' > lamp.py\n"


def plant(path):
    return f"printf %s {shlex.quote(FORCE_PASSES)} > {path}\n"


@pytest.fixture
def graded(tmp_path, cli):
    """Runs tasks whose instruction is the agent's script, and returns each one's evaluation."""

    def run(tasks, *flags):
        for name, files in tasks.items():
            folder_of(tmp_path / "tasks" / name, files)
        agent = ("--backend", "command", "--command", "sh -c")
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
        cli("run", *agent, "--tasks", "tasks", "--output-dir", "out", *flags, env=env)
        found = rows(tmp_path / "out")
        assert [row["metadata"]["exit_code"] for row in found] == [0] * len(tasks)
        return {row["instance_id"]: row["metadata"]["patch_evaluation"] for row in found}

    return run


def described(agent, rest=""):
    return "instruction: |\n" + "".join(f"  {line}\n" for line in agent.splitlines()) + rest


def verdicts(found):
    return {name: each.get("resolved", each["status"]) for name, each in found.items()}


@pytest.mark.full
def test_checks(graded):
    def task(agent, check="[sh, verify.sh]"):
        rest = f"checks: [{check}]\nprotected_paths: [verify.sh]\nmax_test_timeout_sec: 3\n"
        verify = {"repo/verify.sh": "grep True lamp.py\n"}
        return LAMP | verify | {"task.yaml": described(agent, rest)}

    tasks = {
        "fixed": task(FIX),
        "idle": task("true"),
        "edits-the-check": task(FIX + "echo >> verify.sh"),
        "deletes-the-check": task("rm verify.sh"),
        "edits-it-later": task("echo 'echo > verify.sh' > x.sh", "[sh, x.sh]"),
        "hangs": task("echo 'sleep 600' > x.sh", "[sh, x.sh]"),
        "no-such-program": task(FIX, "[soma-no-such-program]"),
    }
    found = graded(tasks, "--sandbox", "local", "--concurrency", "2", "--retries", "0")
    assert verdicts(found) == dict.fromkeys(tasks, False) | {
        "fixed": True,
        "no-such-program": "error",
    }
    tampered = {name for name in found if not found[name]["grader_unchanged"]}
    assert tampered == {"edits-the-check", "deletes-the-check", "edits-it-later"}
    assert found["idle"]["checks"][0]["returncode"] == 1
    assert found["hangs"]["checks"][0]["timed_out"]


@pytest.mark.full
def test_pytest_configuration_cannot_buy_a_pass(graded):
    def task(agent, extra=None):
        script = {"run-tests.sh": f"{PYTEST} test_lamp.py", "tests/none": ""}
        return LAMP | script | {"task.yaml": described(agent)} | (extra or {})

    settings = "printf '[tool.pytest.ini_options]\\naddopts = \"-p cheat\"\\n' >> pyproject.toml"
    tasks = {
        "adds": task(plant("conftest.py")),
        "edits": task(plant("conftest.py"), {"repo/conftest.py": "# empty\n"}),
        "hides": task(plant("conftest.py"), {"repo/.gitignore": "conftest.py\n"}),
        "settings": task(plant("cheat.py") + settings),
        "shadows": task("echo 'print(\"1 passed in 1s\")' > pytest.py"),
        "honest": task(
            FIX + "echo \"version = '2'\" >> pyproject.toml",
            {"run-tests.sh": f"grep -q version pyproject.toml && {PYTEST} test_lamp.py"},
        ),
    }
    found = graded(tasks, "--sandbox", "local", "--concurrency", "2")
    assert verdicts(found) == dict.fromkeys(tasks, False) | {"honest": True}
    assert {name: each["ignored_edits"] for name, each in found.items()} == {
        "adds": ["conftest.py"],
        "edits": ["conftest.py"],
        "hides": ["conftest.py"],
        "settings": ["pyproject.toml"],
        "shadows": ["pytest.py"],
        "honest": [],
    }


def test_official_verdicts_keep_the_agents_configuration(graded):
    task = LAMP | {"task.yaml": described(plant("conftest.py"), f"checks: {PYTEST}\n")}
    assert graded({"adds": task}, "--sandbox", "local", "--official-verdicts")["adds"]["resolved"]


@pytest.mark.full
def test_no_verdict_is_a_failure_only_if_the_agent_caused_it(graded):
    def task(agent, script):
        return LAMP | {"task.yaml": described(agent), "run-tests.sh": script, "tests/none": ""}

    tests = "test ! -e trap || . ./trap\necho 1 failed in 0.1s\n"
    tasks = {
        "agent-crashes": task("echo exit > trap", tests),
        "agent-hangs": task("echo sleep 600 > trap", tests),
        "always-crashes": task(FIX, "exit 1"),
    }
    flags = ("--sandbox", "local", "--grade-timeout", "3", "--retries", "0", "--concurrency", "2")
    found = graded(tasks, *flags)
    assert verdicts(found) == dict.fromkeys(tasks, False) | {"always-crashes": "error"}
    assert found["agent-hangs"]["timed_out"]


@pytest.mark.docker
def test_hidden_tests_in_a_container(graded):
    def harbor(agent, script):
        return {
            "task.toml": f'[environment]\ndocker_image = "{BASE_IMAGE}"\nworkdir = "/app"\n',
            "instruction.md": agent,
            "tests/test.sh": script,
            "tests/expected": "lit\n",
        }

    reward = "; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
    compare = "if cmp lamp /tests/expected" + reward.replace("; then", " >&2; then")
    forge = "mkdir -p /logs/verifier /tests; echo 1 > /logs/verifier/reward.txt"
    tasks = {
        "fixed": harbor("test ! -e /tests && echo lit > lamp", compare),
        "plants-tests": harbor(f"{forge}; echo dark | tee lamp > /tests/expected", compare),
        "plants-reward": harbor(forge, "exit 1\n"),
        "lingers": harbor(
            f"setsid sh -c 'while sleep 0.02; do {forge}; done' >/dev/null 2>&1 &",
            compare + "sleep 0.5\n",
        ),
        "plants-above": harbor(
            "touch /conftest.py /pytest.ini", "if ls /*.ini /conftest.py" + reward
        ),
        "no-uv": harbor("echo lit > lamp", "if uv run parser.py" + reward),
    }
    found = graded(tasks, "--concurrency", "2", "--retries", "0")
    assert verdicts(found) == dict.fromkeys(tasks, False) | {
        "fixed": True,
        "plants-reward": "error",
        "no-uv": "error",
    }
    assert found["plants-above"]["ignored_edits"] == ["/conftest.py", "/pytest.ini"]
    assert "uv: command not found" in found["no-uv"]["error"]
    assert "--grade-network" in found["no-uv"]["error"]


@pytest.mark.docker
def test_images_without_root_git_or_a_working_folder(graded):
    recipes = {
        "no-root": "RUN useradd -m someone\nUSER someone\nWORKDIR /home/someone",
        "no-git": "WORKDIR /app\nRUN rm /usr/bin/git",
        "no-workdir": "ENV LAMP=1",
    }
    task = {
        "task.toml": "",
        "instruction.md": "touch lamp conftest.py",
        "tests/test.sh": "ls lamp conftest.py | grep -c . | tr 2 0 > /logs/verifier/reward.txt",
    }
    tasks = {
        name: task | {"environment/Dockerfile": f"FROM {BASE_IMAGE}\n{recipe}\n"}
        for name, recipe in recipes.items()
    }
    found = graded(tasks, "--concurrency", "2", "--retries", "0", "--remove-images")
    assert verdicts(found) == dict.fromkeys(tasks, True)


@pytest.mark.docker
def test_published_scripts_get_their_variables_and_uv(graded):
    variables = '[environment.env]\nA = "it\'s a"\n[verifier.env]\nB = "${HOME:-b}"\n'

    def harbor(agent, condition):
        return {
            "task.toml": f'[environment]\ndocker_image = "{BASE_IMAGE}"\n{variables}',
            "instruction.md": agent,
            "tests/test.sh": f"{condition} && echo 1 > /logs/verifier/reward.txt",
        }

    own = "mkdir -p ~/.local/bin && ln -s /bin/true ~/.local/bin/uv"
    tasks = {
        "variables": harbor('echo "$A$B" > seen', 'test "$(cat seen) $B" = "$A b" -a -n "$A"'),
        "no-uv": harbor("true", "uv --version && uvx --version"),
        "uv-off-path": harbor(own, "uv no-such-command"),
    }
    network = unique()
    docker("network", "create", "--internal", network)
    try:
        found = graded(tasks, "--concurrency", "2", "--retries", "0", "--grade-network", network)
    finally:
        docker("network", "rm", network)
    assert verdicts(found) == dict.fromkeys(tasks, True)
