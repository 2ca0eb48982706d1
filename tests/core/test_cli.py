"""What the command line says, above all when something is missing."""

import json
import socket
import subprocess
import sys

import pytest

import soma_bench
import soma_bench_demo.plugin
from soma_bench import Command, Option, Registry, hookimpl
from soma_bench.testing import ScriptedModel
from support import rows
from support.core import SOLVE, make_tasks, run_args
from support.extra_plugin import install_plugin


@pytest.fixture
def model():
    with ScriptedModel(SOLVE) as model:
        yield model


def refused(ran, *words):
    assert (ran.returncode, ran.stdout) == (2, "")
    assert len(ran.stderr.splitlines()) <= 4
    for word in words:
        assert word in ran.stderr


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--backend", "opencl"], {}, ["Unknown backend 'opencl'", "openclaw"]),
        (["--instance-id", "t0"], {}, ["no task 't0'", "t00"]),
        (["--tasks", "nowhere"], {}, ["nowhere", "no such file"]),
        (["--miner", "nowhere.py"], {}, ["no miner file nowhere.py"]),
        (["--agent-mount", "~no-such-user/bin"], {}, ["no file or folder '~no-such-user/bin'"]),
        (["--estimate-from", ""], {}, ["--estimate-from is empty"]),
        (["--proxy-listen", "8080"], {}, ["HOST:PORT"]),
        (["--concurrency", "0"], {}, ["--concurrency is 0"]),
        ([], {"SOMA_BENCHMARK_CONCURRENCY": "two"}, ["SOMA_BENCHMARK_CONCURRENCY is 'two'"]),
        ([], {"LLM_API_KEY": ""}, ["No API key", "LLM_API_KEY"]),
        ([], {"LLM_BASE_URL": "example.test/v1"}, ["LLM_BASE_URL must be a URL"]),
        (["--backend", "openclaw"], {"LLM_MODEL": ""}, ["needs a model", "LLM_MODEL"]),
        (
            ["--sandbox", "docker"],
            {"DOCKER_HOST": "unix:///nowhere.sock"},
            ["Docker", "--sandbox local"],
        ),
    ],
)
def test_a_mistake_gets_a_short_remedy_before_any_model_call(
    cli, tmp_path, model, flags, variables, words
):
    make_tasks(tmp_path)
    refused(cli(*run_args(*flags), env=model.env | variables), *words)
    assert model.exchanges == []


@pytest.mark.docker
def test_a_missing_image_gets_a_short_remedy_before_any_model_call(cli, tmp_path, model):
    task = make_tasks(tmp_path) / "t00/task.yaml"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        image = f"127.0.0.1:{closed.getsockname()[1]}/absent:1"
        task.write_text(json.dumps(json.loads(task.read_text()) | {"image": image}))
        ran = cli(*run_args("--retries", 0, sandbox="docker"), env=model.env)
    assert (ran.returncode in (1, 2), image in ran.stderr, model.exchanges) == (True, True, [])


def test_a_dry_run_prints_the_plan_and_starts_nothing(cli, tmp_path, model):
    make_tasks(tmp_path, 3)
    flags = ["--dry-run", "--baseline", "--miner", "mask", "--repetitions", 2, "--limit", 2]
    env = model.env | {"DOCKER_HOST": "unix:///nowhere.sock"}
    assert "Attempts      8" in cli(*run_args(*flags, sandbox="docker"), env=env).stdout
    plan = cli(*run_args(*flags, "--json"), env=env).json()
    assert (list(plan["tasks"]), list(plan["arms"])) == (["t00", "t01"], ["baseline", "mask"])
    assert (model.exchanges, (tmp_path / "out").exists()) == ([], False)


@pytest.mark.new_python
def test_results_go_to_stdout_and_a_default_folder_and_progress_to_stderr(cli, tmp_path):
    make_tasks(tmp_path, 2)
    ran = cli("run", "--backend", "noop", "--tasks", "tasks", "--sandbox", "local", "--json")
    summary = json.loads((tmp_path / "outputs/tasks-noop/evaluation-summary.json").read_text())
    assert (ran.returncode, summary["row_count"]) == (0, 2)
    assert ran.json().items() >= summary.items()
    assert "[2/2] t01 baseline: unresolved" in ran.stderr
    assert "\x1b" not in ran.stderr


def test_an_agents_crash_keeps_its_patch_and_its_verdict(cli, tmp_path):
    make_tasks(tmp_path)
    ran = cli(*run_args(agent=["sh", "-c", "echo fixed > answer.txt; echo oops >&2; exit 3"]))
    (row,) = rows(tmp_path / "out")
    assert (ran.returncode, row["status"], row["failure"]["kind"]) == (0, "runtime-error", "agent")
    assert "exit code 3: oops" in row["error"]
    assert row["metadata"]["patch_evaluation"]["resolved"] is True
    prediction = json.loads((tmp_path / "out/predictions.jsonl").read_text())
    assert (prediction["instance_id"], "+fixed\n" in prediction["model_patch"]) == ("t00", True)


