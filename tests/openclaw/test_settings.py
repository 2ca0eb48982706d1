"""What the backend accepts and refuses before anything starts."""

import json
from importlib.resources import files

import pytest

from soma_bench import Settings, UsageError
from soma_bench_openclaw._options import VERSION
from soma_bench_openclaw._settings import plugin_faults
from soma_bench_openclaw._setup import Setup
from soma_bench_openclaw.plugin import OpenClawBackend
from support.openclaw import EXAMPLE, write_plugin, write_task


def describe(env=None, **flags):
    return OpenClawBackend().describe(Settings(flags, env or {}))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"openclaw_version": "latest"}, "name a release"),
        ({"openclaw_command": "--local"}, "--local. It takes --timeout"),
        ({"openclaw_command": "--timeout soon"}, "'soon'"),
        ({"openclaw_command": "--timeout=-1"}, "negative"),
        ({"openclaw_command": "--thinking 'high"}, "no closing quotation"),
        ({"openclaw_plugin_path": EXAMPLE / "absent"}, "is not a folder"),
        ({"openclaw_plugin_path": EXAMPLE.parent}, "has no openclaw.plugin.json"),
        ({"context_window": 2048}, "OpenClaw needs 4,000"),
        ({"agent_settings": '{"plugins": {"load": {"paths": ["/a"]}}}'}, "`plugins.allow`"),
        (
            {"agent_settings": '{"plugins": {"allow": ["a"], "load": {"paths": ["/a", "/b"]}}}'},
            "`plugins.allow`",
        ),
    ],
)
def test_bad_settings_are_refused_with_the_remedy(flags, said):
    with pytest.raises(UsageError, match=said):
        describe(**flags)


def test_the_gateways_start_is_written_for_the_default_release():
    script = files("soma_bench_openclaw").joinpath("js/gateway.mjs").read_text()
    is_current = f"OpenClaw {VERSION.default}." in script
    assert is_current, (
        f"js/gateway.mjs names the files of another release. Compare it with what `openclaw "
        f"gateway run` does in {VERSION.default}, then update its file names and its first comment."
    )


@pytest.mark.parametrize(
    ("logged", "said"),
    [
        ("plugins.allow: plugin not installed: tokenjuice — install", "tokenjuice was not found"),
        ("plugins.entries.breif: plugin not found: breif (stale config", "breif was not found"),
        ('plugins.allow: "dreaming" is not a plugin — it is a command', "dreaming is a command"),
        ("plugins.allow: plugin a: blocked plugin candidate: world-writable", "world-writable"),
        (
            "plugins.load.paths: Configured plugin load path is unavailable: /opt/a. Uninspected",
            "/opt/a cannot be read. Mount it with --agent-mount",
        ),
    ],
)
def test_a_plugin_that_openclaw_only_warns_of_is_a_fault(logged, said):
    harmless = "plugins.deny: plugin not found: other (stale config entry ignored"
    (fault,) = plugin_faults(f"{harmless}\n{logged}\n{logged}\n")
    assert said in fault


def test_a_plugin_and_a_miner_are_refused_together_in_a_run_and_in_a_manifest(cli, tmp_path):
    write_task(tmp_path, "lamp")
    model = {"LLM_MODEL": "m", "LLM_BASE_URL": "http://127.0.0.1:1/v1", "LLM_API_KEY": "k"}
    flags = ["--backend", "openclaw", "--openclaw-plugin-path", EXAMPLE, "--miner", "mask"]
    ran = cli("run", "--tasks", "tasks", "--dry-run", *flags, env=model)
    assert (ran.returncode, "--openclaw-disable-plugin" in ran.stderr) == (2, True)

    both = {"miner": "mask", "options": {"openclaw_plugin_path": str(EXAMPLE)}}
    targets = [
        {"name": "plain", "backend": "openclaw"},
        {"name": "both", "backend": "openclaw"} | both,
    ]
    task = {"id": "lamp", "prompt": "Fix.", "cwd": "tasks/lamp/repo", "checks": [["true"]]}
    (tmp_path / "manifest.json").write_text(json.dumps({"targets": targets, "tasks": [task]}))
    preflight = cli("compare", "manifest.json", "--dry-run", env=model).json()
    assert not preflight["ready"]
    assert "neither could be measured" in preflight["blockers"][0]


def test_the_real_window_holds_unless_a_flag_names_another():
    real = Setup.of(Settings({"context_window": 16_384}))
    assert (real.context_window, real.max_output, real.longest_prompt) == (16_384, 4096, 12_288)
    named = Settings({"context_window": 1_000_000, "openclaw_context_window": 64_000})
    assert Setup.of(named).context_window == 64_000


def test_agent_arguments_come_from_the_flag_before_the_variable():
    env = {"SOMA_OPENCLAW_AGENT_ARGS": "--timeout=180 --thinking high --json"}
    assert (Setup.of(Settings({}, env)).timeout, Setup.of(Settings({}, env)).thinking) == (
        180,
        "high",
    )
    assert Setup.of(Settings({"openclaw_command": "--timeout 3000"}, env)).timeout == 3000


@pytest.mark.parametrize(
    "name", ["SOMA_OPENCLAW_PLUGIN_PATH", "COMPACT_BENCH_PLUGIN_TEMPLATE_PATH"]
)
def test_a_variable_names_the_plugin_and_a_flag_or_variable_turns_it_off(name):
    named, off = {name: str(EXAMPLE)}, {"SOMA_OPENCLAW_PLUGIN_ENABLED": "false"}
    assert describe(named)["plugin"]["name"] == "soma-miner"
    assert describe(named, openclaw_disable_plugin=True)["plugin"] is None
    assert describe(named | off)["plugin"] is None
    assert describe(off, openclaw_plugin_path=EXAMPLE)["plugin"] == describe(named)["plugin"]
    assert describe(openclaw_plugin_path=EXAMPLE, openclaw_plugin_enabled=False)["plugin"] is None


def test_the_hash_follows_the_code_even_through_a_link_and_nothing_else(tmp_path):
    plugin = write_plugin(tmp_path)
    (plugin / "base_miner.py").rename(tmp_path / "mine.py")
    (plugin / "base_miner.py").symlink_to(tmp_path / "mine.py")
    (plugin / "loop").symlink_to(plugin)
    marked = ("results/run.json", "env/pyvenv.cfg")
    for left in (".env", "logs/a", ".soma-openclaw-venv/x", "openclaw-gateway-state/x", *marked):
        (plugin / left).parent.mkdir(exist_ok=True)
        (plugin / left).write_text("left by a run")
    assert describe(openclaw_plugin_path=plugin) == describe(openclaw_plugin_path=EXAMPLE)
    (tmp_path / "mine.py").write_text("changed")
    assert describe(openclaw_plugin_path=plugin) != describe(openclaw_plugin_path=EXAMPLE)


def test_a_manifest_reads_however_it_was_saved_and_a_broken_one_is_named(tmp_path):
    plugin = write_plugin(tmp_path)
    manifest = plugin / "openclaw.plugin.json"
    manifest.write_text('{\r\n"id": "mine"}', encoding="utf-16")
    assert describe(openclaw_plugin_path=plugin)["plugin"]["name"] == "mine"
    manifest.write_text('{\n"id": }')
    with pytest.raises(UsageError, match=r"openclaw\.plugin\.json:2: not valid JSON"):
        describe(openclaw_plugin_path=plugin)
