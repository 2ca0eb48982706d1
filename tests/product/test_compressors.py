"""Each cell of the table in docs/compressors.md, with the real agents and the examples.

An agent's cells share one run of one manifest, on a provider with faults and a bill of its own.
"""

import json
import re
import subprocess
from collections.abc import Callable
from typing import NamedTuple

import pytest

from soma_bench import HookRuns, load_run
from soma_bench.testing import ScriptedModel, steps
from support import SOMA_BENCH, clean_env, rough_module, rows
from support import compressors as arms
from support.backends import lamp_task
from support.compressors import AGENTS, PAGE, cells
from support.core import assert_tokens_equal_bill
from support.miner_model import SMALL, cost_of
from support.openclaw import write_hook


class Kind(NamedTuple):
    arm: str
    fields: Callable[[str], dict]
    mark: str
    """A pattern for what only this compressor puts in a request."""


# What lives inside the agent shares an arm, since each such arm starts another OpenClaw gateway.
KINDS = {
    "Miner": Kind("distil", arms.miner, r"handle="),
    "Proxy": Kind("cut", arms.proxy, r"\[\d+ characters cut\]"),
    "Miner with a model": Kind("summariser", arms.miner_with_a_model, r"steps\]\\n## Decisions"),
    "Hook": Kind("inside", arms.hook, r"\[brief: \d+ lines left out\]"),
    "MCP server": Kind("inside", arms.mcp_server, "lamp oil"),
    "Provider's own": Kind("editing", arms.providers_own, "clear_tool_uses|compact_threshold"),
    "Context engine": Kind("inside", arms.context_engine, r"\[\d+ characters left out\]"),
}
# By the number of the note that gives the reason.
REFUSALS = {
    "3": "cannot hand that to its agent",
    "4": "is called at /chat/completions",
    "6": "openclaw_plugin_path",
}

CELLS = cells()
YES = [cell for cell, text in CELLS.items() if text.startswith("yes")]
NO = [cell for cell in CELLS if cell not in YES]

FAULTS = {2: "503", 6: "stale", 10: "passing_400", 14: "503", 18: "stale"}
# The hook shortens the first output and leaves the second. OpenClaw's own check of scripts would
# refuse the second command.
COMMANDS = ["ls shelf", 'cd . && python3 fix.py && echo "[$SHADE$CLAUDE_SHADE]" && seq 1200']
FIX = 'open("lamp.py", "w").write("def dim(level):\\n    return level - 1\\n")'
# A hook that answers every call must not bring that check back.
SAME = 'api.on("before_tool_call", ({ params }) => ({ params }))'
OTHER_ADDITIONS = {
    "OpenClaw": {
        "env": {"SHADE": "amber"},
        "mounts": ["same:/opt/same"],
        "settings": {
            "tools": {"deny": ["process"]},
            "plugins": {"allow": ["same"], "load": {"paths": ["/opt/same"]}},
        },
    },
    "Claude Code": {"env": {"CLAUDE_SHADE": "amber"}},
    "Copilot CLI": {"env": {"SHADE": "amber"}},
    "Codex": {"env": {"SHADE": "amber"}},
}


def joined(one, other):
    """Two sets of an arm's keys as one."""
    if isinstance(one, dict):
        return one | other | {key: joined(one[key], other[key]) for key in one.keys() & other}
    return one + other if isinstance(one, list) else other


def write_manifest(folder, agent, fields_by_arm):
    repo = lamp_task(folder / "suite") / "repo"
    (repo / "fix.py").write_text(FIX)
    (repo / "shelf").mkdir()
    for number in range(200):
        (repo / f"shelf/spare-bulb-{number}").touch()
    named = [{"name": name} | fields for name, fields in fields_by_arm.items()]
    content = {
        "tasks": "suite",
        "repetitions": 1,
        "defaults": AGENTS[agent] | {"context_window": 200_000},
        "arms": [{"name": "baseline"}, *named],
    }
    (folder / "m.json").write_text(json.dumps(content))
    return ["compare", "m.json", "--sandbox=local", "--output-dir=out", "--retry-delay=0"]


def recalling_provider():
    """The rough provider, whose model ends by asking the MCP server, if it is offered its tool.

    `.attempts` has each attempt's calls, as their numbers from 0. `.betas` has each call's header.
    """
    rough = rough_module()

    class Provider(rough.Provider):
        def answer(self, body):
            step, tool = rough.next_step(body), recall_tool(body)
            if tool and step == len(self.commands):
                return None, (f"call{step:04d}", tool, {}), False
            text, call, capped = super().answer(body)
            if text == "Done.":
                begun = self.attempts[-1].stop if self.attempts else 0
                self.attempts.append(range(begun, len(self.seen)))
            return text, call, capped

    class Handler(rough.Handler):
        def do_POST(self):
            self.server.betas.append(self.headers.get("anthropic-beta", ""))
            super().do_POST()

        def send(self, status, content, cut=False):
            if isinstance(content, str) and self.path.endswith("/responses"):
                # Codex offers a server's tools in a namespace, which a call must name.
                content = content.replace('"recall"', '"recall", "namespace": "mcp__notes"')
            super().send(status, content, cut)

    provider = Provider(COMMANDS, at=FAULTS)
    provider.attempts, provider.betas, provider.RequestHandlerClass = [], [], Handler
    return provider


def recall_tool(body):
    found = re.search(r'"name": "([\w-]*recall)"', json.dumps(body.get("tools")))
    return found[1] if found else None


