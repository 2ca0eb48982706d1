"""What a reader of the scorecard should know, though it blocks nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from soma_bench import jev, miner_model, options
from soma_bench.metering import JEV_WEIGHT
from soma_bench_compare._arms import ArmResults, Baselines, have_unlike_models
from soma_bench_compare._formats import count, service_name
from soma_bench_compare._forwarders import forwarding_notes, has_unmetered_answers
from soma_bench_compare._records import SomaScore
from soma_bench_compare._score.of_arms import NETWORKS_REPETITIONS, lacks_repetitions
from soma_bench_compare._score.words import score_notes
from soma_bench_compare._summary import compared_totals, skipped_tasks
from soma_bench_compare._targets import is_self_reported


def notes(
    arms: Sequence[ArmResults], baselines: Baselines, scores: Mapping[str, SomaScore]
) -> Iterator[str]:
    """Each note that applies, in whole sentences. The score's come first, beside its rows."""
    yield from _on_scores(arms, baselines, scores)
    if any(run.is_going for arm in arms for run in arm.runs):
        yield "The run is still going, or was killed. These are its results so far."
    for arm in arms:
        miner_ran = any(result.compression.calls for result in arm.results)
        miner_ran = miner_ran and not any(map(has_unmetered_answers, arm.results))
        totals = [result.compression for result in arm.results]
        if miner_ran and not any(each.changed or each.failed for each in totals):
            yield f"The miner of {arm.name} ran, but changed no request."
        if errors := sum((Counter(result.service_errors) for result in arm.results), Counter()):
            counts = ", ".join(f"{number} {code}" for code, number in errors.items())
            whose = "its services'" if _miners_model(arm) else "Jev's"
            yield f"The miner of {arm.name} got errors in place of {whose} answers: {counts}."
        yield from forwarding_notes(arm.name, arm.results)
    yield from _on_miners_models(arms, scores)
    if unlike := [arm.name for arm in baselines if have_unlike_models(baselines[arm], arm)]:
        yield (
            f"The model of {', '.join(unlike)} is not the baseline's. Tokens of different models "
            "cannot be compared, so only the costs are. That needs the prices of both models."
        )
    yield from dict.fromkeys(note for arm in arms for note in arm.notes)
    yield from _on_tasks(arms)
    yield from _on_compared_figures(arms)
    yield from _on_unknown_costs(arms)
    results = [result for arm in arms for result in arm.results]
    unrecorded = [arm.name for arm in arms if not arm.is_recorded and not arm.models]
    if unrecorded:
        yield f"The model and settings of {', '.join(unrecorded)} were not recorded: check them."
    if any(map(is_self_reported, results)):
        yield "Costs that a target prints are its own estimate, not a bill."


def _on_miners_models(arms: Sequence[ArmResults], scores: Mapping[str, SomaScore]) -> Iterator[str]:
    for arm in arms:
        if miner_model.NAME in arm.service_usage:
            yield (
                f"The tokens and cost of {arm.name} include its calls to "
                f"{_miners_model(arm) or 'a model'}. If that model costs more than the agent's, "
                "its weighted tokens are scaled up to match the money spent."
            )
            if arm.name in scores:
                yield (
                    f"The SOMA network offers no model to miners, so {arm.name} could not get this "
                    "score there."
                )
        if any(miner_model.NAME in result.services_not_offered for result in arm.results):
            yield (
                f"The miner of {arm.name} can call a model, but ran without one. Give it one with "
                f"{options.MINER_MODEL.flag}."
            )
        if not arm.services_withheld and any(
            jev.NAME in result.services_not_offered for result in arm.results
        ):
            yield f"The miner of {arm.name} ran without Jev, which its endpoint does not serve."


def _miners_model(arm: ArmResults) -> str | None:
    return arm.setup.settings.get(options.MINER_MODEL.name)


