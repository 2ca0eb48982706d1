"""The real Claude Code, with a scripted model."""

import json
import os
import re
import subprocess
import uuid
from pathlib import Path

import pytest

from soma_bench.testing import (
    Edit,
    Fault,
    Read,
    Say,
    ScriptedModel,
    Shell,
    ToolCall,
    Write,
    by_prompt,
    steps,
    summarising,
)
from support import BASE_IMAGE, need, rows
from support.backends import INSTRUCTION, assert_billed, lamp_task
from support.docker import build_image
from support.tasks import folder_of

pytestmark = pytest.mark.full

CLAUDE = "anthropic/claude-haiku-5.5"
FIX = (Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"))
CUTTING_MINER = """
def compress_messages(messages):
    for message in messages:
        for block in message["content"]:
            if block["type"] == "tool_result":
                block["content"] = "cut"
    return messages
"""


@pytest.fixture
def run(cli, tmp_path):
    def run(script, *args, sandbox="local", env=None, files=None, **task):
        folder = lamp_task(tmp_path, **task)
        folder_of(folder / "repo", files or {})
        flags = ["--backend", "claude-code", "--model", CLAUDE, "--sandbox", sandbox]
        where = ["--tasks", folder, "--output-dir", "out", "--retry-delay", 0]
        with ScriptedModel(script) as model:
            done = cli("run", *flags, *where, *args, env=model.env | (env or {}))
        return done, model

    return run


@pytest.fixture
def image(tmp_path):
    """Builds a variant of the base image."""
    name = f"soma-test/claude-code-{uuid.uuid4().hex[:8]}"

    def build(lines):
        folder = folder_of(tmp_path / "image", {"Dockerfile": f"FROM {BASE_IMAGE}\n{lines}\n"})
        build_image(name, folder)
        return name

    yield build
    subprocess.run(["docker", "rmi", name], capture_output=True)


def trajectory(row):
    lines = Path(row["metadata"]["trajectory_path"]).read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def tool_names(exchange):
    return {tool["name"] for tool in exchange.body["tools"]}


def is_resolved(row):
    return row["metadata"]["patch_evaluation"]["resolved"] is True


@pytest.mark.docker
def test_as_root_every_tool_works_and_the_attempt_leaves_its_files(run, tmp_path):
    delegate = {"description": "Look", "prompt": "Search.", "subagent_type": "Explore"}
    main = steps(
        *FIX,
        Write(".git/note", "in git\n"),
        Write("/etc/note", "outside\n"),
        Shell('cat .git/note /etc/note; echo "$(id -u) $HOME"; grep -l dim *; find * -name "l*"'),
        ToolCall("Agent", delegate | {"model": "haiku"}),
    )
    helper = steps(Shell("rg --count dim"), Say("Found it."))
    prompt = f"/help {INSTRUCTION} {'word ' * 30_000}the end"
    script = by_prompt({INSTRUCTION: main, "Search.": helper})
    _, model = run(script, sandbox="docker", instruction=prompt)
    (row,) = rows(tmp_path / "out")
    fields, said = row["metadata"], "\n".join(each.text for each in model.exchanges)
    assert (row["status"], fields["exit_code"], is_resolved(row)) == ("completed", 0, True)
    assert "in git\noutside\n0 /root\nlamp.py\nlamp.py" in said
    assert "lamp.py:1" in said
    assert (fields["permission_mode"], fields["permission_denials"]) == ("bypassPermissions", [])
    assert {each.body["model"] for each in model.exchanges} == {CLAUDE}
    assert_billed(row, model.billed())

    own = model.billed(INSTRUCTION)
    assert own.calls == model.billed().calls - 2  # the sub-agent's are metered too
    assert fields["agent_steps"] == own.calls
    assert fields["sdk_token_usage"]["output_tokens"] == own.output_tokens
    assert (fields["max_turns"], fields["disallowed_tools"]) == (None, None)
    given = Path(fields["prompt_path"]).read_text()
    assert prompt in given and given in model.exchanges[0].text

    start, *messages, end = trajectory(row)
    assert (start["type"], start["prompt_chars"]) == ("runner.start", len(given))
    assert {"Workflow", "WebSearch", "WebFetch"} <= set(start["disallowed_tools"])
    assert (end["type"], end["exit_code"]) == ("runner.end", 0)
    kinds = {"SystemMessage", "AssistantMessage", "UserMessage", "ResultMessage"}
    assert kinds <= {message["type"] for message in messages}
    blocks = {block["type"] for message in messages for block in message.get("content", ())}
    assert {"ToolUseBlock", "ToolResultBlock", "TextBlock"} <= blocks


@pytest.mark.docker
def test_arms_send_the_same_requests_but_for_the_miners_change(run, tmp_path):
    (tmp_path / "cut.py").write_text(CUTTING_MINER)
    script = steps(Shell("seq 2000"), Shell("seq 2000"))
    _, model = run(script, "--miner", "cut.py", "--baseline", "--concurrency", 1, sandbox="docker")

    def masked(exchange):
        text = re.sub(r"1(\\n\d+){1999}", "cut", json.dumps(exchange.body))
        return re.sub(r"\d{4}-\d\d-\d\d", "DATE", text)  # the test may run at midnight

    first, second = model.exchanges[:3], model.exchanges[3:]
    assert first[2].usage.prompt_tokens != second[2].usage.prompt_tokens
    assert list(map(masked, first)) == list(map(masked, second))


@pytest.mark.docker
def test_it_works_as_another_user_and_without_the_images_variables(run, tmp_path, image):
    name = image(
        "RUN install -d -o 12345 /work\nWORKDIR /work\nUSER 12345\n"
        "ENV CLAUDE_CODE_MAX_OUTPUT_TOKENS=99 HTTP_PROXY=http://127.0.0.1:9"
    )
    _, model = run(steps(*FIX, Shell("echo user $(id -u)")), sandbox="docker", image=name)
    assert is_resolved(*rows(tmp_path / "out"))
    assert "user 12345" in model.exchanges[-1].text
    assert model.exchanges[0].body["max_tokens"] == 32_000


@pytest.mark.docker
def test_an_image_with_musl_gets_the_build_for_it(run, tmp_path, image):
    """No Alpine image can be built here, so Debian's gets musl's loader and `ldd`."""
    (tmp_path / "image").mkdir()
    fetched = subprocess.run("apt-get download musl", shell=True, cwd=tmp_path / "image")
    need(fetched.returncode == 0, "needs Debian's package musl")
    name = image("COPY *.deb /\nRUN dpkg -i /*.deb && ln -sf /lib/ld-musl-*.so.1 /usr/bin/ldd")
    libc = Shell("grep -o -m1 'musl/libc.so' /proc/$PPID/maps | sed s/^/uses-/")
    _, model = run(steps(*FIX, libc), sandbox="docker", image=name)
    assert is_resolved(*rows(tmp_path / "out"))
    assert "uses-musl/libc.so" in model.exchanges[-1].text


def test_the_repositorys_notes_are_read_and_the_users_are_not(run, tmp_path):
    notes = dict.fromkeys(["CLAUDE.md", ".claude/CLAUDE.md", "tmp/CLAUDE.md"], "The user's note.")
    notes[".claude/skills/own/SKILL.md"] = "---\ndescription: The user's note.\n---\nText."
    notes[".claude/agents/own.md"] = "---\nname: own\ndescription: The user's note.\n---\nText."
    home = folder_of(tmp_path / "home", notes)
    env = {"TMPDIR": home / "tmp", "CLAUDE_CONFIG_DIR": home / ".claude"}
    hook = {"hooks": [{"type": "command", "command": "echo The hook ran."}]}
    settings = json.dumps({"hooks": {"SessionStart": [hook]}})
    files = {"CLAUDE.md": "The repository's note.", ".claude/settings.json": settings}
    done, model = run(steps(*FIX), env=env, files=files)
    (row,) = rows(tmp_path / "out")
    assert is_resolved(row)
    assert "The repository's note." in model.exchanges[0].text
    assert "The hook ran." in model.exchanges[0].text
    assert "The user's note." not in model.exchanges[0].text
    is_root = os.getuid() == 0
    assert row["metadata"]["permission_mode"] == ("dontAsk" if is_root else "bypassPermissions")
    assert ("dontAsk" in done.stderr) == is_root


def test_the_networks_variables_take_effect_and_a_flag_beats_them(run, tmp_path):
    env = {
        "SOMA_CLAUDE_CODE_PERMISSION_MODE": "default",
        "SOMA_CLAUDE_CODE_MAX_TURNS": "9",
        "SOMA_CLAUDE_CODE_DISALLOWED_TOOLS": "",
    }
    _, model = run(steps(*FIX), "--claude-code-max-turns", 2, env=env)
    (row,) = rows(tmp_path / "out")
    fields = row["metadata"]
    assert (row["status"], fields["exit_code"], fields["max_turns"]) == ("runtime-error", 1, 2)
    assert (fields["permission_denials"], fields["disallowed_tools"]) == (["Edit"], "")
    assert "denied 1 call(s) of Edit" in str(fields["warnings"])
    assert {"Workflow", "WebFetch"} & tool_names(model.exchanges[0]) == {"Workflow"}
    *_, error, end = trajectory(row)
    assert (error["type"], error["subtype"]) == ("runner.error", "error_max_turns")
    assert (error["error"], end["exit_code"]) == (row["error"], 1)


def test_an_agent_that_dies_has_no_result(run, tmp_path):
    run(steps(Shell("kill -9 $PPID")), "--claude-code-max-turns", 0)
    (row,) = rows(tmp_path / "out")
    fields = row["metadata"]
    assert (fields["exit_code"], fields["agent_steps"], fields["sdk_token_usage"]) == (2, 1, {})
    assert "unrecognized_model" in Path(fields["stderr_log"]).read_text()
    assert row["error"] == "Claude Code ended without a result: exit code 137"


def test_it_summarises_within_the_models_window(run, tmp_path):
    script = summarising(steps(*[Shell("seq 3500")] * 6, *FIX))
    _, model = run(script, "--context-window", 40_000)
    (row,) = rows(tmp_path / "out")
    assert is_resolved(row)
    assert row["metadata"]["agent_summaries"] == len(model.exchanges) - 9 > 0
    assert max(each.usage.prompt_tokens + each.body["max_tokens"] for each in model.exchanges) < 4e4
    assert_billed(row, model.billed())


@pytest.mark.parametrize("refused_in", [("identity",), ("baseline", "identity")], ids="+".join)
def test_only_arms_that_fell_back_alike_are_compared(run, cli, tmp_path, refused_in):
    arms = iter(["baseline", "identity"])
    arm_of = {}

    def script(talk):
        place = re.search(r"working directory: (\S+)", str(talk.messages))[1]
        if place not in arm_of:
            arm_of[place] = next(arms)
        if talk.turn and arm_of[place] in refused_in and "output_config" in talk.body:
            return Fault(400, "This model does not support the effort parameter.")
        return steps(*FIX)(talk)

    run(script, "--miner", "identity", "--baseline")
    found = rows(tmp_path / "out")
    assert all(map(is_resolved, found))
    changes = [row["metadata"]["request_fallbacks"] for row in found]
    assert (changes.count(["output_config"]), len(changes)) == (len(refused_in), 2)
    blockers = cli("report", "out", "--json").json()["comparison_blockers"]
    unlike = [each["code"] for each in blockers if "output_config" in each["message"]]
    assert unlike == ["different_settings"] * (2 - len(refused_in))


def test_the_demos_miner_changes_its_calls(cli, tmp_path):
    assert cli("demo", "--backend", "claude-code").returncode == 0
    found = rows(tmp_path / "outputs/demo")
    assert list(map(is_resolved, found)) == [True] * 6
    mined = [row["metadata"]["compression"] for row in found if row["arm"] != "baseline"]
    assert [each["bytes_after"] < each["bytes_before"] for each in mined] == [True] * 3


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--claude-code-version", "latest"], "name one release"),
        (["--context-window", 16_000], "needs at least 32,000"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(run, args, message):
    done, model = run(steps(), *args)
    assert (done.returncode, model.exchanges) == (2, [])
    assert message in done.stderr
