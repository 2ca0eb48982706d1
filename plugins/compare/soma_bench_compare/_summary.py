"""One arm's figures."""

from __future__ import annotations

from collections import Counter
from statistics import median

from soma_bench import Usage
from soma_bench_compare import _stats
from soma_bench_compare._records import ArmSummary, ComparedTotals, Tokens
from soma_bench_compare._sides import Side
from soma_bench_compare._spend import Compared, Spend


def summarise(side: Side) -> ArmSummary:
    results, counts = side.results, list(side.counts.values())
    usage = sum((result.usage for result in results), Usage())
    solved = sum(solved for solved, _ in counts)
    ks = range(1, min((n for _, n in counts), default=0) + 1)
    seconds = [
        result.seconds["run"] - result.metadata.get("provider_wait_seconds", 0)
        for result in results
        if "run" in result.seconds
    ]
    spent = sum((result.earlier_usage for result in results), usage)
    billed = Spend.billed(usage)
    summaries = [result.summaries for result in results if result.summaries is not None]
    cached, prompt = usage.cache_read_tokens, usage.prompt_tokens
    calls_known = all(result.usage.calls or result.usage.total_tokens == 0 for result in results)
    return ArmSummary(
        name=side.name,
        backend=side.backend,
        miner=side.miner,
        model=", ".join(side.models) or None,
        scripted=side.scripted,
        tasks=len(side.by_task),
        only_the_first=next(
            filter(None, (run.record.get("only_the_first") for run, _ in side.rows)), None
        ),
        attempts=len(results),
        judged=sum(n for _, n in counts),
        solved=solved,
        resolve_rate=_stats.rate([c / n for c, n in counts]) if counts else None,
        pass_at_k={k: _stats.pass_at(k, counts) for k in ks},
        pass_all_k={k: _stats.pass_all(k, counts) for k in ks},
        scores={name: _stats.mean(list(t.values())) for name, t in side.scores.items()},
        tokens=Tokens(
            input=usage.input_tokens,
            cache_read=cached,
            cache_creation=usage.cache_creation_tokens,
            output=usage.output_tokens,
            total=usage.total_tokens,
            weighted=billed.weighted if billed else None,
        ),
        cache_hit_rate=cached / prompt if prompt and cached is not None else None,
        cost=usage.cost,
        known_cost=usage.known_cost if usage.cost is None else usage.cost,
        cost_per_solved=usage.cost / solved if solved and usage.cost is not None else None,
        total_spend=spent.cost,
        known_spend=spent.known_cost if spent.cost is None else spent.cost,
        compared=compared_totals(side),
        hosts=side.hosts,
        provider_retries=sum(result.metadata.get("provider_retries", 0) for result in results),
        summaries=sum(summaries) if summaries else None,
        calls=usage.calls if calls_known else None,
        seconds=sum(seconds) if seconds else None,
        median_seconds=median(seconds) if seconds else None,
        failures=dict(Counter(result.failure.kind for result in results if result.failure)),
        miner_calls=sum(result.compression.calls for result in results),
        miner_changed=sum(result.compression.changed for result in results),
        prefix_breaks=sum(result.compression.prefix_breaks for result in results),
    )


def compared_totals(side: Side) -> ComparedTotals | None:
    attempts = [compared for task in side.spending.values() for _, compared in task]
    if None in attempts:
        return None
    total = sum(filter(None, attempts), Compared())
    spend = total.value
    return ComparedTotals(
        tokens=Tokens(
            input=round(spend.input),
            cache_read=round(spend.cache_read),
            cache_creation=round(spend.cache_creation),
            output=round(spend.output),
            total=round(spend.total),
            weighted=round(spend.weighted, 1),
        ),
        cost=spend.cost,
        borrowed_tokens=round(total.borrowed),
        estimated_share=total.estimated_share,
        cache_reads_estimated=total.reads_are_estimated,
    )
