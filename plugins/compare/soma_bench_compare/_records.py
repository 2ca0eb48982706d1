"""The parts of a scorecard. Its JSON form has the same names. None is unknown, never zero."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen

from soma_bench import Forwarding, ServiceUsage

Verdict = Literal["better", "no_worse", "worse", "inconclusive"]
SpendVerdict = Literal["cheaper", "dearer", "inconclusive", "unknown"]


@frozen
class Estimate:
    """A figure with its interval, which has no ends when there are too few tasks for one."""

    value: float
    low: float | None = None
    high: float | None = None


@frozen(kw_only=True)
class Tokens:
    """Tokens by kind. The first four do not overlap."""

    input: int | None
    cache_read: int | None
    cache_creation: int | None
    output: int | None
    total: int | None
    weighted: float | None
    """By `soma_bench.metering.weighted_tokens`, with cache writes as uncached input."""


@frozen(kw_only=True)
class ComparedTotals:
    """What an arm itself caused, over the attempts that count in ratios."""

    tokens: Tokens
    cost: float | None
    borrowed_tokens: int
    """Cache reads that other attempts made possible, and that count as fresh input here."""
    estimated_share: float
    """Of the weighted tokens: the estimate for calls that reported no usage."""
    cache_reads_estimated: bool
    """The server reports none, so they are taken from the prompts' unchanged prefixes."""


@frozen(kw_only=True)
class ArmSummary:
    """One arm's billed totals over all its attempts, failed ones included."""

    name: str
    backend: str
    miner: str | None
    model: str | None
    under_test: Mapping[str, str] = field(factory=dict)
    """What its manifest sets for it and not for all arms: a label for each option, by name."""
    scripted: bool
    tasks: int
    only_the_first: int | None
    """The N of `--limit`, if these are only the suite's first tasks."""
    skipped_tasks: Mapping[str, str]
    """Why `--skip-unsupported` left each out."""
    agent_network: bool
    """Whether the agent had a network, in any attempt."""
    attempts: int
    judged: int
    """Attempts that count in the resolve rate."""
    solved: int
    resolve_rate: Estimate | None
    """The mean over tasks of the share of attempts that solved it."""
    pass_at_k: Mapping[int, float]
    pass_all_k: Mapping[int, float]
    """pass^k. Both go up to the fewest attempts that a task has."""
    scores: Mapping[str, Estimate]
    """The graders' scores. A loss that was never scored counts as no work."""
    tokens: Tokens
    cache_hit_rate: float | None
    """Over the agent's calls that reported their usage."""
    cost: float | None
    """Of the agent's calls and the miner's own, as is every cost in a scorecard."""
    known_cost: float
    """A lower bound when `cost` is unknown."""
    cost_per_solved: float | None
    total_spend: float | None
    """`cost`, plus earlier tries: those that were interrupted, hit a fault or were redone."""
    known_spend: float
    """A lower bound when `total_spend` is unknown."""
    service_usage: Mapping[str, ServiceUsage] = field(factory=dict)
    """The miner's own calls, by service. Those to its model are also in `tokens`."""
    service_cost: float | None = 0.0
    """Their part of `cost`."""
    services_withheld: bool = False
    """The miner asks for services, and was told that there are none."""
    compared: ComparedTotals | None
    hosts: Mapping[str, float]
    """The share of calls that each host served, where replies name one."""
    provider_retries: int
    summaries: int | None
    """How often the agent summarised its own history."""
    calls: int | None
    seconds: float | None
    """The agent's time, without preparing, grading and waiting for the provider."""
    median_seconds: float | None
    failures: Mapping[str, int]
    miner_calls: int
    miner_changed: int
    prefix_breaks: int
    forwarding: Forwarding | None = None
    """None unless its compressor is a forwarding proxy."""


@frozen(kw_only=True)
class TaskScore:
    """One task's part in the SOMA score."""

    task: str
    group: Literal["main", "hard", "ignored"]
    """Main tasks are those that the baseline solved at least twice."""
    runs: int
    baseline_solved: int
    solved: int
    baseline_tokens: float | None
    tokens: float | None
    """Mean weighted tokens, as the formula takes them: with the term for Jev."""
    score: float | None
    majority: bool
    """Solved in more than half of its attempts."""
    saving: float | None
    complexity: str | None = None
    """`short`, `medium` or `long`."""


@frozen(kw_only=True)
class Gate:
    """What a miner must pass before the SOMA network ranks it. Only stage 1 has one."""

    name: str
    passed: bool | None
    """None if only the saving is in doubt, and that is unknown."""
    detail: str


