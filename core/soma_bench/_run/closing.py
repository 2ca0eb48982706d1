"""What a command prints on stdout: the plan of a dry run, or the table of a finished one."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from soma_bench import options
from soma_bench._model.errors import ExitCode
from soma_bench._model.registry import Registry
from soma_bench._model.row_format import usage_from_json
from soma_bench._model.settings import Settings
from soma_bench._run import wording
from soma_bench._run.execute import execute
from soma_bench._run.plan import Plan
from soma_bench._run.stored import Run, exit_code
from soma_bench.prices import EXAMPLE_PRICES

_TASKS_LISTED = 10


def run_plan(registry: Registry, plan: Plan) -> int:
    """The body of a command that runs attempts: obeys `--dry-run` and `--json`."""
    if not plan.settings[options.DRY_RUN]:
        return _conclude(registry, execute(registry, plan), plan.settings)
    description = plan.describe(registry)
    print(json.dumps(description, indent=2) if plan.settings[options.JSON] else _plan(description))
    return ExitCode.OK


def _conclude(registry: Registry, run: Run, settings: Settings) -> int:
    """Print the closing table, or JSON, and each reporter's part. Returns the exit code."""
    summary = run.summary()
    if not settings[options.JSON]:
        print(_table(run, summary), flush=True)
    document = {"output_dir": str(run.folder), **summary}
    for reporter in registry.reporters:
        document |= reporter.report(run, settings)
    if settings[options.JSON]:
        print(json.dumps(document, indent=2))
    if run.halted:
        print(f"The run stopped early: {wording.printable(run.halted)}", file=sys.stderr)
    if run.halted or summary["set_aside_counts"]:
        print("The same command runs what is missing and keeps what is done.", file=sys.stderr)
    return exit_code(summary)


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Aligned plain text, which stays whole in a log or a narrow terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return wording.printable("\n".join(lines))


def _table(run: Run, summary: Mapping[str, Any]) -> str:
    of_the_first = f" (first {first} tasks)" if (first := summary["only_the_first"]) else ""
    score = summary["main_score"]
    headings = [f"resolved{of_the_first}", *([score] if score else [])]
    rows = [["arm", "attempts", *headings, "failures", "calls", "tokens", "cost"]]
    for name, arm in summary["arms"].items():
        usage, verdicts = usage_from_json(arm["token_usage"]), arm["patch_evaluation"]
        judged = verdicts["resolved_count"] + verdicts["unresolved_count"]
        outcomes = [f"{verdicts['resolved_count']} of {judged}"]
        if not judged or summary["only_scores"]:
            outcomes = ["no verdict"]
        if score:
            outcomes.append(f"{arm['scores'][score]:.3f}" if score in arm["scores"] else "none")
        failures = ", ".join(f"{count} {kind}" for kind, count in arm["failure_counts"].items())
        figures = [str(usage.calls), wording.tokens(usage), wording.cost(usage)]
        rows.append([name, str(arm["row_count"]), *outcomes, failures or "none", *figures])
    lines = [columns(rows)]
    if first:
        lines.append(f"The first {first} tasks do not stand for the suite; --sample {first} would.")
    spent = usage_from_json(summary["total_spent"])
    if spent.calls > summary["token_usage"]["model_calls_count"]:
        lines.append(
            f"With interrupted and retried attempts: {spent.calls} calls, "
            f"{wording.tokens(spent)} tokens, cost {wording.cost(spent)}."
        )
    if spent.cost is None and not spent.unknown_calls:
        lines.append(f"The cost needs a price for each kind of token, as in {EXAMPLE_PRICES}.")
    if str(run.record.get("model")).startswith("scripted"):
        lines.append("The model is scripted: these figures say nothing about a real one.")
    return "\n".join([*lines, f"Results: {run.output}"])


def _plan(plan: Mapping[str, Any]) -> str:
    names = list(plan["tasks"])
    more = f", and {len(names) - _TASKS_LISTED} more" if names[_TASKS_LISTED:] else ""
    rows = [["Tasks", f"{len(names)}: {', '.join(names[:_TASKS_LISTED])}{more}"]]
    for name, arm in plan["arms"].items():
        agent = " ".join(filter(None, [arm["backend"], str(arm["agent"].get("version") or "")]))
        miner = f"miner {arm['miner']['path']}" if arm["miner"] else "no miner"
        model = f"{arm['model']} at {arm['endpoint']}" if arm["model"] else "no model"
        rows.append([f"Arm {name}", f"{agent}, {model}, {miner}, {arm['repetitions']} per task"])
    rows += [
        ["Attempts", f"{plan['attempt_count']}, {plan['concurrency']} at once"],
        ["Sandbox", plan["sandbox"]],
        ["Grading", ", ".join(plan["graders"]) or "none"],
        ["Output", plan["output_dir"]],
    ]
    return f"{columns(rows)}\nThis was a dry run: nothing was started."
