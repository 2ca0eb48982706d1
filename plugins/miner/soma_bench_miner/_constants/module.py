"""Where one file assigns its module-level names, and replacing what it assigns."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

from soma_bench import UsageError

_LINE_END = re.compile(rb"\r\n|\r|\n")
_OWN_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


@frozen
class Assignment:
    """One place where a name is given a value."""

    statement: ast.Assign | ast.AnnAssign
    value: ast.expr | None
    """None if it is unpacked from something that is not written out."""
    is_shared: bool
    """Whether another name gets the same value, as in `A = B = 3`."""


@frozen
class Edit:
    """Text that takes the place of a node, or else follows it."""

    node: ast.expr | ast.stmt
    text: str
    follows: bool = False


class Module:
    """The source of one file. `path` is for errors."""

    def __init__(self, source: bytes, path: str) -> None:
        self.path = path
        self.assignments: dict[str, list[Assignment]] = {}
        self.returns: dict[str, ast.expr] = {}
        """The annotation of what each function returns."""
        self._other_bindings: dict[str, int] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(source)
            self._encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
            # The tree's columns count bytes of UTF-8, whatever the file is written in.
            self._utf8 = source.decode(self._encoding).encode()
        except SyntaxError as error:
            where = f"{path}:{error.lineno}" if error.lineno else path
            raise UsageError(f"its constants cannot be read: {error.msg}.", where=where) from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"its constants cannot be read: {error}.", where=path) from None
        self._read(self._tree)

    def line_that_changes(self, name: str) -> int | None:
        """One that would undo or alter a value that we assign, such as `KEEP += 1`."""
        for each in self.assignments[name]:
            if each.value and _builds_on(each.value, name):
                return each.statement.lineno
        if self._other_bindings.get("*", 0) > self.assignments[name][0].statement.lineno:
            return self._other_bindings["*"]
        return self._other_bindings.get(name) or self._line_of_global(name)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The source with every other byte as it was, and each line under its old number."""
        starts = [0, *(found.end() for found in _LINE_END.finditer(self._utf8))]
        spans = []
        for edit in edits:
            node = edit.node
            assert node.end_lineno is not None and node.end_col_offset is not None
            end = starts[node.end_lineno - 1] + node.end_col_offset
            start = end if edit.follows else starts[node.lineno - 1] + node.col_offset
            text = edit.text.encode()
            if line_ends := _LINE_END.findall(self._utf8[start:end]):
                text = b"(" + text + b"".join(line_ends) + b")"
            spans.append((start, end, text))
        content = self._utf8
        for start, end, text in sorted(spans, reverse=True):
            content = content[:start] + text + content[end:]
        # Only a new string can hold what the encoding lacks, and there an escape means the same.
        return content.decode().encode(self._encoding, "backslashreplace")

    def _read(self, node: ast.AST) -> None:
        match node:
            case ast.If(test=test) if ast.unparse(test) == "__name__ == '__main__'":
                inner: Iterable[ast.AST] = node.orelse  # a miner is imported
            case ast.Assign(targets=targets, value=value):
                self._note(node, targets, value)
                inner = [value]
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._note(node, [target], value)
                inner = [value]
            case ast.AnnAssign():
                inner = []
            case _:
                if isinstance(node, ast.FunctionDef) and node.returns:
                    self.returns[node.name] = node.returns
                if name := _name_bound_by(node):
                    self._other_bindings[name] = getattr(node, "lineno", 1)
                inner = [] if isinstance(node, _OWN_SCOPE) else ast.iter_child_nodes(node)
        for each in inner:
            self._read(each)

    def _note(
        self, statement: ast.Assign | ast.AnnAssign, targets: Sequence[ast.expr], value: ast.expr
    ) -> None:
        for target in targets:
            for name, part in _paired(target, value):
                assignment = Assignment(statement, part, is_shared=len(targets) > 1)
                self.assignments.setdefault(name, []).append(assignment)

    def _line_of_global(self, name: str) -> int | None:
        if b"global" not in self._utf8:  # the walk is slow
            return None
        for function in ast.walk(self._tree):
            if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            for node in ast.walk(function):
                is_declared = isinstance(node, ast.Global) and name in node.names
                if is_declared and _assigns(function, name):
                    return getattr(node, "lineno", 1)
        return None


def reads_variable(node: ast.AST) -> bool:
    """Whether it is `os.environ.get("KEEP", 30)`, or the author's own `env_int("KEEP", 30)`."""
    return isinstance(node, ast.Call) and "env" in ast.unparse(node.func).lower()


def _paired(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, ast.expr | None]]:
    """Each name in `A, B = 1, 2` with its own value."""
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List):
        values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
        has_star = any(isinstance(each, ast.Starred) for each in (*target.elts, *values))
        is_written_out = len(values) == len(target.elts) and not has_star
        for index, part in enumerate(target.elts):
            yield from _paired(part, values[index] if is_written_out else None)


def _name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()):
            return name
        case ast.alias():
            return node.asname or node.name
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
    return None


def _builds_on(node: ast.AST, name: str) -> bool:
    """Whether it uses the name, other than as the default in `os.getenv("KEEP", KEEP)`."""
    if isinstance(node, ast.Name):
        return node.id == name
    inner = ast.iter_child_nodes(node)
    return not reads_variable(node) and any(_builds_on(each, name) for each in inner)


def _assigns(function: ast.AST, name: str) -> bool:
    names = (node for node in ast.walk(function) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Store) for node in names)
