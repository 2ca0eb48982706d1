"""Small helpers that tests of every package share."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
BASE_IMAGE = "soma-test/base:bookworm"
SOMA_BENCH = str(Path(sys.executable).with_name("soma-bench"))
_USERS_SETTINGS = ("LLM_", "OPENAI_", "OPENROUTER_", "ANTHROPIC_", "DOCKERHUB_", "SOMA_")


def need(condition, reason):
    """Skip the test for lack of something, unless this is CI, which must have everything."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def eventually(condition, seconds=120):
    """Wait until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return answer


def rows(folder):
    with (Path(folder) / "output.jsonl").open("rb") as lines:
        return [json.loads(line) for line in lines]


def with_flags(usual, extra):
    """The extra arguments, after each usual flag that they do not give themselves."""
    extra = list(map(str, extra))
    given = {word.partition("=")[0] for word in extra}
    kept = [word for pair in usual.items() if pair[0] not in given and pair[1] for word in pair]
    return [*map(str, kept), *extra]


def clean_env(extra=None):
    """The environment without the settings of whoever runs the tests."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_USERS_SETTINGS) or name == "SOMA_BENCH_CACHE_DIR"
    }
    kept["SOMA_DEFAULT_IMAGE"] = BASE_IMAGE  # so that no test pulls one
    return kept | {name: str(value) for name, value in (extra or {}).items()}


@functools.cache
def has_image(name):
    try:
        inspect = ["docker", "image", "inspect", name]
        return subprocess.run(inspect, capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


@functools.cache
def rough_module():
    need((SHARED / "tools").is_dir(), "needs the tools in ../shared")
    path = SHARED / "tools/rough_provider.py"
    spec = importlib.util.spec_from_file_location("rough_provider", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def rough_provider(commands, **behaviour):
    """A provider with faults and its own bill, which shares no code with the product."""
    return rough_module().Provider(commands, **behaviour)


def report_no_cost(monkeypatch):
    """Make the rough provider leave the cost out of its Chat Completions replies."""

    def without_cost(line, *rest):
        return rough_module().chat(line | {"cost": None}, *rest)

    monkeypatch.setitem(rough_module().RENDER, "chat", without_cost)
