"""The types that a constant may have, as its annotation or its value shows them."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable
from types import NoneType

from attrs import frozen

from soma_bench_miner._constants.module import Module, reads_variable

COLLECTIONS = (tuple, list, set, frozenset)
_BY_NAME: dict[str, type] = {
    kind.__name__: kind for kind in (bool, int, float, str, bytes, dict, *COLLECTIONS)
}
_OTHER_NAMES: dict[str, type] = {"sequence": tuple, "collection": tuple, "mapping": dict}
_MADE_BY: dict[str, type] = {
    **_BY_NAME,
    **dict.fromkeys(("len", "ceil", "floor", "maxsize"), int),
    **dict.fromkeys(("strip", "lower", "upper", "join", "format", "dedent"), str),
    **dict.fromkeys(("split", "sorted"), list),
    "inf": float,
}
_WRITTEN_AS: dict[type[ast.expr], type] = {
    ast.Tuple: tuple,
    ast.List: list,
    ast.ListComp: list,
    ast.Set: set,
    ast.SetComp: set,
    ast.Dict: dict,
    ast.DictComp: dict,
    ast.JoinedStr: str,
    ast.Compare: bool,
}


@frozen
class Kinds:
    """What a constant takes."""

    types: frozenset[type]
    """Empty if the source does not show them."""
    items: frozenset[type]
    """Those of a collection's items; empty if any will do."""
    choices: tuple[object, ...]
    """Those of a `Literal[...]`."""
    holds_objects: bool
    """Whether its items are patterns, functions or the like, which cannot be typed."""


def kinds_of(name: str, module: Module) -> Kinds:
    """An annotation beats the value, so `RATIO: float = 1` takes 0.5."""
    statements = [each.statement for each in module.assignments[name]]
    annotations = [each.annotation for each in statements if isinstance(each, ast.AnnAssign)]
    values = [each.value for each in module.assignments[name] if each.value]
    inference = _Inference(module)
    written = [item for value in values for item in _items_in(value)]
    items = inference.of_all(written)
    choices = tuple(choice for each in annotations for choice in _choices_in(each))
    holds_objects = re.Pattern in items or bool(written and not items)
    return Kinds(frozenset(inference.of_name(name)), frozenset(items), choices, holds_objects)


def pattern_in(value: ast.expr | None) -> ast.expr | None:
    """The PATTERN of `re.compile(PATTERN, ...)`."""
    match value:
        case ast.Call(func=function, args=[pattern, *_]) if _last_name(function) == "compile":
            return pattern
    return None


@frozen
class _Inference:
    module: Module
    followed: frozenset[str] = frozenset()
    """The names that have led here, so that `A = B; B = A` ends."""

    def of_name(self, name: str) -> set[type]:
        if name in self.followed:
            return set()
        assignments = self.module.assignments.get(name, [])
        for statement in (each.statement for each in assignments):
            if isinstance(statement, ast.AnnAssign) and (found := _annotated(statement.annotation)):
                return found
        inner = _Inference(self.module, self.followed | {name})
        values = [each.value for each in assignments if each.value]
        known = inner.of_all(values)
        # In `try: X = load()` and `except: X = None`, the None says nothing of X's type.
        return set() if known == {NoneType} and not all(map(inner.of, values)) else known

    def of_all(self, nodes: Iterable[ast.expr]) -> set[type]:
        return {kind for node in nodes for kind in self.of(node)}

    def of(self, node: ast.expr) -> set[type]:
        match node:
            case ast.Constant(value=value):
                return {type(value)}
            case ast.Name(id=name):
                return self.of_name(name)
            case ast.UnaryOp(op=ast.Not()):
                return {bool}
            case ast.UnaryOp(operand=operand):
                return self.of(operand)
            case ast.BinOp():
                return self._of_arithmetic(node)
            case ast.BoolOp(values=values):
                return self.of_all(values)
            case ast.IfExp(body=body, orelse=other):
                return self.of_all([body, other])
            case ast.Call():
                return self._of_call(node)
            case ast.Attribute(attr="inf" | "maxsize" as name):
                return {_MADE_BY[name]}
            case ast.Subscript(value=value) if _last_name(value) == "environ":
                return {str}
        return {_WRITTEN_AS[type(node)]} if type(node) in _WRITTEN_AS else set()

    def _of_arithmetic(self, node: ast.BinOp) -> set[type]:
        left, right = self.of(node.left), self.of(node.right)
        if others := (left - {int, float}) or (right - {int, float}):  # as in `"-" * 40`
            return set() if isinstance(node.op, ast.Div) else others
        if not (left and right):
            return set()
        return {float} if float in left | right or isinstance(node.op, ast.Div) else {int}

    def _of_call(self, call: ast.Call) -> set[type]:
        name = _last_name(call.func)
        if pattern_in(call):
            return {re.Pattern}
        if name in _MADE_BY:
            return {_MADE_BY[name]}
        if name in ("min", "max", "abs") and len(call.args) > (name != "abs"):
            return self.of_all(call.args)
        if name == "round":
            return {float} if len(call.args) > 1 else {int}
        if name in self.module.returns and (found := _annotated(self.module.returns[name])):
            return found
        if not reads_variable(call):
            return set()
        defaults = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "default")]
        if not defaults and name in ("get", "getenv"):
            return {str, NoneType}
        return self.of_all(defaults)


def _annotated(node: ast.expr) -> set[type]:
    """Empty for an annotation that says nothing that we can use, such as a bare `Final`."""
    match node:
        case ast.Constant(value=None):
            return {NoneType}
        case ast.Constant(value=str(quoted)):
            with contextlib.suppress(SyntaxError, ValueError):
                return _annotated(ast.parse(quoted, mode="eval").body)
        case ast.BinOp(left=left, right=right):
            return _union([left, right])
        case ast.Subscript(value=outer, slice=inner):
            parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            match _last_name(outer):
                case "Final" | "Annotated":
                    return _annotated(parts[0])
                case "Optional":
                    return _union([inner, ast.Constant(None)])
                case "Union":
                    return _union(parts)
                case "Literal":
                    return set(map(type, _choices_in(node)))
            return _annotated(outer)
    name = _last_name(node).lower()
    kind = _BY_NAME.get(name) or _OTHER_NAMES.get(name)
    return {kind} if kind else set()


def _union(parts: Iterable[ast.expr]) -> set[type]:
    each_part = [_annotated(part) for part in parts]
    return set().union(*each_part) if all(each_part) else set()


def _choices_in(annotation: ast.expr) -> list[object]:
    match annotation:
        case ast.Subscript(value=outer, slice=inner) if _last_name(outer) == "Final":
            return _choices_in(inner)
        case ast.Subscript(value=outer, slice=inner) if _last_name(outer) == "Literal":
            parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            values: list[object] = [each.value for each in parts if isinstance(each, ast.Constant)]
            return values if len(values) == len(parts) else []
    return []


def _items_in(value: ast.expr) -> list[ast.expr]:
    match value:
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
            return [each for each in items if not isinstance(each, ast.Starred)]
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) if pattern_in(item):
            return [item]
        case ast.Call(func=ast.Name(id=name), args=[inner]) if _MADE_BY.get(name) in COLLECTIONS:
            return _items_in(inner)
    return []


def _last_name(node: ast.expr) -> str:
    """The `b` of `a.b`, or of `b` alone."""
    return str(getattr(node, "attr", getattr(node, "id", "")))
