"""How a compressor's calls to its own model enter the scorecard."""

import pytest
from attrs import evolve

from soma_bench import ModelUsage, Usage
from soma_bench_compare import scorecard
from support.compare import figures, result, usage, write_run


def thrice(arm, **fields):
    return [result(task, arm, True, n, **fields) for task in range(6) for n in (1, 2, 3)]


@pytest.fixture
def card(tmp_path):
    """The baseline has 1,000 tokens for $0.1 in each attempt, and the miner's agent half."""

    def card(own=None, **fields):
        services = {"model": ModelUsage.of(own)} if own else {}
        mined = thrice("miner", usage=usage(500, 0.05), service_usage=services, **fields)
        return scorecard(write_run(tmp_path / "run", thrice("baseline") + mined))

    return card


@pytest.mark.parametrize(
    ("cost", "weighted", "verdict"), [(0.002, 700, "cheaper"), (0.08, 1300, "dearer")]
)
def test_its_tokens_count_and_a_dear_models_weigh_more(card, cost, weighted, verdict):
    found = card(usage(200, cost))
    miner, comparison = found.arms["miner"], found.comparisons["miner"]
    assert (miner.tokens.total, miner.calls, comparison.token_ratio.value) == (18 * 700, 36, 0.7)
    assert [miner.cost, miner.compared.cost] == pytest.approx([18 * (0.05 + cost)] * 2)
    assert miner.service_cost == pytest.approx(18 * cost)
    ratios = [comparison.cost_ratio.value, comparison.billed_cost_ratio.value]
    assert ratios == pytest.approx([0.5 + 10 * cost] * 2)
    assert [miner.tokens.weighted, miner.compared.tokens.weighted] == pytest.approx(
        [18 * weighted] * 2
    )
    assert comparison.weighted_token_ratio.value == weighted / 1000
    assert comparison.soma_score.tasks[0].tokens == pytest.approx(weighted)
    assert comparison.spend_verdict == verdict
    assert any("The SOMA network offers no model" in note for note in found.notes)


def test_its_cache_writes_are_not_free_in_the_score(card):
    own = Usage(cache_creation_tokens=200, calls=1, cost=0.001)
    assert card(own).comparisons["miner"].soma_score.tasks[0].tokens == 700


def test_a_cache_that_another_attempt_filled_makes_no_summary_cheaper(card):
    own = Usage(cache_read_tokens=200, calls=1, cost=0.0)
    found = card(own, miner_calls=(figures(200, 200, 0.0),))
    assert found.comparisons["miner"].billed_weighted_token_ratio.value == 0.52
    assert found.comparisons["miner"].weighted_token_ratio.value == 0.7


def test_an_unknown_cost_gives_no_verdict_and_much_unknown_usage_blocks(card):
    unpriced = card(usage(200, None))
    assert unpriced.arms["miner"].cost is None
    assert unpriced.comparisons["miner"].spend_verdict == "unknown"

    own = evolve(Usage.unknown(), calls=2, known_tokens=200, known_cost=0.002)
    found = card(own, miner_calls=(figures(200, 0, 0.002), figures(None, None, None)))
    ratio = found.comparisons["miner"].cost_ratio
    assert ratio.low == pytest.approx(0.52) and ratio.low < ratio.value < ratio.high
    assert [blocker.code for blocker in found.comparison_blockers] == ["unknown_usage"]


def test_a_miner_that_went_on_without_its_model_is_named(card):
    failed = card(metadata={"services_unanswered": ["model"]})
    assert [blocker.code for blocker in failed.comparison_blockers] == ["services_failed"]
    lacking = card(metadata={"services_not_offered": ["model"]})
    assert any("ran without one. Give it one with --miner-model" in note for note in lacking.notes)
