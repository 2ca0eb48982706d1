"""Repositories, sandboxes and diffs for the tests of patches and of the graders that apply them."""

import difflib
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from soma_bench import Context, Environment, Registry, SandboxSpec, Settings

GIT_ENV = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


def sh(folder, script, check=True):
    """Run shell lines in a host folder, or in a local sandbox's repository."""
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=getattr(folder, "workdir", folder),
        env=os.environ | GIT_ENV,
        capture_output=True,
    )
    assert done.returncode == 0 or not check, done.stderr.decode()
    return done.stdout


@contextmanager
def local_sandboxes(folder):
    """Yields a function that starts an empty local sandbox and runs shell lines in it."""
    registry = Registry.discover()
    context = Context(
        registry=registry, settings=Settings(), run_id="test", folder=folder, notify=print
    )
    with registry.sandboxes["local"].open(context) as sandboxes:

        def start(script=""):
            sandbox = sandboxes.start(SandboxSpec(environment=Environment()))
            sh(sandbox, script)
            return sandbox

        yield start


def tree(sandbox):
    """Every file outside .git folders: its bytes and execute bit, or where it links to."""
    root, found = Path(sandbox.workdir), {}
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *files) if name != ".git"):
            if path.is_symlink():
                found[str(path.relative_to(root))] = str(path.readlink())
            elif path.is_file():
                found[str(path.relative_to(root))] = path.read_bytes(), os.access(path, os.X_OK)
    return found


def new_file(path, text):
    lines = text.splitlines()
    head = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return head + f"@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)


def edit(path, before, after):
    lines = difflib.unified_diff(
        before.splitlines(True), after.splitlines(True), f"a/{path}", f"b/{path}"
    )
    return f"diff --git a/{path} b/{path}\n" + "".join(lines)


FORCE_PASSES = """\
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
LAMP = "def dim(level):\n    return level - 1\n"
LAMP_FIX = edit("lamp.py", LAMP, LAMP.replace("level - 1", "max(level - 1, 0)"))


def save_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def save_predictions(path, instance_id, patches_by_model):
    records = [
        {"instance_id": instance_id, "model_name_or_path": model, "model_patch": patch}
        for model, patch in patches_by_model.items()
    ]
    return save_lines(path, records)


def evaluations(rows, by="arm"):
    return {row[by]: row["metadata"]["patch_evaluation"] for row in rows}


def load_lines(path):
    with path.open("rb") as lines:
        return {row["instance_id"]: row for row in map(json.loads, lines)}
