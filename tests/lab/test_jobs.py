"""Replay on several cores: the same results as on one, and a clean end whatever happens."""

import json
import os
import re
import signal
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest
from attrs import evolve

from soma_bench import Preset, Registry, Settings, UsageError, hookimpl
from soma_bench_lab._forwarded.session import Arrival, Passage
from soma_bench_lab._replay import page
from soma_bench_lab._replay.cores import process_count
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.forwarded import ProxyArm
from soma_bench_lab._replay.jobs import Listed, Reader, jobs_for
from soma_bench_lab._replay.lineup import Lineup
from soma_bench_lab._replay.replayer import replay_conversation
from soma_bench_lab._sources.conversations import Conversation, requests_of
from soma_bench_lab._sources.reading import Sources
from support import SOMA_BENCH, clean_env, need
from support.miner import call, chat, context_for, miner_source, result, write_conversations

OMITS = "for m in messages[:-KEEP]:\n    if m['role'] == 'tool': m['content'] = 'Omitted'"


def conversation(name, turns):
    """Its last action names a file that only its first output has shown."""
    outputs = [f"src/{name}/parser_{n}.py\n" + f"line {n} " * 300 for n in range(turns)]
    ending = [call("last", command=f"cat src/{name}/parser_0.py"), result("last")]
    return {"id": name, "messages": [*chat(*outputs), *ending]}


def meeting(folder):
    """A miner's lines that wait until a second miner is at work, and so a second process."""
    return f"""
open(f"{folder}/{{os.getpid()}}", "w").close()
while len(os.listdir("{folder}")) < 2:
    time.sleep(0.01)
"""


def without_times(value):
    if isinstance(value, dict):
        return {key: without_times(each) for key, each in value.items() if key != "latency_ms"}
    return list(map(without_times, value)) if isinstance(value, list) else value


def changes_in(html):
    """The data from which they are drawn. The rest has times in it."""
    return re.findall(r'<script type="application/json".*', html)


@pytest.mark.full
def test_two_processes_give_the_figures_page_and_files_of_one(lab, tmp_path):
    (tmp_path / "met").mkdir()
    miner = tmp_path / "trim.py"
    fault = "\nif 'src/b/' in str(messages) and KEEP == 3: raise ValueError"
    body = meeting(tmp_path / "met") + OMITS + fault
    miner.write_text(miner_source(body, "import os, time\nKEEP = 1"))
    # The first is most of the work, so its miners are shared out too.
    rows = [conversation("a", 16), conversation("b", 2), conversation("c", 3)]
    source = write_conversations(tmp_path / "in.jsonl", *rows)
    found = []
    for jobs in (2, 1):
        kept, html = tmp_path / f"out{jobs}", tmp_path / f"{jobs}.html"
        options = {"jobs": jobs, "html": html, "output_dir": kept, "confine_miner": False}
        code, report = lab("replay", source, miners=[str(miner)], set=["KEEP=1,3"], **options)
        files = {
            str(each.relative_to(kept)): each.read_text()
            for each in kept.glob("*/*/messages-out.jsonl")
        }
        in_order = json.dumps(without_times(report))
        found.append((code, in_order, changes_in(html.read_text()), files))
    assert found[0] == found[1]
    assert (code, len(files)) == (1, 6)
    assert "parser_0.py" in "".join(found[0][2])


@pytest.mark.full
@pytest.mark.parametrize("ending", ["interrupted", "worker killed"])
def test_a_replay_that_is_cut_short_leaves_no_traceback_and_no_process(tmp_path, ending):
    met = tmp_path / "met"
    met.mkdir()
    hangs = f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.01)"
    (tmp_path / "m.py").write_text(miner_source(meeting(met) + hangs, "import os, time"))
    write_conversations(tmp_path / "in.jsonl", chat("a"), chat("b"))
    flags = ["--from=in.jsonl", "--tokenizer=none", "--jobs=2", "--no-confine-miner"]
    with psutil.Popen(
        [SOMA_BENCH, "miner", "replay", "m.py", *flags],
        cwd=tmp_path,
        env=clean_env(),
        stderr=subprocess.PIPE,
        text=True,
    ) as replay:
        while len(list(met.iterdir())) < 2:
            assert replay.poll() is None
            time.sleep(0.02)
        family = replay.children(recursive=True)
        if ending == "interrupted":
            replay.send_signal(signal.SIGINT)
        else:
            (worker,) = [each for each in replay.children() if "-m" in each.cmdline()]
            worker.kill()
            (tmp_path / "go").touch()
        complaint = replay.communicate()[1]
    assert "Traceback" not in complaint
    if ending == "interrupted":
        assert replay.returncode == 130
    else:
        assert replay.returncode == 1
        assert "died with signal 9" in complaint
    _, left = psutil.wait_procs(family, timeout=10)
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []


def test_only_a_conversation_that_would_keep_the_others_waiting_is_split():
    long, short = Listed("long", 90, None), Listed("short", 10, None)
    jobs = jobs_for([long, short], list("abc"), processes=2)
    assert [(each.conversation.id, "".join(each.miners)) for each in jobs] == [
        ("long", "ab"),
        ("long", "c"),
        ("short", "abc"),
    ]
    assert [len(each.miners) for each in jobs_for([long], ["m"] * 20, processes=1)] == [16, 4]


def test_a_process_finds_its_conversations_in_any_order_and_misses_none_silently():
    reader = Reader([Conversation(name, []) for name in "abc"])
    assert [reader.find(Listed(name, 1, None)).id for name in "bbca"] == list("bbca")
    with pytest.raises(UsageError, match="gone was removed"):
        reader.find(Listed("gone", 1, None))


