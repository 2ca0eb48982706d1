import pytest
from hypothesis import given
from hypothesis import strategies as st

from soma_bench_explore import _answer
from soma_bench_explore._regions import Region, Truth
from soma_bench_explore._scores import scores
from support.tasks import TRUTH

REGIONS = st.lists(
    st.builds(Region, st.sampled_from("abc"), st.integers(0, 30), st.integers(0, 30)), max_size=6
)


def test_a_worked_example():
    named = [Region("lamp.py", 6, 15), Region("oil.py", 1, 5), Region("other.py", 1, 10)]
    assert scores(named, Truth.of(TRUTH), {}) == pytest.approx(
        {
            "precision": 5 / 25,
            "recall": 5 / 20,
            "f1_score": 2 / 9,
            "hit_file_rate": 1 / 2,
            "noise_file_rate": 1 / 3,
            "weighted_core_coverage": (3 * 0.5 + 2 * 0) / 5,
        }
    )


@given(REGIONS, REGIONS)
def test_ranges_give_what_sets_of_lines_give(named, core):
    def lines(regions):
        return {(r.path, n) for r in regions for n in range(max(r.start, 1), r.end + 1)}

    nothing = frozenset()
    truth = Truth(core=tuple(core), core_files=nothing, optional_files=nothing, main_files=nothing)
    found, shared = scores(named, truth, {}), len(lines(named) & lines(core))
    assert found["precision"] == shared / max(len(lines(named)), 1)
    assert found["recall"] == shared / max(len(lines(core)), 1)


def test_an_open_end_needs_the_length_of_the_file():
    named, truth = [Region("wick.py", -5, -1)], Truth.of(TRUTH)
    assert scores(named, truth, {"wick.py": 20})["recall"] == 5 / 20
    unknown = scores(named, truth, {})
    assert (unknown["recall"], unknown["hit_file_rate"]) == (0, 1 / 2)


@pytest.mark.parametrize(
    ("entry", "region"),
    [
        ({"path": "/workspace/a.py", "start": "2", "end": 3.0}, Region("a.py", 2, 3)),
        (["/testbed/./a.py", 2, 10**30], Region("a.py", 2, 10**9)),
        ({"path": "./a.py"}, Region("a.py", 1, 1)),
        ({"start": 1}, None),
        (["a.py", "top", 2], None),
        ("a.py", None),
    ],
)
def test_entries(entry, region):
    assert Region.of(entry, ["/testbed"]) == region


@pytest.mark.parametrize(
    "content",
    [
        '[{"path": "a"}]'.encode("utf-16"),
        b'{"regions": [{"path": "a"}]}',
        b'```json\n[{"path": "a"}]\n```',
    ],
)
def test_the_file_as_agents_write_it(content):
    assert _answer.from_file(content) == [{"path": "a"}]


@pytest.mark.parametrize("truth", [None, {}, {"read_core_regions": [{"start": 1}]}])
def test_ground_truth_that_could_score_nothing_is_refused(truth):
    with pytest.raises(ValueError, match="ground_truth"):
        Truth.of(truth)
