"""`--preset network`, and what holds for every preset."""

import json

import pytest

import soma_bench
from soma_bench import Plan, Preset, Registry, Settings, hookimpl, options
from support import rough_provider, rows
from support.core import FIX, POST, make_tasks, python_agent, run_args
from support.tasks import installed, jsonl, swebench_row

NETWORK = ("--preset", "network")
HAIKU = "anthropic/claude-haiku-5.5"
ENDPOINT = {"LLM_BASE_URL": "http://127.0.0.1:1/v1", "LLM_API_KEY": "sk-test"}
ASKS_FOR_MORE_EFFORT = """
more = {"max_tokens": 9, "output_config": {"effort": "high"}}
assert call("/v1/messages", HELLO | more).status == 200
reasoning = {"enabled": False, "max_tokens": 9, "exclude": True}
more = {"reasoning": reasoning, "reasoning_effort": "high"}
assert call("/v1/chat/completions", HELLO | more).status == 200
"""


def plan_of(tmp_path, **flags):
    tasks = jsonl(tmp_path / "rows.jsonl", swebench_row())
    flags = {"preset": "network", "tasks": tasks, "output_dir": tmp_path / "out"} | flags
    return Plan.of(installed(), Settings(flags, ENDPOINT))


def test_it_sets_the_networks_values(tmp_path):
    plan = plan_of(tmp_path)
    assert plan.arms[0].backend == "claude-code"
    assert plan.preset.settings == {
        "backend": "claude-code",
        "model": HAIKU,
        "provider": "azure/global",
        "effort": "medium",
        "hints": True,
        "repetitions": 3,
        "timeout": 3000,
        "context_window": 200_000,
    }
    assert [attempt.repetition for attempt in plan.attempts] == [1, 2, 3]
    assert "Look at the divisor." in plan.tasks[0].prompt


def test_routing_in_the_extra_body_beats_it(tmp_path):
    plan = plan_of(tmp_path, backend="noop", extra_body='{"provider": {"only": ["other"]}}')
    assert plan.settings[options.PROVIDER] is None


def test_a_flag_beats_it_and_it_beats_a_variable_and_a_dry_run_says_so(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / ".env").write_text("LLM_MODEL=left-over\n")
    flags = [*NETWORK, "--repetitions", 5, "--no-hints", "--effort", "", "--dry-run"]
    printed = cli(*run_args(*flags), env=ENDPOINT).stdout
    assert f"{HAIKU} at 127.0.0.1, no miner, 5 per task" in printed
    sets = f"--model {HAIKU} --provider azure/global --timeout 3000 --context-window 200000"
    assert f"The preset network sets: {sets}\n" in printed
    assert "The preset overrides LLM_MODEL." in printed


@pytest.mark.full
def test_requests_are_the_gateways_and_a_run_resumes_with_or_without_it(cli, tmp_path):
    make_tasks(tmp_path)
    agent = python_agent(POST + ASKS_FOR_MORE_EFFORT)
    behaviour = {"hosts": {"azure/global": 1.0}, "faults": {"503": 0.3}, "seed": 1}
    with rough_provider([FIX.command], **behaviour) as provider:
        first = cli(*run_args(*NETWORK, agent=agent), env=provider.env)
        calls = len(provider.seen)
        again = cli(*run_args(*NETWORK, agent=agent), env=provider.env)
        assert (again.returncode, len(provider.seen)) == (0, calls)
        without = cli(*run_args("--repetitions", 4, agent=agent), env=provider.env)
    for ran in (first, without):
        assert ran.returncode == 0 and "The preset network sets: --model" in ran.stderr
    assert [row["status"] for row in rows(tmp_path / "out")] == ["completed"] * 4
    assert soma_bench.load_run(tmp_path / "out").setup.preset.settings["repetitions"] == 3

    assert len(provider.seen) > 8, "some calls were sent again"
    routing = {"order": ["azure/global"], "allow_fallbacks": False}
    assert all((body["model"], body["provider"]) == (HAIKU, routing) for body in provider.seen)
    fields = ("output_config", "reasoning", "reasoning_effort")
    efforts = {json.dumps({n: body[n] for n in fields if n in body}) for body in provider.seen}
    assert efforts == {
        '{"output_config": {"effort": "medium"}}',
        '{"reasoning": {"exclude": true, "effort": "medium"}}',
    }


def test_a_folder_keeps_the_values_that_its_preset_had_then(tmp_path):
    then = {"name": "network", "settings": {"backend": "noop", "repetitions": 5}}
    jsonl(tmp_path / "out/run.json", {"format_version": 1, "arms": {}, "tasks": {}, "preset": then})
    assert len(plan_of(tmp_path, preset=None).attempts) == 5


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(soma_bench.UsageError, match=r"preset 'netwrok'. Installed: network\."):
        soma_bench.run(preset="netwrok")


@pytest.mark.parametrize(
    "values, cause",
    [({options.HEADER: "x-key: 1"}, "secret"), ({options.REPETITIONS: 0}, "use 1 or more")],
)
def test_a_preset_with_a_secret_or_a_bad_value_is_refused(values, cause):
    class Mine:
        @hookimpl
        def soma_bench_presets(self):
            return [Preset("mine", "My set-up.", values)]

    with pytest.raises((ValueError, soma_bench.UsageError), match=cause):
        Registry().register(Mine(), "mine")
