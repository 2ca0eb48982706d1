"""A miner's constants, and the same miner with other values for them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from attrs import evolve

from soma_bench import Miner, UsageError
from soma_bench_miner._constants.kinds import kinds_of, pattern_in
from soma_bench_miner._constants.module import Edit, Module
from soma_bench_miner._constants.values import as_code, in_words
from soma_bench_miner._project import Project

_read = functools.lru_cache(maxsize=256)(Module)  # every variant starts from the same source


def constants(miner: Miner) -> list[str]:
    """The names in capitals, and any other that is given a plain value."""
    names = (
        name
        for module in _modules(miner).values()
        for name in module.assignments
        if name.isupper() or (not name.startswith("__") and kinds_of(name, module).types)
    )
    return list(dict.fromkeys(names))


def with_constants(miner: Miner, values: Mapping[str, str]) -> Miner:
    """The assignments themselves are rewritten, so whatever is worked out from them follows."""
    modules = _modules(miner)
    edits: dict[str, list[Edit]] = {}
    for name, typed in values.items():
        file = _file_with(name, modules)
        edits.setdefault(file, []).extend(_edits(modules[file], name, typed))
    edited = {file: modules[file].edited(each) for file, each in edits.items()}
    source = edited.get(next(iter(modules)), miner.source)
    return evolve(miner, source=source, files={**miner.files, **edited} if miner.files else {})


def _modules(miner: Miner) -> dict[str, Module]:
    """Its entry first, and then the files of a project that this imports."""
    if not isinstance(miner, Project):
        return {miner.origin: _read(miner.source, miner.origin)}
    return {
        name: _read(miner.files[name], str(miner.origin / Path(name).relative_to(miner.package)))
        for name in miner.imported
        if name in miner.files
    }


def _file_with(name: str, modules: Mapping[str, Module]) -> str:
    files = [file for file, module in modules.items() if name in module.assignments]
    if len(files) > 1 and files[0] != next(iter(modules)):
        paths = " and ".join(modules[file].path for file in files)
        raise UsageError(f"{name} is assigned in {paths}. Rename one, so that it can be set.")
    return files[0]


def _edits(module: Module, name: str, typed: str) -> Iterator[Edit]:
    """Every assignment gets the value, so it holds whichever branch of an `if` is taken."""
    code = _code(module, name, typed)
    is_pattern = re.Pattern in kinds_of(name, module).types and code != "None"
    for each in module.assignments[name]:
        if is_pattern:
            pattern = None if each.is_shared else pattern_in(each.value)
            if pattern is None:
                raise UsageError(
                    f"{name} can be set only where it alone is assigned `re.compile(...)`.",
                    where=f"{module.path}:{each.statement.lineno}",
                )
            yield Edit(pattern, code)
        elif each.value is None or each.is_shared:
            yield Edit(each.statement, f"; {name} = {code}", follows=True)
        else:
            yield Edit(each.value, code)


def _code(module: Module, name: str, typed: str) -> str:
    if line := module.line_that_changes(name):
        raise UsageError(
            f"this changes {name} again, so a value that is set would not hold.",
            where=f"{module.path}:{line}",
            remedy="Assign the result of this line to another name.",
        )
    where = f"{module.path}:{module.assignments[name][0].statement.lineno}"
    kinds = kinds_of(name, module)
    if not kinds.types:
        raise UsageError(
            f"the source does not show what type {name} has, so no value can be checked.",
            where=where,
            remedy=f"If it is a plain value, annotate it, as in `{name}: int = ...`.",
        )
    if kinds.holds_objects:
        raise UsageError(
            f"the items of {name} are not plain values, so it cannot be set.",
            where=where,
            remedy="Build them from a constant that holds texts or numbers, and set that.",
        )
    code = as_code(typed, kinds)
    if code is None:
        cause = f"{name} takes {in_words(kinds)}, and was given {typed or 'nothing'}."
        raise UsageError(cause, where=where)
    return code
