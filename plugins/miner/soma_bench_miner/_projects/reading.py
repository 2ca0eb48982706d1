"""Reading a project from what the user named: a folder, a package's file or an import name."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from soma_bench import Miner, Settings, UsageError
from soma_bench_miner import _imports
from soma_bench_miner._project import Project
from soma_bench_miner._projects.contents import Contents
from soma_bench_miner._projects.entry import find_entry
from soma_bench_miner._sidecar.child import MODULE
from soma_bench_miner._sidecar.dependencies import find_module
from soma_bench_miner._sidecar.interpreter import Interpreter

_INIT = "__init__.py"


def read_project(given: str, settings: Settings) -> Miner | None:
    """None for a file that stands alone, and for a name that nothing has."""
    path = Path(os.path.abspath(os.path.expanduser(given)))  # noqa: PTH100, PTH111 (ends `..`)
    if path.is_dir():
        return _read(path.name, path, None, settings)
    if path.name == _INIT and path.is_file() and _needs_its_package(path):
        return _read(path.parent.name, path.parent, _INIT, settings)
    if path.is_file():
        is_part = path.suffix == ".py" and _needs_its_package(path)
        return _read(path.stem, path.parent, path.name, settings) if is_part else None
    return _installed(given, settings)


def _installed(name: str, settings: Settings) -> Miner | None:
    top, *inner = name.split(".")
    is_import_name = all(part.isidentifier() for part in (top, *inner)) and "py" not in inner
    if not is_import_name or top in sys.stdlib_module_names:
        return None
    path = find_module(top, Interpreter.of(settings).path)
    if path and path.is_file():
        return None if inner else Miner(name, path.read_bytes(), str(path))
    for part in inner:
        path = path and find_module(part, [path])
    if path is None:
        return None
    if path.is_dir():
        return _read(name, path, None, settings)
    return _read(name, path.parent, path.name, settings)


def _needs_its_package(file: Path) -> bool:
    """Whether it has a relative import, with which it could not be loaded alone."""
    missing = _imports.missing_imports(file.read_bytes())
    return any(each.is_fatal and each.code.startswith("from .") for each in missing)


def _read(name: str, folder: Path, entry: str | None, settings: Settings) -> Project:
    contents = Contents(folder, settings)
    entry = entry or find_entry(folder, contents.files)
    if entry not in contents.files:
        raise UsageError(f"A file named like {folder / entry} is never copied. Rename it.")
    top = _top_package(folder)
    if top != folder and _reaches_above(contents.files, top.name):
        return _read(name, top, (folder / entry).relative_to(top).as_posix(), settings)

    package = ""
    if _INIT in contents.files or ("/" not in entry and _needs_its_package(folder / entry)):
        can_be_imported = "." not in folder.name and folder.name not in sys.stdlib_module_names
        package = folder.name if can_be_imported else MODULE

    def key(path: str) -> str:
        return PurePosixPath(package, path).as_posix()

    files = {key(path): content for path, content in contents.files.items()}
    is_in_src = entry.startswith("src/") and not package and f"src/{_INIT}" not in files
    import_root = "src" if is_in_src else ""
    module = PurePosixPath(key(entry)).relative_to(import_root).with_suffix("")
    return Project(
        name,
        contents.files[entry],
        str(folder),
        suffix=".py",
        files=files,
        package=package,
        module=".".join(module.parts).removesuffix(".__init__"),
        imported=_imported(key(entry), files, ("", package, "src")),
        programs=frozenset(map(key, contents.programs)),
        granted={key(path): place for path, place in contents.granted.items()},
        left_out=contents.left_out,
    )


def _top_package(folder: Path) -> Path:
    while (folder.parent / _INIT).is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def _reaches_above(files: Mapping[str, bytes], top: str) -> bool:
    """Whether a subpackage imports from the package that it lies in."""
    for name in (each for each in files if each.endswith(".py")):
        tree = _imports.parse(files[name])
        levels = [node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        if max(levels, default=0) > name.count("/") + 1 or top in _imports.packages_of(tree):
            return True
    return False


def _imported(entry: str, files: Mapping[str, bytes], roots: tuple[str, ...]) -> list[str]:
    """A project's tests and scripts are not among them, so what those read is not asked for."""
    found = [entry]
    for name in found:  # the list grows as modules are found
        file = PurePosixPath(name)
        for module in (file.parent, *_modules_named_in(file, files[name], roots)):
            for each in (module, *module.parents):
                spellings = (f"{each}.py", (each / _INIT).as_posix())
                found += [path for path in spellings if path in files and path not in found]
    return found


def _modules_named_in(
    file: PurePosixPath, source: bytes, roots: tuple[str, ...]
) -> Iterator[PurePosixPath]:
    """Where each may lie. In `from a import b`, b may be a module too."""
    for node in ast.walk(_imports.parse(source)):
        members = [alias.name for alias in node.names] if isinstance(node, ast.ImportFrom) else []
        for module in _imports.modules_of(node):
            level = len(module) - len(module.lstrip("."))
            starts = file.parents[level - 1 : level] if level else map(PurePosixPath, roots)
            for start in starts:
                base = start.joinpath(*module.split("."))
                yield from (base / member for member in ("", *members))
