"""Replay against a live run, whose provider bills with a prefix cache of its own design."""

import json
import os
import re
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from soma_bench.testing import TINY_AGENT
from support import SOMA_BENCH, clean_env, rough_provider, rows
from support.core import POST, make_tasks, metadata, python_agent, run_args
from support.miner import REFERENCE, call, miner_source

WINDOW = miner_source("messages = messages[-16:]")
ARMS = (*REFERENCE, "window")
PRICES = "input=2,output=8,cache_read=0.2"
MODULES = ("argparse", "csv", "shutil", "textwrap", "tokenize", "calendar", "gettext", "netrc")
COMMANDS = [
    command
    for name in MODULES
    for command in (
        f"grep -n 'def ' {name}.py | head -40",
        f"cat -n {name}.py | sed -n 1,120p",
        f"cat -n {name}.py | sed -n 90,170p",
        f"wc {name}.py",
    )
]


class Provider(HTTPServer):
    """Renders a chat template, splits it into words, and caches pages of 32 tokens.

    It shares nothing with replay: not the tokenizer, the template, or the unit of caching.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.attempts = []

    def answer(self, body):
        messages = body["messages"]
        if len(messages) == 2:  # attempts come one at a time, and each meets a cold cache
            self.attempts.append({"requests": [], "pages": {}, "weighted": 0, "raw": 0})
        attempt = self.attempts[-1]
        turn = len(attempt["requests"])
        attempt["requests"].append(messages)
        reply = {"role": "assistant", "content": "Done."}
        if turn < len(COMMANDS):
            reply = call(f"call_{turn}", command=COMMANDS[turn]) | {"content": "Reading on."}
        prompt = self.tokens(
            json.dumps(body["tools"], indent=1) + "".join(map(self.render, messages))
        )
        cached, node = 0, attempt["pages"]
        for end in range(32, len(prompt) + 1, 32):
            page = tuple(prompt[end - 32 : end])
            cached = end if page in node and end >= 1024 else cached
            node = node.setdefault(page, {})
        output = len(self.tokens(self.render(reply)))
        attempt["raw"] += len(prompt)
        attempt["weighted"] += len(prompt) - cached + cached / 10 + 3 * output
        usage = {"prompt_tokens": len(prompt), "completion_tokens": output}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        return {"choices": [{"message": reply, "finish_reason": "stop"}], "usage": usage}

    def render(self, message):
        calls = [
            c["function"]["name"] + c["function"]["arguments"]
            for c in message.get("tool_calls", ())
        ]
        return f"\x01{message['role']}\n{message['content']}{''.join(calls)}\x02"

    def tokens(self, text):
        return re.findall(r" ?[A-Za-z]{1,8}|\d{1,3}| ?[^\w\s]{1,2}|\s+|.", text)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = json.dumps(self.server.answer(body)).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *args):
        pass


def soma_bench(folder, *args, env=None):
    done = subprocess.run(
        [SOMA_BENCH, *args], cwd=folder, env=clean_env(env), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """One task under each arm: the folder, and by arm the row and what the provider saw."""
    folder = tmp_path_factory.mktemp("live")
    (folder / "task/repo").mkdir(parents=True)
    (folder / "task/task.yaml").write_text("instruction: Read the code.\nchecks: [['true']]\n")
    for name in MODULES:
        source = folder.joinpath(os.__file__).with_name(f"{name}.py")
        (folder / f"task/repo/{name}.py").write_bytes(source.read_bytes())
    (folder / "window.py").write_text(WINDOW)
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{provider.server_port}/v1"
        soma_bench(
            folder,
            *("run", "--backend=command", "--command", shlex.join(TINY_AGENT), "--tasks=task"),
            *("--sandbox=local", "--no-grade", "--output-dir=run", "--baseline"),
            *(f"--miner={name}" for name in (*REFERENCE, "window.py")),
            env={"LLM_MODEL": "scripted", "LLM_BASE_URL": url, "LLM_API_KEY": "sk-test-key"},
        )
        provider.shutdown()
    found = zip(rows(folder / "run"), provider.attempts, strict=True)
    return folder, {row["arm"]: seen | {"row": row} for row, seen in found}


@pytest.fixture(scope="module")
def report(live):
    """What replay makes of the baseline's recording alone."""
    arguments = ("--from=run/instances/task/command", "--prices", PRICES, "--json")
    report = json.loads(soma_bench(live[0], "miner", "replay", *REFERENCE, "window.py", *arguments))
    assert report["counted_with"].startswith("the tokenizer")
    return report


