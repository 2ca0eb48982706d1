"""Messages, miners and sessions for the tests of the miner plugin."""

import functools
import json
import os
import re
import subprocess
import textwrap
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from soma_bench import Context, Miner, ModelRequest, Registry, Settings, protection
from support import BASE_IMAGE, ROOT, SOMA_BENCH, clean_env

CONTAINER = {"miner_runtime": "container", "miner_image": BASE_IMAGE}
REFERENCE = ("identity", "mask", "batched-mask", "stable", "lean")
SYSTEM = {"role": "system", "content": "You fix bugs."}
TASK = {"role": "user", "content": "Fix the bug."}

registry = functools.cache(Registry.discover)


def call(*ids, command="ls"):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, text="output"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def chat(*outputs):
    turns = [(call(f"c{n}"), result(f"c{n}", text)) for n, text in enumerate(outputs)]
    return [SYSTEM, TASK, *(message for turn in turns for message in turn)]


def anthropic(*outputs):
    messages = [TASK]
    for n, text in enumerate(outputs):
        use = {"type": "tool_use", "id": f"t{n}", "name": "bash", "input": {}}
        answer = {"type": "tool_result", "tool_use_id": f"t{n}", "content": text}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    return messages


def with_notes(messages):
    """With a `system` note after each user message, as Claude Code sends."""
    note = {"role": "system", "content": "A note."}
    noted = ([each, dict(note)] if each["role"] == "user" else [each] for each in messages)
    return [message for group in noted for message in group]


def request(messages, wire="chat"):
    path = "/messages" if wire == "anthropic" else "/chat/completions"
    return ModelRequest(wire=wire, path=path, messages=messages)


def miner_source(body, top=""):
    """A miner whose function has this body, and then returns the messages."""
    function = textwrap.indent(textwrap.dedent(body).strip() + "\nreturn messages\n", "    ")
    return f"{top}\ndef compress_messages(messages):\n{function}"


def guides_example():
    """The source of the miner that docs/miners.md shows."""
    page = (ROOT / "docs/miners.md").read_text()
    return re.search(r"# file: quiet.py\n(.*?)```", page, re.DOTALL)[1]


def assert_the_guides_example_works_on(run_folder, tmp_path):
    """It changes calls of a real agent's recording, and the check finds nothing."""
    (tmp_path / "quiet.py").write_text(guides_example())
    argv = [SOMA_BENCH, "miner", "check", "quiet.py", "--from", run_folder, "--json"]
    done = subprocess.run(argv, cwd=tmp_path, env=clean_env(), capture_output=True, check=True)
    report = json.loads(done.stdout)
    assert report["changed"] > 0
    assert report["findings"] == []


def context_for(folder, notes=None, **options):
    return Context(
        registry=registry(),
        settings=Settings(options, clean_env()),
        run_id=f"test-{os.urandom(5).hex()}",
        folder=folder,
        notify=print if notes is None else notes.append,
    )


def sidecar_of(source, context):
    miner = Miner("mine", source.encode(), "/home/me/mine.py")
    return registry().compressors["miner"].open(miner, context)


@contextmanager
def session_of(source, folder, **options):
    context = context_for(folder, **options)
    with sidecar_of(source, context) as sidecar, sidecar.session(folder) as session:
        yield protected(session, options.get("protect", "first-user"))


def protected(session, rule="first-user"):
    """The session as a run uses it."""
    compress = functools.partial(protection.compress, session, rule=rule)
    return SimpleNamespace(compress=compress, metadata=session.metadata)


def write_conversations(path, *conversations):
    rows = [each if isinstance(each, dict) else {"messages": each} for each in conversations]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(params=["process", pytest.param("container", marks=pytest.mark.docker)])
def runtime(request):
    """The options of each runtime."""
    return CONTAINER if request.param == "container" else {}
