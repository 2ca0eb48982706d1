"""Our JavaScript and the runner's tools together in a container, without OpenClaw's slow start."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from soma_bench import Environment, Mount, Stop, programs
from soma_bench_openclaw import _tools
from soma_bench_openclaw._install import NODE, node_argv, upload_scripts
from soma_bench_openclaw._peer import CallFailed, Peer
from support import eventually
from support.docker import context_for, opened, spec

pytestmark = pytest.mark.docker

# All that the scripts use of OpenClaw's SDK: its rule for where a path is.
SDK = """export const createRemoteShellSandboxFsBridge = () => ({
  resolvePath: ({ filePath }) => ({ containerPath: filePath }),
});"""


class Driver:
    """`scripts_driver.mjs`, whose tool calls run in its own container."""

    def __init__(self, box, log):
        self.box = box
        self.warnings = []
        home = upload_scripts(box)
        package = {"type": "module", "exports": {"./plugin-sdk/sandbox": "./sdk.js"}}
        box.write(f"{home}/node_modules/openclaw/package.json", json.dumps(package).encode())
        box.write(f"{home}/node_modules/openclaw/sdk.js", SDK.encode())
        box.write(
            f"{home}/js/driver.mjs", Path(__file__).with_name("scripts_driver.mjs").read_bytes()
        )
        handlers = {"warn": lambda agent, text: self.warnings.append((agent, text))}
        self.peer = Peer(box, node_argv(box, f"{home}/js/driver.mjs"), log, handlers)
        tools = _tools.Tools(box, Environment(), self.peer, Stop())
        for name, handler in tools.handlers.items():
            handlers[name] = lambda agent, handler=handler, **params: handler(**params)
        self.call("start")

    def call(self, method, **params):
        return self.peer.call(method, **params).result(120)

    def close(self):
        self.peer.close()


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    with opened(folder) as sandboxes:
        node = programs.node(context_for(folder), sandboxes.platform)
        box = sandboxes.start(spec(mounts=(Mount(node, NODE),)))
        with closing(Driver(box, folder / "log")) as driver:
            yield driver


@pytest.mark.parametrize("size", [0, 200_000, 3_000_000])
def test_the_end_of_a_commands_input_does_not_overtake_the_data(driver, size):
    for _ in range(3):
        done = driver.call("exec", command="wc -c; exit 3", input="x" * size, busyMs=200)
        assert done == {"printed": f"{size}\n", "code": 3}


def test_a_command_ends_although_its_input_stays_open(driver):
    assert driver.call("exec", command="echo hi", input=None, busyMs=0) == {
        "printed": "hi\n",
        "code": 0,
    }
    eventually(lambda: driver.box.run(["pgrep", "-x", "cat"]).exit_code == 1)


def test_a_file_at_the_top_of_the_file_system_can_be_written_created_and_moved(driver):
    driver.call("file", operation="writeFile", params={"filePath": "/answer.txt", "data": "42"})
    driver.call("file", operation="createFileExclusive", params={"filePath": "/new", "data": "1"})
    driver.call("file", operation="rename", params={"from": "/new", "to": "/moved"})
    assert (driver.box.read("/answer.txt"), driver.box.read("/moved")) == (b"42", b"1")


@pytest.mark.parametrize(("script", "said"), [("sleep 99", "over 2 s"), ("exit 9", "exit code 9")])
def test_a_file_tool_that_fails_in_silence_still_gives_a_cause(driver, monkeypatch, script, said):
    monkeypatch.setattr(_tools, "_FILE_TIMEOUT", 2 if "sleep" in script else 120)
    driver.box.write("/usr/local/bin/stat", f"#!/bin/sh\n{script}".encode(), executable=True)
    with pytest.raises(CallFailed, match=said):
        driver.call("file", operation="stat", params={"filePath": "/etc/passwd"})


STAMP = "[Tue 2026-12-29 13:15 UTC] "
RUNTIME = "Runtime: agent={agent} | host=abc | os=Linux"


@pytest.mark.parametrize(
    ("number", "stamp", "runtime", "warned_of"),
    [
        (1, STAMP, RUNTIME, []),
        (2, "[13:15] ", RUNTIME, ["before the task's text"]),
        (3, STAMP, "Agent: {agent}", ["agent's name"]),
    ],
)
def test_what_would_differ_between_arms_is_removed_or_warned_of_once(
    driver, number, stamp, runtime, warned_of
):
    agent = f"attempt-0123abcd-{number}"
    context = {
        "systemPrompt": f"Be good.\n{runtime.format(agent=agent)}",
        "messages": [{"role": "user", "content": [{"type": "text", "text": f"{stamp}Work. Now."}]}],
    }
    for _ in range(2):
        sent = driver.call("modelCall", agent=agent, preface="Work.", context=context)
    warnings = [text for name, text in driver.warnings if name == agent]
    assert len(warnings) == len(warned_of)
    assert all(words in text for words, text in zip(warned_of, warnings, strict=True))
    if not warned_of:
        assert sent["systemPrompt"] == "Be good.\nRuntime: os=Linux"
        assert sent["messages"][0]["content"][0]["text"] == "Work. Now."
