"""Finding the module of a project that has its entry point, without running any of it."""

from __future__ import annotations

import ast
import fnmatch
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from soma_bench import UsageError
from soma_bench_miner import _imports
from soma_bench_miner._sidecar.child import ENTRY_POINTS

# The first of these that has any module with an entry point decides.
_PLACES = (
    ("__init__.py",),
    ("miner.py", "base_miner.py", "src/miner.py", "src/base_miner.py"),
    ("main.py", "src/main.py"),
    ("*.py", "src/*.py", "*/__init__.py", "src/*/__init__.py"),
    ("*/miner.py", "src/*/miner.py"),
    ("*/*.py", "src/*/*.py"),
)
_NOT_THE_PRODUCT = ("test", "tests", "test_*", "*_test.py", "conftest.py", "examples", "build")
_LOOKED_FOR = (
    f"The entry is the one module that has {ENTRY_POINTS[0]}. It is looked for in this order: "
    "__init__.py; miner.py or base_miner.py; main.py; any module or package in the folder or in "
    "src/; any module in those packages."
)


def find_entry(folder: Path, files: Mapping[str, bytes]) -> str:
    """The path of that module. It never picks one of several."""
    for patterns in _PLACES:
        placed = [name for name in files if _is_at(name, patterns)]
        # What `import *` brings cannot be told, so it counts only in a file that is named for it.
        by_star = patterns in _PLACES[:2]
        found = [
            name for name in placed if _has_entry_point(files[name], imported=True, by_star=by_star)
        ]
        if len(found) > 1:  # a script that only imports the function is no other miner
            found = [name for name in found if not _only_borrows(name, files[name])] or found
        if len(found) > 1:
            raise UsageError(
                f"The miner {folder} has more than one entry: {', '.join(found)}. {_LOOKED_FOR}",
                remedy="Name the one that you mean, or add a miner.py that imports its function.",
            )
        if found:
            return found[0]
    raise UsageError(f"The miner {folder} has no entry. {_LOOKED_FOR}")


def _is_at(name: str, patterns: tuple[str, ...]) -> bool:
    path = PurePosixPath("/", name)
    if any(fnmatch.filter(path.parts, pattern) for pattern in _NOT_THE_PRODUCT):
        return False
    return any(path.match(f"/{pattern}") for pattern in patterns)


def _only_borrows(name: str, source: bytes) -> bool:
    return not name.endswith("__init__.py") and not _has_entry_point(source, imported=False)


def _has_entry_point(source: bytes, *, imported: bool, by_star: bool = False) -> bool:
    """A broken file counts if it has the name, so that its error shows and no other is run."""
    statements = list(_at_the_top(_imports.parse(source)))
    if not statements:
        return any(f"def {name}".encode() in source for name in ENTRY_POINTS)
    names = set()
    for node in statements:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                names.add(name)
            case ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.ImportFrom(names=aliases) if imported:
                names |= {alias.asname or alias.name for alias in aliases}
    return not names.isdisjoint(ENTRY_POINTS) or (by_star and "*" in names)


def _at_the_top(node: ast.AST) -> Iterator[ast.AST]:
    """Also what lies in an `if` or a `try`, but not in a function or a class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _at_the_top(child)
