"""Manifests whose arms differ in anything, with the tiny agent on a source's tasks."""

import hashlib
import json
import shlex
import shutil
import subprocess
import sys

import pytest

from soma_bench import ArmRecord, Registry, Settings, UsageError, load_run
from soma_bench._stored.arm_changes import arm_changes
from soma_bench._stored.record import structure
from soma_bench._wires.extra_fields import beta_header, with_extra_fields
from soma_bench.redaction import Redactor
from soma_bench.testing import TINY_AGENT, ScriptedModel, steps
from soma_bench_compare import scorecard
from soma_bench_manifests._command import compare_command
from support import BASE_IMAGE, ROOT, SOMA_BENCH, clean_env, rough_provider
from support.backends import lamp_task
from support.compare import arm, usage, write_run
from support.docker import derived_image
from support.suites import LIT, bench, harbor
from support.tasks import TRUTH, folder_of, jsonl, swebench_row

TINY = {"backend": "command", "options": {"command": shlex.join(TINY_AGENT)}}
PRICES = {"input": 1, "cache_read": 0.1, "cache_write": 1.25, "output": 4}
COMMANDS = ["seq 3000", 'echo "[$SHADE]"; greet', "sed -i s/2/1/ lamp.py"]
MINER = """import os
def compress_messages(messages, services):
    services.model.complete(messages=[{"role": "user", "content": "Hello."}])
    return [m | {"content": os.environ["MARK"]} if m["role"] == "tool" else m for m in messages]
"""
PROXY = f"{sys.executable} cut_proxy.py --port {{port}} --upstream {{upstream}}"
ARMS = [
    {"name": "added", "programs": ["bin/greet"], "env": {"SHADE": "amber"}},
    {"name": "plain"},
    {"name": "fields", "extra_body": {"top_k": 7}, "options": {"max_calls": 40}},
    {"name": "large", "model": "scripted-large", "host": "Dear", "prices": PRICES},
    {"name": "proxy", "proxy": PROXY},
    {"name": "mined", "miner": "mine", "miner_env": {"MARK": "MINED"}, "miner_model": "scripted-s"},
]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One command, run twice from another folder than the manifest's."""
    root = tmp_path_factory.mktemp("study")
    files = {"bin/greet": "#!/bin/sh\necho greetings\n", "mine/miner.py": MINER}
    folder = folder_of(root / "my study", files)
    (folder / "bin/greet").chmod(0o755)
    shutil.copy(ROOT / "examples/proxy/cut_proxy.py", folder)
    lamp_task(folder / "suite")
    shutil.copytree(folder / "suite/lamp", folder / "suite/other")
    tasks = {"path": "suite", "ids": ["lamp"]}
    content = {"tasks": tasks, "defaults": TINY, "repetitions": 1, "arms": ARMS}
    (folder / "m.json").write_text(json.dumps(content))
    hosts = {"Main": 1.0, "Dear": 3.0}
    with rough_provider(COMMANDS, at={2: "503", 9: "429"}, hosts=hosts) as provider:

        def run(*args):
            env = clean_env(provider.env)
            done = subprocess.run([SOMA_BENCH, *args], cwd=root, env=env, capture_output=True)
            assert done.returncode == 0, done.stderr.decode()
            return json.loads(done.stdout)

        command = ["compare", "my study/m.json", "--sandbox", "local"]
        report = run(*command)
        calls = len(provider.seen)
        assert run(*command)["results"] == report["results"]
        assert len(provider.seen) == calls
    return report, provider


def test_a_dry_run_lists_the_sources_tasks_and_a_limit_keeps_the_sample(compare):
    for name in "abcd":
        shutil.copytree("suite/lamp", f"suite/{name}")
    tasks = {"path": "suite", "sample": 3.0}
    whole, first = compare({}, tasks=tasks), compare({}, tasks=tasks, limit=1)
    assert (whole["ready"], whole["planned_attempts"], first["planned_attempts"]) == (True, 18, 6)
    assert set(first["task_ids"]) < set(whole["task_ids"])
    assert first["output_dir"] == whole["output_dir"]


