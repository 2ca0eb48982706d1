"""Setting a miner's constants: what authors write, what users type, and what is refused."""

import ast
import re

import pytest

from soma_bench import Miner, UsageError
from support.miner import REFERENCE, registry


def with_values(source, **values):
    content = source if isinstance(source, bytes) else source.encode()
    miner = Miner("mine", content, "mine.py")
    return registry().compressors["miner"].with_constants(miner, values).source


def loaded(source):
    names = {}
    exec("import math, os, re\nfrom typing import *", names)
    exec(compile(source, "mine.py", "exec"), names)
    return names


@pytest.mark.parametrize(
    ("source", "typed", "expected"),
    [
        ("X = 10_000", "2_000", 2000),
        ("X = 4 * 1024", "-1", -1),
        ("X = -5", "0x10", 16),
        ("A = 2\nX = max(1, A << 3)", "7", 7),
        ("A = 2\nX = A / 4", "0.1", 0.1),
        ("X = 0.5", "1", 1.0),
        ("X = math.inf", "1e3", 1000.0),
        ("X = 1.0", "inf", float("inf")),
        ("X: float = 1", "0.5", 0.5),
        ("X: int\nX = 1", "2", 2),
        ("X: Final = 1", "2", 2),
        ("X: Final[int | None] = 1", "None", None),
        ("X: Optional[int] = None", "3", 3),
        ("X: Literal['a', 'b'] = 'a'", "b", "b"),
        ("X: 'int | None' = 1", "None", None),
        ("X = None", "3", 3),
        ("X = None", "word", "word"),
        ("X = True", "false", False),
        ("X = os.getenv('UNSET_X') == '1'", "True", True),
        ("X = int(os.environ.get('UNSET_X', 30))", "5", 5),
        ("X = os.environ.get('UNSET_X', 'a')", "5", "5"),
        ("def env_int(name, default): return default\nX = env_int('X', 30)", "5", 5),
        ("def knob(name) -> float: return 1\nX = knob('X')", "0.5", 0.5),
        ("X = 30\nX = int(os.getenv('UNSET_X', X))", "5", 5),
        ("X = 'a'", "none", "none"),
        ("X = 'a'", "", ""),
        ("X = 'a'", "it's a/b=[c] \\d", "it's a/b=[c] \\d"),
        ("X = 'a'", "[cut]", "[cut]"),
        ("X = 'a'", "'a' # b", "'a' # b"),
        ("X = '-' * 40", '"a,\\n"', "a,\n"),
        ("X = 'a'", "__import__('os').getcwd()", "__import__('os').getcwd()"),
        ("X = b'a'", "b'c'", b"c"),
        ("X = 'a', 'b'", "[grep,'x y']", ("grep", "x y")),
        ("X = (1, 2)", "[3]", (3,)),
        ("X = [0.5]", "(1,2.5)", [1, 2.5]),
        ("X = {'a'}", "[]", set()),
        ("X = {'a'}", "{}", set()),
        ("X = ('a',)", "(grep)", ("grep",)),
        ("X = ('a',)", "[*.py, web-fetch]", ("*.py", "web-fetch")),
        ("X = frozenset({'a'})", "{b,c}", frozenset("bc")),
        ("X = {'a': 1}", "{'b': 2}", {"b": 2}),
        ("X = re.compile('a', re.I)", "\\d{1,3}", re.compile(r"\d{1,3}", re.IGNORECASE)),
        ("X = 1\nX = 2", "3", 3),
        ("if os.sep == '/': X = 1\nelse: X = 2", "3", 3),
        ("try:\n  X = int(os.environ['UNSET_X'])\nexcept KeyError:\n  X = 2", "3", 3),
        ("X = 1\ndef f():\n  X = 2\n  X += 1\nY = [X for X in 'ab']", "3", 3),
        ("X = 1\nif __name__ == '__main__':\n  X += 1", "3", 3),
    ],
)
def test_the_constant_has_the_value_when_the_miner_is_loaded(source, typed, expected):
    found = loaded(with_values(source, X=typed))["X"]
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    "source", ["X = Y = 3", "Y = X = 3  # both", "X, Y = 1, 3", "[Y, (X, Z)] = 3, (1, 2)"]
)
def test_a_name_in_the_same_statement_keeps_its_value_unless_it_is_set_too(source):
    one, both = loaded(with_values(source, X="5")), loaded(with_values(source, X="5", Y="60"))
    assert (one["X"], one["Y"], both["X"], both["Y"]) == (5, 3, 5, 60)


