"""Equal arms come out equal whatever the provider does, through real runs."""

import json
import shutil

import pytest

from soma_bench.testing import Fault, Provider, Say, ScriptedModel, Shell, Stall, by_prompt, steps
from soma_bench_compare import scorecard
from support import ROOT, report_no_cost, rough_provider, rows
from support.core import (
    FIX,
    POST,
    SHORTENING_MINER,
    as_openrouter,
    make_tasks,
    python_agent,
    run_args,
    serving,
)

pytestmark = pytest.mark.full

WORK = ["seq 400", "cat answer.txt", "seq 900", "ls", "seq 200", FIX.command]
SCRIPT = steps(*map(Shell, WORK))
IDENTITY = ("--baseline", "--miner", "identity")


def unpriced(*flags, **agent):
    """Without `--prices`, so that only the provider's own costs are known."""
    return run_args(*flags, prices=None, **agent)


def compared(tmp_path, arm="identity"):
    card = scorecard(tmp_path / "out")
    return card, card.comparisons[arm]


def assert_equal_arms(tmp_path, within=1e-6):
    card, comparison = compared(tmp_path)
    assert card.comparison_blockers == ()
    for ratio in (comparison.cost_ratio, comparison.weighted_token_ratio):
        assert ratio.value == pytest.approx(1, abs=within)
        assert ratio.low <= 1 <= ratio.high
    assert comparison.spend_verdict == "inconclusive"
    return card, comparison


def as_the_first_release_stored_it(folder):
    found = rows(folder)
    for row in found:
        del row["metadata"]["call_figures"]
    (folder / "output.jsonl").write_text("".join(json.dumps(row) + "\n" for row in found))
    record = json.loads((folder / "run.json").read_text())
    for arm in record["arms"].values():
        del arm["endpoint_url"], arm["host"], arm["cache_marks"], arm["context_window"]
        del arm["settings"]["effort"]
    (folder / "run.json").write_text(json.dumps(record))


def test_identity_added_to_a_baseline_on_a_rough_provider_comes_out_at_one(cli, tmp_path):
    make_tasks(tmp_path, 20)
    refusals = {"503": 0.015, "throttle": 0.01, "passing_400": 0.015, "stale": 0.01}
    lost = {30: "cut", 71: "no_usage", 90: "cut", 170: "no_usage", 222: "cut", 260: "no_usage"}
    with rough_provider(WORK, faults=refusals, at=lost) as provider:
        assert cli(*unpriced("--concurrency", 2), env=provider.env).returncode == 0
        ran = cli(*unpriced(*IDENTITY, "--concurrency", 2), env=provider.env)
    found = [row["metadata"] for row in rows(tmp_path / "out")]
    assert [(each["patch_evaluation"]["resolved"], each["tries"]) for each in found] == [
        (True, 1)
    ] * 40
    assert sum(line["fault"] in (None, "no_usage") for line in provider.bill) == 40 * 7
    card, _ = assert_equal_arms(tmp_path, within=0.01)
    for arm in card.arms.values():
        assert (arm.cost, 0.01 < arm.compared.estimated_share < 0.05) == (None, True)
    for shown in ("Borrowed cache reads", "Estimated, for lack of usage", "Cost as compared"):
        assert shown in ran.stdout


def test_billed_and_compared_figures_are_both_shown_also_for_a_stored_run(cli, tmp_path):
    make_tasks(tmp_path, 4)
    with rough_provider(WORK, hosts={"First": 1, "Second": 1}) as provider:
        provider.route = lambda body: "Second"
        cli(*unpriced("--provider", "any"), env=provider.env)
        as_the_first_release_stored_it(tmp_path / "out")
        provider.route = None
        assert cli(*unpriced("--effort", "high"), env=provider.env).returncode == 2
        ran = cli(*unpriced(*IDENTITY), env=provider.env)
    card, comparison = assert_equal_arms(tmp_path)
    assert comparison.billed_cost_ratio.value < 0.6
    assert "Cost ratio as billed" in ran.stdout
    assert sum(arm.cost for arm in card.arms.values()) == pytest.approx(
        sum(line["cost"] for line in provider.bill)
    )


def test_a_run_of_the_first_release_loses_its_borrowed_cache_in_the_report(tmp_path):
    shutil.copytree(ROOT / "tests/stored_runs/format-1/out", tmp_path / "out")
    card, comparison = compared(tmp_path, "upper")
    assert card.arms["upper"].compared.borrowed_tokens > 0
    assert comparison.billed_weighted_token_ratio.value < 0.8
    assert comparison.weighted_token_ratio.value == 1  # capitals have as many bytes


