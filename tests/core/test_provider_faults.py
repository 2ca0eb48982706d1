"""A provider's fault is never the agent's failure, and never a verdict."""

import itertools
import json
import re
import socket

import pytest

from soma_bench.recording import read_calls
from soma_bench.testing import (
    Cut,
    Fault,
    Provider,
    Say,
    ScriptedModel,
    Shell,
    Stall,
    Unbilled,
    by_prompt,
    steps,
)
from support import rough_provider, rows
from support.core import (
    FIX,
    POST,
    SHORTENING_MINER,
    SOLVE,
    assert_tokens_equal_bill,
    counts,
    make_tasks,
    metadata,
    python_agent,
    run_args,
    serving,
)

STREAMING = python_agent("""
import http.client, json, os, urllib.request
body = json.dumps({"model": "x", "messages": [], "stream": True}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
try:
    print(urllib.request.urlopen(urllib.request.Request(url, body, headers)).read())
except (http.client.IncompleteRead, http.client.RemoteDisconnected):
    print("dropped")
""")
BOTH_ARMS = ("--baseline", "--miner", "shorten.py")
SIGNATURE = {
    "error": {
        "message": "Provider returned error",
        "code": 400,
        "metadata": {"raw": "A thought_signature is missing.", "provider_name": "Studio"},
    }
}


@pytest.fixture(autouse=True)
def miner(tmp_path):
    (tmp_path / "shorten.py").write_text(SHORTENING_MINER)


def only_row(tmp_path):
    (row,) = rows(tmp_path / "out")
    return row


def printed(tmp_path):
    return (tmp_path / "out/instances/t00/command/stdout.log").read_text()


def assert_infrastructure(row, words):
    assert (row["status"], row["failure"]["kind"]) == ("runtime-error", "infrastructure")
    assert words in row["failure"]["message"]
    assert "resolved" not in row["metadata"]["patch_evaluation"]


def once(fault, script=SOLVE):
    """The fault answers the second call."""
    calls = itertools.count(1)
    return lambda talk: fault if next(calls) == 2 else script(talk)


@pytest.mark.full
def test_no_passing_fault_reaches_an_agent_on_any_api(cli, tmp_path):
    make_tasks(tmp_path)
    agent = f"""{POST}
for path in ("/v1/chat/completions", "/v1/responses", "/v1/messages"):
    for stream in (False, True):
        reply = call(path, HELLO | {{"stream": stream, "input": "hello"}})
        assert reply.status == 200 and b"error" not in reply.read()
"""
    faults = ["503", "stale", "throttle", "passing_400", "503", "stale"]
    plan = [step for fault in faults for step in (fault, "503", None)]
    with rough_provider([], at=dict(enumerate(plan, 1))) as provider:
        assert cli(*run_args(agent=python_agent(agent)), env=provider.env).returncode == 0
    row = only_row(tmp_path)
    assert (row["failure"], row["metadata"]["tries"]) == (None, 1)
    assert row["metadata"]["provider_retries"] == 12
    assert_tokens_equal_bill([row], provider.bill)
    calls = list(read_calls(tmp_path / "out/instances/t00/command"))
    assert [call.relayed for call in calls] == [False, False, True] * 6


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_an_error_at_the_start_of_a_stream_is_kept_from_the_agent(cli, tmp_path, path):
    make_tasks(tmp_path)
    agent = f"{POST}\nprint(call({path!r}, HELLO | {{'stream': True}}).read())"
    with rough_provider([], at={1: "error_in_stream"}) as provider:
        cli(*run_args(agent=python_agent(agent)), env=provider.env)
    assert "went away" not in printed(tmp_path)
    assert (only_row(tmp_path)["failure"], len(provider.bill)) == (None, 2)


@pytest.mark.parametrize(
    "fault",
    [
        Fault(400, "No models provided"),
        Fault(400, "Something that no table of ours knows."),
        Fault(429, "Allocated quota exceeded.", code="insufficient_quota"),
        Fault(404, "No endpoints found."),
        Fault(401, "User not found."),
        Cut(),
    ],
)
def test_a_fault_that_passes_costs_a_miners_arm_nothing(cli, tmp_path, fault):
    make_tasks(tmp_path)
    with ScriptedModel(once(fault)) as model:
        assert cli(*run_args("--miner", "shorten.py"), env=model.env).returncode == 0
    found = metadata(tmp_path)
    assert (found["patch_evaluation"]["resolved"], found["provider_retries"]) == (True, 1)
    assert (found["tries"], found["compression"]["calls"]) == (1, 3)


