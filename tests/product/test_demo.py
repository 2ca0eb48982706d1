"""The demo takes the user's own miner, and none of the user's settings."""

import json
import re
import shlex

import pytest

from soma_bench import load_run
from support import ROOT

pytestmark = pytest.mark.full

TINY_DEMO = ("demo", "--backend", "command", "--output-dir", "out")


def test_the_readme_takes_a_new_miner_to_a_score(cli, tmp_path):
    section = (ROOT / "README.md").read_text().partition("## Write your own miner")[2]
    commands = re.findall(r"^soma-bench (.*)", section.split("```")[1], re.M)
    for command in commands:
        done = cli(*shlex.split(command))
        assert done.returncode == 0, done.stderr
    assert "the results go to outputs/demo." in done.stderr
    card = json.loads((tmp_path / "outputs/demo/scorecard.json").read_text())
    assert card["scripted"]
    assert card["comparisons"]["mine"]["spend_verdict"] == "cheaper"
    assert card["comparisons"]["mine"]["soma_score"]["value"] > 0


def test_a_miner_is_confined_and_reads_its_variables_but_the_users_model_is_not_used(cli, tmp_path):
    (tmp_path / "private").write_text("not for miners")
    (tmp_path / "mine.py").write_text(f"""import os
def compress_messages(messages):
    assert os.environ["KEEP_LINES"] == "3"
    try:
        open({str(tmp_path / "private")!r})
    except PermissionError:
        return messages
""")
    theirs = {"LLM_MODEL": "dear", "LLM_BASE_URL": "http://127.0.0.1:1/v1", "LLM_API_KEY": "k"}
    done = cli(*TINY_DEMO, "--miner", "mine.py", env=theirs | {"KEEP_LINES": "3"})
    assert done.returncode == 0, done.stderr
    assert "Model: scripted" in done.stdout


def test_a_miner_that_forgets_every_step_ends_unresolved(cli, tmp_path):
    (tmp_path / "forgetful.py").write_text("""def compress_messages(messages):
    return [message for message in messages if message["role"] in ("system", "user")]
""")
    cli(*TINY_DEMO, "--miner", "forgetful.py")
    mined = [result for result in load_run(tmp_path / "out").results if result.arm == "forgetful"]
    assert [result.failure.limit for result in mined] == ["max_calls"] * 3