def test_a_true_saving_is_the_same_on_a_warm_cache_as_on_a_cold_one(cli, tmp_path):
    make_tasks(tmp_path, 3)
    (tmp_path / "shorten.py").write_text(SHORTENING_MINER)
    alone = []
    for arm in ([], ["--miner", "shorten.py"]):
        with rough_provider(WORK) as cold:
            cli(*unpriced(*arm, "--limit", 1, "--output-dir", f"alone{len(alone)}"), env=cold.env)
        alone.append(sum(line["cost"] for line in cold.bill))
    with rough_provider(WORK) as provider:
        flags = ["--baseline", "--miner", "shorten.py", "--repetitions", 2]
        cli(*unpriced(*flags), env=provider.env)
    ratio = compared(tmp_path, "shorten")[1].cost_ratio
    assert ratio.value == pytest.approx(alone[1] / alone[0], rel=1e-4)


def test_borrowed_reads_count_as_writes_where_fresh_text_is_billed_so(cli, tmp_path):
    make_tasks(tmp_path, 3)
    with rough_provider(WORK) as provider:
        for arms in ((), IDENTITY):
            cli(*unpriced("--model", "anthropic/claude-next", *arms), env=provider.env)
    assert provider.bill[0]["cache_write"] > 0
    assert_equal_arms(tmp_path)


def test_an_arm_added_to_a_baseline_without_cache_marks_gets_none(cli, tmp_path):
    make_tasks(tmp_path)
    claude = ["--model", "anthropic/claude-next"]
    with rough_provider(WORK) as provider:
        cli(*unpriced(*claude, "--no-cache-marks"), env=provider.env)
        as_the_first_release_stored_it(tmp_path / "out")
        cli(*unpriced(*claude, *IDENTITY), env=provider.env)
        assert "cache_control" not in json.dumps(provider.seen)
        cli(*unpriced(*claude, "--miner", "mask", "--output-dir", "apart"), env=provider.env)
    blockers = scorecard(tmp_path / "out", tmp_path / "apart").comparison_blockers
    assert ["was given cache marks" in each.message for each in blockers] == [True]


def test_an_arm_whose_cache_marks_were_refused_is_blocked(cli, tmp_path):
    make_tasks(tmp_path)

    def script(talk):
        is_marked = "cache_control" in json.dumps(talk.body)
        return Fault(400, "Unknown field: cache_control") if is_marked else SCRIPT(talk)

    with ScriptedModel(SCRIPT) as model:
        cli(*run_args("--model", "claude-next"), env=model.env)
        model.script = script
        ran = cli(*run_args("--model", "claude-next", *IDENTITY), env=model.env)
    assert "was given cache marks" in ran.stdout


def test_a_price_that_changed_between_the_arms_is_no_saving(cli, tmp_path):
    make_tasks(tmp_path, 3)
    with rough_provider(WORK) as provider:
        cli(*unpriced(), env=provider.env)
        provider.hosts["Main"] = 0.5
        cli(*unpriced(*IDENTITY), env=provider.env)
    assert_equal_arms(tmp_path)


def test_list_prices_that_change_by_the_hour_are_taken_at_one_hour(cli, tmp_path, monkeypatch):
    report_no_cost(monkeypatch)
    make_tasks(tmp_path, 3)
    (tmp_path / "sitecustomize.py").write_text(
        "import datetime, functools, os, genai_prices\n"
        "real, at = genai_prices.calc_price, datetime.datetime.fromisoformat(os.environ['NOW'])\n"
        "def calc(*args, genai_request_timestamp=None, **place):\n"
        "    when = genai_request_timestamp or at  # as if loopback were DeepSeek's address\n"
        "    return real(*args, genai_request_timestamp=when, provider_id='deepseek')\n"
        "genai_prices.calc_price = calc\n"
    )
    with rough_provider(WORK) as provider:
        for hour, arms in (("03", ()), ("12", IDENTITY)):
            clock = {"PYTHONPATH": tmp_path, "NOW": f"2026-12-01T{hour}:00+00:00"}
            cli(*unpriced("--model", "deepseek-v4-pro", *arms), env=provider.env | clock)
    assert assert_equal_arms(tmp_path, 1e-4)[1].billed_cost_ratio.value < 0.5


