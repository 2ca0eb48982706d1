"""One arm's figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import median

from soma_bench import CallFigures, Result, Usage
from soma_bench_compare import _stats
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._forwarders import forwarding_of
from soma_bench_compare._ratios import jev_usage
from soma_bench_compare._records import ArmSummary, ComparedTotals, Tokens
from soma_bench_compare._spend import ComparedSpend, Spend


def summarise(arm: ArmResults) -> ArmSummary:
    """An arm's totals, over all its attempts."""
    results = arm.results
    tallies = list(arm.tallies.values())
    solved = sum(tally.solved for tally in tallies)
    fewest_attempts = min((tally.attempts for tally in tallies), default=0)
    ks = range(1, fewest_attempts + 1)
    agents = sum((result.usage for result in results), Usage())
    usage = agents.with_services(arm.service_usage.values())
    with_earlier_tries = sum((result.earlier_usage for result in results), usage)
    seconds = [result.agent_seconds for result in results if result.agent_seconds is not None]
    summaries = [result.summaries for result in results if result.summaries is not None]
    limits = (run.setup.only_the_first for run, _ in arm.rows)
    # Usage that no proxy counted comes without a number of calls.
    calls_known = all(result.usage.calls or result.usage.total_tokens == 0 for result in results)
    return ArmSummary(
        name=arm.name,
        backend=arm.backend,
        miner=arm.miner,
        model=", ".join(arm.models) or None,
        under_test=arm.setup.under_test or {},
        scripted=arm.scripted,
        tasks=len(arm.by_task),
        only_the_first=next(filter(None, limits), None),
        skipped_tasks=skipped_tasks(arm),
        agent_network=any(result.agent_network for result in results),
        attempts=len(results),
        judged=sum(tally.attempts for tally in tallies),
        solved=solved,
        resolve_rate=_stats.rate([tally.share for tally in tallies]) if tallies else None,
        pass_at_k={k: _stats.pass_at(k, tallies) for k in ks},
        pass_all_k={k: _stats.pass_all(k, tallies) for k in ks},
        scores={name: _stats.mean(list(tasks.values())) for name, tasks in arm.scores.items()},
        tokens=_billed_tokens(usage, results),
        cache_hit_rate=_cache_hit_rate(arm),
        cost=usage.cost,
        known_cost=_known_cost(usage),
        cost_per_solved=usage.cost / solved if usage.cost is not None and solved else None,
        total_spend=with_earlier_tries.cost,
        known_spend=_known_cost(with_earlier_tries),
        service_usage=arm.service_usage,
        service_cost=Usage().with_cost_of(arm.service_usage.values()).cost,
        services_withheld=arm.services_withheld,
        compared=compared_totals(arm),
        hosts=arm.hosts,
        provider_retries=sum(result.provider_retries for result in results),
        summaries=sum(summaries) if summaries else None,
        calls=agents.calls if calls_known else None,
        seconds=sum(seconds) if seconds else None,
        median_seconds=median(seconds) if seconds else None,
        failures=dict(Counter(result.failure.kind for result in results if result.failure)),
        miner_calls=sum(result.compression.calls for result in results),
        miner_changed=sum(result.compression.changed for result in results),
        prefix_breaks=sum(result.compression.prefix_breaks for result in results),
        forwarding=forwarding_of(results),
    )


def compared_totals(arm: ArmResults) -> ComparedTotals | None:
    """What the arm itself caused; None if any attempt's tokens cannot even be estimated."""
    attempts = [compared for task in arm.spending.values() for _, compared in task]
    if None in attempts:
        return None
    total = ComparedSpend.sum(list(filter(None, attempts)))
    spend = total.value
    results = [result for task in arm.spending.values() for result, _ in task]
    return ComparedTotals(
        tokens=Tokens(
            input=round(spend.input),
            cache_read=round(spend.cache_read),
            cache_creation=round(spend.cache_creation),
            output=round(spend.output),
            total=round(spend.total),
            weighted=round(spend.weighted, 1),
        ),
        cost=Usage(cost=spend.cost).with_cost_of(map(jev_usage, results)).cost,
        borrowed_tokens=round(total.borrowed),
        estimated_share=total.estimated_share,
        cache_reads_estimated=total.reads_are_estimated,
    )


def _cache_hit_rate(arm: ArmResults) -> float | None:
    """Over the agent's calls that reported their usage."""
    counts: list[Usage | CallFigures] = []
    for result, calls in zip(arm.results, arm.calls, strict=True):
        counts += calls if result.usage.prompt_tokens is None else [result.usage]
    counts = [each for each in counts if each.prompt_tokens]
    if all(each.cache_read_tokens is None for each in counts):
        return None
    reads = sum(each.cache_read_tokens or 0 for each in counts)
    return reads / sum(each.prompt_tokens or 0 for each in counts)


def _billed_tokens(usage: Usage, results: Sequence[Result]) -> Tokens:
    spend = Spend.billed(usage)
    surcharge = sum(each.surcharge for each in map(Spend.billed_for, results) if each)
    return Tokens(
        input=usage.input_tokens,
        cache_read=usage.cache_read_tokens,
        cache_creation=usage.cache_creation_tokens,
        output=usage.output_tokens,
        total=usage.total_tokens,
        weighted=spend.weighted + surcharge if spend else None,
    )


def _known_cost(usage: Usage) -> float:
    return usage.known_cost if usage.cost is None else usage.cost


def skipped_tasks(arm: ArmResults) -> dict[str, str]:
    """Why each task was left out of the arm's runs, unless another of them has it."""
    causes = {name: cause for run in arm.runs for name, cause in run.setup.skipped_tasks.items()}
    return {name: cause for name, cause in causes.items() if name not in arm.by_task}