@pytest.mark.full
@pytest.mark.parametrize("status", [429, 402])
def test_retry_after_is_honoured_and_the_wait_is_not_the_agents_time(cli, tmp_path, status):
    make_tasks(tmp_path)
    with ScriptedModel(once(Fault(status, "Slow down.", {"Retry-After": "5"}))) as model:
        cli(*run_args("--timeout", 4), env=model.env)
    found = metadata(tmp_path)
    assert (found["agent_timed_out"], found["patch_evaluation"]["resolved"]) == (False, True)
    assert found["provider_wait_seconds"] >= 5


@pytest.mark.full
def test_the_delay_starts_at_the_flag_and_doubles_but_not_for_a_stale_connection(cli, tmp_path):
    make_tasks(tmp_path)
    faults = {1: "stale", 3: "503", 4: "503", 5: "503"}
    with ScriptedModel(SOLVE, provider=Provider(at=faults)) as model:
        ran = cli(*run_args("--retry-delay", 0.6), env=model.env)
    told = re.findall(r"Retry (\d) of a model call in (\d) s", ran.stderr)
    assert told in ([("2", "1"), ("3", "2")], [("2", "1"), ("3", "3")])  # with its jitter
    assert metadata(tmp_path)["provider_wait_seconds"] >= 0.6 + 1.2 + 2.4


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (Fault(401, "No such key."), "Check the API key"),
        (Fault(402, "Insufficient credits."), "Add credit"),
        (Fault(200, "Insufficient credits.", code=402), "Add credit"),
        (Fault(422, "Budget has been exceeded.", code="budget_exceeded"), "Add credit"),
        (Fault(403, "Workspace monthly budget of $500.00 exceeded"), "Add credit"),
        (Fault(400, "x is not a valid model ID"), "Check --model"),
        (Fault(404, "No such model."), "Check --model"),
    ],
)
def test_a_bad_key_or_empty_credit_stops_the_run_at_once(cli, tmp_path, fault, remedy):
    make_tasks(tmp_path, 5)
    with ScriptedModel(lambda talk: fault) as model:
        ran = cli(*run_args(), env=model.env)
    assert (ran.returncode, len(model.exchanges)) == (1, 1)
    assert remedy in ran.stderr.partition("The run stopped early")[2]
    assert_infrastructure(only_row(tmp_path), fault.message)


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "reason"), [("503", "No capacity just now"), ("throttle", "allocation is used up")]
)
def test_a_fault_that_lasts_stops_the_run_with_the_providers_reason(cli, tmp_path, fault, reason):
    make_tasks(tmp_path, 5)
    with rough_provider([], faults={fault: 1}) as provider:
        ran = cli(*run_args("--provider-retries", 2), env=provider.env)
    assert (ran.returncode, len(provider.bill)) == (1, 3)
    assert reason in ran.stderr.partition("The run stopped early")[2]
    assert_infrastructure(only_row(tmp_path), reason)


@pytest.mark.parametrize("status", [500, 529, 200])
def test_one_task_that_the_provider_cannot_take_does_not_stop_the_others(cli, tmp_path, status):
    make_tasks(tmp_path, 2)
    script = by_prompt({"t00": steps(FIX, Fault(status, "Overloaded.")), "t01": SOLVE})
    with ScriptedModel(script) as model:
        ran = cli(*run_args("--retries", 1, "--provider-retries", 2), env=model.env)
    failed, solved = rows(tmp_path / "out")
    assert (ran.returncode, solved["metadata"]["patch_evaluation"]["resolved"]) == (1, True)
    assert_infrastructure(failed, "Overloaded.")
    usage, earlier = (failed["metadata"][name] for name in ("token_usage", "earlier_token_usage"))
    assert (failed["metadata"]["tries"], usage["failed_calls_count"]) == (2, 3)
    both = [a + b for a, b in zip(counts(usage), counts(earlier), strict=True)]
    assert both == counts(model.billed("t00"))


