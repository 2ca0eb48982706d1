"""From a value as it was typed to Python code of the constant's type."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection
from types import NoneType

from soma_bench_miner._constants.kinds import COLLECTIONS, Kinds

_WORDS = {"true": "True", "false": "False", "none": "None", "inf": "1e999", "-inf": "-1e999"}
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
    node = _literal(typed, types, kinds.items)
    if node is None:
        return None
    value = ast.literal_eval(node)
    if kinds.choices and value not in kinds.choices:
        return None
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return _collection(node, types, kinds.items)
    if type(value) in types:
        return ast.unparse(node)
    if type(value) is int and float in types:
        return ast.unparse(ast.Constant(float(str(value))))
    if isinstance(value, str) and re.Pattern in types and _is_pattern(value):
        return ast.unparse(node)
    return None


def in_words(kinds: Kinds) -> str:
    """What the constant takes, for an error."""
    if kinds.choices:
        return f"one of {', '.join(map(repr, kinds.choices))}"
    words = [text for kind, text in _IN_WORDS.items() if kind in kinds.types]
    if kinds.types.intersection(COLLECTIONS):
        items = " or ".join(text for kind, text in _IN_WORDS.items() if kind in kinds.items)
        words.insert(0, f"items in brackets, as in [a,b], each of them {items or 'a plain value'}")
    return " or ".join(words)


def _literal(typed: str, types: Collection[type], items: Collection[type]) -> ast.expr | None:
    """Text needs no quotes, since a shell takes them away."""
    is_text = str in types or re.Pattern in types
    node = _parsed(_WORDS.get(typed.lower(), typed))
    if isinstance(node, ast.Tuple | ast.List | ast.Set) and (str in items or not items):
        node.elts = [ast.Constant(e.id) if isinstance(e, ast.Name) else e for e in node.elts]
    try:
        kind = type(ast.literal_eval(node)) if node else None
    except (ValueError, TypeError):
        kind = None
    is_wanted = kind in types or (kind is int and float in types)
    if is_text and not (is_wanted or kind is str or typed == "None"):
        return ast.Constant(typed)
    return node if kind else None


def _parsed(code: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    # Python would read `5 # cut` as 5.
    is_whole = "#" not in code or ast.get_source_segment(code, node) == code
    return node if is_whole else None


def _collection(
    node: ast.Tuple | ast.List | ast.Set, types: Collection[type], items: Collection[type]
) -> str | None:
    """Any brackets will do, and the constant keeps its own kind of collection."""
    allowed = {*items, int} if float in items else set(items)
    if allowed and any(type(ast.literal_eval(each)) not in allowed for each in node.elts):
        return None
    if type(ast.literal_eval(node)) in types:
        return ast.unparse(node)
    listed = ast.unparse(ast.List(node.elts))
    if tuple in types:
        return ast.unparse(ast.Tuple(node.elts))
    if list in types:
        return listed
    return next((f"{kind.__name__}({listed})" for kind in (set, frozenset) if kind in types), None)


def _is_pattern(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(text)
    except (re.error, OverflowError):
        return False
    return True
