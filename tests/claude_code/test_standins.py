"""Claude Code on stand-in SWE-bench instances, behind a provider with faults."""

import pytest

from support import rough_module, rough_provider, rows
from support.backends import apply_gold, standin_tasks
from support.core import assert_tokens_equal_bill

FAULTS = {2: "503", 4: "stale", 6: "passing_400", 9: "error_in_stream", 11: "429", 13: "throttle"}
READ = "Read the large file"


@pytest.fixture(autouse=True)
def can_read(monkeypatch):
    """The rough provider's model knows only the shell."""
    shell_call = rough_module().shell_call

    def call(body, step):
        return ("Read", {"file_path": "/tmp/large"}) if step == READ else shell_call(body, step)

    monkeypatch.setattr(rough_module(), "shell_call", call)


@pytest.mark.standins
@pytest.mark.parametrize(
    ("repository", "model", "counted"),
    [
        ("pallets/flask", "anthropic/claude-haiku-5.5", "forwarded"),
        ("pytest-dev/pytest", "scripted-rough", "estimated"),
    ],
    ids=["untranslated", "translated"],
)
def test_both_arms_resolve_and_the_tokens_are_the_bill(
    cli, tmp_path, shared, pytestconfig, repository, model, counted
):
    source, tasks = standin_tasks(shared, pytestconfig)
    task = next(task for task in tasks if task["repo"] == repository)
    large = "seq -f 'line %g of a file that is too large to read at once' 4000 > /tmp/large"
    commands = [f"{large}; command -v python; seq 3000", READ, apply_gold(task)]
    with rough_provider(commands, at=FAULTS) as provider:
        chosen = ["--tasks", source, "--instance-id", task["instance_id"], "--model", model]
        arms = ["--baseline", "--miner", "stable", "--retry-delay", 0, "--output-dir", "out"]
        done = cli("run", "--backend", "claude-code", *chosen, *arms, env=provider.env)
    baseline, mined = sorted(rows(tmp_path / "out"), key=lambda row: row["arm"])
    assert done.returncode == 0
    assert [line["fault"] for line in provider.bill if line["fault"]] == list(FAULTS.values())
    assert_tokens_equal_bill([baseline, mined], provider.bill)
    for fields in (baseline["metadata"], mined["metadata"]):
        assert fields["patch_evaluation"]["resolved"] is True
        assert fields["token_counts"][counted] > 0
        assert (fields["refused_routes"], fields["request_fallbacks"]) == ({}, [])
    compression = mined["metadata"]["compression"]
    assert (compression["changed"], compression["prefix_breaks"]) == (3, 0)
    assert "envs/testbed/bin/python" in str(provider.seen[-1])
    is_translated = "function" in provider.seen[0]["tools"][0]
    assert is_translated == (counted == "estimated")