@pytest.mark.full
@pytest.mark.parametrize("status", [429, 402])
def test_with_no_retries_the_agent_sees_the_fault_and_its_retry_after(cli, tmp_path, status):
    make_tasks(tmp_path)
    faults = [Fault(status, "Slow down.", headers={"Retry-After": "1"})]
    agent = python_agent("""
import openai
try:
    openai.OpenAI(max_retries=0).chat.completions.create(model="x", messages=[])
except openai.RateLimitError as error:
    raise SystemExit("wait " + error.response.headers["retry-after"])
""")
    with ScriptedModel(lambda talk: faults.pop() if faults else Say()) as model:
        ran = cli(*run_args("--provider-retries", 0, agent=agent), env=model.env)
    assert (ran.returncode, only_row(tmp_path)["failure"]) == (0, None)
    assert "trying again in 1 s" in ran.stderr
    assert (tmp_path / "out/instances/t00/command/earlier/1/stderr.log").read_text() == "wait 1\n"


@pytest.mark.parametrize(
    ("step", "words"),
    [(Cut(), "connection broke"), (Cut(cleanly=True), "before it was complete"), (Stall(), "1 s")],
)
def test_a_broken_stream_is_dropped_and_its_usage_is_unknown(cli, tmp_path, step, words):
    make_tasks(tmp_path)
    flags = ["--retries", 0, "--provider-retries", 0, "--call-timeout", 1]
    with ScriptedModel(lambda talk: step) as model:
        cli(*run_args(*flags, agent=STREAMING), env=model.env)
    row = only_row(tmp_path)
    assert_infrastructure(row, words)
    assert printed(tmp_path) == "dropped\n"
    assert counts(row["metadata"]["token_usage"]) == [None, None, None, None, 1]


def test_an_error_inside_a_stream_that_lasts_is_blamed_on_the_provider(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: Fault(200, "Upstream died.")) as model:
        cli(*run_args("--retries", 0, "--provider-retries", 0, agent=STREAMING), env=model.env)
    assert_infrastructure(only_row(tmp_path), "Upstream died.")
    assert "Upstream died." in printed(tmp_path)


@pytest.mark.parametrize(
    ("path", "failed"),
    [
        ("/chat/completions", {"choices": [{"finish_reason": "insufficient_system_resource"}]}),
        ("/chat/completions", {"choices": None, "base_resp": {"status_code": 1002}}),
        ("/chat/completions", {"choices": []}),
        ("/chat/completions", {"choices": None}),
        ("/chat/completions", ({"choices": [{"delta": {"role": "assistant"}}]}, "[DONE]")),
        ("/responses", ({"type": "response.error", "error": {"message": "Gone."}},)),
    ],
)
def test_a_fault_in_the_guise_of_a_reply_is_tried_again(cli, tmp_path, path, failed):
    make_tasks(tmp_path)
    replies = iter([failed, {"choices": [{"finish_reason": "stop"}], "output": [], "id": "good"}])
    agent = python_agent(f"{POST}\nprint(json.load(call({path!r}, HELLO))['id'])")
    with serving(lambda path, body: (200, next(replies))) as provider:
        cli(*run_args(agent=agent), env=provider.env)
    assert printed(tmp_path) == "good\n"


@pytest.mark.full
def test_a_reply_that_stalls_away_the_attempts_time_is_not_the_agents_timeout(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: Stall()) as model:
        cli(*run_args("--retries", 0, "--timeout", 6, agent=STREAMING), env=model.env)
    assert_infrastructure(only_row(tmp_path), "never ended")


@pytest.mark.full
def test_an_agent_that_gives_up_on_a_stalled_reply_has_not_failed(cli, tmp_path):
    make_tasks(tmp_path)
    impatient = python_agent("import signal; signal.alarm(3)\n" + STREAMING[-1])
    with ScriptedModel(lambda talk: Stall()) as model:
        cli(*run_args("--retries", 0, agent=impatient), env=model.env)
    assert_infrastructure(only_row(tmp_path), "never finished")
    assert not (tmp_path / "out/predictions.jsonl").exists()


@pytest.mark.full
def test_retries_end_with_the_agent_that_they_were_for(cli, tmp_path):
    make_tasks(tmp_path)
    impatient = python_agent("import signal; signal.alarm(2)\n" + STREAMING[-1])
    with ScriptedModel(lambda talk: Fault(503, "Busy.", {"Retry-After": "500"})) as model:
        cli(*run_args("--retries", 0, agent=impatient), env=model.env, timeout=200)
    assert_infrastructure(only_row(tmp_path), "Busy.")
    assert len(model.exchanges) == 1


