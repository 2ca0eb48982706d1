"""Claude Code on stand-in SWE-bench instances, behind a provider with faults."""

import pytest

import soma_bench
from support import rough_module, rough_provider, rows
from support.backends import apply_gold, lamp_task, standin_tasks
from support.core import assert_tokens_equal_bill
from support.miner import assert_the_guides_example_works_on

FAULTS = {2: "503", 4: "stale", 6: "passing_400", 9: "429", 11: "throttle"}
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
    cli, tmp_path, shared, repository, model, counted
):
    source, tasks = standin_tasks(shared)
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
    assert_the_guides_example_works_on(tmp_path / "out", tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("translation", ["--translate", "--no-translate"])
def test_a_reply_that_breaks_off_loses_no_work_and_its_cost_is_bounded(cli, tmp_path, translation):
    commands = ["echo once >> log", "sed -i 's/- 2/- 1/' lamp.py", "echo lines: $(wc -l < log)"]
    with rough_provider(commands, at={2: "cut", 4: "error_in_stream"}) as provider:
        where = ["--tasks", lamp_task(tmp_path), "--sandbox", "local", "--output-dir", "out"]
        flags = ["--backend", "claude-code", translation, "--retry-delay", 0]
        cli("run", *flags, *where, env=provider.env)
    (result,) = soma_bench.load_run(tmp_path / "out").results
    assert (result.failure, result.evaluation.resolved) == (None, True)
    assert "lines: 1" in str(provider.seen[-1])
    billed = sum(line[kind] for line in provider.bill for kind in rough_module().PRICES)
    usage = result.usage
    assert usage.total_tokens is None
    assert billed <= usage.known_tokens + usage.estimated_tokens