@pytest.fixture(scope="module")
def predicted(report):
    """The same by miner."""
    return {miner["name"]: miner for miner in report["miners"]}


@pytest.mark.parametrize("arm", ARMS)
def test_replay_sends_what_the_provider_received(lab, live, tmp_path, arm):
    folder, arms = live
    miner = folder / "window.py" if arm == "window" else arm
    lab("replay", folder / f"run/instances/task/command+{arm}", miners=[miner], output_dir=tmp_path)
    (outgoing,) = tmp_path.glob("*/*/messages-out.jsonl")
    sent = [json.loads(line)["messages"] for line in outgoing.read_bytes().splitlines()]
    assert sent == arms[arm]["requests"]
    assert (sent == arms["baseline"]["requests"]) == (arm == "identity")


@pytest.mark.parametrize("arm", ARMS)
def test_the_prediction_is_within_two_percent_of_the_bill(live, predicted, arm):
    billed, miner = live[1][arm], predicted[arm]
    print(arm, miner["after"]["weighted_tokens"] / billed["weighted"], miner["saved"])
    assert miner["after"]["weighted_tokens"] == pytest.approx(billed["weighted"], rel=0.02)
    counted = billed["row"]["metadata"]["compression"]
    assert (miner["changed"], miner["prefix_breaks"]) == (
        counted["changed"],
        counted["prefix_breaks"],
    )


def test_the_fit_finds_the_providers_pages_and_minimum(live, report):
    (fit,) = report["cache_model"]
    assert (fit["model"], fit["minimum_tokens"], fit["block_tokens"]) == ("scripted", 1024, 32)
    assert fit["miss_rate"] < 0.005 and abs(fit["error"]) < 0.01
    assert fit["recorded_weighted_tokens"] == pytest.approx(live[1]["baseline"]["weighted"])


def test_a_sliding_window_sends_fewer_tokens_and_costs_more(live, predicted):
    window, baseline = live[1]["window"], live[1]["baseline"]
    assert window["raw"] < baseline["raw"] and window["weighted"] > baseline["weighted"]
    saved = predicted["window"]["saved"]
    assert saved["raw_tokens"] > 0.3 and saved["weighted_tokens"] < 0 and saved["cost"] < 0


def test_a_whole_run_and_its_trajectories_can_be_replayed(lab, live, predicted):
    _, whole = lab("replay", live[0] / "run", miners=["identity"], arm=["baseline", "window"])
    names = {each["id"] for each in whole["miners"][0]["conversations"]}
    assert names == {"task/command", "task/command+window"}
    assert any("recorded with a miner" in note for note in whole["notes"])
    _, atif = lab("replay", live[0] / "run/instances/task/command/trajectory.json", miners=["mask"])
    assert atif["miners"][0]["after"]["weighted_tokens"] == pytest.approx(
        predicted["mask"]["after"]["weighted_tokens"], rel=0.05
    )


