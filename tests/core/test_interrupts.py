"""Ctrl-C and a closed pipe print no traceback, wherever they land."""

import os
import shlex
import signal
import subprocess
import sys
import threading

import pytest

from soma_bench import Plan, Registry, execute
from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, Shell
from soma_bench.testing._running import settings_for
from support import SOMA_BENCH, clean_env
from support.core import make_tasks
from support.extra_plugin import install_plugin

PLUGIN = """
import atexit, os, signal, threading, time, soma_bench

def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)

class Unlucky:
    __set_name__ = ctrl_c

class Finalized:
    __del__ = ctrl_c

def wrapped_by_python():
    type("Owner", (), {"field": Unlucky()})

def in_a_finalizer():
    Finalized()
    time.sleep(60)
    print("went on")

def again_while_cleaning_up():
    try:
        ctrl_c()
    finally:
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start()
        thread.join()
        ctrl_c()

def in_a_fork():
    if not os.fork():
        ctrl_c()
    os.wait()
    ctrl_c()

def at_exit():
    atexit.register(ctrl_c)

def break_another_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    os.write(writer, b"lost")

def run(registry, settings):
    print("a result")
    globals()[os.environ["MOMENT"]]()
    return 0

@soma_bench.hookimpl
def soma_bench_commands():
    return [soma_bench.Command("work", "Works.", run)]
"""
AT_THE_FIRST_IMPORT = """
import signal, sys

def interrupt(event, args):
    is_ours = event == "import" and args[0].startswith("soma_bench.")
    if is_ours and not args[0].startswith(("soma_bench._cli", "soma_bench.__main__")):
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
"""


@pytest.mark.parametrize("program", [[SOMA_BENCH], [sys.executable, "-m", "soma_bench"]])
def test_ctrl_c_while_the_program_loads_ends_it_quietly(program, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AT_THE_FIRST_IMPORT)
    env = clean_env({"PYTHONPATH": tmp_path})
    ran = subprocess.run([*program, "plugins"], env=env, capture_output=True, cwd=tmp_path)
    assert (ran.returncode, ran.stdout, ran.stderr) == (130, b"", b"")


def test_ctrl_c_while_a_plugin_loads_does_not_mark_it_as_broken(cli, tmp_path):
    ran = cli("plugins", env=install_plugin(tmp_path, f"{PLUGIN}\nwrapped_by_python()"))
    assert (ran.returncode, ran.stdout, ran.stderr) == (130, "", "")


@pytest.mark.parametrize(
    "moment",
    ["wrapped_by_python", "in_a_finalizer", "again_while_cleaning_up", "in_a_fork", "at_exit"],
)
def test_ctrl_c_in_a_command_keeps_its_output_and_prints_no_traceback(cli, tmp_path, moment):
    ran = cli("work", env=install_plugin(tmp_path, PLUGIN) | {"MOMENT": moment})
    assert (ran.returncode, ran.stdout) == (130, "a result\n")
    said = "" if moment == "at_exit" else "Interrupted. What was finished is kept.\n"
    assert ran.stderr == said


@pytest.mark.parametrize("args", [["--version"], ["run", "--help-all"], ["plugins"]])
def test_a_closed_pipe_ends_the_program_quietly(args):
    reader, writer = os.pipe()
    os.close(reader)
    ran = subprocess.run(
        [SOMA_BENCH, *args], stdout=writer, stderr=subprocess.PIPE, env=clean_env()
    )
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (1, b"")


def test_a_broken_pipe_that_is_not_the_output_is_reported(cli, tmp_path):
    ran = cli("work", env=install_plugin(tmp_path, PLUGIN) | {"MOMENT": "break_another_pipe"})
    assert ran.returncode == 1
    assert "Broken pipe" in ran.stderr


def test_a_signal_that_reaches_another_thread_stops_the_run(tmp_path):
    def script(talk):
        if talk.turn:
            return Say()
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        return Shell("sleep 30")

    tasks = make_tasks(tmp_path, 1)
    flags = {"backend": "command", "command": shlex.join(TINY_AGENT), "sandbox": "local"}
    with ScriptedModel(script) as model:
        settings = settings_for(flags | {"tasks": tasks, "output_dir": tmp_path / "out"}, model)
        registry = Registry.discover()
        with pytest.raises(KeyboardInterrupt):
            execute(registry, Plan.of(registry, settings))
    assert len(model.exchanges) == 1
