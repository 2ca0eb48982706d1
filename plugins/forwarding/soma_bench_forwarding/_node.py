"""The code of a JavaScript program: its package, or the files that it imports."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts")

_MODULES = "node_modules"
_RELATIVE_IMPORT = re.compile(r"""\b(?:require|import|from)\s*\(?\s*["'](\.\.?/[^"'\n]*)["']""")


class NodeCode(NamedTuple):
    """As the members of `Code` with these names."""

    paths: list[Path]
    named: dict[str, Path]


def code_of(script: Path) -> NodeCode:
    """Node looks for packages, and for `package.json`, in every folder above a script."""
    modules = [each / _MODULES for each in script.parents if (each / _MODULES).is_dir()]
    manifests = [each / "package.json" for each in script.parents]
    if _MODULES in script.parts:
        package = _package_of(script)
        named = {package.name: package}
    else:
        named = {os.path.relpath(each, script.parent): each for each in _imported_by(script)}
    # npm's own list of what it has installed.
    if modules and (installed := modules[0] / ".package-lock.json").is_file():
        named[f"{_MODULES}/{installed.name}"] = installed
    return NodeCode([*modules, *manifests, *named.values()], named)


def _package_of(script: Path) -> Path:
    for folder in script.parents:
        if folder.parent.name == _MODULES or folder.parent.name.startswith("@"):
            return folder
    return script


def _imported_by(script: Path) -> list[Path]:
    found = [script]
    for path in found:  # the list grows as files are found
        for name in _RELATIVE_IMPORT.findall(path.read_text("utf-8", "replace")):
            module = next(_files_for(path.parent / name), None)
            if module and module not in found:
                found.append(module)
    return found[1:]


def _files_for(name: Path) -> Iterator[Path]:
    for ending in ("", *SUFFIXES, "/index.js"):
        path = Path(f"{name}{ending}").resolve()
        if path.suffix in SUFFIXES and path.is_file():
            yield path
