"""Finding imports that the network's runtime could not satisfy."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator

from attrs import frozen

from soma_bench_miner import contract
from soma_bench_miner.sidecar.dependencies import modules_of

_AT_HAND = (sys.stdlib_module_names - contract.REMOVED_IN_3_12) | contract.MODULES


@frozen
class Missing:
    line: int
    code: str
    cause: str
    fatal: bool


def missing_imports(source: bytes) -> Iterator[Missing]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return  # loading it reports this
    for node, guarded in _walk(tree, False):
        for module in modules_of(node):
            top = module.partition(".")[0]
            if top in _AT_HAND:
                continue
            if top in contract.INCIDENTAL_MODULES:
                cause = f"imports {top}, which the network's runtime has but does not promise"
            else:
                cause = f"imports {top or module}, which the network's runtime lacks"
            fatal = not guarded and top not in contract.INCIDENTAL_MODULES
            yield Missing(getattr(node, "lineno", 0), ast.unparse(node), cause, fatal)


def _walk(node: ast.AST, guarded: bool) -> Iterator[tuple[ast.AST, bool]]:
    """Each node that may run, and whether a `try` would catch its `ImportError`."""
    yield node, guarded
    for child in ast.iter_child_nodes(node):
        typing_only = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        if typing_only and child in getattr(node, "body", ()):
            continue
        caught = isinstance(node, ast.Try) and child in node.body and _catches_imports(node)
        yield from _walk(child, guarded or caught)


def _catches_imports(node: ast.Try) -> bool:
    caught = " ".join(ast.unparse(h.type) if h.type else "Exception" for h in node.handlers)
    return any(name in caught for name in ("ImportError", "ModuleNotFoundError", "Exception"))
