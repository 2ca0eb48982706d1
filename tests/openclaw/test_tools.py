"""OpenClaw's tools and faults in Docker. One run, a task for each subject."""

import json
import re
from pathlib import Path

import pytest

from soma_bench.testing import Edit, Read, Shell, ToolCall, Write, steps
from support.docker import containers, derived_image, docker
from support.openclaw import by_name, run, write_task
from support.suites import LIT, SERVE, SERVES_LIT, UNTIL_SERVED, harbor
from support.tasks import folder_of

pytestmark = pytest.mark.docker

FIX = Edit("lamp.py", "- 2", "- 1")
ODD_NAME = "new dir/-it's $(é).txt"
PATCH = (
    "*** Begin Patch\n*** Add File: sub/added.txt\n+added\n*** Delete File: old.txt\n"
    "*** Update File: moving.txt\n*** Move to: moved.txt\n@@\n-a\n+b\n*** End Patch"
)


def execute(command, **arguments):
    return ToolCall("exec", {"command": command, "yieldMs": 120_000, **arguments})


TOOLS = {
    "python": Shell("command -v python3 || echo none; echo a > moving.txt; touch old.txt"),
    "write": Write(ODD_NAME, "one\r\ntwo\u2028é"),
    "bytes": Shell("cat new*/* | od -An -c | tr -d ' \n'"),
    "read": Read("lamp.py"),
    "missing": Read("absent.txt"),
    "outside": Read("/etc/passwd"),
    "patch": ToolCall("apply_patch", {"input": PATCH}),
    "workdir": execute('pwd; echo "$A $HOME"; echo e >&2; exit 3', workdir="sub", env={"A": "b c"}),
    "compound": Shell("cd . && python3 repro.py; echo ran in $PWD"),
    "compound here": execute("true; python3 repro.py; echo ran in $PWD", workdir="."),
    "stdin": Shell("cat; echo ended"),
    "flood": Shell("yes start | head -c 60000000; yes the end | head -c 240000"),
    "long": Shell(f"echo {'x' * 200_000} | wc -c"),
    "hang": execute("sleep 7654", timeoutSeconds=1),
    "killed": Shell("sleep 2; cat /proc/*/cmdline | tr '\\0' ' ' | grep -c 'sleep 76[5]4'"),
    "background": execute("sleep 2; echo got $((6 * 7))", background=True),
    "polled": "Polls that command's session.",
    "gateway": execute("touch escaped", host="gateway"),
    "node": execute("touch escaped", host="node"),
    "elevated": execute("touch escaped", elevated=True),
    "auto": execute("ls /opt/soma /sys/class/net; ls lamp.py", host="auto"),
    "environment": Shell("env; cat /proc/*/environ"),
    "fix": FIX,
}


def use_tools(talk):
    step = steps(*TOOLS.values())(talk)
    if not isinstance(step, str):
        return step
    session = re.search(r"session ([\w-]+)", talk.tool_results[list(TOOLS).index("background")])[1]
    return ToolCall("process", {"action": "poll", "sessionId": session, "timeout": 20_000})


class Gateway:
    """The script of a task that looks at the gateway's container, and kills it once."""

    def __init__(self, out):
        self.out, self.seen = out, None

    def __call__(self, talk):
        if talk.turn == 1 and not self.seen:
            run_id = json.loads((self.out / "run.json").read_bytes())["starts"][0]["run_id"]
            (name,) = (each for each in containers(run_id) if "gateway" in each)
            inside = "find /var/tmp /tmp /root -name escaped; cat /proc/*/environ"
            self.seen = docker("exec", name, "sh", "-c", f"{inside} 2>/dev/null; true")
            attempt = "cat /var/tmp/soma-bench/openclaw/attempts/attempt-*"
            self.token = json.loads(docker("exec", name, "sh", "-c", attempt))["token"]
            self.config = json.loads(docker("inspect", name))[0]
            docker("kill", name)
        return steps(Read("lamp.py"), FIX)(talk)


def server_task(image):
    return harbor(
        image,
        toml=f'[agent]\nuser = "agent"\n[environment]\ndocker_image = "{image}"\n',
        test=f"{SERVES_LIT} && test $(stat -c %U lamp) = agent && ! pgrep -f 'sleep 59[9]'",
        files={"instruction.md": "Serve the lamp. [b-server]"},
    )


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    gateway = Gateway(folder / "out")
    endless = steps(FIX, *(Shell(f"echo {number}") for number in range(99)))
    scripts = {"a-tools": use_tools, "b-endless": endless, "c-kill": gateway}
    scripts["b-server"] = steps(
        execute(SERVE, background=True),
        execute("sleep 599", background=True),
        Shell(f"{LIT}; {UNTIL_SERVED}"),
    )
    with (
        derived_image("RUN rm /usr/bin/python3*") as no_python,
        derived_image("WORKDIR /app\nRUN useradd -m agent && chown agent /app") as with_user,
    ):
        folder_of(folder / "tasks/b-server", server_task(with_user))
        write_task(folder, "a-tools", image=no_python)
        write_task(folder, "b-endless")
        write_task(folder, "c-kill")
        flags = ["--openclaw-command", "--timeout 3000", "--openclaw-context-window", 400_000]
        ran = run(folder, by_name(scripts), *flags, "--max-calls", len(TOOLS) + 1)
    ran.gateway = gateway
    ran.said_by = dict(zip(TOOLS, ran.results("a-tools"), strict=True))
    return ran


