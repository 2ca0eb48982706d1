"""The flags and variables that the SOMA network uses today, and what its service must change."""

import importlib.util
import re

import pytest

from soma_bench import Settings, UsageError, options
from soma_bench._cli.flags import flags_of
from soma_bench_classic._deadline import with_deadline
from soma_bench_classic._translate import translated
from support import ROOT
from support.tasks import folder_of, installed, jsonl, soma_row

GATEWAY = {"LLM_BASE_URL": "http://gateway/api/v1"}
UPSTREAM = {"SOMA_CLAUDE_CODE_UPSTREAM_BASE_URL": "http://other/anthropic/"}
BOTH_LIMITS = {"SOMA_HARNESS_AGENT_TIMEOUT_SECONDS": "7", "SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": "9"}
RUN_7 = {"run_id_header_value": "7"}
PROJECT = {"SOMA_COPILOT_COMPOSE_PROJECT": "soma-copilot-run-7"}


def translate(flags, env, backend="claude-code"):
    return translated(installed(), Settings(flags, env), backend)


@pytest.mark.parametrize(
    ("flags", "env", "name", "value"),
    [
        ({"ignore_api_key": True}, {}, "keyless", True),
        (RUN_7, {}, "header", ("X-Run-Id: 7",)),
        (RUN_7, {"SOMA_COPILOT_RUN_ID_HEADER_VALUE": "8"}, "header", ("X-Run-Id: 7",)),
        (RUN_7 | {"keyless": True}, {}, "header", ("X-Run-Id: 7", "Authorization: Bearer 7")),
        ({"compression_script_path": __file__}, {}, "miner", (__file__,)),
        ({}, {"SOMA_COPILOT_COMPRESSION_SCRIPT_PATH": __file__}, "miner_runtime", "container"),
        ({}, {"SOMA_COPILOT_USE_COMPOSE_COMPRESSION_SERVICE": "false"}, "miner", ()),
        ({"compression_service_autobuild": True}, {}, "miner_rebuild", True),
        ({"compression_service_build_context": ROOT}, {}, "miner_build_context", ROOT),
        ({}, BOTH_LIMITS, "timeout", 7),
        ({}, BOTH_LIMITS | {"SOMA_HARNESS_AGENT_TIMEOUT_SECONDS": "soon"}, "timeout", 9),
        ({}, PROJECT, "docker_project", "soma-copilot-run-7"),
        ({"docker_project": "mine"}, PROJECT, "docker_project", "mine"),
        ({}, {"SOMA_COPILOT_SWE_SANDBOX_REPO_PATH": "/x"}, "repo_path", "/x"),
        ({}, {"SOMA_CLAUDE_CODE_DISALLOWED_TOOLS": ""}, "claude_code_disallowed_tools", ""),
        ({}, GATEWAY, "base_url", "http://gateway/api/v1"),
        ({}, {"LLM_BASE_URL": "http://gateway/"}, "base_url", "http://gateway/v1"),
        ({}, GATEWAY | UPSTREAM, "base_url", "http://other/anthropic/v1"),
        ({"base_url": "http://flag/v1"}, UPSTREAM, "base_url", "http://flag/v1"),
        ({}, {"PROXY_OPENAI_TRANSLATION": "0"}, "translate", False),
        ({"translate": True}, {"PROXY_OPENAI_TRANSLATION": "0"}, "translate", True),
        ({}, {"PROXY_OPENAI_CARRY_REASONING": "0"}, "translate_reasoning", False),
        ({}, {"PROXY_OPENAI_SORT_TOOLS": "off"}, "translate_sort_tools", False),
        ({}, {"PROXY_OPENAI_REASONING_EFFORT": "low"}, "translate_effort", "low"),
        ({}, {"PROXY_COMPRESSOR_SERVICES": "other, jev"}, "services", True),
        ({}, {"PROXY_COMPRESSOR_SERVICES": "none"}, "services", False),
        ({"services": True}, {"PROXY_COMPRESSOR_SERVICES": "none"}, "services", True),
    ],
)  # fmt: skip
def test_a_setting_reaches_the_runner(flags, env, name, value):
    known = {option.name: option for option in (*options.ALL, *installed().plugin_options)}
    assert translate(flags, env)[known[name]] == value