@pytest.mark.full
class TestStudy:
    def test_each_arm_gets_only_its_own(self, study):
        _, provider = study

        def calls_with(text):
            return [body for body in provider.seen if text in json.dumps(body)]

        assert len(calls_with('"messages"')) > 24
        assert 2 <= len(calls_with("[amber]\\ngreetings")) == len(calls_with("greetings")) <= 3
        assert 4 <= len(calls_with('"top_k": 7')) <= 5
        assert 3 <= len(calls_with("MINED")) <= 4
        large = calls_with("scripted-large")
        assert large == calls_with('"Dear"') != []

    def test_the_costs_add_up_to_the_providers_bill(self, study):
        report, provider = study
        rows = {row["target"]: row for row in report["results"]}
        bill = sum(line["cost"] for line in provider.bill)
        assert sum(row["cost_usd"] for row in rows.values()) == pytest.approx(bill)
        assert rows["proxy"]["total_tokens"] < rows["plain"]["total_tokens"]
        assert report["scorecard"]["arms"]["mined"]["service_cost"] > 0
        facts = {(row["task_id"], row["status"], row["grader"]) for row in rows.values()}
        assert facts == {("lamp", "passed", "script")}

    def test_what_is_declared_is_labelled_and_blocks_nothing(self, study):
        card = study[0]["scorecard"]
        assert (card["comparison_blockers"], card["baseline"]) == ([], "plain")
        assert {each["baseline"] for each in card["comparisons"].values()} == {"plain"}
        assert card["arms"]["added"]["under_test"] == {"agent_env": "SHADE", "agent_mount": "greet"}
        assert card["arms"]["fields"]["under_test"] == {"extra_body": "top_k", "max_calls": "40"}
        assert card["arms"]["plain"]["under_test"] == {}

    def test_two_models_are_compared_by_cost_alone(self, study):
        card = study[0]["scorecard"]
        large, fields = card["comparisons"]["large"], card["comparisons"]["fields"]
        assert card["comparison_kind"] == "product_trial"
        assert large["token_ratio"] is large["weighted_token_ratio"] is None
        assert large["cost_ratio"]["value"] == pytest.approx(3, rel=0.05)
        assert fields["weighted_token_ratio"]["value"] == pytest.approx(1, rel=0.05)
        arms = load_run(study[0]["run_directory"]).setup.arms
        assert (arms["large"].host, arms["plain"].host) == ("Dear", "Main")

    def test_a_later_report_says_the_same(self, study):
        report, _ = study
        later = scorecard(report["run_directory"])
        assert later.to_json().items() <= report["scorecard"].items()
        assert "Under test: agent\\_mount" in later.to_markdown()
        page = load_run(report["run_directory"]).folder / "report.html"
        assert "Under test: agent_mount" in page.read_text()


@pytest.mark.docker
@pytest.mark.parametrize("form", [bench, harbor])
def test_a_terminal_bench_or_harbor_folder_is_graded_by_its_own_tests(cli, tmp_path, form):
    folder_of(tmp_path / "suite/lamp", form(BASE_IMAGE))
    (tmp_path / "light").write_text(f"#!/bin/sh\n{LIT}\n")
    (tmp_path / "light").chmod(0o755)
    arms = [{"name": "baseline"}, {"name": "helped", "programs": ["light"]}]
    defaults = {"backend": "command", "options": {"command": "sh -c 'light; true'"}}
    content = {"tasks": "suite", "defaults": defaults, "arms": arms}
    (tmp_path / "m.json").write_text(json.dumps(content))
    rows = cli("compare", "m.json", "--repetitions", 1).json()["results"]
    assert [(row["target"], row["status"]) for row in rows] == [
        ("baseline", "failed"),
        ("helped", "passed"),
    ]


@pytest.mark.docker
def test_a_benchmark_is_named_with_its_options_and_a_scored_task_is_not_skipped(cli, tmp_path):
    tasks = {"benchmark": "acme/lamps", "split": "dev", "benchmark_type": "swe_explorer_explore"}
    arms = [{"name": "baseline", "backend": "noop"}, {"name": "gold", "backend": "gold"}]
    (tmp_path / "m.json").write_text(json.dumps({"tasks": tasks, "arms": arms}))
    cached = tmp_path / "cache/acme-lamps/splits/default/dev"
    env = {"HF_HUB_OFFLINE": 1, "SOMA_BENCHMARK_CACHE_DIR": tmp_path / "cache"}
    with derived_image("WORKDIR /testbed\nRUN seq 10 > lamp.py && seq 20 > wick.py") as image:
        jsonl(cached / "rows.jsonl", {"row": swebench_row(image=image, ground_truth=TRUTH)})
        (cached / "meta.json").write_text('{"complete": true}')
        report = cli("compare", "m.json", "--repetitions", 1, env=env).json()
    rows = [(row["status"], row["quality_status"], row["score"]) for row in report["results"]]
    assert rows == [("scored", "graded", 0), ("scored", "graded", 1)]
    totals = report["scorecard"]["targets"]["gold"]
    assert (totals["skipped"], totals["success_rate"]) == (0, None)


