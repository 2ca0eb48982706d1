"""The miner contract, and every kind of fault, in both runtimes."""

import copy
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from soma_bench import InfrastructureError, MinerError, Role, UsageError, can_lock_down
from soma_bench_miner import SIDECAR_OPTIONS
from soma_bench_miner._sidecar import pipe
from support import eventually
from support.miner import (
    SYSTEM,
    TASK,
    anthropic,
    call,
    chat,
    context_for,
    miner_source,
    protected,
    request,
    result,
    session_of,
    sidecar_of,
)

# The last tool result is Python code for the miner to run; `answer` is what it returns.
OBEDIENT = """\
import os, re, sys, time
calls = 0
def compress_messages(messages):
    global calls
    calls += 1
    scope = dict(globals(), messages=messages, answer=messages)
    exec(messages[-1]["content"], scope)
    return scope["answer"]
"""


def obey(session, code):
    return session.compress(request(chat("first", code)))


def value_of(session, expression):
    code = f"import json; messages[-1]['content'] = json.dumps({expression})"
    return json.loads(obey(session, code)[-1]["content"])


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


SURVIVED = {
    "1 / 0": r'(?s)raised ZeroDivisionError.*File "/home/me/mine.py", line 7',
    "sys.exit(0)": "raised SystemExit",
    "answer = None": "returned None",
    "answer = {'model': 'cheaper'}": "returned a value of type dict",
    "answer = ['text']": "item 0 is 'text', not a message",
    "messages[0]['x'] = {1}": "not JSON",
    "answer = messages[-3:]": "pairing: message 1 answers c0",
    "answer = messages[:-1]": "pairing: message 4 calls c1, but no result",
    "messages[1]['content'] = 5": "message 3 has content of type int",
}
DEATHS = {
    "print('bye'); os._exit(7)": "died with exit code 7\nbye",
    "os.kill(os.getpid(), 11)": "died with signal 11",
}
HANGS = {
    "time.sleep(600)": r'(?s)did not answer within 2 s.*/home/me/mine.py", line 7',
    "re.match('(a+)+$', 'a' * 99 + 'b')": "did not answer within 2 s",
}


def test_a_fault_names_its_cause_and_the_miner_keeps_its_state(tmp_path, runtime):
    with session_of(OBEDIENT, tmp_path, **runtime) as session:
        for number, (code, cause) in enumerate(SURVIVED.items(), 1):
            with pytest.raises(MinerError, match=cause):
                obey(session, code)
            assert value_of(session, "calls") == 2 * number, code


@pytest.mark.full
@pytest.mark.parametrize(("faults", "limit"), [(DEATHS, 30), (HANGS, 2)], ids=["death", "hang"])
def test_a_death_or_hang_names_its_cause_and_the_miner_starts_afresh(
    tmp_path, runtime, faults, limit
):
    with session_of(OBEDIENT, tmp_path, miner_timeout=limit, **runtime) as session:
        for code, cause in faults.items():
            with pytest.raises(MinerError, match=cause):
                obey(session, code)
            assert value_of(session, "calls") == 1, code


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nowhere", r'(?s)/home/me/mine.py", line 1.*import nowhere.*No module named'),
        ("def compress(messages): ...", "no entry point. Define compress_messages"),
        ("import os; os._exit(3)", "died with exit code 3"),
        ("def compress_messages(messages, budget): ...", "required argument: 'budget'"),
    ],
)
def test_a_miner_that_does_not_load_is_refused_on_opening(tmp_path, runtime, source, cause):
    with pytest.raises(UsageError, match=cause):
        sidecar_of(source, context_for(tmp_path, **runtime)).__enter__()


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (
            "def compress_messages(*, metadata, messages): r = metadata",
            {"path": "/messages", "task": "Fix the bug."},
        ),
        ("def compress_payload(path, messages=None): r = path", "/messages"),
        ("def process_request(items): messages = items; r = len(items)", 2),
        (
            "compress_messages = 3\ndef transform_payload(messages): r = __name__",
            "soma_compressor_miner",
        ),
    ],
)
def test_entry_points_and_arguments_follow_the_contract(tmp_path, definition, expected):
    source = definition + "; messages[0]['seen'] = r; return {'messages': messages, 'model': 'x'}"
    with session_of(source, tmp_path) as session:
        assert session.compress(request(anthropic("a"), "anthropic"))[1]["seen"] == expected