def test_what_is_worked_out_from_a_constant_follows_it():
    names = loaded(with_values("X = 1\nY = 2 * X\ndef f(keep=X): return keep", X="5"))
    assert (names["Y"], names["f"]()) == (10, 5)


@pytest.mark.parametrize(
    ("before", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("# coding: latin-1\r\n", "latin-1"), ("\f\r", "utf-8")],
)
def test_every_other_byte_stays(before, encoding):
    source = before + "É = 'é'; X  =  {}  # café\r\nY = 2"
    assert with_values(source.format(1).encode(encoding), X="20") == source.format(20).encode(
        encoding
    )


def test_text_that_the_files_encoding_lacks_still_arrives():
    assert loaded(with_values(b"# coding: latin-1\nX = 'a'", X="é→"))["X"] == "é→"


@pytest.mark.parametrize("value", ["(\n 'a'\n 'b'\n)", "'''a\nb'''", "'a' \\\n 'b'"])
def test_later_lines_keep_their_numbers(value):
    source = f"X = {value}\ndef f(): pass"
    names = loaded(with_values(source, X="c"))
    assert (names["X"], names["f"].__code__.co_firstlineno) == ("c", source.count("\n") + 1)


@pytest.mark.parametrize(
    ("source", "typed", "complaint"),
    [
        *[
            ("\nX = 1", typed, "mine.py:2: X takes a whole number")
            for typed in ("1.5", "1e3", "ten", "true", "None", "'1'", "[1]", "", "1 # a", "f()")
        ],
        ("X = 0.5", "nan", "takes a number"),
        ("X = 0.5", "True", "takes a number"),
        ("X = True", "2", "takes true or false"),
        ("X = 'a'", "None", "takes text"),
        ("X = int(os.getenv('X', '30'))", "many", "takes a whole number"),
        ("X: Literal['a', 'b'] = 'a'", "c", "takes one of 'a', 'b'"),
        ("X = ('a',)", "grep", "takes items in brackets"),
        ("X = (1, 2)", "[1,a]", "each of them a whole number"),
        ("X = re.compile('a')", "(", "takes a regular expression"),
        ("X = Y = re.compile('a')", "b", "only where it alone"),
        ("X: 'int | None' = None", "a", "takes a whole number or None"),
        ("X = [re.compile('a')]", "[b]", "items of X are not plain values"),
        ("X = tuple(re.compile(p) for p in 'ab')", "[b]", "not plain values"),
        ("def f(): pass\nX = [f]", "[f]", "not plain values"),
        ("X = load()", "1", "mine.py:1: the source does not show what type X has"),
        ("X = Y\nY = X", "1", "does not show what type"),
        ("X, Y = load()", "1", "does not show what type"),
        ("X = 1\nX += 1", "1", "mine.py:2: this changes X again"),
        ("X = 1\nX = X * 4", "1", "mine.py:2: this changes X again"),
        ("try:\n  from knobs import X\nexcept ImportError:\n  X = 1", "1", "mine.py:2: this"),
        ("X = 1\nfrom knobs import *", "1", "mine.py:2: this"),
        ("X = 1\ndef f():\n  global X\n  X = 2", "1", "mine.py:3: this"),
        ("X = 1\ndef f(:", "1", "mine.py:2: its constants cannot be read"),
    ],
)
def test_what_is_refused(source, typed, complaint):
    with pytest.raises(UsageError, match=complaint):
        with_values(source, X=typed)


def test_constants_are_names_in_capitals_and_others_with_plain_values():
    source = b"""__all__ = []
Message = dict[str, int]
log = logging.getLogger()
keep = 3
ENCODING = load()
class Config:
    INNER = 1
"""
    assert registry().compressors["miner"].constants(Miner("m", source, "m.py")) == [
        "keep",
        "ENCODING",
    ]


@pytest.mark.parametrize("name", REFERENCE[1:])
def test_every_whole_number_of_a_reference_miner_can_be_set(name):
    source = registry().miner(name).source
    numbers = [key for key, value in loaded(source).items() if type(value) is int]
    numbers = [key for key in numbers if key not in loaded("")]
    variant = with_values(source, **dict.fromkeys(numbers, "77"))
    assert {loaded(variant)[key] for key in numbers} == {77}
    assert ast.parse(variant).body[-1].lineno == ast.parse(source).body[-1].lineno