def test_an_agent_whose_requests_end_in_a_note_of_its_own_is_equal_to_itself(cli, tmp_path):
    make_tasks(tmp_path, 3)
    agent = python_agent(f"""{POST}
import sys
def said(role, text):
    return {{"role": role, "content": text}}
history = [said("system", "rules " * 900), said("user", sys.argv[-1])]
for turn in range(6):
    note = said("user", "No command is running. " * 4)
    call("/v1/chat/completions", HELLO | {{"messages": [*history, note]}}).read()
    history += [said("assistant", "Go on."), said("user", "a " * 300 * turn)]
""")
    with rough_provider([]) as provider:
        for arms in ((), IDENTITY):
            cli(*unpriced(*arms, agent=agent), env=provider.env)
    assert_equal_arms(tmp_path)


def test_unreported_cache_reads_are_null_in_the_row_and_estimated_in_the_comparison(cli, tmp_path):
    make_tasks(tmp_path, 3)
    (tmp_path / "restless.py").write_text(
        "def compress_messages(messages):\n"
        "    for m in messages:\n"
        "        if m['role'] == 'tool':\n"
        "            m['content'] = str(len(messages)) + m['content'][:-len(m['content']) // 10]\n"
        "    return messages\n"
    )
    with ScriptedModel(SCRIPT, provider=Provider(reports_cache=False)) as model:
        ran = cli(*unpriced("--baseline", "--miner", "restless.py"), env=model.env)
    usage = rows(tmp_path / "out")[0]["metadata"]["token_usage"]
    assert usage["cache_read_tokens"] is None
    assert usage["input_tokens"] + usage["output_tokens"] == usage["total"]["total_tokens"]
    card, comparison = compared(tmp_path, "restless")
    assert (card.comparison_ready, comparison.spend_verdict) == (True, "dearer")
    assert comparison.token_ratio.value < 1
    assert "estimated from the text that each prompt repeats" in ran.stdout


def test_much_unknown_usage_blocks_until_those_attempts_are_redone(cli, tmp_path):
    make_tasks(tmp_path, 3)
    with rough_provider(WORK, at={2: "no_usage", 4: "no_usage"}) as provider:
        cli(*unpriced(*IDENTITY), env=provider.env)
        card, comparison = compared(tmp_path)
        (blocker,) = card.comparison_blockers
        assert (blocker.code, len(blocker.rows)) == ("unknown_usage", 1)
        assert "--redo unknown-usage" in blocker.message
        assert comparison.cost_ratio.value == pytest.approx(1, abs=0.03)
        cli(*unpriced(*IDENTITY, "--redo", "unknown-usage"), env=provider.env)
    assert len(provider.bill) == 7 * 7
    baseline = assert_equal_arms(tmp_path)[0].arms["baseline"]
    assert (baseline.total_spend, baseline.known_spend > baseline.cost) == (None, True)


def test_a_reply_cut_off_by_the_time_limit_leaves_a_ratio(cli, tmp_path):
    make_tasks(tmp_path, 3)
    slow = steps(*map(Shell, ["sleep 7", *WORK]), Stall())
    with ScriptedModel(by_prompt({"t00": slow, "": steps(*map(Shell, WORK), Say())})) as model:
        cli(*run_args(*IDENTITY, "--timeout", 13, "--concurrency", 2), env=model.env)
    assert [row["status"] for row in rows(tmp_path / "out")].count("timeout") == 2
    ratio = compared(tmp_path)[1].cost_ratio
    assert ratio.low < ratio.value == 1 < ratio.high


@pytest.mark.parametrize(("key", "unknown"), [("OPENROUTER_API_KEY", 0), ("LLM_API_KEY", 1)])
def test_an_error_in_mid_stream_is_free_on_openrouter_and_bounded_elsewhere(
    cli, tmp_path, key, unknown
):
    make_tasks(tmp_path)
    text = {"choices": [{"delta": {"content": "par"}}]}
    error = {"error": {"code": 502, "message": "Gone"}, "choices": [{"finish_reason": "error"}]}
    usage = {"prompt_tokens": 90, "completion_tokens": 5, "cost": 0.25}
    replies = iter([(text, error)])
    whole = (text, {"choices": [{"finish_reason": "stop"}], "usage": usage})
    agent = python_agent(f"{POST}\ncall('/v1/chat/completions', HELLO | {{'stream': True}}).read()")
    with serving(lambda path, body: (200, next(replies, whole))) as provider:
        cli(
            *unpriced(*IDENTITY, agent=agent),
            env=as_openrouter(provider.env) if key == "OPENROUTER_API_KEY" else provider.env,
        )
    assert rows(tmp_path / "out")[0]["metadata"]["token_usage"]["unknown_calls_count"] == unknown
    assert compared(tmp_path)[1].cost_ratio.value == 1