@pytest.mark.full
def test_an_arm_with_its_own_endpoint_sends_each_key_only_there(cli, tmp_path):
    lamp_task(tmp_path / "suite")
    other = ScriptedModel(steps(), api_key="another-0123456789")
    with ScriptedModel(steps()) as usual, other:
        own = {"base_url": other.env["LLM_BASE_URL"], "api_key_env": "SECOND"}
        arms = [{"name": "baseline"}, {"name": "elsewhere", **own}]
        (tmp_path / "m.json").write_text(
            json.dumps({"tasks": "suite", "defaults": TINY, "arms": arms})
        )
        env = usual.env | {"SECOND": "another-0123456789"}
        ran = cli("compare", "m.json", "--sandbox", "local", "--repetitions", 1, env=env)
    assert ran.json()["scorecard"]["comparison_blockers"] == []
    sent = [model.exchanges[0].headers["authorization"] for model in (usual, other)]
    assert sent == [f"Bearer {env['LLM_API_KEY']}", "Bearer another-0123456789"]
    stored = (path for path in (tmp_path / "outputs").rglob("*") if path.is_file())
    assert not any(b"another-0123456789" in path.read_bytes() for path in stored)


@pytest.fixture(scope="module")
def registry():
    return Registry.discover()


@pytest.fixture
def compare(registry, tmp_path, monkeypatch, capsys):
    """The dry run of a baseline and one more arm, in this process."""
    monkeypatch.chdir(tmp_path)
    lamp_task(tmp_path / "suite")
    environment = {"LLM_MODEL": "claude-x", "LLM_API_KEY": "sk-test-0123456789"}
    environment |= {"LLM_BASE_URL": "http://127.0.0.1:9/v1", "OTHER_KEY": "sk-other-0123456789"}

    def dry_run(fields, *, tasks="suite", top=None, **flags):
        arms = [{"name": "baseline"}, {"name": "mine", **fields}]
        content = {"tasks": tasks, "defaults": {"backend": "claude-code"}, "arms": arms}
        (tmp_path / "m.json").write_text(json.dumps(content | (top or {})))
        values = {"manifest": "m.json", "dry_run": True, "sandbox": "local", **flags}
        try:
            compare_command(registry, Settings(values, environment))
        except UsageError as error:
            return {"blockers": [str(error)]}
        return json.loads(capsys.readouterr().out)

    return dry_run


