"""Containers that wait for their attempt, as a user of the command meets them."""

import signal
import subprocess

import pytest

from support import eventually, rows
from support.core import start
from support.docker import derived_image, docker, unique
from support.tasks import jsonl

pytestmark = pytest.mark.docker

REPOSITORY = """WORKDIR /repo
RUN touch README && git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm Base
"""
REPORT = '{"tests": [{"nodeid": "t.py::ok", "outcome": "passed"}]}'
TESTS = f"test -f done && test ! -e /tmp/go && echo '{REPORT}' > /tmp/report.json"
AGENT = "until [ -e /tmp/go ]; do sleep 0.05; done; touch done"


@pytest.fixture(scope="module")
def image():
    with derived_image(f"LABEL test={unique()}\n{REPOSITORY}") as name:
        yield name


@pytest.fixture
def waiting_run(tmp_path, image):
    """A run whose first agent waits, beside the three containers that were started early."""
    images = {
        "env": {"ref": image, "workdir": "/repo"},
        "test": {"ref": image, "workdir": "/repo", "run_tests": TESTS},
    }
    task = {"problem_statement": "Go.", "images": images, "FAIL_TO_PASS": ["t.py::ok"]}
    jsonl(tmp_path / "tasks.jsonl", *(task | {"instance_id": f"t{n}"} for n in range(2)))
    flags = ["--backend=command", f"--command=sh -c '{AGENT}'", "--tasks=tasks.jsonl"]
    with start(["run", *flags, "--output-dir=out"], tmp_path) as run:
        try:
            eventually(lambda: len(names(image, "status=running")) == 4 and working(image))
            yield run
        finally:
            run.kill()


def names(image, *filters):
    given = [f"--filter={each}" for each in (f"ancestor={image}", *filters)]
    return docker("ps", "-a", "--format={{.Names}}", *given).split()


def working(image):
    """The containers in which an agent is at work."""
    running = names(image, "status=running")
    listings = {
        name: subprocess.run(["docker", "top", name], capture_output=True) for name in running
    }
    return [name for name, listing in listings.items() if b"until" in listing.stdout]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_no_waiting_container(waiting_run, image, tmp_path, number):
    waiting_run.send_signal(number)
    waiting_run.communicate(timeout=300)
    if number == signal.SIGKILL:
        eventually(lambda: not names(image))
    assert not names(image)
    assert not list(tmp_path.glob("out/output.jsonl")) or not rows(tmp_path / "out")


def test_containers_that_die_while_they_wait_are_replaced(waiting_run, image, tmp_path):
    (first,) = working(image)
    docker("kill", *set(names(image)) - {first})
    docker("exec", "-d", first, "touch", "/tmp/go")
    (second,) = eventually(lambda: set(working(image)) - {first})
    docker("exec", "-d", second, "touch", "/tmp/go")
    waiting_run.communicate(timeout=300)
    found = [row["metadata"] for row in rows(tmp_path / "out")]
    assert [(each["patch_evaluation"]["resolved"], each["tries"]) for each in found] == [
        (True, 1)
    ] * 2
    assert not names(image)