@pytest.mark.full
def test_a_request_that_the_agent_gave_up_and_made_again_is_no_fault(cli, tmp_path):
    make_tasks(tmp_path)
    agent = python_agent("""
import openai
openai.OpenAI(timeout=2, max_retries=1).chat.completions.create(model="x", messages=[])
""")
    faults = iter([Fault(503, "Busy.", {"Retry-After": "500"})])
    with ScriptedModel(lambda talk: next(faults, Say())) as model:
        cli(*run_args("--retries", 0, agent=agent), env=model.env)
    assert (only_row(tmp_path)["failure"], len(model.exchanges)) == (None, 2)


def test_an_endpoint_that_is_down_costs_nothing_and_stops_the_run(cli, tmp_path):
    make_tasks(tmp_path, 12)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        ran = cli(*run_args("--model", "m", "--base-url", url, "--keyless"))
    assert (ran.returncode, "Check --base-url" in ran.stderr) == (1, True)
    assert_infrastructure(only_row(tmp_path), "could not be reached")
    assert counts(metadata(tmp_path)["token_usage"]) == [0, 0, 0, 0, 0]


def test_compressed_replies_are_metered(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE, gzipped=True) as model:
        cli(*run_args(), env=model.env)
    assert metadata(tmp_path)["patch_evaluation"]["resolved"] is True
    assert counts(metadata(tmp_path)["token_usage"]) == counts(model.billed())