def test_unchanged_messages_come_back_exactly_and_the_request_is_not_touched(tmp_path, runtime):
    messages = chat("half a pair \ud83d, nul \0, \u2028", "pass")
    messages[2] |= {"reasoning_content": "hm", "vendor": {"big": 2**70, "float": 0.1}}
    original = copy.deepcopy(messages)
    with session_of(OBEDIENT, tmp_path, **runtime) as session:
        assert session.compress(request(messages)) == original
        edit = result("c1", "messages[1]['content'] += '!'")
        for _ in range(2):  # the child's copy of the history is not spoilt by the miner's edit
            sent = session.compress(request([*messages[:-1], edit]))
            assert sent[3]["content"] == original[3]["content"] + "!"
    assert messages == original


def test_each_session_has_its_own_state_and_log(tmp_path, runtime):
    with (
        sidecar_of(OBEDIENT, context_for(tmp_path, **runtime)) as sidecar,
        sidecar.session(tmp_path / "a") as one,
        sidecar.session(tmp_path / "b") as other,
    ):
        obey(one, "print('{\"died\": 1}', end=''); os.system('echo shell'); sys.stdin.read()")
        assert (value_of(one, "calls"), value_of(other, "calls")) == (2, 1)
    log = Path(one.metadata["compression-service_log"]).read_text()
    assert '{"died": 1}' in log and "shell" in log
    tag = "[compression-service][compressor.exec] "
    calls = [json.loads(line[len(tag) :]) for line in log.splitlines() if line.startswith(tag)]
    assert [(c["call"], c["ok"], c["changed"]) for c in calls] == [
        (1, True, False),
        (2, True, True),
    ]


def test_the_miner_is_given_no_key(tmp_path, monkeypatch, runtime):
    (tmp_path / ".env").write_text("LLM_API_KEY=sk-in-dotenv\n")
    monkeypatch.chdir(tmp_path)
    for name, value in {"MY_TOKEN": "sk-exported", "HOME": tmp_path, "TMPDIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("tempfile.tempdir", None)
    with session_of(OBEDIENT, tmp_path, **runtime) as session:
        assert "sk-" not in str(value_of(session, "dict(os.environ)"))
        files = (
            "[open(p).read() for p in ('.env', os.path.expanduser('~/.env')) if os.path.exists(p)]"
        )
        assert not any(value_of(session, files))
    if not runtime:
        top = "import dotenv, os; dotenv.load_dotenv()"
        source = miner_source("messages[-1]['content'] = os.getenv('LLM_API_KEY', 'none')", top)
        with session_of(source, tmp_path) as session:
            assert session.compress(request(chat("x")))[-1]["content"] == "none"


def test_a_flaw_that_the_agent_made_is_not_the_miners(tmp_path):
    orphan = [SYSTEM, TASK, result("lost", "long output"), call("c"), result("c")]
    with session_of(miner_source("messages[0]['content'] = 'short'"), tmp_path) as session:
        assert session.compress(request(orphan))[2] == result("lost", "short")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("messages[1]['content'] = 'a summary'", "calls t0, but no result follows"),
        ("messages[1]['content'].insert(0, {'type': 'text', 'text': 'x'})", "text ahead"),
        ("messages[1]['content'].append({'type': 'text', 'text': ' '})", "blank text block"),
        ("messages[0]['content'][0]['thinking'] = 'short'", "voids its signature"),
    ],
)
def test_anthropics_rules_are_enforced(tmp_path, body, cause):
    messages = anthropic("a")
    messages[1]["content"].insert(0, {"type": "thinking", "thinking": "long", "signature": "s"})
    with (
        session_of(miner_source(body), tmp_path) as session,
        pytest.raises(MinerError, match=cause),
    ):
        session.compress(request(messages, "anthropic"))


@pytest.mark.parametrize(
    ("results", "warned"), [("messages[1:-1:2]", True), ("messages[1::2]", False)]
)
def test_a_late_change_ahead_of_signed_reasoning_is_warned_of(tmp_path, results, warned):
    source = miner_source(f"for m in {results}: m['content'][0]['content'] = 'cut'")
    messages, notes = anthropic("a", "b"), []
    messages[3]["content"].insert(0, {"type": "thinking", "thinking": "hm", "signature": "s"})
    context = context_for(tmp_path, notes)
    with sidecar_of(source, context) as sidecar, sidecar.session(tmp_path) as session:
        protected(session).compress(request(messages[:3], "anthropic"))
        protected(session).compress(request(messages, "anthropic"))
    assert len(notes) == warned
    assert len(session.warnings) == warned