@pytest.mark.parametrize(
    ("backend", "flags", "env", "line"),
    [
        ("claude-code", {}, {"SOMA_COPILOT_ARGS": "x"}, "no effect on a run of claude-code"),
        ("claude-code", {}, {"SOMA_CLAUDE_CODE_SERVICE": "x"}, "is not a setting"),
        ("claude-code", {}, {"CLAUDE_CODE_AGENT_IMAGE": "x"}, "is not a setting"),
        ("copilot", {}, {"COPILOT_AGENT_IMAGE": "x"}, "is not a setting"),
        ("claude-code", {}, {"PROXY_OPENAI_REASONING_EFFORT": "most"}, "The default is used"),
        ("copilot", {}, UPSTREAM, "no effect on a run of copilot"),
        ("copilot", {}, {"PROXY_OPENAI_TRANSLATION": "1"}, "no effect on a run of copilot"),
        ("copilot", {"claude_code_max_turns": 3}, {}, "--claude-code-max-turns has no effect"),
        ("openclaw", {"compression_script_path": "m.py"}, {}, " --compression-script-path has no"),
    ],
)
def test_a_setting_without_effect_gets_one_line(capsys, backend, flags, env, line):
    translate(flags, env, backend)
    (said,) = capsys.readouterr().err.splitlines()
    assert line in said


@pytest.mark.parametrize(
    ("flags", "env", "error"),
    [
        (RUN_7 | {"openclaw_run_id_header_value": "8"}, {}, "are one flag, and differ"),
        ({"compression_script_path": "absent.py"}, {}, "^--compression-script-path: there is no"),
        ({}, {"SOMA_CLAUDE_CODE_UPSTREAM_BASE_URL": "gateway"}, "UPSTREAM_BASE_URL must be a URL"),
        ({}, {"SOMA_CLAUDE_CODE_PERMISSION_MODE": "acceptedits"}, "PERMISSION_MODE is 'accepte"),
        ({"run_id_header_value": "7\nX: y"}, {}, "^--run-id-header-value is sent in a header"),
    ],
)
def test_a_bad_setting_is_refused_by_the_name_that_was_given(flags, env, error):
    with pytest.raises(UsageError, match=error):
        translate(flags, env)


def test_the_miner_in_the_output_folder_runs_unless_another_is_named(tmp_path, capsys):
    flags = {"output_dir": folder_of(tmp_path, {"copilot-miner/base_miner.py": ""})}
    assert translate(flags, {})[options.MINER] == (f"{tmp_path}/copilot-miner/base_miner.py",)
    assert "Using the miner" in capsys.readouterr().err
    named = translate(flags | {"compression_script_path": __file__}, {})
    assert named[options.MINER] == (__file__,)


def test_only_a_run_of_the_service_has_a_deadline(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1000)
    deadlines = [
        with_deadline(translate(flags, env))[options.DEADLINE]
        for flags, env in [(RUN_7, BOTH_LIMITS), ({}, BOTH_LIMITS), (RUN_7, {})]
    ]
    assert deadlines == [1000 + 7 + 60, None, None]


@pytest.mark.parametrize("command", ["benchmark-solve", "benchmark-run-infer"])
def test_each_of_the_networks_flags_is_taken_but_the_one_for_its_compose_stack(shared, command):
    text = (shared / "reference/network-today.md").read_text().partition("### A1.2")[0]
    wanted = set(re.findall(r"--[\w-]+", " ".join(re.findall(r"^\| `--.*?\|", text, re.MULTILINE))))
    flags = flags_of(installed(), installed().commands[command]).values()
    assert len(wanted) == 9
    assert wanted - {flag.option.flag for flag in flags} == {"--use-host-docker-socket"}


def test_run_infer_plans_with_the_networks_names(cli, tmp_path):
    tasks = jsonl(tmp_path / "tasks.jsonl", soma_row())
    cli("benchmark-make-manifest", "--tasks", tasks, "--output-file", "manifest.jsonl")
    flags = "--dataset manifest.jsonl --runtime-backend claude_code --model m --dry-run"
    flags += " --ignore-api-key --openclaw-run-id-header-value 7 --claude-code-max-turns 5"
    plan = cli("benchmark-run-infer", *flags.split(), env=GATEWAY).json()
    given = {"ignore_api_key": True, "openclaw_ignore_api_key": True, "claude_code_max_turns": 5}
    given |= {"run_id_header_value": "7", "openclaw_run_id_header_value": "7"}
    assert plan["runtime_backend"] == "claude_code"
    assert given.items() <= plan["runtime_options"].items()


def test_what_the_service_must_stop_using_is_gone():
    assert importlib.util.find_spec("soma_bench.benchmark") is None
    assert not (ROOT / "src").exists()
