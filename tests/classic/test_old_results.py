import json

import pytest

from support.tasks import jsonl

FLAT = {
    "input_tokens": 24000,
    "output_tokens": 10000,
    "cache_read_tokens": 260000,
    "cache_creation_tokens": 5,
}
NESTED = {
    "total": {
        "input_tokens": 24000,
        "output_tokens": 10000,
        "cache_read_tokens": 260000,
        "cache_write_tokens": 5,
        "total_tokens": 294005,
        "cost": 0,
    },
    "model_calls_count": 14,
    "source": "openclaw.trajectory",
}


def old_row(name, backend, usage, resolved):
    tests = {"success": int(resolved), "failure": int(not resolved), "total": 1}
    evaluation = {"status": "completed", "resolved": resolved, "summary": {"fail_to_pass": tests}}
    capture = {"status": "captured", "has_changes": True, "patch_path": "/gone/agent.patch"}
    return {
        "benchmark_id": name,
        "instance_id": name,
        "runtime_backend": backend,
        "status": "completed",
        "metadata": {
            "token_usage": usage,
            "patch_capture": capture,
            "patch_evaluation": evaluation,
        },
    }


@pytest.mark.parametrize(("backend", "usage"), [("copilot", FLAT), ("openclaw", NESTED)])
def test_both_token_formats_are_read(cli, tmp_path, backend, usage):
    old = old_row("a", backend, usage, True), old_row("b", backend, usage, False)
    jsonl(output := tmp_path / "old/output.jsonl", *old)
    summary = cli("benchmark-eval", output).json()
    assert (summary["row_count"], summary["status_counts"]) == (2, {"completed": 2})
    assert summary["patch_capture"] == {"rows_with_changes": 2, "rows_without_changes": 0}
    counts = {"resolved_count": 1, "fail_to_pass_success": 1, "fail_to_pass_total": 2}
    assert counts.items() <= summary["patch_evaluation"].items()
    assert summary["token_usage"]["total"]["total_tokens"] == 2 * 294005
    assert summary["output_json"] == str(output)

    arm = cli("report", "old", "--json").json()["arms"]["baseline"]
    assert (arm["backend"], arm["judged"], arm["solved"]) == (backend, 2, 1)
    tokens = {"input": 48000, "cache_read": 520000, "cache_creation": 10, "output": 20000}
    assert tokens.items() <= arm["tokens"].items()


def test_a_tally_replaces_only_an_earlier_tally(cli, tmp_path):
    jsonl(tmp_path / "output.jsonl", old_row("a", "copilot", FLAT, True))
    for _ in range(2):
        printed = cli("benchmark-eval", "output.jsonl", "--output-file", "tally.json").json()
        assert json.loads((tmp_path / "tally.json").read_text()) == printed
    (tmp_path / "notes").write_text("mine")
    assert cli("benchmark-eval", "output.jsonl", "--output-file", "notes").returncode == 2
    assert (tmp_path / "notes").read_text() == "mine"
