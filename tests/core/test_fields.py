"""The one reader of fields: strict types, named forms, and every fault with its place."""

import datetime
from typing import Annotated, Any

import pytest
from attrs import field, frozen
from hypothesis import given
from hypothesis import strategies as st

from soma_bench.fields import (
    FieldReader,
    Form,
    positive_number,
    read_fields,
    structure,
    unknown_fields,
)
from soma_bench.files import Problems, loads


def from_text(value):
    return loads(value) if isinstance(value, str) else value


@frozen
class Limits:
    seconds: Annotated[float, Form(positive_number, hint="such as 30")] = 300
    tries: int = 1


@frozen
class Check:
    name: str = ""
    argv: list[str] = field(factory=list)
    env: dict[str, str] = field(factory=dict)
    share: float | None = None
    quiet: bool = False
    limits: Annotated[Limits, Form(before=from_text, hint="see the manual")] = Limits()
    note: Any = None


@frozen
class Suite:
    title: str
    checks: list[Check]


def faults(data, kind, where="f:1"):
    problems = Problems()
    assert read_fields(data, kind, problems, where) is None
    return [str(each) for each in problems]


def test_absent_and_null_fields_take_their_defaults_and_unknown_ones_are_passed_over():
    data = {"title": "t", "checks": [{"argv": None, "share": 1, "limits": {"seconds": "2.5"}}]}
    expected = Suite("t", [Check(share=1, limits=Limits(2.5))])
    assert read_fields(data | {"other": 1}, Suite, Problems(), "f:1") == expected


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ({"name": 7}, "name: expected text, found a number"),
        ({"name": ["a"]}, "name: expected text, found a list"),
        ({"name": datetime.date(2024, 1, 2)}, "name: expected text, found a date"),
        ({"argv": "ls"}, "argv: expected a list, found text"),
        ({"argv": ["ls", None]}, "argv[1]: expected text, found nothing"),
        ({"env": [["A", "b"]]}, "env: expected an object, found a list"),
        ({"env": {"A": True}}, "env['A']: expected text, found true or false"),
        ({"share": "1"}, "share: expected a number, found text"),
        ({"share": True}, "share: expected a number, found true or false"),
        ({"quiet": "false"}, "quiet: expected true or false, found text"),
        (["name"], "expected an object, found a list"),
    ],
)
def test_nothing_is_coerced(data, fault):
    assert faults(data, Check) == [f"f:1: {fault}"]


def test_every_fault_is_named_at_once_with_the_nearest_hint():
    data = {"title": None, "checks": [{}, {"limits": {"seconds": 0, "tries": 1.5}}]}
    assert faults(data, Suite) == [
        "f:1: title: missing",
        "f:1: checks[1].limits.seconds: expected a number above 0; such as 30",
        "f:1: checks[1].limits.tries: expected a whole number, found a number; see the manual",
    ]


def test_each_field_may_have_a_place_of_its_own():
    lines = {"name": "f:3", "limits.tries": "f:9"}
    found = faults({"name": 1, "limits": '{"tries": "x"}'}, Check, lines.__getitem__)
    assert [each.partition(": ")[0] for each in found] == ["f:3", "f:9"]


@pytest.mark.parametrize("value", [0, -1, "soon", "nan", "inf", True, [1], 10**400])
def test_what_is_no_positive_number(value):
    with pytest.raises(ValueError, match="above 0"):
        positive_number(value)


def test_stored_json_fails_with_one_error():
    with pytest.raises(ValueError, match=r"suite.title: missing; suite.checks: missing"):
        structure({}, Suite)


def test_an_unknown_field_is_matched_with_an_absent_one():
    data = {"name": "a", "names": "b", "Argv ": [], "colour": 1}
    assert dict(unknown_fields(data, Check)) == {"names": None, "Argv ": "argv", "colour": None}


def test_a_reader_gives_a_wrong_field_its_default_and_reports_it_once():
    data = {"name": "a", "argv": [1, "b", 2], "limits": {"seconds": 0, "tries": 3}}
    problems = Problems()
    reader = FieldReader(data, problems, "f:1")
    assert reader.read(Check) == reader.read(Check) == Check("a", limits=Limits(tries=3))
    for name in ("argv", "limits.seconds", "limits.tries", "limits.tries"):
        reader.fault(name, "unfit")
    named = [each.cause.partition(":")[0] for each in problems]
    assert named == ["argv[0]", "argv[2]", "limits.seconds", "limits.tries"]
    assert data["limits"] == {"seconds": 0, "tries": 3}


def test_a_field_that_was_lost_with_its_neighbour_is_not_blamed():
    problems = Problems()
    reader = FieldReader({"limits": '{"seconds": 0, "tries": 3}'}, problems, "f:1")
    assert reader.read(Check) == Check()
    reader.fault("limits.tries", "too few")
    assert len(problems) == 1


NAMES = st.sampled_from(["name", "argv", "env", "share", "limits", "seconds", "tries", "a.b["])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("[]{}1", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(NAMES, JSON, max_size=3))
def test_both_ways_of_reading_find_the_same_faults_in_any_json(data):
    strict, lenient = Problems(), Problems()
    record = read_fields(data, Check, strict, "f:1")
    assert record in (None, FieldReader(data, lenient, "f:1").read(Check))
    assert (record is None) == bool(strict)
    assert list(map(str, strict)) == list(map(str, lenient))
