"""One model's scale and cache, fitted to all its calls that the provider counted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from attrs import evolve, frozen

from soma_bench import Usage
from soma_bench_lab._replay.baseline import BaselineRecord, Observed
from soma_bench_lab._replay.cache import NOTHING, CacheModel, Size
from soma_bench_lab._replay.cache_fit import Evidence, fit_cache
from soma_bench_lab._replay.scale import Point, Scale
from soma_bench_lab._replay.tokens import Biller, Tokens


@frozen
class Sample:
    """The counted calls of one conversation to one model, and their scale."""

    scale: Scale
    calls: list[Observed]
    output_factor: float | None = None
    """Set if only the sum of its output is known."""

    @property
    def has_cache_counts(self) -> bool:
        """Whether the provider said what it served from its cache."""
        return self.calls[0].read is not None

    def with_own_first_call(self, cache: CacheModel) -> CacheModel:
        """No share suits all first prompts: a fork's is nearly all cached, and a new task's not."""
        first = self.calls[0]
        if not (first.call.is_first and first.is_exact) or first.read is None:
            return cache
        read = first.read if first.read >= cache.minimum_tokens else 0
        return evolve(cache, first_call_share=read / first.prompt)


@frozen(kw_only=True)
class ModelFit:
    """What the recordings tell of one model."""

    model: str | None
    scale: Scale
    """For a conversation that has no usage of its own."""
    output_factor: float | None
    """Likewise."""
    samples: dict[int, Sample]
    """By the number of the conversation."""
    cache: CacheModel | None
    """None with too little evidence."""

    @classmethod
    def of(cls, model: str | None, baselines: Sequence[BaselineRecord]) -> ModelFit:
        """From those of the conversations that have usage for this model."""
        observed = [[one for one in each.observed if one.call.model == model] for each in baselines]
        pooled = Scale.pooled(map(_points, observed))
        samples = {}
        for number, (baseline, calls) in enumerate(zip(baselines, observed, strict=True)):
            if calls:
                samples[number] = Sample(pooled.fitted_to(_points(calls)), calls)
            elif (totals := _totals(baseline)) and baseline.calls[0].model == model:
                samples[number] = _shared_out(totals, baseline, pooled)
        return cls(
            model=model,
            scale=pooled,
            output_factor=_output_factor([one for calls in observed for one in calls]),
            samples=samples,
            cache=_fit(list(samples.values())),
        )

    @cached_property
    def cache_or_default(self) -> CacheModel:
        """Without a fit, one recorded write is still enough to show that they are billed."""
        return self.cache or CacheModel(bills_writes=_has_writes(self.samples.values()) or None)

    def biller(self, conversation: int) -> Biller:
        """For the conversation of this number, whether or not it has usage."""
        cache = self.cache_or_default
        if sample := self.samples.get(conversation):
            output_factor = sample.output_factor or self.output_factor
            return Biller(sample.scale, sample.with_own_first_call(cache), output_factor)
        if self.model is None:  # two logs that name no model need not be of the same one
            return Biller()
        return Biller(self.scale, cache, self.output_factor)

    @property
    def with_cache_counts(self) -> list[Sample]:
        """The samples against which the cache model can be checked."""
        return [each for each in self.samples.values() if each.has_cache_counts]

    def held_out_error(self) -> float | None:
        """Each half of the conversations is predicted from the other. This is the worse error."""
        samples = self.with_cache_counts
        halves = (samples[0::2], samples[1::2])
        errors = []
        for known, predicted in (halves, halves[::-1]):
            if (cache := _fit(known)) and (later := _after_first_calls(predicted)):
                modelled, recorded = weighted_totals(later, cache)
                errors.append(modelled / recorded - 1)
        return max(errors, key=abs, default=None)


def models_with_usage(baselines: Sequence[BaselineRecord]) -> list[str | None]:
    """In the order in which they come up."""
    models = []
    for each in baselines:
        models += [one.call.model for one in each.observed]
        if _totals(each):
            models.append(each.calls[0].model)
    return list(dict.fromkeys(models))


def weighted_totals(samples: Sequence[Sample], cache: CacheModel) -> tuple[float, float]:
    """Of the counted calls: as this cache model has them, and as they were recorded."""
    modelled = recorded = 0.0
    for sample in samples:
        biller = Biller(sample.scale, sample.with_own_first_call(cache), sample.output_factor)
        for each in sample.calls:
            tokens = biller.tokens(each.charge, each.call)
            read = each.read or 0
            modelled += tokens.weighted
            recorded += Tokens(each.prompt - read, read, output=tokens.output).weighted
    return modelled, recorded


def _after_first_calls(samples: Sequence[Sample]) -> list[Sample]:
    """A first call is taken as it was recorded, so it would flatter a prediction."""
    later = ([one for one in each.calls if not one.call.is_first] for each in samples)
    return [evolve(each, calls=calls) for each, calls in zip(samples, later, strict=True) if calls]


def _points(calls: Sequence[Observed]) -> list[Point]:
    return [(each.charge.prompt, each.prompt) for each in calls]


def _totals(baseline: BaselineRecord) -> Usage | None:
    """Those of a log that has nothing better, if they are the provider's and of one model."""
    totals = baseline.recorded
    if baseline.observed or totals is None or not baseline.totals_are_exact:
        return None
    return totals if len({each.model for each in baseline.calls}) == 1 else None


