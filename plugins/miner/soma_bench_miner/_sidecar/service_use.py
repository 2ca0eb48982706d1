"""Which services a miner uses, as far as reading its source shows."""

from __future__ import annotations

import ast
from collections.abc import Sequence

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
    # It may also reach one under another name, or hand `services` to an installed package.
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    only_jev = _NAMES & (attributes | optional) == {jev.NAME}
    return ServiceUse(needed=called - optional, optional=optional, may_call_model=not only_jev)


def _declares_none(nodes: Sequence[ast.AST]) -> bool:
    """False if its entry point is defined out of sight."""
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    entry_points = [each for each in functions if each.name in ENTRY_POINTS]
    declared = (arg for each in entry_points for arg in (*each.args.args, *each.args.kwonlyargs))
    return bool(entry_points) and all(each.arg != _ARGUMENT for each in declared)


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