EDITS = {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}
HOOK = {"type": "command", "command": "true"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"setings": {}}, "Did you mean settings?"),
        ({"colour": "red"}, "the key 'colour' is unknown"),
        ({"options": {"max_call": 3}}, "Did you mean max_calls?"),
        ({"options": {"copilot_api": "chat"}}, "no option 'copilot_api'"),
        ({"options": {"max_calls": [3]}}, "max_calls takes text, a number"),
        ({"options": {"protect": "none"}}, "has no miner or proxy"),
        ({"miner": "stable", "options": {"miner_proxy_start_timeout": 9}}, "another kind"),
        ({"miner": "stable", "proxy": "x {port}"}, "a miner or a proxy, not both"),
        ({"proxy": "no-such-proxy {port}"}, "no program no-such-proxy"),
        ({"backend": "noop", "settings": {"hooks": {}}}, "would have no effect"),
        (
            {"backend": "openclaw", "settings": {"tools": {"exec": {"host": "x"}}}},
            "tools.exec.host",
        ),
        ({"backend": "copilot", "options": {"translate_effort": "low"}}, "translate_effort"),
        ({"backend": "copilot", "extra_body": EDITS}, "context editing of /messages"),
        ({"model": "qwen", "extra_body": EDITS}, "context editing of /messages"),
        ({"settings": "absent.json"}, "absent.json"),
        ({"settings": {"hooks": {"PreTooluse": []}}}, "Did you mean PreToolUse?"),
        ({"settings": {"hooks": {"PreToolUse": [HOOK]}}}, "must be a list such as"),
        ({"backend": "copilot", "settings": {"preToolUse": []}}, "belongs under `hooks`"),
        ({"backend": "copilot", "settings": {"hooks": {"preToolUs": []}}}, "mean preToolUse?"),
        ({"settings": {"env": 5}}, "`env` must be an object"),
        ({"settings": {"env": {"ANTHROPIC_BASE_URL": "x"}}}, "which the backend decides"),
        ({"env": {"ANTHROPIC_MODEL": "x"}}, "backend decides this one"),
        ({"mounts": ["suite/lamp:/opt/lamp"]}, "hidden tests"),
        ({"programs": ["m.json"]}, "missing or not executable"),
        ({"api_key_env": "OTHER_KEY"}, "the key of a `base_url`"),
    ],
)
def test_a_fault_of_an_arm_names_the_file_and_the_place(compare, fields, cause):
    (blocker,) = compare(fields)["blockers"]
    assert "m.json: arms[1]" in blocker
    assert cause in blocker


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"tasks": {"path": "suite", "limt": 1}}, "m.json: tasks: it has no option 'limt'"),
        ({"tasks": {"limit": 1}}, "m.json: tasks: give either"),
        ({"tasks": "rows.jsonl"}, "no such file"),
        ({"top": {"repetition": 2}}, "Did you mean repetitions?"),
        ({"top": {"defaults": {"backend": "noop", "miner_model": "x"}}}, "no target uses"),
        ({"miner_proxy": ["extra=true {port}"]}, "would add an arm"),
    ],
)
def test_a_fault_of_the_whole_manifest_is_named(compare, given, cause):
    (blocker,) = compare({}, **given)["blockers"]
    assert cause in blocker


def test_an_arm_on_another_model_takes_nothing_that_describes_the_runs_model(compare):
    flags = {"prices": "input=1,output=4", "context_window": 50_000, "provider": "Main"}
    own = {"model": "claude-y", "base_url": "http://127.0.0.1:8/v1", "api_key_env": "OTHER_KEY"}
    planned = compare(own, **flags)
    usual, other = (planned["arms"][name] for name in ("baseline", "mine"))
    assert (usual["host"], usual["settings"]["context_window"]) == ("Main", 50_000)
    assert (
        other["host"] is other["settings"]["prices"] is other["settings"]["context_window"] is None
    )
    assert "0123456789" not in json.dumps(planned)


def test_settings_in_toml_are_the_same_as_in_json_and_add_to_the_defaults(compare, tmp_path):
    (tmp_path / "codex.toml").write_bytes(b"\xef\xbb\xbftool_output_token_limit = 900\r\n")
    top = {"defaults": {"backend": "codex", "settings": {"model_verbosity": "low"}}}
    arms = [
        compare({"settings": given}, top=top)["arms"]["mine"]
        for given in ("codex.toml", {"tool_output_token_limit": 900})
    ]
    assert arms[0] == arms[1]
    assert list(arms[0]["additions"]["agent_settings"]) == [
        "model_verbosity",
        "tool_output_token_limit",
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"env": {"OTHER_KEY": None}},
        {"miner": "stable", "miner_env": {"OTHER_KEY": None}},
        {"mounts": ["keys.txt:/opt/keys.txt"]},
    ],
)
def test_no_arm_is_handed_the_key_of_another(compare, tmp_path, fields):
    (tmp_path / "keys.txt").write_text("sk-other-0123456789")
    elsewhere = {"name": "other", "base_url": "http://127.0.0.1:8/v1", "api_key_env": "OTHER_KEY"}
    (blocker,) = compare({}, top={"arms": [{"name": "mine", **fields}, elsewhere]})["blockers"]
    assert "arms[0]" in blocker and " key" in blocker


@pytest.mark.parametrize(
    "given",
    [
        {"extra_body": '{"mcp_servers": [{"authorization_token": "Zq8-0123456789"}], "a": "b"}'},
        {"mcp_servers": '{"a": {"url": "b", "headers": {"X-Api-Key": "Zq8-0123456789"}}}'},
        {"agent_settings": "a = 'b'\n[env]\nNOTES_TOKEN = 'Zq8-0123456789'"},
    ],
)
def test_a_secret_in_an_object_is_redacted(registry, given):
    redactor = Redactor.of(registry, Settings(given, {}))
    assert redactor.text("a=b Zq8-0123456789") == "a=b [redacted]"