def test_one_reply_without_usage_makes_the_rows_totals_unknown(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(steps(FIX, Unbilled(Say()))) as model:
        ran = cli(*run_args(), env=model.env)
    usage = metadata(tmp_path)["token_usage"]
    assert (counts(usage), usage["cost_usd"]) == ([None, None, None, None, 2], None)
    assert usage["known_tokens"] == model.exchanges[0].usage.total_tokens
    assert usage["estimated_tokens"] >= model.exchanges[1].usage.total_tokens
    assert f"at least {usage['known_tokens']}" in ran.stdout


@pytest.mark.full
@pytest.mark.parametrize(
    "message",
    [
        "the request exceeds the available context size",
        "Words for an overflow that nobody has seen.",
        "reasoning_content must be passed back.",
    ],
)
def test_one_refusal_has_one_outcome_in_every_arm(cli, tmp_path, message):
    make_tasks(tmp_path)
    with ScriptedModel(steps(FIX, Fault(400, message))) as model:
        assert cli(*run_args(*BOTH_ARMS), env=model.env).returncode == 0
    baseline, mined = rows(tmp_path / "out")
    assert baseline["failure"] == mined["failure"]
    assert (mined["failure"]["kind"], message in mined["error"]) == ("agent", True)
    assert mined["metadata"]["patch_evaluation"]["resolved"] is True


@pytest.mark.parametrize("status", [400, 500])
def test_a_miner_is_blamed_if_the_provider_takes_the_request_without_its_change(
    cli, tmp_path, status
):
    make_tasks(tmp_path)

    def script(talk):
        return Fault(status, "Invalid signature.") if "cut" in talk.tool_results else SOLVE(talk)

    with ScriptedModel(script) as model:
        cli(*run_args("--miner", "shorten.py"), env=model.env)
    row = only_row(tmp_path)
    assert (row["failure"]["kind"], "Invalid signature." in row["error"]) == ("miner", True)
    assert row["metadata"]["call_figures"]["kind"] == ["whole", "control"]
    assert counts(row["metadata"]["token_usage"]) == counts(model.billed())


def test_a_provider_that_recovers_just_in_time_for_the_control_blames_no_miner(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(once(Fault(400, "Not now."))) as model:
        cli(*run_args("--miner", "shorten.py", "--provider-retries", 0), env=model.env)
    assert only_row(tmp_path)["failure"] is None


def test_with_no_retries_a_miners_arm_sees_a_500_as_the_baseline_does(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(once(Fault(500, "Oops."))) as model:
        cli(*run_args("--miner", "shorten.py", "--provider-retries", 0), env=model.env)
    assert "control" not in metadata(tmp_path)["call_figures"]["kind"]


def test_an_agent_is_told_of_an_overflow_in_the_words_that_it_knows(cli, tmp_path):
    make_tasks(tmp_path)
    agent = python_agent(f"{POST}\nprint(call('/v1/chat/completions', HELLO).read().decode())")
    with rough_provider([], window=1) as provider:
        cli(*run_args(agent=agent), env=provider.env)
    error = json.loads(printed(tmp_path))["error"]
    assert error["code"] == "context_length_exceeded"
    assert ("available context size" in error["message"], len(provider.bill)) == (True, 1)


@pytest.mark.full
def test_refusals_on_several_tasks_in_a_row_stop_the_run_and_are_no_verdicts(cli, tmp_path):
    make_tasks(tmp_path, 12)
    with ScriptedModel(steps(Shell("ls"), Fault(400, body=SIGNATURE))) as model:
        ran = cli(*run_args(*BOTH_ARMS, "--provider-retries", 1), env=model.env)
        reason = ran.stderr.partition("The run stopped early")[2]
        assert (ran.returncode, "thought_signature" in reason, "Studio" in reason) == (
            1,
            True,
            True,
        )
        found = rows(tmp_path / "out")
        assert len(found) == 5
        for row in found:
            assert_infrastructure(row, "thought_signature")
        recorded = list(read_calls(tmp_path / "out/instances/t00/command"))
        assert recorded[-1].response == SIGNATURE
        model.script = SOLVE
        again = cli(*run_args("--limit", 3, *BOTH_ARMS, "--json"), env=model.env)
    assert (again.returncode, again.json()["patch_evaluation"]["resolved_count"]) == (0, 6)


@pytest.mark.full
def test_a_resume_finishes_a_run_whose_last_tasks_are_always_refused(cli, tmp_path):
    make_tasks(tmp_path, 4)
    refused = steps(Shell("ls"), Fault(400, "Filtered.", code="content_filter"))
    with ScriptedModel(by_prompt({"t00": SOLVE, "": refused})) as model:
        assert [cli(*run_args(), env=model.env).returncode for _ in range(2)] == [1, 0]
    kinds = [row["failure"] and row["failure"]["kind"] for row in rows(tmp_path / "out")]
    assert kinds == [None, "agent", "agent", "agent"]


@pytest.mark.full
def test_one_task_that_is_refused_in_every_arm_and_repetition_stops_nothing(cli, tmp_path):
    make_tasks(tmp_path, 3)
    refused = steps(Shell("ls"), Fault(400, "Filtered.", code="content_filter"))
    with ScriptedModel(by_prompt({"t00": refused, "": SOLVE})) as model:
        ran = cli(*run_args("--repetitions", 3), env=model.env)
    assert (ran.returncode, len(rows(tmp_path / "out"))) == (0, 9)


@pytest.mark.parametrize(
    "quoted", ["Invalid model reference", "invalid_api_key", "budget exceeded"]
)
def test_words_quoted_from_the_request_stop_nothing(cli, tmp_path, quoted):
    make_tasks(tmp_path, 3)
    refused = steps(Shell(f"echo {quoted}"), Fault(400, f"Cannot process {quoted} here."))
    with ScriptedModel(by_prompt({"t00": refused, "": SOLVE})) as model:
        ran = cli(*run_args(), env=model.env)
    kinds = [row["failure"] and row["failure"]["kind"] for row in rows(tmp_path / "out")]
    assert (ran.returncode, kinds) == (0, ["agent", None, None])


@pytest.mark.parametrize(
    ("own_cap", "flags", "kind"),
    [(1, [], None), (100, ["--extra-body", '{"max_tokens": 1}'], "infrastructure")],
)
def test_an_ending_on_length_says_so_and_is_no_verdict_if_the_cap_was_ours(
    cli, tmp_path, own_cap, flags, kind
):
    make_tasks(tmp_path)
    agent = f"{POST}\ncall('/v1/chat/completions', HELLO | {{'max_completion_tokens': {own_cap}}})"
    with rough_provider([]) as provider:
        cli(*run_args(*flags, agent=python_agent(agent)), env=provider.env)
    row = only_row(tmp_path)
    assert (row["metadata"]["finish_reason"], (row["failure"] or {}).get("kind")) == (
        "length",
        kind,
    )
    assert "ended on `length`" in row["metadata"]["warnings"][0]
