"""OpenClaw without Docker: a miner beside the baseline, and then the runner is killed."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from soma_bench.testing import Edit, Read, ScriptedModel, Shell, steps
from support import eventually
from support.agent_logs import assert_usage_is_the_bill, requests_in, story
from support.backends import MARKING_MINER
from support.openclaw import Finished, by_name, start, tool_results, write_task

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not Path("/proc/self").exists(), reason="looks at /proc"),
]


def processes_in(folder):
    """The command lines of those that work under the folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "cwd").startswith(str(folder)):  # noqa: PTH115
                found.append((process / "cmdline").read_bytes().replace(b"\0", b" ").decode())
    return found


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    temporary = folder / "temporary files"
    temporary.mkdir()
    (folder / "marks.py").write_text(MARKING_MINER.replace("lower the level", "Fix dim"))
    write_task(folder, "a-lamp")
    write_task(folder, "b-endless")
    reached = threading.Event()
    scripts = {
        "a-lamp": steps(Read("lamp.py"), Edit("lamp.py", "- 2", "- 1")),
        "b-endless": lambda talk: reached.set() or Shell("sleep 600"),
    }
    flags = ["--sandbox", "local", "--miner", "marks.py", "--baseline"]
    env = {"TMPDIR": temporary, "DOCKER_HOST": f"unix://{folder}/no-engine"}
    with ScriptedModel(by_name(scripts)) as model, start(folder, model, *flags, env=env) as runner:
        try:
            eventually(lambda: reached.is_set() or runner.poll() is not None, 800)
            eventually(lambda: not reached.is_set() or "sleep 600 " in processes_in(temporary))
            alive = processes_in(temporary)
            logged = requests_in(next(temporary.rglob("openclaw-agent.sqlite")).parents[3])
        finally:
            runner.kill()
    ran = Finished(folder, model, runner.returncode)
    ran.temporary, ran.alive, ran.logged = temporary, alive, logged
    ran.arms = {row["arm"]: row["metadata"] for row in ran.rows}
    return ran


def test_both_arms_solve_the_task_through_one_gateway(ran):
    baseline, mined = ran.arms["baseline"], ran.arms["marks"]
    assert baseline["patch_evaluation"]["resolved"] is mined["patch_evaluation"]["resolved"] is True
    assert baseline["gateway_name"] == mined["gateway_name"]


def test_the_gateway_has_no_more_agents_than_four_attempts_may_need(ran):
    config = json.loads((ran.out / "openclaw-gateway-state/openclaw.json").read_text())
    assert len(config["agents"]["entries"]) == 10


def test_nothing_is_found_that_would_differ_between_the_arms(ran):
    assert not [text for arm in ran.arms.values() for text in arm["warnings"] if "differ" in text]


def test_the_model_gets_the_miners_tool_results_and_the_protected_messages(ran):
    lasts = [each for each in ran.requests("a-lamp") if len(tool_results(each)) == 2]
    plain, changed = sorted(lasts, key=lambda each: "[[CMP]]" in tool_results(each))
    assert "return level - 2" in tool_results(plain)[0]
    assert tool_results(changed) == ["[[CMP]]"] * 2

    def protected(request, arm):  # a local repository's path is new each time
        return json.dumps(request["messages"][:2]).replace(ran.arms[arm]["repo_path"], "")

    assert protected(changed, "marks") == protected(plain, "baseline")
    compression = ran.arms["marks"]["compression"]
    assert [compression[key] for key in ("calls", "changed", "failed")] == [3, 2, 0]
    assert compression["prefix_breaks"] == 0
    assert ran.arms["baseline"]["compression"]["calls"] == 0


def test_its_own_database_and_a_kept_transcript_replay_with_the_providers_bill(ran):
    logged = [each for each in ran.logged if "[a-lamp]" in story(each)[0]]
    assert_usage_is_the_bill(
        logged, [each for each in ran.model.exchanges if "[a-lamp]" in each.text]
    )
    kept = requests_in(Path(ran.arms["baseline"]["trajectory_path"]))
    assert len(kept) == 3
    assert all(each in logged for each in kept)
    # The log lacks the system prompt, and a note that OpenClaw puts at the end.
    assert kept[-1].messages[1:] in [each["messages"][2:6] for each in ran.requests("a-lamp")]


def test_a_killed_runs_gateway_stops_by_itself(ran):
    assert any(command.startswith("openclaw") for command in ran.alive)
    eventually(lambda: not processes_in(ran.temporary))
