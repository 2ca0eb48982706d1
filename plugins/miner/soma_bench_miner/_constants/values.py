"""From a value as it was typed to Python code of the constant's type."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection
from types import NoneType

from soma_bench.variants import split_values
from soma_bench_miner._constants.kinds import COLLECTIONS, Kinds

_WORDS = {"true": "True", "false": "False", "none": "None", "inf": "1e999", "-inf": "-1e999"}
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_ANY_TYPE = frozenset({NoneType, bool, int, float, str, bytes, dict, tuple, list, set})
_IN_WORDS: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    bytes: "bytes, such as b'a'",
    re.Pattern: "a regular expression",
    dict: "a dict, such as {'a': 1}",
    NoneType: "None",
}


def as_code(typed: str, kinds: Kinds) -> str | None:
    """None if the constant cannot have this value."""
    # A None that has no annotation says nothing of what else it may be.
    types = _ANY_TYPE if kinds.types == {NoneType} else kinds.types
    node = _bracketed(typed, types, kinds) if typed[:1] in _BRACKETS else _single(typed, types)
    if node is None or (kinds.choices and ast.literal_eval(node) not in kinds.choices):
        return None
    return ast.unparse(node)


def in_words(kinds: Kinds) -> str:
    """What the constant takes, for an error."""
    if kinds.choices:
        return f"one of {', '.join(map(repr, kinds.choices))}"
    words = [text for kind, text in _IN_WORDS.items() if kind in kinds.types]
    if kinds.types.intersection(COLLECTIONS):
        items = " or ".join(text for kind, text in _IN_WORDS.items() if kind in kinds.items)
        words.insert(0, f"items in brackets, as in [a,b], each of them {items or 'a plain value'}")
    return " or ".join(words)


def _single(typed: str, types: Collection[type]) -> ast.expr | None:
    """Text needs no quotes, since a shell takes them away."""
    node = _literal(_WORDS.get(typed.lower(), typed))
    value = ast.literal_eval(node) if node else typed
    if node and type(value) in types:
        return node
    if type(value) is int and float in types:
        return ast.Constant(float(str(value)))
    if typed == "None":  # hardly meant as text
        return None
    text = value if isinstance(value, str) else typed
    is_text = str in types or (re.Pattern in types and _is_pattern(text))
    return ast.Constant(text) if is_text else None


def _bracketed(typed: str, types: Collection[type], kinds: Kinds) -> ast.expr | None:
    """Any brackets will do for a collection, which keeps its own type."""
    collection = next((kind for kind in COLLECTIONS if kind in types), None)
    if collection is None or typed[-1] != _BRACKETS[typed[0]]:
        return _single(typed, types)
    written = _literal(typed)
    if written and not kinds.items and type(ast.literal_eval(written)) in types:
        return written
    inner = typed[1:-1].strip().removesuffix(",")
    parts = split_values(inner) if inner else []
    items = [item for part in parts if (item := _single(part, kinds.items or _ANY_TYPE))]
    if len(items) < len(parts) or "" in parts:
        return None
    if collection is tuple:
        return ast.Tuple(items)
    if collection is list:
        return ast.List(items)
    return ast.Call(ast.Name(collection.__name__), [ast.List(items)], [])


def _literal(code: str) -> ast.expr | None:
    """None unless all of it is one plain value."""
    try:
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(code, mode="eval").body
        ast.literal_eval(node)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    # Python would read `5 # cut` as 5.
    is_whole = "#" not in code or ast.get_source_segment(code, node) == code
    return node if is_whole else None


def _is_pattern(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(text)
    except (re.error, OverflowError):
        return False
    return True
