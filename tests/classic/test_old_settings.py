"""Every flag and variable of today's users either works or is answered with a line."""

import re
import shlex

import pytest

from soma_bench import Settings, UsageError, options
from soma_bench._cli.flags import flags_of
from soma_bench.testing import TINY_AGENT, ScriptedModel, steps
from soma_bench_classic._translate import translated
from soma_bench_classic._variables import options_by_variable
from soma_bench_openclaw import PLUGIN_PATH
from support import ROOT
from support.tasks import installed, jsonl, soma_row


@pytest.fixture
def registry():
    return installed()


@pytest.fixture(scope="module")
def reference(shared):
    text = (shared / "reference/original-interface.md").read_text()
    return re.split(r"^## \d\. .*", text, flags=re.MULTILINE)


@pytest.fixture
def translate(registry, tmp_path, monkeypatch):
    (tmp_path / "checkout").mkdir()
    monkeypatch.chdir(tmp_path / "checkout")
    (tmp_path / "checkout/m.py").touch()
    return lambda backend, flags, env: translated(registry, Settings(flags, env), backend)


def test_every_flag_of_the_commands_that_remain_is_accepted(registry, reference):
    commands = {"S": "solve", "R": "run-infer", "eval": "eval"}
    wanted = {
        (commands[letter], flag)
        for flags, on in re.findall(r"^\| (`--.*?) \| (.*?) \|", reference[1], re.MULTILINE)
        for flag in re.findall(r"--[\w-]+", flags)
        for letter in re.findall(r"\w+", on)
        if letter in commands
    }
    line = re.search("^- load-tasks:.*", reference[1], re.MULTILINE)[0]
    wanted |= {("load-tasks", flag) for flag in re.findall(r"--[\w-]+", line)}
    offered = {
        (name, flag.option.flag)
        for name in dict(wanted)
        for flag in flags_of(registry, registry.commands[f"benchmark-{name}"]).values()
    }
    assert len(wanted) > 60
    assert wanted - offered == {("solve", "--batch-input-json"), ("run-infer", "--max-iterations")}


def test_every_soma_variable_is_read_or_gets_a_line(registry, reference, translate, capsys):
    names = set()
    for heading, cell in re.findall(r"^\| (.*?) \| (.*) \|$", reference[2], re.MULTILINE):
        if prefix := re.match(r"`(SOMA_\w+_)`", heading):
            in_full = re.findall(r"`([A-Z][A-Z_]+)`", cell)
            names |= {prefix[1] + name for name in in_full}
    unread = names - options_by_variable(registry).keys() - {"SOMA_BENCHMARK_CACHE_DIR"}
    translate("copilot", {}, dict.fromkeys(unread, "1"))
    assert len(names) > 80
    assert set(re.findall(r"(\w+) is not a setting", capsys.readouterr().err)) == unread


def test_every_variable_that_the_seed_describes_is_read(registry, shared):
    text = next(shared.glob("seeds/000_*")).read_text()
    names = set(re.findall(r"\b(?:SOMA|LLM|OPENROUTER|COMPACT|DOCKERHUB|HF)_[A-Z_]*[A-Z]\b", text))
    assert len(names) > 12
    assert names - options_by_variable(registry).keys() == {"SOMA_COPILOT_COMPOSE_FILE"}