@frozen(kw_only=True)
class SomaScore:
    """An estimate of the SOMA network's score, which comes from other tasks and runs."""

    version: str
    value: float
    """From -1 to 1."""
    low: float | None = None
    high: float | None = None
    """Its interval over tasks."""
    equal_value: float
    """What the baseline's own figures would get. Chance puts an equal miner a little lower."""
    saving: float | None
    gates: tuple[Gate, ...]
    rank: int | None = None
    """Its place among a scorecard's arms with the same baseline. Stage 2 is such a ranking."""
    by_complexity: Mapping[str, Estimate] = field(factory=dict)
    """The score of the `short`, `medium` and `long` tasks alone, where there are any."""
    complexity_means: Mapping[str, float] = field(factory=dict)
    """The plain mean of each two of those and of all three, under names such as `short+long`."""
    complexity_is_guessed: bool = False
    """No task has a label, so they are split into thirds by the baseline's mean steps."""
    with_cache_writes: SomaScore | None = None
    """The same with cache writes counted as input. None if there are none."""
    tasks: tuple[TaskScore, ...] = field(repr=False)
    estimate: bool = True


@frozen(kw_only=True)
class Shortfall:
    """Roughly what would settle an inconclusive comparison, if the figures so far hold."""

    more_attempts: int
    """Over both arms, on `more_tasks` new tasks."""
    more_tasks: int
    repetitions: int | None
    """Or this many repetitions in all of the same tasks, if any number up to 20 would do."""


@frozen(kw_only=True)
class Pairs:
    """Tasks by who solved them at least once."""

    both: int
    only_arm: int
    only_baseline: int
    neither: int


@frozen(kw_only=True)
class PairedCount:
    """A count per attempt, as the mean over the tasks at which both arms have it."""

    tasks: int
    baseline: float
    arm: float
    difference: Estimate


@frozen(kw_only=True)
class Stopping:
    """A comparison was made under `--until-decided`, and its intervals hold under stopping."""

    decided: bool
    """The arm was stopped."""
    tasks: int
    """It rests on this many from the start of the random order."""
    planned_tasks: int
    incomplete_tasks: int
    """Those among them at which an attempt has no outcome."""


@frozen(kw_only=True)
class Comparison:
    """One arm against the baseline, paired by task. Ratios are the arm over the baseline."""

    arm: str
    baseline: str
    """For a compressor, the arm without one that has the same agent and model."""
    verdict: Verdict
    """By the resolve rate, or by the grader's score where tasks are only scored."""
    spend_verdict: SpendVerdict
    """By cost, or by weighted tokens where there are no prices and no calls to services."""
    summary: str
    tasks: int
    """Tasks with a verdict in both arms."""
    confidence: float
    """Of each interval here: above 0.95 when several arms are compared, so that all hold."""
    pairs: Pairs
    tasks_gained: tuple[str, ...] = field(default=(), repr=False)
    tasks_lost: tuple[str, ...] = field(default=(), repr=False)
    """Those that the arm solved more, and less, often. Where tasks are only scored, by score."""
    resolve_difference: Estimate | None
    p_value: float | None
    p_value_adjusted: float | None
    token_ratio: Estimate | None
    weighted_token_ratio: Estimate | None
    cost_ratio: Estimate | None
    """These three are of compared figures. Their intervals hold both ends of unknown usage."""
    billed_weighted_token_ratio: Estimate | None
    billed_cost_ratio: Estimate | None
    score_differences: Mapping[str, Estimate]
    step_counts: Mapping[str, PairedCount | None] = field(factory=dict)
    """Of `steps`, `re_reads` and `loops`. None where no task has a recording in both arms."""
    shortfall: Shortfall | None
    soma_score: SomaScore | None
    """None until there are enough repetitions for a lost task to lower it."""
    stopping: Stopping | None = None


@frozen
class Row:
    """Names one attempt."""

    arm: str
    task: str
    repetition: int


@frozen
class Blocker:
    """A reason not to make a comparative claim yet."""

    code: str
    message: str
    arms: tuple[str, ...]
    rows: tuple[Row, ...] = field(repr=False)


@frozen(kw_only=True)
class Place:
    """One arm in the ranking of those that share a baseline. Its figures are its comparison's."""

    arm: str
    baseline: str
    rank: int | None
    """1 more than the arms that are clearly ahead. None if it is worse, or has no verdicts."""
    lowest_rank: int | None
    """Its rank if every arm that it is not clearly ahead of were better."""
    verdict: Verdict
    spend_verdict: SpendVerdict
    resolve_difference: Estimate | None
    score_difference: Estimate | None
    """In the grader's main score."""
    cost_ratio: Estimate | None
    weighted_token_ratio: Estimate | None


@frozen(kw_only=True)
class ConditionCheck:
    """One condition of `--require`, for one arm."""

    arm: str
    baseline: str
    condition: str
    holds: bool
    reason: str


@frozen(kw_only=True)
class Requirements:
    """What came of `--require`."""

    met: bool
    """Every check holds, and there is no blocker."""
    conditions: tuple[str, ...]
    checks: tuple[ConditionCheck, ...]
    blockers: tuple[Blocker, ...]
    judged_apart: bool = False
    """The folder holds arms or attempts of other commands, which had no part in this."""