@pytest.mark.parametrize("how", ["leave", "stop"])
def test_a_call_in_progress_can_be_ended_and_that_is_no_fault(tmp_path, runtime, how):
    context = context_for(tmp_path, miner_timeout=600, **runtime)
    with ThreadPoolExecutor() as pool, sidecar_of(OBEDIENT, context) as sidecar:
        with sidecar.session(tmp_path) as session:
            pending = pool.submit(obey, session, "print('asleep'); time.sleep(600)")
            eventually(lambda: "asleep" in (tmp_path / "compression-service.log").read_text())
            if how == "stop":
                context.stop.set()
                pending.exception(30)
        assert isinstance(pending.exception(30), InfrastructureError)


def test_a_session_leaves_no_process_thread_or_folder(tmp_path):
    threads = threading.active_count()
    with session_of(OBEDIENT, tmp_path) as session:
        spawn = "os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '600')"
        *pids, folder = value_of(session, f"[os.getpid(), os.getppid(), {spawn}, os.getcwd()]")
    eventually(lambda: all(map(is_gone, pids)) and threading.active_count() <= threads)
    assert not Path(folder).exists()


def test_a_child_that_does_not_end_with_its_input_is_killed(tmp_path):
    with session_of(OBEDIENT, tmp_path) as session:
        pids = value_of(session, "[os.getpid(), os.getppid()]")
        for pid in pids:
            psutil.Process(pid).suspend()
    eventually(lambda: all(map(is_gone, pids)))


def test_an_oversize_answer_is_a_fault_and_the_next_call_works(tmp_path, monkeypatch):
    monkeypatch.setattr(pipe, "_LONGEST_REPLY", 10_000)
    with session_of(OBEDIENT, tmp_path) as session:
        with pytest.raises(MinerError, match="returned more than"):
            obey(session, "messages[1]['content'] = 'x' * 20_000")
        assert value_of(session, "calls") == 1


def test_a_miner_is_never_put_in_a_sandbox_that_cannot_lock_it_down(tmp_path, monkeypatch):
    context = context_for(tmp_path, miner_runtime="container", sandbox="local")
    for provider in filter(can_lock_down, context.registry.sandboxes):
        monkeypatch.setattr(type(provider), "can_lock_down", False)
    with pytest.raises(UsageError, match="No installed sandbox can lock"):
        sidecar_of(OBEDIENT, context).__enter__()


def test_the_arms_of_a_comparison_may_differ_in_any_option_of_the_sidecar():
    assert {option.role for option in SIDECAR_OPTIONS} == {Role.COMPRESSION}


def test_a_stuck_miner_ends_by_itself_when_the_run_is_killed(tmp_path):
    code = "print('at', os.getpid(), os.getcwd()); re.match('(a+)+$', 'a' * 99 + 'b')"
    script = (
        "import sys, pathlib, support.miner as m\n"
        "with m.session_of(sys.argv[1], pathlib.Path.cwd()) as session:\n"
        "    session.compress(m.request(m.chat(sys.argv[2])))"
    )
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    log = tmp_path / "compression-service.log"
    with subprocess.Popen(
        [sys.executable, "-c", script, OBEDIENT, code], cwd=tmp_path, env=env
    ) as run:
        eventually(lambda: log.exists() and log.read_text().endswith("\n"))
        run.kill()
    _, pid, folder = log.read_text().split()
    eventually(lambda: is_gone(int(pid)) and not Path(folder).exists())


@pytest.mark.parametrize(
    ("python", "cause"), [("python9.9", "no program python9.9"), ("false", "Python did not start")]
)
def test_a_bad_interpreter_is_the_users_to_fix(tmp_path, python, cause):
    with pytest.raises(UsageError, match=cause):
        sidecar_of(OBEDIENT, context_for(tmp_path, miner_python=python)).__enter__()


def test_an_image_never_leaves_the_miner_on_the_host_unnoticed(tmp_path):
    with pytest.raises(UsageError, match="--miner-image needs --miner-runtime container"):
        sidecar_of(OBEDIENT, context_for(tmp_path, miner_image="any")).__enter__()


def test_miner_python_picks_the_interpreter(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    with session_of(OBEDIENT, tmp_path, miner_python=tmp_path / "env/bin/python") as session:
        assert value_of(session, "sys.prefix") == str(tmp_path / "env")
    context = context_for(tmp_path, miner_python=tmp_path / "env/bin/python")
    with pytest.raises(UsageError, match="The SOMA network has this package"):
        sidecar_of("import numpy", context).__enter__()