def test_a_full_page_says_that_it_left_changes_out(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_MOST_CHARACTERS", 100)
    (tmp_path / "trim.py").write_text(miner_source(OMITS, "KEEP = 1"))
    source = write_conversations(tmp_path / "in.jsonl", conversation("a", 4), conversation("b", 4))
    lab("replay", source, miners=[str(tmp_path / "trim.py")], html=tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert "line 0 line 0" in html and html.count('"isClipped":true') == 2
    assert "line 1 line 1" not in html


def test_a_use_at_a_call_that_a_proxy_answered_itself_is_not_taken_for_kept():
    messages = conversation("a", 2)["messages"]
    cut = [each | {"content": "Omitted"} if each["role"] == "tool" else each for each in messages]

    def proxy(forward):
        def send(request):
            arrivals = [Arrival(each, is_proxys_own=False) for each in forward(request)]
            for arrival in arrivals:
                session.meter(arrival)
            return Passage(arrivals, b"", False, 0.0)

        session = SimpleNamespace(send=send, end=lambda: None)
        return ProxyArm(session, lambda *call: None)

    arms = {
        "passes": proxy(lambda request: [request]),
        "cuts": proxy(lambda request: [evolve(request, messages=cut[: len(request.messages)])]),
        "answers": proxy(lambda request: []),
    }
    recorded = Conversation("a", requests_of(messages, {}))
    record = replay_conversation(recorded, arms, Settings(), TokenCounter(len, "characters"))
    found = [(each.uses, each.judged_uses, len(each.cut_uses)) for each in record.by_miner.values()]
    assert found == [(1, 1, 0), (1, 1, 1), (1, 0, 0)]


def test_conversations_that_share_an_id_are_each_replayed(lab, tmp_path):
    messages = [{"role": "user", "content": "Go."}]
    rows = [json.dumps({"id": name, "messages": messages}) for name in ("a", "a", "a (2)", "a")]
    (tmp_path / "in.jsonl").write_text("\n".join(rows))
    _, report = lab("replay", tmp_path / "in.jsonl", miners=["identity"])
    names = [each["id"] for each in report["miners"][0]["conversations"]]
    assert names == ["a", "a (2)", "a (2) (2)", "a (3)"]


def test_miners_are_not_compared_on_two_versions_of_a_conversation(lab, tmp_path, monkeypatch):
    source = write_conversations(tmp_path / "in.jsonl", chat("a"))
    replay = Lineup.replay

    def replay_and_rewrite(*arguments, **keywords):
        done = replay(*arguments, **keywords)
        write_conversations(source, chat("another attempt's output"))
        return done

    monkeypatch.setattr(Lineup, "replay", replay_and_rewrite)
    monkeypatch.setattr("soma_bench_lab._replay.jobs._MOST_MINERS_AT_ONCE", 1)
    with pytest.raises(UsageError, match="rewritten during the replay"):
        lab("replay", source, miners=["identity", "mask"], jobs=1)


def test_the_input_is_not_read_from_its_start_for_each_job(lab, tmp_path, monkeypatch):
    passes = []
    one_pass = Sources.__iter__
    monkeypatch.setattr(Sources, "__iter__", lambda self: passes.append(1) or one_pass(self))
    monkeypatch.setattr("soma_bench_lab._replay.jobs._MOST_MINERS_AT_ONCE", 1)
    source = write_conversations(tmp_path / "in.jsonl", chat("a"), chat("b"), chat("c"))
    lab("replay", source, miners=["identity", "mask"], jobs=1)
    assert len(passes) == 3  # the listing, and one for each miner


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"from": "/dev/stdin"}, "that reads /dev/stdin"),
        ({"tokenizer": "/dev/fd/63"}, "that reads /dev/fd/63"),
        ({"miner_rebuild": True}, "with --miner-rebuild"),
        ({"from": "/dev/shm/in.jsonl"}, None),
    ],
)
def test_what_another_process_could_not_share_keeps_a_replay_in_one(tmp_path, options, reason):
    notes = []
    count = process_count(context_for(tmp_path, notes, jobs=3, **options), [], has_services=False)
    assert (count, notes) == (
        (1, [f"A replay {reason} runs in one process."]) if reason else (3, [])
    )


def test_a_plugin_that_a_script_registered_keeps_a_replay_in_one_process(tmp_path):
    class Plugin:
        @hookimpl
        def soma_bench_presets(self):
            return [Preset("mine", "Mine.", {})]

    notes = []
    context = evolve(context_for(tmp_path, notes, jobs=3), registry=Registry.discover())
    context.registry.register(Plugin(), "by-hand")
    assert process_count(context, [], has_services=False) == 1
    assert "by-hand, which is not installed" in notes[0]


@pytest.mark.parametrize("fills_the_machine", [True, False])
def test_a_miner_keeps_to_one_core_only_if_all_are_in_use(lab, tmp_path, fills_the_machine):
    need(hasattr(os, "sched_getaffinity"), "needs Linux")
    cores = os.sched_getaffinity(0)
    expected = 1 if fills_the_machine else len(cores)
    body = f"assert len(os.sched_getaffinity(0)) == {expected}"
    (tmp_path / "counts.py").write_text(miner_source(body, "import os"))
    rows = [conversation(f"c{n}", 1) for n in range(len(cores) if fills_the_machine else 1)]
    source = write_conversations(tmp_path / "in.jsonl", *rows)
    code, _ = lab("replay", source, miners=[str(tmp_path / "counts.py")], jobs=len(cores))
    assert (code, os.sched_getaffinity(0)) == (0, cores)