@pytest.fixture(scope="module")
def rough(tmp_path_factory):
    """A short task with and without a miner that cuts hard, through faults and two hosts.

    The folder, and by arm the lines of the provider's bill whose answers reached the agent.
    """
    folder = tmp_path_factory.mktemp("rough")
    make_tasks(folder)
    cut = "for m in messages: m['content'] = m['content'] and m['content'][:40]"
    (folder / "cut.py").write_text(miner_source(cut))
    commands = [f"yes 'a few words of step {n}' | head -{4 + n * 7 % 23}" for n in range(14)]
    with rough_provider(
        commands,
        faults={"503": 0.05, "stale": 0.05},
        at={3: "cut"},
        hosts={"Main": 1.0, "Spare": 1.0},
        route=lambda body: "Spare" if len(body["messages"]) in (12, 26) else "Main",
    ) as provider:
        flags = ("--baseline", "--miner=cut.py", "--no-grade", "--provider=any", "--concurrency=1")
        soma_bench(folder, *run_args(*flags, prices=None), env=provider.env)
    lines = [line for line in provider.bill if not line["fault"]]
    return folder, {"baseline": lines[:15], "cut": lines[15:]}


def weighted(lines):
    return sum(each["input"] + each["cache_read"] / 10 + 3 * each["output"] for each in lines)


@pytest.mark.full
@pytest.mark.parametrize("arm", ["baseline", "cut"])
def test_either_arm_of_a_rough_run_predicts_the_bill_of_both(lab, rough, arm):
    folder, bill = rough
    _, result = lab("replay", folder / "out", miners=[folder / "cut.py"], arm=[arm])
    (fit,), (miner,) = result["cache_model"], result["miners"]
    assert (fit["model"], fit["minimum_tokens"], fit["block_tokens"]) == ("scripted-rough", 0, 1)
    prompts = [each["input"] + each["cache_read"] for each in bill[arm]]
    missed = sum(max(a - b["cache_read"], 0) for a, b in zip(prompts, bill[arm][1:], strict=False))
    assert missed and fit["miss_rate"] == pytest.approx(missed / sum(prompts[:-1]), abs=0.001)
    assert fit["recorded_weighted_tokens"] == pytest.approx(weighted(bill[arm]))
    # The run had no --prices, so these come from the costs that the provider reported.
    for side, lines in (("before", bill["baseline"]), ("after", bill["cut"])):
        assert miner[side]["weighted_tokens"] == pytest.approx(weighted(lines), rel=0.05)
        assert miner[side]["cost"] == pytest.approx(sum(each["cost"] for each in lines), rel=0.05)
    # In the miner's arm the prompts grow mostly by ids, which must not pass for dearer text.
    saved = 1 - weighted(bill["cut"]) / weighted(bill["baseline"])
    assert miner["saved"]["weighted_tokens"] == pytest.approx(saved, abs=0.03)


@pytest.mark.full
def test_a_run_its_replay_and_its_check_agree_on_prefix_breaks_despite_retries(cli, tmp_path):
    """The agent ends each request with a note that the next one lacks, as OpenClaw does."""
    make_tasks(tmp_path)
    (tmp_path / "window.py").write_text(miner_source("messages = messages[-5:]"))
    agent = python_agent(f"""{POST}
history = [{{"role": "user", "content": "task"}}]
for turn in range(6):
    note = {{"role": "user", "content": "note"}}
    call("/v1/chat/completions", HELLO | {{"messages": [*history, note]}}).read()
    history += [{{"role": role, "content": f"{{turn}}"}} for role in ("assistant", "user")]
""")
    with rough_provider([], at={2: "503", 5: "cut"}) as provider:
        cli(*run_args("--miner", "window.py", agent=agent), env=provider.env)
    assert metadata(tmp_path)["compression"]["prefix_breaks"] == 3
    replayed = cli("miner", "replay", "window.py", "--from", "out", "--tokenizer", "none", "--json")
    (conversation,) = replayed.json()["miners"][0]["conversations"]
    assert (conversation["calls"], len(conversation["breaks"])) == (6, 3)
    assert "breaks the prompt cache" in cli("miner", "check", "window.py", "--from", "out").stdout