def _on_scores(
    arms: Sequence[ArmResults], baselines: Baselines, scores: Mapping[str, SomaScore]
) -> Iterator[str]:
    if withheld := [arm.name for arm in arms if arm.services_withheld]:
        yield (
            f"Because of --no-services, {', '.join(withheld)} ran without Jev. The SOMA network "
            "offers Jev, so the miner may act and score differently there."
        )
    scored = [(base, arm) for arm, base in baselines.items() if not have_unlike_models(base, arm)]
    too_few = [arm for pair in scored if lacks_repetitions(*pair) for arm in pair]
    if too_few and all(arm.setup.repetitions >= NETWORKS_REPETITIONS for arm in too_few):
        yield "There is no SOMA score yet, since too few of the repetitions have a verdict."
    elif too_few:
        yield (
            "There is no SOMA score, because its formula would hide lost tasks with so few "
            f"repetitions. Run with --repetitions {NETWORKS_REPETITIONS}, as the SOMA network does."
        )
    if scores and any(jev.NAME in arm.service_usage for arm in arms):
        yield (
            f"The SOMA score and its gate count each of Jev's input tokens as {JEV_WEIGHT} "
            "weighted tokens. No other token figure includes them."
        )
    results = (result for arm in arms for result in arm.results)
    if scores and (late := sum(1 for r in results if r.status == "timeout" and r.solved)):
        yield (
            f"The SOMA score counts {count(late, 'attempt')} as solved that ran out of time. The "
            "SOMA network would count such an attempt as unsolved."
        )
    yield from score_notes(scores)


def _on_unknown_costs(arms: Sequence[ArmResults]) -> Iterator[str]:
    usages = [result.usage for arm in arms for result in arm.results]
    if any(usage.cost is None and usage.total_tokens is not None for usage in usages):
        note = "The cost of some attempts is unknown. Use --prices to price each kind of token."
        if any(have_unlike_models(arms[0], arm) for arm in arms):
            note += " Between arms on one model, weighted tokens decide the verdict on spending"
        else:
            note += " Without a cost, weighted tokens decide the verdict on spending"
        if any(arm.service_usage for arm in arms):
            note += ", unless a miner called a service"
        yield f"{note}."
    for arm in arms:
        for service, usage in arm.service_usage.items():
            if usage.cost is None:
                yield (
                    f"The cost of {arm.name} is unknown, because its calls to "
                    f"{service_name(service)} have no known cost."
                )


def _on_tasks(arms: Sequence[ArmResults]) -> Iterator[str]:
    if skipped := sorted({name for arm in arms for name in skipped_tasks(arm)}):
        yield (
            f"The figures leave out {count(len(skipped), 'unsupported task')}: "
            f"{', '.join(skipped)}."
        )
    if online := [arm.name for arm in arms if arm.setup.settings.get(options.AGENT_NETWORK.name)]:
        yield f"The agents of {', '.join(online)} had network access, because of --agent-network."
    offline = {each.benchmark_id for arm in arms for each in arm.results if each.network_withheld}
    if offline:
        yield (
            f"Because of --no-agent-network, {count(len(offline), 'task')} ran without the network "
            "access that the task asks for. The resolve rate may be lower than in its own harness."
        )


def _on_compared_figures(arms: Sequence[ArmResults]) -> Iterator[str]:
    totals = {arm.name: found for arm in arms if (found := compared_totals(arm))}
    if any(each.borrowed_tokens for each in totals.values()):
        yield (
            "Borrowed cache reads are reads of a prompt cache that another attempt had filled. So "
            "that no arm gains by running later, the ratios, the SOMA score and the figures "
            '"as compared" count them as fresh input.'
        )
    shares = [
        f"{each.estimated_share:.1%} in {name}"
        for name, each in totals.items()
        if each.estimated_share
    ]
    if shares:
        yield (
            "Some calls reported no usage, so a part of the weighted tokens is estimated: "
            f"{', '.join(shares)}. The intervals of the ratios allow for errors in that estimate."
        )
    if any(each.cache_reads_estimated for each in totals.values()):
        yield (
            "The server reports no cache reads, so they are estimated from the text that each "
            "prompt repeats. A vLLM server reports them with --enable-prompt-tokens-details."
        )
    unrecorded = sum(map(_attempts_with_unexplained_reads, arms))
    if unrecorded:
        yield (
            f"There is no record of the calls of {count(unrecorded, 'attempt')}, so any cache "
            "that they borrowed from other attempts is counted as it was billed."
        )


def _attempts_with_unexplained_reads(arm: ArmResults) -> int:
    attempts = zip(arm.results, arm.calls, strict=True)
    return sum(1 for result, calls in attempts if result.usage.cache_read_tokens and not calls)