def test_the_soma_networks_command_and_variables_are_accepted(cli, tmp_path):
    miner = tmp_path / "out/copilot-miner/base_miner.py"
    miner.parent.mkdir(parents=True)
    miner.write_text("compress_messages = lambda messages: messages\n")
    copilot = {
        "RUN_ID": 7,
        "RUN_ROOT": tmp_path,
        "PRESERVE_RUN_DIRS": "true",
        "COMPOSE_PROJECT": "soma-copilot-run-7",
        "AGENT_TIMEOUT_SECONDS": 900,
        "COMPRESSION_SERVICE_IMAGE": "service",
        "COMPRESSION_SCRIPT_PATH": miner,
        "SHARED_PROXY": "false",
        "SHARED_PROXY_TEARDOWN": "false",
        "NETWORK_ISOLATION": "true",
        "USE_COMPOSE_COMPRESSION_SERVICE": "true",
        "COMPOSE_FILE": "compose.yml",
        "SWE_EXEC_ASSETS_DIR": "assets",
    }
    env = {f"SOMA_COPILOT_{name}": value for name, value in copilot.items()} | {
        "LLM_BASE_URL": "http://127.0.0.1:9/v1",
        "SOMA_BENCHMARK_CACHE_DIR": tmp_path / "cache",
        "SOMA_TASK_DIND_PREBAKED_REPO": "acme/dind",
    }
    cli("benchmark-load-tasks", "--tasks", jsonl(tmp_path / "tasks.jsonl", soma_row()), env=env)
    line = (
        "benchmark-solve --agent-name copilot --benchmark soma-is-tasks --instance-id Acme__lamp-7 "
        "--output-dir out --benchmark-type swebench_verified --openclaw-run-id-header-value 7 "
        "--openclaw-ignore-api-key --model m --openclaw-disable-plugin"
    )
    done = cli(*line.split(), env=env)
    assert (done.returncode, done.json()["model"], miner.is_file()) == (0, "m", True)


def test_the_example_names_only_variables_that_are_read(registry):
    names = re.findall(r"^(?:# )?([A-Z_]+)=", (ROOT / ".env.example").read_text(), re.MULTILINE)
    assert set(names) <= options_by_variable(registry).keys()


ARGS = {"openclaw_command": "a"}
SCRIPT = {"copilot_compression_script_path": "m.py"}


@pytest.mark.parametrize(
    ("backend", "flags", "env", "name", "value"),
    [
        ("copilot", {}, {}, "miner_runtime", "process"),
        ("copilot", SCRIPT, {}, "miner_runtime", "container"),
        ("copilot", SCRIPT, {"SOMA_MINER_RUNTIME": "process"}, "miner_runtime", "process"),
        ("copilot", {"copilot_compression_service_autobuild": True}, {}, "miner_rebuild", True),
        ("copilot", {}, {"SOMA_COPILOT_KEEP_STACK": "on"}, "keep_containers", True),
        ("copilot", {}, {"SOMA_OPENCLAW_KEEP_GATEWAY": "1"}, "keep_containers", False),
        ("copilot", {}, {"SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": "9"}, "timeout", 9),
        ("copilot", {"timeout": 5}, {"SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": "9"}, "timeout", 5),
        ("copilot", {}, {"SOMA_BENCHMARK_CONCURRENCY": "3"}, "concurrency", 3),
        ("copilot", {}, {"SOMA_BENCHMARK_CONCURRENCY": "many"}, "concurrency", 1),
        ("copilot", {}, {}, "grade", False),
        ("copilot", {}, {"SOMA_SWEREBENCH_EVAL": "YES"}, "grade", True),
        ("copilot", {"swerebench_namespace": ""}, {}, "image_namespace", ""),
        ("copilot", {"openclaw_ignore_api_key": True}, {}, "keyless", True),
        ("copilot", {}, {"SOMA_COPILOT_RUN_ID_HEADER_VALUE": "7"}, "header", ("X-Run-Id: 7",)),
        ("openclaw", {}, {"SOMA_COPILOT_SWE_SANDBOX_IMAGE": "x"}, "agent_image", None),
        ("openclaw", {"openclaw_command": "--timeout 7200"}, {}, "timeout", 7260),
        ("openclaw", ARGS, {"SOMA_OPENCLAW_COMMAND": "b"}, "openclaw_command", "a"),
        ("openclaw", ARGS, {"SOMA_OPENCLAW_AGENT_ARGS": "b"}, "openclaw_command", "a"),
        ("openclaw", {}, {"SOMA_OPENCLAW_AGENT_ARGS": "b"}, "openclaw_command", "b"),
        ("openclaw", {"openclaw_container_image": "x"}, {}, "openclaw_gateway_image", "x"),
        ("openclaw", {}, {"SOMA_OPENCLAW_PLUGIN_ENABLED": "no"}, "openclaw_disable_plugin", True),
    ],
)  # fmt: skip
def test_a_setting_reaches_the_runner(registry, translate, backend, flags, env, name, value):
    known = {option.name: option for option in (*options.ALL, *registry.plugin_options)}
    assert translate(backend, flags, env)[known[name]] == value


