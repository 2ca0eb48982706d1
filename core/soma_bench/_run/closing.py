"""What a command prints on stdout: the table of a finished run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from soma_bench import options, terminal
from soma_bench._errors import ExitCode
from soma_bench._model.capabilities import Conclusion, JudgesRuns
from soma_bench._model.row_format import services_from_json, usage_from_json
from soma_bench._model.settings import Settings
from soma_bench._model.usage import MINER_MODEL, ServiceUsage
from soma_bench._registry import Registry
from soma_bench._run.decision_text import on_decisions
from soma_bench._run.plan import Plan
from soma_bench._stored.run import Run, exit_code
from soma_bench.prices import EXAMPLE_PRICES, EXAMPLE_RATES

_TASKS_LISTED = 10
_AFTER_A_MERGE = "The run's own command, with this --output-dir and without --shard,"


def foreseen_failures(registry: Registry, plan: Plan) -> list[Conclusion]:
    """What the reporters can tell before anything is spent."""
    judges = [each for each in registry.reporters if isinstance(each, JudgesRuns)]
    return [found for judge in judges if (found := judge.foresee(plan))]


def show_failures(failures: Sequence[Conclusion], settings: Settings) -> int:
    """Say why a plan is not started. Returns the exit code."""
    if settings[options.JSON]:
        terminal.print_json(_json_of(failures))
    code = _conclude(failures)
    terminal.say("Nothing was started.")
    return code


def show_run(
    registry: Registry, run: Run, plan: Plan, of_merge: Mapping[str, Any] | None = None
) -> int:
    """Print the closing table, or JSON with any facts `of_merge`, and each reporter's part.

    Returns the exit code.
    """
    summary, settings = run.summary(), plan.settings
    if not settings[options.JSON]:
        print(_arms_table(summary), *_notes(run, summary), sep="\n", flush=True)
    conclusions = [
        reporter.conclude(run, plan)
        if isinstance(reporter, JudgesRuns)
        else Conclusion(json=reporter.report(run, settings))
        for reporter in registry.reporters
    ]
    if settings[options.JSON]:
        document = {"output_dir": str(run.folder), **summary, **(of_merge or {})}
        terminal.print_json(document | _json_of(conclusions))
    for line in on_decisions(run, summary["spared_count"]):
        terminal.say(line)
    # This command can do nothing about the folder's other arms, such as a miner's old version.
    own_arms = [summary["arms"][arm.name] for arm in plan.arms] if plan.arms else [summary]
    if run.halted:
        terminal.say(run.halted if of_merge else f"The run stopped early: {run.halted}")
    if run.halted or any(arm["has_gaps"] and arm["set_aside_counts"] for arm in own_arms):
        command = _AFTER_A_MERGE if of_merge else "The same command"
        terminal.say(f"{command} runs what is missing and keeps what is done.")
    return max(exit_code(run.halted, own_arms), _conclude(conclusions))


def _json_of(conclusions: Sequence[Conclusion]) -> dict[str, Any]:
    return {key: value for each in conclusions for key, value in each.json.items()}


def _conclude(conclusions: Sequence[Conclusion]) -> ExitCode:
    for conclusion in conclusions:
        if conclusion.reason:
            terminal.say(conclusion.reason)
    return max((each.exit_code for each in conclusions), default=ExitCode.OK)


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
    for split in run.setup.splits:
        if split.missing({*run.setup.tasks, *run.setup.skipped_tasks}):
            held = ", ".join(f"{number}/{split.shards}" for number in split.held)
            yield f"This is shard {held} of a suite. `soma-bench merge` joins the shards."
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
