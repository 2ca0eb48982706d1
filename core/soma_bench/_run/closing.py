"""What a command prints on stdout: the table of a finished run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench import options, terminal
from soma_bench._model.row_format import services_from_json, usage_from_json
from soma_bench._model.settings import Settings
from soma_bench._model.usage import MINER_MODEL, ServiceUsage
from soma_bench._registry import Registry
from soma_bench._run.decision_text import on_decisions
from soma_bench._stored.run import Run, exit_code
from soma_bench.prices import EXAMPLE_PRICES, EXAMPLE_RATES

_TASKS_LISTED = 10


def show_run(registry: Registry, run: Run, settings: Settings) -> int:
    """Print the closing table, or JSON, and each reporter's part. Returns the exit code."""
    summary = run.summary()
    if not settings[options.JSON]:
        print(_arms_table(summary), *_notes(run, summary), sep="\n", flush=True)
    document = {"output_dir": str(run.folder), **summary}
    for reporter in registry.reporters:
        document |= reporter.report(run, settings)
    if settings[options.JSON]:
        terminal.print_json(document)
    for line in on_decisions(run, summary["spared_count"]):
        terminal.say(line)
    if run.halted:
        terminal.say(f"The run stopped early: {run.halted}")
    if run.halted or summary["set_aside_counts"]:
        terminal.say("The same command runs what is missing and keeps what is done.")
    return exit_code(summary)


def _arms_table(summary: Mapping[str, Any]) -> str:
    first, score = summary["only_the_first"], summary["main_score"]
    headings = [f"resolved (first {first} tasks)" if first else "resolved"]
    if score:
        headings.append(score)
    rows = [["arm", "attempts", *headings, "failures", "calls", "tokens", "cost"]]
    for name, arm in summary["arms"].items():
        failures = ", ".join(f"{count} {kind}" for kind, count in arm["failure_counts"].items())
        agents = usage_from_json(arm["token_usage"])
        usage = agents.with_services(_services(arm).values())
        figures = [str(agents.calls), terminal.tokens(usage), terminal.cost(usage)]
        outcomes = _outcomes(arm, summary)
        rows.append([name, str(arm["row_count"]), *outcomes, failures or "none", *figures])
    return terminal.columns(rows)


def _services(arm: Mapping[str, Any]) -> dict[str, ServiceUsage]:
    return services_from_json(arm["service_usage"])


def _outcomes(arm: Mapping[str, Any], summary: Mapping[str, Any]) -> Iterator[str]:
    verdicts, score = arm["patch_evaluation"], summary["main_score"]
    judged = verdicts["resolved_count"] + verdicts["unresolved_count"]
    if judged and not summary["only_scores"]:
        yield f"{verdicts['resolved_count']} of {judged}"
    else:
        yield "no verdict"
    if score:
        yield f"{arm['scores'][score]:.3f}" if score in arm["scores"] else "none"


def _notes(run: Run, summary: Mapping[str, Any]) -> Iterator[str]:
    if first := summary["only_the_first"]:
        yield f"The first {first} tasks do not stand for the suite; --sample {first} would."
    if skipped := list(summary["skipped_tasks"]):
        names = terminal.some(skipped, _TASKS_LISTED)
        yield terminal.printable(f"{len(skipped)} unsupported task(s) were skipped: {names}.")
    for name, arm in summary["arms"].items():
        for service, used in _services(arm).items():
            yield terminal.printable(_on_service(name, service, used))
    spent = usage_from_json(summary["total_spent"])
    miners = _services(summary).get(MINER_MODEL, ServiceUsage()).as_usage()
    if spent.calls > summary["token_usage"]["model_calls_count"] + miners.calls:
        yield (
            f"With interrupted and retried attempts: {spent.calls} calls, "
            f"{terminal.tokens(spent)} tokens, cost {terminal.cost(spent)}."
        )
    agents = usage_from_json(summary["token_usage"])
    # Where the tokens are unknown too, no price would help.
    if agents.cost is None and agents.total_tokens is not None and not spent.unknown_calls:
        yield f"The cost needs a price for each kind of token, as in {EXAMPLE_PRICES}."
    if miners.cost is None and not miners.unknown_calls:
        yield f"The miner's model needs prices: {options.MINER_PRICES.flag} {EXAMPLE_RATES}."
    if models := sorted({arm.model for arm in run.setup.arms.values() if arm.model}):
        yield terminal.printable(f"Model: {', '.join(models)}")
    yield f"Results: {run.output}"


def _on_service(arm: str, service: str, used: ServiceUsage) -> str:
    usage = used.as_usage()
    if service == MINER_MODEL:
        return (
            f"The tokens and cost of {arm} include {used.calls} calls to the miner's model: "
            f"{terminal.tokens(usage)} tokens, cost {terminal.cost(usage)}."
        )
    return (
        f"The cost of {arm} includes {used.calls} calls to {service}: "
        f"{used.input_tokens:,} input tokens, cost {terminal.cost(usage)}."
    )
