"""A one-file task and a marking miner, for the tests of the backends and the classic commands."""

import json

import pytest

from support import BASE_IMAGE

BUGGY = "def dim(level):\n    return level - 2\n"
INSTRUCTION = "dim(level) must lower the level by one."
SANDBOXES = ["local", pytest.param("docker", marks=pytest.mark.docker)]

MARKING_MINER = """
def compress_messages(messages):
    assert not any(m["role"] == "system" or "lower the level" in str(m) for m in messages)
    return [{**m, "content": "[[CMP]]"} if m["role"] == "tool" else m for m in messages]
"""


def lamp_task(folder, instruction=INSTRUCTION, image=BASE_IMAGE):
    task = folder / "lamp"
    (task / "repo").mkdir(parents=True)
    (task / "repo/lamp.py").write_text(BUGGY)
    check = ["python3", "-B", "-c", "import lamp; assert lamp.dim(3) == 2"]
    described = {"instruction": instruction, "checks": [check], "image": image}
    (task / "task.yaml").write_text(json.dumps(described))
    return task


def standin_tasks(shared):
    """The file of stand-in instances, and a row of each repository."""
    source = shared / "data/swebench-verified-standins.jsonl"
    tasks = [json.loads(line) for line in source.read_bytes().splitlines()]
    return source, list({task["repo"]: task for task in tasks}.values())


def apply_gold(row):
    """A shell command that makes the row's true fix."""
    return f"git apply <<'GOLD'\n{row['patch']}\nGOLD"


def assert_billed(row, billed):
    usage = row["metadata"]["token_usage"]
    for kind in ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens"):
        assert usage[kind] == getattr(billed, kind), kind
    assert usage["model_calls_count"] == billed.calls > 0


def assert_miner_was_in_the_loop(model, baseline, mined):
    """Of two arms that each ran two tools, the model saw the miner's results in one."""
    lasts = [each.body["messages"] for each in model.exchanges if len(_results(each)) == 2]
    plain, changed = sorted(lasts, key=lambda messages: messages[-1]["content"] == "[[CMP]]")
    assert "return level - 2" in str(plain)
    assert [m["content"] for m in changed if m["role"] == "tool"] == ["[[CMP]]"] * 2
    assert [m["role"] for m in changed] == [m["role"] for m in plain]
    assert INSTRUCTION in changed[1]["content"]
    compression = mined["metadata"]["compression"]
    assert (compression["calls"], compression["changed"], compression["failed"]) == (3, 2, 0)
    assert baseline["metadata"]["compression"]["calls"] == 0
    return plain, changed


def _results(exchange):
    return [message for message in exchange.body["messages"] if message["role"] == "tool"]
