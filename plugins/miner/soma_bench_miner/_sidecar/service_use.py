"""Which services a miner uses, as far as reading its source shows."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from soma_bench import ServiceUse, jev, miner_model
from soma_bench_miner._sidecar.child import ENTRY_POINTS

_ARGUMENT = "services"
_NAMES = frozenset({jev.NAME, miner_model.NAME})


def service_use(trees: Sequence[ast.AST]) -> ServiceUse:
    """A need is claimed only where it is plain, and the model ruled out only where that is."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    if _declares_none(nodes):
        return ServiceUse(may_call_model=False)
    optional = _NAMES & {_name_asked_about(node) for node in nodes}
    called = _NAMES & {_name_called(node) for node in nodes}
    return ServiceUse(
        needed=called - optional, optional=optional, may_call_model=not _uses_only_jev(nodes)
    )


def _declares_none(nodes: Sequence[ast.AST]) -> bool:
    """Whether no function takes `services`, and no decorator could hide one that does."""
    if any(isinstance(node, ast.arg) and node.arg == _ARGUMENT for node in nodes):
        return False
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    entry_points = [each for each in functions if each.name in ENTRY_POINTS]
    return bool(entry_points) and not any(each.decorator_list for each in entry_points)


def _uses_only_jev(nodes: Sequence[ast.AST]) -> bool:
    """Any other use of `services`, as by `getattr` or an installed package, may reach the model."""
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == _ARGUMENT]
    takers = {node.name for node in nodes if isinstance(node, ast.FunctionDef) and _takes_it(node)}
    harmless = {each for node in nodes for each in _without_the_model(node, takers)}
    return bool(uses) and harmless.issuperset(uses)


def _takes_it(function: ast.FunctionDef) -> bool:
    return any(each.arg == _ARGUMENT for each in (*function.args.args, *function.args.kwonlyargs))


def _without_the_model(node: ast.AST, takers: Collection[str]) -> Sequence[ast.AST]:
    """The parts of this node at which `services` could stand without leading to the model."""
    match node:
        case ast.Attribute(attr=jev.NAME | "ServiceError" | "ServiceUnavailable"):
            return [node.value]
        case ast.Call(func=ast.Attribute(value=holder)) if _name_asked_about(node) == jev.NAME:
            return [holder]
        case ast.Call(func=ast.Name(id=name)) if name in takers:  # its uses there are judged too
            return [*node.args, *(keyword.value for keyword in node.keywords)]
        case ast.Compare():  # as in `services is None`
            return [node.left]
    return []


def _name_called(node: ast.AST) -> str | None:
    """The NAME in `services.NAME`."""
    match node:
        case ast.Attribute(value=ast.Name(id=holder) | ast.Attribute(attr=holder)):
            return node.attr if holder == _ARGUMENT else None
    return None


def _name_asked_about(node: ast.AST) -> str | None:
    """The NAME in `offers(NAME)` or `offer(NAME)`."""
    match node:
        case ast.Call(
            func=ast.Attribute(attr="offers" | "offer"), args=[ast.Constant(value=str(name))]
        ):
            return name
    return None
