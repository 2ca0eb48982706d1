import json

import pytest

from support.backends import lamp_task

FIXING = "sh -c 'echo \"dim = lambda level: level - 1\" > lamp.py'"


@pytest.fixture
def quick():
    """Flags for an agent that needs neither a model nor Docker."""
    return {"--sandbox": "local", "--command": FIXING}


@pytest.fixture
def lamps(cli, tmp_path):
    """A manifest of the three task folders a, b and c."""
    for name in "abc":
        lamp_task(tmp_path / "tasks", f"Task {name}.").rename(tmp_path / "tasks" / name)
    made = cli("benchmark-make-manifest", "--tasks", "tasks", "--output-file", "lamps.jsonl")
    assert made.json()["manifest_row_count"] == 3
    return tmp_path / "lamps.jsonl"


@pytest.fixture
def manifest(tmp_path):
    def write(*entries):
        path = tmp_path / "manifest.jsonl"
        required = {"trajectory_id": "t", "instance_id": "Acme__lamp-7", "repo": "Acme/lamp"}
        path.write_text("".join(json.dumps(required | entry) + "\n" for entry in entries))
        return path

    return write
