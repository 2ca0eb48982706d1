"""Reading a miner's imports from its source, without running it."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from soma_bench_miner import _contract

_AT_HAND = (sys.stdlib_module_names - _contract.REMOVED_IN_3_12) | _contract.MODULES
_NEVER_TRUE = re.compile(r"(\w+\.)?TYPE_CHECKING|__name__ == '__main__'")  # a miner is imported
_IMPORT_ERRORS = re.compile(r"\b(ImportError|ModuleNotFoundError|Exception|BaseException)\b")


class MissingImport(NamedTuple):
    """An import of a module that the SOMA network does not promise to have."""

    line: int
    code: str
    cause: str
    """Continues "The miner ..."."""
    is_fatal: bool
    """False if the miner catches the error, or if the module happens to be there."""


def parse(source: bytes) -> ast.AST:
    """The syntax tree. It is empty for a broken source, which loading will report."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")


def modules_of(node: ast.AST) -> list[str]:
    """The modules that one statement or call imports. A relative one starts with a dot."""
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, level=level):
            return ["." * level + (module or "")]
        case ast.Call(
            func=ast.Name(id="__import__" | "import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(module)), *_],
        ):
            return [module]
    return []


def packages_of(tree: ast.AST) -> set[str]:
    """The top-level names that a source imports anywhere."""
    modules = [module for node in ast.walk(tree) for module in modules_of(node)]
    return {module.partition(".")[0] for module in modules} - {""}


def missing_imports(source: bytes) -> Iterator[MissingImport]:
    """Each import that could fail on the SOMA network, even in code that is rarely run."""
    for node, is_guarded in _walk(parse(source), is_guarded=False):
        for module in modules_of(node):
            package = module.partition(".")[0]
            if package in _AT_HAND:
                continue
            if package in _contract.INCIDENTAL_MODULES:
                cause = f"imports {package}, which the SOMA network has only as a dependency"
                is_fatal = False
            else:
                cause = f"imports {package or module}, which the SOMA network lacks"
                is_fatal = not is_guarded
            yield MissingImport(getattr(node, "lineno", 0), ast.unparse(node), cause, is_fatal)


def _walk(node: ast.AST, is_guarded: bool) -> Iterator[tuple[ast.AST, bool]]:
    """Each node that may run, and whether its `ImportError` would be caught."""
    yield node, is_guarded
    never_run: list[ast.stmt] = []
    guarded: list[ast.stmt] = []
    match node:
        case ast.If(test=test) if _NEVER_TRUE.fullmatch(ast.unparse(test)):
            never_run = node.body
        case ast.Try(handlers=handlers) if any(_catches_imports(each.type) for each in handlers):
            guarded = node.body
        case ast.With(items=items) if any(map(_suppresses_imports, items)):
            guarded = node.body
    for child in ast.iter_child_nodes(node):
        if child not in never_run:
            yield from _walk(child, is_guarded or child in guarded)


def _suppresses_imports(item: ast.withitem) -> bool:
    return "suppress(" in ast.unparse(item) and _catches_imports(item.context_expr)


def _catches_imports(caught: ast.expr | None) -> bool:
    """`caught` is None for a bare `except`."""
    return caught is None or bool(_IMPORT_ERRORS.search(ast.unparse(caught)))