def test_miner_env_on_the_command_line_goes_by_the_arms_name(compare):
    def variables(own, *flag):
        planned = compare({"miner": "stable", "miner_env": own}, miner_env=list(flag))
        return planned["arms"]["mine"]["miner"]["variables"]

    assert variables({"A": 1}, "A=2", "mine:B=3", "B=4") == variables({"A": 1, "B": 3})
    assert variables(None, "mine:B=3") == variables({"B": 3}) != {}
    (blocker,) = compare({"miner": "stable"}, miner_env=["baseline:A=1"])["blockers"]
    assert "The arms with a miner are: mine" in blocker


def test_an_arms_miner_may_be_a_variant(compare, tmp_path):
    (tmp_path / "trim.py").write_text("KEEP = 1")
    for spelling in ("trim.py[KEEP=5]", "trim[KEEP=5]"):
        miner = compare({"miner": spelling})["arms"]["mine"]["miner"]
        assert miner["sha256"] == hashlib.sha256(b"KEEP = 5").hexdigest()


def test_betas_and_an_arms_own_headers_are_in_its_identity_but_no_credential_is(compare):
    def record(own, *flag):
        return structure(compare({"headers": own}, header=list(flag))["arms"]["mine"], ArmRecord)

    old = record({"X-Mode": "a", "X-Api-Key": "first-1"}, "X-Run-Id: 1", "Anthropic-Beta: b")
    same = record({"x-mode": "a", "X-Api-Key": "second-2"}, "X-Run-Id: 2", "Anthropic-Beta: b")
    assert list(arm_changes(old, same, has_verdict=True)) == []
    assert list(arm_changes(old, record({"X-Mode": "b"}), has_verdict=True)) == [
        "the header anthropic-beta is not as it was",
        "the header x-mode is not as it was",
    ]


def test_a_difference_that_no_arm_declares_still_blocks(tmp_path):
    hooked = {"additions": {"agent_settings": {"hooks": "1"}}, "miner": None}
    baseline = write_run(tmp_path / "a", arm("baseline", [1, 1]), headers={})
    results = arm("baseline", [1, 1], usage=usage(500, 0.05))

    def messages(name, **setup):
        card = scorecard(baseline, write_run(tmp_path / name, results, **hooked | setup))
        return [blocker.message for blocker in card.comparison_blockers]

    declared = {"under_test": {"agent_settings": "hooks"}}
    assert messages("b", **declared) == []
    assert "agent_settings (hooks)" in messages("c")[0]
    assert "max_calls (500 and 9)" in messages("d", settings={"max_calls": 9}, **declared)[0]
    assert "header (x-beta)" in messages("e", headers={"x-beta": "1"}, **declared)[0]


@pytest.mark.parametrize(
    ("runs", "blocked"), [([(2, 1), (0, 0)], []), ([(0, 0), (0, 0)], "01"), ([(2, 0), (0, 3)], "1")]
)
def test_hooks_that_never_worked_block_the_comparison(tmp_path, runs, blocked):
    results = arm("baseline", [1, 1])
    for task, (worked, failed) in enumerate(runs):
        metadata = {"hook_runs": {"worked": worked, "failed": failed}}
        results.append(arm("hook", [1, 1], metadata=metadata)[task])
    card = scorecard(write_run(tmp_path / "run", results))
    rows = [row.task for blocker in card.comparison_blockers for row in blocker.rows]
    assert rows == list(blocked)


def test_extra_fields_keep_the_agents_own_tools_edits_and_betas():
    thinking, tools = {"type": "clear_thinking_20251015"}, {"type": "clear_tool_uses_20250919"}
    memory = {"type": "memory_20250818", "name": "memory"}
    request = {"tools": [{"name": "Bash"}], "context_management": {"edits": [tools | {"keep": 1}]}}
    extra = {"tools": [memory], "context_management": {"edits": [tools, thinking]}}
    assert with_extra_fields(request, extra) == {
        "tools": [{"name": "Bash"}, memory],
        "context_management": {"edits": [thinking, tools]},
    }
    agents = {"context_management": {"edits": [thinking]}}
    assert with_extra_fields(agents, EDITS)["context_management"]["edits"] == [thinking, tools]
    header = beta_header(extra, {"anthropic-beta": "a, b"}, {"anthropic-beta": "c"})
    assert header == {"anthropic-beta": "a,b,c,context-management-2025-06-27"}