def test_file_tools_need_no_python(ran):
    said = ran.said_by
    assert said["python"] == "none"
    assert said["bytes"] == r"one\r\ntwo342200250303251"
    assert "return level - 2" in said["read"]
    assert "not found" in said["missing"].lower()
    assert "escapes" in said["outside"]
    metadata = ran.row("a-tools")["metadata"]
    patch = Path(metadata["patch_capture"]["patch_path"]).read_text()
    assert "b/sub/added.txt" in patch and "b/moved.txt" in patch
    assert "old.txt" not in patch and "moving.txt" not in patch
    assert metadata["patch_evaluation"]["resolved"] is True


def test_a_script_in_a_compound_command_is_not_refused(ran):
    for name in ("compound", "compound here"):
        assert ran.said_by[name].endswith("ran in /workspace")
    assert "soma-repository-root" not in json.dumps(ran.requests("a-tools"))


def test_a_command_gets_its_folder_and_variables_and_reports_its_exit_code(ran):
    assert ran.said_by["workdir"].startswith("/workspace/sub\nb c /root\ne\n")
    assert "code 3" in ran.said_by["workdir"]
    assert ran.said_by["stdin"] == "ended"


def test_a_background_command_can_be_polled(ran):
    assert "got 42" in ran.said_by["polled"]


def test_huge_commands_and_outputs_work(ran):
    assert ran.said_by["flood"].partition("\n\n")[2].startswith("the end\nthe end\n")
    assert ran.said_by["long"] == "200001"


def test_a_command_past_its_timeout_is_killed_in_the_tasks_container(ran):
    assert "timed out" in ran.said_by["hang"]
    assert ran.said_by["killed"].startswith("0")


def test_exec_runs_nowhere_but_in_the_tasks_sandbox(ran):
    assert "not allowed" in ran.said_by["gateway"]
    assert "not allowed" in ran.said_by["node"]
    assert "elevated is not available" in ran.said_by["elevated"]
    assert "escaped" not in ran.gateway.seen
    assert "'/opt/soma': No such file" in ran.said_by["auto"]
    assert ran.said_by["auto"].split()[-2:] == ["lo", "lamp.py"]


def test_the_gateway_has_no_network_socket_or_key(ran):
    assert ran.gateway.config["HostConfig"]["NetworkMode"] == "none"
    mounts = ran.gateway.config["Mounts"]
    assert {(each["Destination"], each["RW"]) for each in mounts} == {
        ("/opt/soma/node", False),
        ("/opt/soma/openclaw", False),
    }
    assert ran.model.api_key not in ran.gateway.seen + ran.said_by["environment"]


def test_the_gateways_memory_settings_do_not_reach_the_agents_commands(ran):
    for setting in ("max-semi-space-size", "MALLOC_ARENA_MAX"):
        assert setting in ran.gateway.seen
        assert setting not in ran.said_by["environment"]


def test_the_attempts_token_and_the_key_are_in_no_output_file(ran):
    assert ran.files_with(ran.gateway.token) == ran.files_with(ran.model.api_key) == []


def test_settings_reach_openclaw_and_the_row(ran):
    metadata = ran.row("a-tools")["metadata"]
    assert json.loads(Path(metadata["request_path"]).read_bytes())["timeout"] == 3000
    answer = json.loads(Path(metadata["stdout_log"]).read_bytes())
    assert answer["result"]["meta"]["agentMeta"]["contextTokens"] == 400_000
    assert metadata["context_window"] == 400_000


def test_an_attempt_that_is_stopped_keeps_its_patch_and_transcript(ran):
    row = ran.row("b-endless")
    assert (row["failure"]["kind"], row["failure"]["limit"]) == ("budget", "max_calls")
    assert row["metadata"]["patch_evaluation"]["resolved"] is True
    assert "Successfully replaced" in Path(row["metadata"]["trajectory_path"]).read_text()


def test_a_gateway_that_dies_is_replaced_and_its_attempt_tried_again(ran):
    before, after = ran.row("b-endless")["metadata"], ran.row("c-kill")["metadata"]
    assert (before["gateway_starts"], after["gateway_starts"]) == (1, 2)
    assert before["gateway_name"] != after["gateway_name"]
    assert after["patch_evaluation"]["resolved"] is True
    assert "gateway died" in ran.said


def test_a_server_that_it_starts_as_the_tasks_user_is_there_for_the_tests(ran):
    assert ran.row("b-server")["metadata"]["patch_evaluation"]["resolved"]
