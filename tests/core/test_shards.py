"""`--shard`, and what makes an arm the same on another machine."""

import itertools
import os
import random
import shlex
import shutil
import sys

import pytest
from attrs import evolve

from soma_bench import ArmRecord, Plan, Registry, Settings, UsageError, arm_differences
from support.core import PRICES, make_tasks


@pytest.fixture(scope="module")
def registry():
    return Registry.discover()


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return make_tasks(tmp_path_factory.mktemp("suite"), 7)


@pytest.fixture
def plan(registry, suite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(given=None, **flags):
        usual = {"backend": "command", "command": "true", "sandbox": "local", "tasks": suite}
        return Plan.of(registry, Settings(usual | flags), tasks=given)

    return make


def names(plan):
    return [task.benchmark_id for task in plan.tasks]


@pytest.mark.parametrize("choice", [{}, {"sample": 5, "seed": 3}, {"limit": 4}])
def test_shards_are_even_disjoint_and_cover_the_chosen_tasks(plan, choice):
    flags = choice | {"miner": ["identity"], "baseline": True, "repetitions": 2}
    shards = [plan(shard=f"{number}/3", **flags) for number in (1, 2, 3)]
    keys = [attempt.key for shard in shards for attempt in shard.attempts]
    assert sorted(keys) == sorted(attempt.key for attempt in plan(**flags).attempts)
    sizes = [len(shard.tasks) for shard in shards]
    assert max(sizes) - min(sizes) <= 1
    assert all(len(shard.attempts) == 4 * len(shard.tasks) for shard in shards)
    assert len({shard.folder for shard in shards} | {plan(**flags).folder}) == 4


def test_a_shard_is_the_same_whatever_the_order_or_path_of_its_source(plan, suite, tmp_path):
    shuffled = random.Random(1).sample(plan().tasks, 7)
    elsewhere = shutil.copytree(suite, tmp_path / "elsewhere")
    assert names(plan(shard="2/3")) == names(plan(shard="2/3", tasks=elsewhere)) == ["t01", "t04"]
    assert sorted(names(plan(shuffled, shard="2/3"))) == ["t01", "t04"]


@pytest.mark.parametrize("value", ["0/2", "3/2", "1/0", "2", "", "a/b", "-1/2", "1/2/3", "1.5/2"])
def test_a_bad_shard_is_refused(plan, value):
    with pytest.raises(UsageError, match="use I/N with I from 1 to N"):
        plan(shard=value)


def test_an_empty_shard_is_refused_and_never_missed(plan):
    with pytest.raises(UsageError, match="8/9 has no task, since only 7"):
        plan(shard="8/9")
    assert plan(shard="1/9").split.missing(names(plan(limit=6))) == ["7/9"]


def test_a_shard_may_not_decide_alone(plan):
    with pytest.raises(UsageError, match="--shard cannot go with --until-decided"):
        plan(shard="1/2", until_decided=True, baseline=True, miner=["identity"])


FILES = {
    "agent.py": "import helper",
    "helper.py": "STEPS = 1",
    "start.sh": 'python3 "$(dirname "$0")/agent.py"',
    "settings.json": "{}",
    "miner.py": "def compress_messages(messages):\n    return messages\n",
    "notes.txt": "read by the miner",
}
MODEL = {
    "model": "m",
    "base_url": "http://127.0.0.1:1/v1",
    "api_key": "sk-made-up",
    "prices": PRICES,
}


@pytest.fixture
def arm_at(plan, registry, tmp_path):
    """The arm that flags with `{}` for a machine's folder give."""

    def describe(machine, flags, **edits):
        folder = tmp_path / machine
        (folder / "code").mkdir(parents=True, exist_ok=True)
        for name, text in FILES.items():
            (folder / "code" / name).write_text(text + edits.get(name.partition(".")[0], ""))
        code = str(folder / "code")
        placed = {
            name: value.format(shlex.quote(code) if name in ("command", "miner_proxy") else code)
            for name, value in flags.items()
        }
        (arm,) = plan(limit=1, **MODEL, **placed).describe(registry).arms.values()
        return arm

    return describe


PROXY = f"p={sys.executable} {{}}/agent.py --port {{{{port}}}} --upstream {{{{upstream}}}}"


@pytest.mark.parametrize(
    ("flags", "edited"),
    [
        ({"command": "python3 {}/agent.py"}, "agent"),
        ({"command": "python3 -u {}/agent.py"}, "helper"),
        ({"command": "sh {}/start.sh"}, "helper"),
        ({"command": "agent --config={}/settings.json"}, "settings"),
        ({"command": "python3 {}/agent.py", "command_mount": "{}"}, "notes"),
        ({"command": "python3 /agent.py", "command_mount": "{}/agent.py:/agent.py"}, "agent"),
        ({"agent_mount": "{}/notes.txt"}, "notes"),
        ({"miner": "{}/miner.py", "miner_read": "{}/notes.txt"}, "notes"),
        ({"miner_proxy": PROXY}, "helper"),
    ],
)
def test_files_elsewhere_make_the_same_arm_unless_they_differ(arm_at, flags, edited):
    here = arm_at("one", flags)
    assert arm_differences(here, arm_at("another machine", flags)) == []
    assert arm_differences(here, arm_at("third", flags, **{edited: "# edited"}))


def test_other_arguments_or_an_edit_in_place_make_another_agent(arm_at):
    flags = {"command": "python3 {0}/agent.py --log {0}/notes.txt"}
    first = arm_at("one", flags)
    assert arm_differences(first, arm_at("two", {"command": flags["command"] + " --fast"}))
    assert arm_differences(first, arm_at("one", flags, notes="the agent wrote this")) == []
    (change,) = arm_differences(first, arm_at("one", flags, helper="0"))
    assert change.endswith("agent.py has changed")


def test_a_file_that_two_machines_name_alike_may_have_been_written_to(arm_at, tmp_path):
    count = tmp_path / "count"
    flags = {"command": f"python3 {{}}/agent.py {count}"}
    first = arm_at("one", flags)
    count.write_text("1")
    assert arm_differences(first, arm_at("two", flags)) == []


@pytest.mark.parametrize("output", ["--output={0}/start.sh", "-o {0}/start.sh", ">>{0}/start.sh"])
def test_what_a_command_writes_is_no_part_of_its_agent(arm_at, output):
    flags = {"command": f"sh -c 'python3 {{0}}/agent.py {output}'"}
    first = arm_at("one", flags)
    for machine in ("one", "two"):
        assert arm_differences(first, arm_at(machine, flags, start="written")) == []
        assert arm_differences(first, arm_at(machine, flags, agent="# edited"))


def test_a_path_in_a_container_is_not_the_hosts_file(arm_at):
    flags = {"command": "python3 {}/agent.py", "sandbox": "docker"}
    assert arm_differences(arm_at("one", flags), arm_at("two", flags))


def test_pythons_with_other_packages_are_other_agents(arm_at, tmp_path):
    arms = []
    for machine, version in [("one", 1), ("two", 1), ("three", 2)]:
        venv = tmp_path / machine / "code"
        (venv / f"lib/python3/site-packages/agent-{version}.dist-info").mkdir(parents=True)
        (venv / "bin").mkdir()
        (venv / "bin/python").symlink_to(os.path.realpath("/bin/sh"))
        arms.append(arm_at(machine, {"command": "{}/bin/python -m agent"}))
    differ = [bool(arm_differences(*pair)) for pair in itertools.combinations(arms, 2)]
    assert differ == [False, True, True]


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1", True),
        ("http://localhost:1/v1", "http://localhost:2/v1", True),
        ("http://127.0.0.1:1/v1", "http://127.0.0.1:2/other", False),
        ("http://gpu.example:1/v1", "http://gpu.example:2/v1", False),
    ],
)
def test_only_a_port_on_loopback_may_differ_between_parts(one, other, is_same):
    arm = ArmRecord(backend="command", endpoint_url=one)
    assert arm_differences(arm, evolve(arm, endpoint_url=other))
    assert (not arm_differences(arm, evolve(arm, endpoint_url=other), any_port=True)) == is_same
