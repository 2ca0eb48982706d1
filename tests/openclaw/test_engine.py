"""A plugin in its real Node process, called as the gateway would call it."""

import json
from contextlib import ExitStack, closing

import pytest

from soma_bench import Context, Environment, Registry, Settings, Stop, UsageError
from soma_bench_openclaw import STATE_FOLDER
from soma_bench_openclaw._engine import Engine
from soma_bench_openclaw._engine_folder import EngineFolder
from soma_bench_openclaw._engine_session import EngineSession
from soma_bench_openclaw._install import install
from soma_bench_openclaw._options import VERSION
from soma_bench_openclaw._peer import CallFailed
from soma_bench_openclaw._setup import Setup
from support import clean_env
from support.openclaw import write_plugin

CALL = {"type": "toolCall", "id": "c1", "name": "exec", "arguments": {}}
MESSAGES = [
    {"role": "user", "content": "Fix it.\u2028"},
    {"role": "assistant", "content": [CALL]},
    {"role": "toolResult", "toolCallId": "c1", "content": [{"type": "text", "text": "x" * 5000}]},
]
SWALLOWS = """
const url = `${process.env.SOMA_COMPRESSION_SERVICE_URL}/compress`;
const answer = await (await fetch(url, { method: "POST", body: JSON.stringify(params) })).json();
return answer.compress ? answer.trajectory : params;
"""


@pytest.fixture
def opened(tmp_path):
    def session(plugin, sandbox="local", **flags):
        settings = Settings({"openclaw_plugin_path": plugin, **flags}, clean_env())
        registry = Registry.discover()
        context = Context(
            registry=registry, settings=settings, run_id="test", folder=tmp_path, notify=print
        )
        sandboxes = stack.enter_context(registry.sandboxes[sandbox].open(context))
        installed = install(context, VERSION.default, sandboxes.platform)
        folder, place = EngineFolder.of(settings), Environment()
        engine = stack.enter_context(closing(Engine(context, sandboxes, installed, folder, place)))
        names = {"sessionId": "s", "sessionKey": "agent:a:s"}
        started = EngineSession(engine, names, Setup.of(settings), tmp_path, Stop())
        return stack.enter_context(closing(started))

    with ExitStack() as stack:
        yield session


def assemble(session):
    return session.assemble(MESSAGES, summary=False).result(120)["messages"]


def test_the_example_shortens_a_long_result_and_its_environment_is_reused(opened, tmp_path):
    plugin = write_plugin(tmp_path)
    session = opened(plugin)
    assert "[3000 characters left out]" in assemble(session)[2]["content"][0]["text"]
    assert session.compression.bytes_after < session.compression.bytes_before - 2900
    assert opened(plugin).metadata["dependency_install"] == "cached"


@pytest.mark.parametrize(
    ("body", "files", "said"),
    [
        ("throw new Error('oops')", {}, "It threw: oops"),
        ("process.exit(3)", {}, "died (exit code 3)"),
        ("for (;;);", {}, "no answer in 2 s"),
        ("return 'text'", {}, "no list of messages"),
        ("return { messages: [{ role: 'tool', content: '' }] }", {}, "has no role"),
        ("return { messages: [{ role: 'user', content: [{ type: 'text' }] }] }", {}, "blocks"),
        ("return { messages: params.messages.slice(2) }", {}, "'c1' without its tool call"),
        ("return { messages: params.messages.slice(0, 2) }", {}, "'c1' without its result"),
        (SWALLOWS, {"base_miner_py": "def compress_messages(m): ..."}, "did not print"),
        (SWALLOWS, {"base_miner_py": """print('{"ok": false, "error": "no"}')"""}, "failed: no"),
    ],
)
def test_each_fault_fails_the_attempt_with_its_cause(opened, tmp_path, body, files, said):
    timeout = 2 if "no answer" in said else 100
    session = opened(write_plugin(tmp_path, body, **files), openclaw_plugin_timeout=timeout)
    with pytest.raises(CallFailed):
        assemble(session)
    failure = session.failure(model_calls=0)
    assert failure.kind == "miner" and said in failure.message
    assert session.compression.failed == 1


def test_passthrough_counts_a_fault_and_starts_a_dead_plugin_again(opened, tmp_path):
    body = """
        if (!fs.existsSync("died")) { fs.writeFileSync("died", ""); process.exit(1); }
        console.log("a stray print"); fs.writeSync(1, "and an unfinished line");
        return { messages: params.messages.slice(0, 1) };
    """
    session = opened(write_plugin(tmp_path, body), on_miner_error="passthrough")
    assert [assemble(session), assemble(session)] == [None, MESSAGES[:1]]
    assert session.failure(model_calls=2) is None
    assert (session.compression.failed, session.compression.changed) == (1, 1)
    assert "failed 1" in session.warnings[0]


def test_a_model_call_that_the_plugin_missed_fails_the_attempt(opened, tmp_path):
    session = opened(write_plugin(tmp_path, "return params"))
    assert assemble(session) is None
    assert session.failure(model_calls=1) is None
    assert "called for 1 of 2 model calls" in session.failure(model_calls=2).message
    session.close()
    assert not (tmp_path / STATE_FOLDER / "plugin-artifacts/s").exists()


def test_a_plugin_may_import_openclaws_sdk_and_never_gets_a_dotenv(opened, tmp_path):
    index = """
        import fs from "node:fs";
        import { definePluginEntry } from "openclaw/plugin-sdk/plugin-entry";
        const content = fs.readdirSync(".").join();
        const assemble = () => ({ messages: [{ role: "user", content }] });
        const register = (api) => api.registerContextEngine("other", () => ({ assemble }));
        export default definePluginEntry({ id: "soma-miner", name: "n", register });
    """
    plugin = write_plugin(tmp_path, index_js=index)
    (plugin / ".env").write_text("LLM_API_KEY=secret")
    names = assemble(opened(plugin))[0]["content"].split(",")
    assert "base_miner.py" in names and ".env" not in names


def test_its_own_logs_are_kept_without_their_links(opened, tmp_path):
    body = """
        fs.mkdirSync("logs/deep", { recursive: true });
        fs.writeFileSync("logs/deep/mine.txt", "kept");
        fs.symlinkSync("../index.js", "logs/link");
        return params;
    """
    session = opened(write_plugin(tmp_path, body))
    assemble(session)
    session.close()
    logs = tmp_path / STATE_FOLDER / "plugin-artifacts/s/logs"
    assert [path.name for path in logs.iterdir()] == ["deep"]
    assert (logs / "deep/mine.txt").read_text() == "kept"


def test_requirements_that_cannot_be_installed_are_named(opened, tmp_path):
    with pytest.raises(UsageError, match=r"(?s)requirements\.txt.*iniconfig==999"):
        opened(write_plugin(tmp_path, requirements_txt="iniconfig==999"))


@pytest.mark.docker
def test_in_docker_the_miner_is_nobody_offline_with_compiled_packages(opened, tmp_path):
    miner = """
import json, os, markupsafe._speedups
facts = [os.getuid(), os.listdir("/sys/class/net"), os.access("/opt/soma/plugin", os.W_OK)]
messages = [{"role": "user", "content": json.dumps(facts)}]
print(json.dumps({"ok": True, "result": {"messages": messages}}))
"""
    plugin = write_plugin(tmp_path, base_miner_py=miner, requirements_txt="markupsafe")
    (message,) = assemble(opened(plugin, "docker"))
    assert json.loads(message["content"]) == [65534, ["lo"], False]