def _shared_out(totals: Usage, baseline: BaselineRecord, pooled: Scale) -> Sample:
    """Each call gets the share of the totals that our estimates give it."""
    charges = baseline.charges
    scale = pooled.with_total([each.prompt for each in charges], totals.prompt_tokens or 0)
    reusable = sum(scale.of(each.repeated) for each in charges)
    cached = totals.cache_read_tokens
    calls = []
    for call, charge in zip(baseline.calls, charges, strict=True):
        share = scale.of(charge.repeated) / reusable if reusable else 1 / len(charges)
        calls.append(
            Observed(
                call=call,
                charge=charge,
                prompt=scale.of(charge.prompt),
                read=None if cached is None else share * cached,
                written=(totals.cache_creation_tokens or 0) / len(charges),
                is_exact=False,
            )
        )
    output = sum(each.estimated_output for each in baseline.calls)
    if not (totals.output_tokens and output):
        return Sample(scale, calls)
    return Sample(scale, calls, totals.output_tokens / output)


def _output_factor(observed: Sequence[Observed]) -> float | None:
    calls = [each.call for each in observed if each.call.estimated_output]
    estimated = sum(each.estimated_output for each in calls if each.recorded_output is not None)
    return sum(each.recorded_output or 0 for each in calls) / estimated if estimated else None


def _has_writes(samples: Iterable[Sample]) -> bool:
    return any(each.written for sample in samples for each in sample.calls)


def _fit(samples: Sequence[Sample]) -> CacheModel | None:
    has_writes = _has_writes(samples)
    return fit_cache([each for sample in samples for each in _evidence(sample, has_writes)])


def _evidence(sample: Sample, has_writes: bool) -> Iterator[Evidence]:
    scale = sample.scale
    first = earlier = sample.calls[0]
    for each in sample.calls:
        if each.read is None:
            continue
        size = each.call.reusable(each.charge, bills_writes=has_writes)
        # The scale can be off by a block or more, so count from the nearest prompt that the
        # provider counted. That is most often the last one, and then the very same text.
        near = _nearest(size, earlier, first, each)
        reusable = 0.0
        if size != NOTHING:
            reusable = near.prompt + scale.of(size) - scale.of(near.charge.prompt)
        yield Evidence(
            prompt=each.prompt,
            reusable=min(max(reusable, 0), each.prompt),
            read=each.read,
            written=each.written,
            is_first=each.call.is_first,
            is_exact=each.is_exact,
        )
        earlier = each


def _nearest(size: Size, *calls: Observed) -> Observed:
    return min(calls, key=lambda each: abs(each.charge.prompt.tokens - size.tokens))