class Study:
    """One agent's run, with a baseline and an arm for each "yes"."""

    def __init__(self, agent, folder):
        fields = {"inside": OTHER_ADDITIONS[agent]} if agent in OTHER_ADDITIONS else {}
        for kind in (KINDS[name] for each, name in YES if each == agent):
            fields[kind.arm] = joined(fields.get(kind.arm, {}), kind.fields(agent))
        write_hook(folder / "same", SAME)
        command = [SOMA_BENCH, *write_manifest(folder, agent, fields), "--concurrency=1"]
        with recalling_provider() as self.provider:
            env = clean_env(self.provider.env)
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.card = json.loads(done.stdout)["scorecard"]
        self.rows = {row["arm"]: row for row in rows(folder / "out")}
        self.results = {each.arm: each for each in load_run(folder / "out").results}
        # The arms ran one after the other, in the order of their rows.
        self.calls = dict(zip(self.rows, self.provider.attempts, strict=True))

    def requests(self, arm):
        return [self.provider.seen[number] for number in self.calls[arm]]

    def last_request(self, arm):
        return json.dumps(self.requests(arm)[-1])

    def bill(self, arm):
        return [self.provider.bill[number] for number in self.calls[arm]]


@pytest.fixture(scope="module")
def study_of(tmp_path_factory):
    """Runs an agent when a test first asks for it, and only once even if that run fails."""
    studies = {}

    def study_of(agent):
        if agent not in studies:
            studies[agent] = None
            studies[agent] = Study(agent, tmp_path_factory.mktemp(AGENTS[agent]["backend"]))
        assert studies[agent], "its run failed in an earlier test"
        return studies[agent]

    return study_of


def test_the_table_is_whole_and_each_no_has_its_reason():
    assert set(CELLS) == {(agent, kind) for agent in AGENTS for kind in KINDS}
    notes = "|".join(re.findall(r"^(\d+)\. ", PAGE.read_text(), re.MULTILINE))
    for text in CELLS.values():
        assert re.fullmatch(rf"yes|(yes|no) \(({notes})\)", text)


@pytest.mark.full
@pytest.mark.parametrize(("agent", "name"), YES)
def test_a_yes_reaches_the_provider_and_costs_what_it_bills(study_of, agent, name):
    study, kind = study_of(agent), KINDS[name]
    marked = [arm for arm in study.rows if re.search(kind.mark, study.last_request(arm))]
    assert marked == [kind.arm]
    result, bill = study.results[kind.arm], study.bill(kind.arm)
    assert (result.failure, result.solved, result.compression.failed) == (None, True, 0)
    assert study.card["arms"][kind.arm]["cost"] == pytest.approx(cost_of(bill))

    calls = list(zip(study.requests(kind.arm), bill, strict=True))
    agents = [line for body, line in calls if body["model"] != SMALL]
    assert_tokens_equal_bill([study.rows[kind.arm]], agents)
    own_cost = study.card["arms"][kind.arm]["service_cost"] or 0
    assert own_cost == pytest.approx(cost_of(bill) - cost_of(agents))
    assert (own_cost > 0) == (name == "Miner with a model")


@pytest.mark.full
@pytest.mark.parametrize(("agent", "name"), NO)
def test_a_no_is_refused_before_any_spending(cli, tmp_path, agent, name):
    command = write_manifest(tmp_path, agent, {"wrong": KINDS[name].fields(agent)})
    with ScriptedModel(steps()) as model:
        done = cli(*command, env=model.env)
    assert (done.returncode, model.exchanges) == (2, [])
    assert REFUSALS[re.search(r"\d+", CELLS[agent, name])[0]] in done.stderr


@pytest.mark.full
@pytest.mark.parametrize("agent", AGENTS)
def test_the_whole_study_is_ready_and_adds_up_despite_faults(study_of, agent):
    study = study_of(agent)
    assert study.card["comparison_blockers"] == []
    assert {line["fault"] for line in study.provider.bill} == {None, *FAULTS.values()}
    costs = [arm["cost"] for arm in study.card["arms"].values()]
    assert sum(costs) == pytest.approx(cost_of(study.provider.bill))
    for arm in ("distil", "cut", "summariser"):
        figures = study.rows[arm]["metadata"]["compression"]
        assert figures["calls"] == 3 and figures["bytes_after"] < figures["bytes_before"]


@pytest.mark.full
@pytest.mark.parametrize("agent", OTHER_ADDITIONS)
def test_an_arms_variables_are_its_own_and_its_hooks_are_counted(study_of, agent):
    study = study_of(agent)
    assert [arm for arm in study.rows if "[amber]" in study.last_request(arm)] == ["inside"]
    # Copilot counts one for each call of any tool, and OpenClaw reports none.
    runs = {"Copilot CLI": HookRuns(worked=3), "OpenClaw": None}.get(agent, HookRuns(worked=2))
    assert study.results["inside"].hook_runs == runs
    assert study.results["inside"].warnings == study.results["baseline"].warnings


@pytest.mark.full
def test_context_editing_adds_its_beta_to_claude_codes_own(study_of):
    study = study_of("Claude Code")
    betas = study.provider.betas[study.calls["editing"][-1]].split(",")
    assert "context-management-2025-06-27" in betas and len(betas) > 1


@pytest.mark.full
def test_openclaws_arms_share_a_gateway_unless_they_change_its_settings(study_of):
    study = study_of("OpenClaw")
    gateways = {arm: row["metadata"]["gateway_name"] for arm, row in study.rows.items()}
    assert [arm for arm in gateways if gateways[arm] != gateways["baseline"]] == ["inside"]
    offered = [tool["function"]["name"] for tool in study.requests("inside")[-1]["tools"]]
    assert "exec" in offered and "process" not in offered
