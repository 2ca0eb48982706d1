"""In a live loop, the variant that replay flags fails its task, and the clean one solves it."""

import re
import shlex

import pytest

from soma_bench.testing import Say, ScriptedModel, Shell
from support import rows
from support.core import make_tasks, run_args

SETTINGS = [f"limit_{number} = {number * 7}" for number in range(60)]
SETTINGS[30] = "retry_state = 'broken'"
TRIM = """
KEEP = 100

def compress_messages(messages):
    for message in messages:
        lines = (message["content"] or "").split("\\n")
        if message["role"] == "tool" and len(lines) > KEEP + 6:
            lines[KEEP:-5] = ["[[Omitted]][[/Omitted]]"]
            message["content"] = "\\n".join(lines)
    return messages
"""


def model(conversation):
    """Reads the file, and mends the faulty line if it was shown that line."""
    if conversation.turn == 0:
        return Shell("cat settings.txt")
    shown = re.search(r".*'broken'.*", "\n".join(conversation.tool_results))
    if conversation.turn > 1 or not shown:
        return Say()
    script = f"s/{shown[0]}/{shown[0].replace('broken', 'fixed')}/"
    return Shell(f"sed -i {shlex.quote(script)} settings.txt")


@pytest.mark.full
def test_needed_later_predicts_which_variant_fails(cli, lab, tmp_path):
    task = make_tasks(tmp_path, check=["grep", "-q", "fixed", "settings.txt"]) / "t00"
    (task / "repo/settings.txt").write_text("\n".join(SETTINGS))
    (tmp_path / "trim.py").write_text(TRIM)
    with ScriptedModel(model) as scripted:
        arguments = run_args("--baseline", "--miner", "trim.py", "--set", "KEEP=5,40")
        done = cli(*arguments, env=scripted.env)
    assert done.returncode == 0, done.stderr
    solved = {
        row["arm"]: row["metadata"]["patch_evaluation"]["resolved"]
        for row in rows(tmp_path / "out")
    }
    assert solved == {"baseline": True, "trim[KEEP=5]": False, "trim[KEEP=40]": True}

    sweep = {"miners": [tmp_path / "trim.py"], "set": ["KEEP=5,40"], "arm": ["baseline"]}
    _, report = lab("replay", tmp_path / "out", **sweep)
    harsh, mild = sorted(report["miners"], key=lambda each: -each["saved"]["weighted_tokens"])
    assert (harsh["name"], mild["name"]) == ("trim[KEEP=5]", "trim[KEEP=40]")
    assert mild["saved"]["weighted_tokens"] > 0
    assert (harsh["needed_later"]["uses"], harsh["needed_later"]["cut"]) == (1, 1)
    assert (mild["needed_later"]["uses"], mild["needed_later"]["cut"]) == (1, 0)
