"""What a run shows of each arm while it goes."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios

import pytest

import soma_bench
from soma_bench import ServiceUsage, Usage
from soma_bench._run.standing_text import ArmLine, fitted
from soma_bench._run.work_left import WorkLeft
from soma_bench.testing import ScriptedModel
from support import SOMA_BENCH, clean_env
from support.core import SOLVE, make_tasks, run_args
from support.stopping import BROKEN, Bench

CALL = Usage(input_tokens=25, cache_read_tokens=75, cost=0.5, known_cost=0.5, calls=1)


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path / "out")
    bench.meddle = lambda _: {"usage": CALL, "seconds": {"run": 600}}
    return bench


@pytest.fixture
def model():
    with ScriptedModel(SOLVE) as model:
        yield model


def standings(bench):
    return [text.split("\n    ") for text in bench.lines if text.startswith("Standing")]


def test_a_log_gets_each_arms_figures_now_and_then(bench):
    bench.start(tasks=range(50))
    first, *_, last = standings(bench)
    assert len(standings(bench)) == 10
    assert re.fullmatch(r"Standing: 10/100 done, .*, about .* left", first[0])
    assert first[1] == "baseline: resolved 5 of 5, cost $2.50, cache hits 75.0%, 45 left"
    assert last[2] == "bad: resolved 0 of 50, cost $25.00, cache hits 75.0%, done"


def test_a_resume_begins_with_the_earlier_rows_and_their_pace(bench):
    bench.start(tasks=range(4))
    bench.start(["good"], tasks=range(4))
    bench.start(["baseline", "good"], tasks=range(10), concurrency=4)
    headline, *arms = standings(bench)[0]
    assert headline.endswith("about 30 min left")
    assert arms == [
        "baseline: resolved 4 of 4, cost $2.00, cache hits 75.0%, 6 left",
        "good: resolved 4 of 4, cost $2.00, cache hits 75.0%, 6 left",
        "bad: resolved 0 of 4, cost $2.00, cache hits 75.0%, not in this run",
    ]


def test_the_last_standing_agrees_with_the_closing_table_and_leaves_stdout_alone(bench, capsys):
    odd = {
        ("t00", "baseline", 1): {"failure": BROKEN},
        ("t01", "bad", 1): {"usage": Usage.unknown()},
        ("t01", "good", 1): {"service_usage": {"jev": ServiceUsage(calls=1, cost=1.0)}},
    }
    unpriced = {"usage": Usage(input_tokens=9, cache_read_tokens=None, cost=None, calls=1)}
    bench.meddle = lambda each: (
        unpriced if each.arm.name == "free" else {"usage": CALL} | odd.get(each.key, {})
    )
    arms = ["baseline", "bad", "good", "free"]
    soma_bench.run_plan(bench.registry, bench.plan(arms, range(4)))
    out, err = capsys.readouterr()
    last = err.rpartition("Standing")[2]
    for arm, resolved, cost, hits in [
        ("baseline", "3 of 3", "$2.00", "75.0%"),
        ("bad", "0 of 4", "at least $1.50", "about 75.0%"),
        ("good", "4 of 4", "$3.00", "75.0%"),
        ("free", "4 of 4", "unknown", "unknown"),
    ]:
        assert f"{arm}: resolved {resolved}, cost {cost}, cache hits {hits}" in last
        assert re.search(rf"^{arm} .* {resolved} .* {re.escape(cost)}$", out, re.MULTILINE)

    soma_bench.run_plan(bench.registry, bench.plan(arms, range(6), json=True))
    out, err = capsys.readouterr()
    assert (json.loads(out)["row_count"], "Standing" in err) == (24, True)


def test_a_decided_arm_has_nothing_left(bench):
    bench.start(["baseline", "bad", "good"], max_losses=1)
    headline, _, bad, _ = standings(bench)[0]
    assert ("/41 done" in headline, bad.endswith(", decided")) == (True, True)


def test_a_baseline_that_no_arm_needs_any_more_is_done(bench):
    bench.start(max_losses=12)
    _, baseline, bad = standings(bench)[-1]
    assert (baseline.endswith(", done"), bad.endswith(", decided")) == (True, True)


def test_the_time_left_holds_when_many_attempts_start_together():
    keys = [(f"t{number}", "slow", 1) for number in range(100)]
    work = WorkLeft(keys, concurrency=50)
    for key in keys[:50]:
        work.begin(key, now=0)
    assert work.seconds(now=99) is None
    work.end(keys[0], now=100)
    assert work.seconds(now=100) == 100
    for key in keys[1:99]:
        work.end(key, now=100)
    assert work.seconds(now=100) == 100, "the last one cannot be shared"


@pytest.mark.parametrize("width", [24, 40, 70, 120])
def test_many_arms_fit_a_small_terminal_and_each_gets_its_turn(width):
    names = [f"a-long-name-of-a-miner-keep={number}" for number in range(30)]
    lines = [ArmLine(name, "12 of 150", "$1,234.56", "75.0%", "138 left") for name in names]
    screens = [fitted(lines, width, height=10, seconds=seconds) for seconds in range(0, 120, 4)]
    assert max(len(screen) for screen in screens) <= 10
    assert max(len(line) for screen in screens for line in screen) <= width
    assert all("$1,234.56" in "".join(screen) for screen in screens)
    shown = "".join("".join(line for screen in screens for line in screen).split())
    assert all(re.search(rf"keep={number}(:|12of)", shown) for number in range(30))


@pytest.mark.parametrize("kind", ["xterm", "dumb"])
def test_a_terminal_gets_a_live_table_if_it_can_show_one(tmp_path, model, kind):
    make_tasks(tmp_path, 5)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 60, 0, 0))
    env = {name: value for name, value in clean_env(model.env).items() if name != "COLUMNS"}
    command = [SOMA_BENCH, *run_args("--json", "--concurrency", "2")]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen(command, cwd=tmp_path, env=env | {"TERM": kind}, **streams) as process:
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while chunk := terminal.read(4096):
                screen += chunk
        summary = json.load(process.stdout)
    shown, cost = screen.decode(), f"${summary['cost_usd']:.4f}"
    if kind == "dumb":
        assert ("\x1b" in shown, f"baseline: resolved 5 of 5, cost {cost}" in shown) == (
            False,
            True,
        )
        return
    assert f"5/5 done · {model.billed().total_tokens:,} tokens · spent {cost}" in shown
    assert re.search(rf"baseline +5 of 5 +{re.escape(cost)} +\d+\.\d% +done", shown)
    assert re.search(r"about\s[\d.]+\ss\sleft", shown.replace("\r", ""))
    assert "Standing" not in shown
