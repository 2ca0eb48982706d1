"""A SOMA task of our own, with real `env` and `test` images."""

import os
import subprocess
import sys

import pytest

from support import BASE_IMAGE
from support.docker import build_image
from support.patches import LAMP, LAMP_FIX, edit

TESTS = """\
import pytest
from lamp import dim

def test_bright():
    assert dim(3) == 2

@pytest.mark.parametrize("level", [5, 6], ids=["a b", "a c"])
def test_levels(level):
    assert dim(level) < level
"""
HIDDEN_TESTS = TESTS + "\ndef test_zero():\n    assert dim(0) == 0\n"
COMMAND = "python3 -m pytest --json-report --json-report-file='/tmp/the report.json' tests"
DOCKERFILE = f"""\
FROM {BASE_IMAGE} AS env
COPY site /usr/lib/python3/dist-packages
COPY repo /repo
WORKDIR /repo
RUN git init -q . && git config user.name t && git config user.email t@example.invalid \\
 && git add -A && git commit -qm base \\
 && sed -i 's/level - 1/max(level - 1, 0)/' lamp.py && git commit -qam fix && git tag v2 \\
 && git gc -q && git reset -q --hard HEAD~
FROM env AS test
COPY hidden.py /repo/tests/test_lamp.py
COPY run_tests.sh /soma/run_tests.sh
RUN chmod +x /soma/run_tests.sh && echo '{{"tests": []}}' > '/tmp/the report.json'
"""


@pytest.fixture(scope="session")
def lamp_row(tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("images"), f"soma-test/lamp-{os.urandom(4).hex()}"
    files = {
        "repo/lamp.py": LAMP,
        "repo/setup.cfg": "[metadata]\nname = lamp\n",
        "repo/tests/conftest.py": "import lamp\n",
        "repo/tests/test_lamp.py": TESTS,
        "hidden.py": HIDDEN_TESTS,
        "run_tests.sh": f"#!/bin/sh\nls /sys/class/net | xargs echo interfaces:\n{COMMAND}\n",
        "Dockerfile": DOCKERFILE,
    }
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", folder / "site"]
    subprocess.run([*pip, "pytest==8.3.5", "pytest-json-report==1.5.0"], check=True)
    for stage in ("env", "test"):
        build_image(f"{name}:{stage}", f"--target={stage}", folder)
    yield {
        "instance_id": "lamp",
        "repo": "acme/lamp",
        "problem_statement": "dim(0) must be 0.",
        "patch": LAMP_FIX,
        "test_patch": edit("tests/test_lamp.py", TESTS, HIDDEN_TESTS),
        "FAIL_TO_PASS": ["./tests/test_lamp.py::test_zero"],
        "PASS_TO_PASS": [
            f"tests/test_lamp.py::test_{name}" for name in ("bright", "levels[a b]", "levels[a c]")
        ],
        "test_command": COMMAND,
        "images": {
            "env": {"ref": f"{name}:env", "workdir": "/repo"},
            "test": {"ref": f"{name}:test", "workdir": "/repo"},
        },
    }
    subprocess.run(["docker", "rmi", f"{name}:test", f"{name}:env"], capture_output=True)
