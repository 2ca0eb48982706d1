"""Which of its project's files a miner may open, as far as reading its source shows."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from soma_bench_miner import _imports

_LISTING = ("listdir", "scandir", "iterdir", "glob", "iglob", "rglob")
_LISTING_MODULES = ("iter_modules", "walk_packages")
_PLACEHOLDERS = re.compile(r"(\{\w*\}|%\d*[sd])+")
_WORD = re.compile(r"\w")


def name_patterns(sources: Sequence[bytes], package: str) -> set[str]:
    """Glob patterns for the names of those files and folders. `package` is the project's name."""
    trees = [_imports.parse(source) for source in sources]
    if any(_lists_its_own_folder(tree, package) for tree in trees):
        return {"*"}
    # A text with spaces is prose. Any other may be a path, a pattern or a module's name.
    words = [text for tree in trees for text in _texts_in(tree) if len(text.split()) == 1]
    # The name `prompt_{level}.md` stands for any `prompt_*.md`.
    words += [_PLACEHOLDERS.sub("*", word) for word in words if re.search(r"\.\w+$", word)]
    parts = {part for word in words for part in (*word.split("/"), *word.split("."))}
    return set(filter(_WORD.search, parts))


def _lists_its_own_folder(tree: ast.AST, package: str) -> bool:
    """Whether it lists a folder without naming one, which may then be the project's."""
    for call in filter(_is_listing, ast.walk(tree)):
        texts = (text for node in _with_definitions(call, tree) for text in _texts_in(node))
        if not any(_WORD.search(text) and text != package for text in texts):
            return True
    return False


def _is_listing(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    function = ast.unparse(node.func)
    name = function.rpartition(".")[2]
    if name == "walk":  # that of `os` or of a `Path`, and not `ast.walk`
        return function == "os.walk" or not node.args
    return name in (*_LISTING, *_LISTING_MODULES)


def _with_definitions(expression: ast.AST, tree: ast.AST) -> list[ast.AST]:
    """The expression, and the values that the file assigns to the names in it."""
    values = [
        (ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target), node.value)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
    ]
    found = [expression]
    for each in found:  # the list grows as names are followed
        names = {node.id for node in ast.walk(each) if isinstance(node, ast.Name)}
        found += [value for name, value in values if name in names and value not in found]
    return found


def _texts_in(tree: ast.AST) -> Iterator[str]:
    """Each string, and each f-string with `{}` in place of its values."""
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)):
                yield text
            case ast.JoinedStr(values=parts):
                yield "".join(
                    str(each.value) if isinstance(each, ast.Constant) else "{}" for each in parts
                )