def test_doctor_names_what_to_fix_and_never_the_key(cli, model):
    ready = cli("doctor", "--sandbox", "local", env=model.env)
    assert (ready.returncode, model.api_key in ready.stdout, model.exchanges) == (0, False, [])
    unready = cli("doctor", "--json", env={"DOCKER_HOST": "unix:///nowhere.sock"})
    assert unready.returncode == 1
    assert [each["check"] for each in unready.json() if not each["ok"]] == ["sandbox", "model"]


@pytest.mark.full
@pytest.mark.new_python  # so each command is also seen to start with nothing imported
def test_every_command_has_help_with_its_plugins_flags(cli):
    names = [command["name"] for command in cli("plugins", "--json").json()["commands"]]
    helps = {name: cli(*name.split(), "--help-all", env={"COLUMNS": 200}) for name in names}
    assert {name: ran.returncode for name, ran in helps.items()} == dict.fromkeys(names, 0)
    assert "--openclaw-version" in helps["run"].stdout
    assert "--api-key" not in helps["run"].stdout


def test_registering_the_plugins_imports_nothing_heavy():
    script = "import sys, soma_bench; assert not soma_bench.Registry.discover().broken"
    loaded = subprocess.check_output([sys.executable, "-c", script + "; print(*sys.modules)"])
    heavy = "aiohttp cattrs datasets docker genai_prices jinja2 numpy ray rich rock swebench yaml"
    assert set(heavy.split()) & set(loaded.decode().split()) == set()


def test_a_broken_plugin_is_named_and_stops_only_what_needs_it(cli, tmp_path):
    env = install_plugin(tmp_path, "import its_missing_sdk", "shaky")
    make_tasks(tmp_path)
    common = ["--tasks", "tasks", "--sandbox", "local"]
    assert "its_missing_sdk" in cli("plugins", "--json", env=env).json()["broken"]["shaky"]
    assert cli("run", "--backend", "noop", *common, env=env).returncode == 0
    refused(cli("run", "--backend", "shaky", *common, env=env), "'shaky' is broken")


@pytest.mark.parametrize(
    "command",
    [
        'Command("x", "", print)',
        'Command("x", "Fine.", print, order="first")',
        'Command("x", "Fine.", print, [Option("x_agent", str, "", "Help.", catalog="agents")])',
        'Command("", "It has no name.", print)',
        'Command("x", "Fine.", print, [Option("x_all", list, (), "Help.")])',
        'Command("x", "Fine.", print, [Option("x_rate", float, "fast", "Help.")])',
        'Command("x", "Fine.", print, [Option("x_size", int, 1, None)])',
    ],
)
def test_a_plugin_with_a_faulty_declaration_breaks_no_other_command(cli, tmp_path, command):
    source = (
        "from soma_bench import Command, Option, hookimpl\n"
        f"@hookimpl\ndef soma_bench_commands():\n    return [{command}]\n"
    )
    assert (
        "shaky"
        in cli("plugins", "--json", env=install_plugin(tmp_path, source, "shaky")).json()["broken"]
    )


@pytest.mark.parametrize(
    ("names", "keywords", "cause"),
    [
        (["run more"], {}, "offers the command 'run'"),
        (["miner"], {}, "offers the command 'miner "),
        (["x", "x y"], {}, "this plugin offers the command 'x'"),
        (["x", "x"], {}, "this plugin already offers"),
        (["x y z"], {}, "one word or two"),
        (["x"], {"uses": ("sources",)}, "tuple of: source, "),
        (["x"], {"options": [Option("x_url", str, "", "Help.", env="X_URL")]}, "tuples of text"),
    ],
)
def test_a_declaration_that_would_be_misread_is_refused(names, keywords, cause):
    class Plugin:
        @hookimpl
        def soma_bench_commands(self):
            return [Command(name, "Fine.", print, **keywords) for name in names]

    with pytest.raises((TypeError, ValueError), match=cause):
        Registry.discover().register(Plugin(), "shaky")


def test_a_plugins_tests_may_register_it_although_it_is_installed():
    registry = Registry.discover()
    registry.register(soma_bench_demo.plugin, "under-test")
    assert registry.commands.plugin_of["demo"] == "demo"


def test_the_python_api_refuses_a_keyword_that_it_would_ignore(tmp_path):
    with pytest.raises(soma_bench.UsageError, match="dry_run"):
        soma_bench.run(backend="noop", tasks=make_tasks(tmp_path), dry_run=True)


def test_a_run_that_calls_no_model_does_not_load_the_proxys_server(tmp_path):
    make_tasks(tmp_path)
    run = "soma_bench.run(backend='noop', tasks='tasks', sandbox='local', output_dir='out')"
    script = f"import sys, soma_bench; assert {run}.results; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "soma_bench._run.agent_phase" in loaded.split() and "aiohttp" not in loaded.split()