@pytest.mark.parametrize(
    ("flags", "env", "line"),
    [
        ({}, {"SOMA_COPILOT_DIND_IMAGE": "x"}, "SOMA_COPILOT_DIND_IMAGE is not a setting"),
        ({}, {"PROXY_COMPRESSION_ENABLED": "false"}, "PROXY_COMPRESSION_ENABLED is not a setting"),
        ({}, {"SOMA_COPILOT_ARSG": "x"}, "SOMA_COPILOT_ARSG is not a setting"),
        ({}, {"SOMA_TASK_CPUS": "four"}, "The default is used"),
        ({}, {"SOMA_OPENCLAW_PLUGIN_PATH": "x"}, "no effect on a run of copilot"),
        ({}, {"SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": "0"}, "cannot lift the time limit"),
        ({"openclaw_command": "x"}, {}, "--openclaw-command has no effect"),
        ({"openclaw_current_user": True}, {}, "--openclaw-current-user has no effect"),
        ({"copilot_compression_service_build_context": "x"}, {}, "no miner runs in a container"),
        (SCRIPT, {"SOMA_COPILOT_USE_COMPOSE_COMPRESSION_SERVICE": "false"}, "m.py does not run"),
    ],
)
def test_a_setting_without_effect_gets_one_line(translate, capsys, flags, env, line):
    translate("copilot", flags, env)
    (said,) = capsys.readouterr().err.splitlines()
    assert line in said


def test_an_openclaw_image_is_not_taken_to_choose_the_release(translate, capsys):
    translate("openclaw", {}, {"SOMA_OPENCLAW_GATEWAY_IMAGE": "python:3.12-slim"})
    assert not capsys.readouterr().err
    translate("openclaw", {}, {"SOMA_OPENCLAW_GATEWAY_IMAGE": "alpine/openclaw:2026.5.27"})
    assert "not the release in the image alpine/openclaw:2026.5.27" in capsys.readouterr().err


def test_copilot_has_the_identity_miner_unless_it_is_turned_off(translate):
    assert translate("copilot", {}, {})[options.MINER][0].endswith("identity.py")
    off = {"SOMA_COPILOT_USE_COMPOSE_COMPRESSION_SERVICE": "false"}
    assert translate("copilot", SCRIPT, off)[options.MINER] == ()
    with pytest.raises(UsageError, match="there is no file"):
        translate("copilot", {}, {"SOMA_COPILOT_COMPRESSION_SCRIPT_PATH": "absent.py"})


def test_a_plugin_beside_the_working_folder_is_found(translate, tmp_path):
    with pytest.raises(UsageError, match="no plugin is named"):
        translate("openclaw", {}, {"SOMA_OPENCLAW_PLUGIN_ENABLED": "true"})
    (tmp_path / "SOMA-plugin").mkdir()
    (tmp_path / "SOMA-plugin/openclaw.plugin.json").touch()
    assert translate("openclaw", {}, {})[PLUGIN_PATH] == tmp_path / "SOMA-plugin"


def test_the_run_id_header_reaches_the_endpoint(cli, lamps):
    task = ["--benchmark", "tasks", "--instance-id", "a", "--sandbox", "local", "--execute"]
    agent = ["--agent-name", "command", "--command", shlex.join(TINY_AGENT)]
    with ScriptedModel(steps()) as model:
        cli("benchmark-solve", *task, *agent, "--openclaw-run-id-header-value", 42, env=model.env)
    assert [each.headers["x-run-id"] for each in model.exchanges] == ["42"]
