"""Making sure that installing a plugin's requirements runs none of their code on this machine."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from soma_bench.files import Problems, read_text

# The lines that are allowed: includes, indexes, a few switches, and packages by name.
_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[=\s]+)([\w./-]+)")
_INDEX = re.compile(
    r"(-[if]\s*|--(index-url|extra-index-url|find-links|trusted-host)[=\s]+)[^\s$]+"
)
_SWITCH = re.compile(r"--(pre|no-index|prefer-binary|require-hashes|only-binary[=\s]+:all:)")
_MARKER_AND_HASHES = r"\s*(;(?:(?!--)[^$])*)?(\s*--hash[=\s]\w+:\w+)*"
_NAMED = re.compile(
    r"(\w[\w.-]*)\s*(\[[\w\s,.-]*\])?\s*(\(?[<>=!~][\w\s<>=!~,.*+]*\)?)?" + _MARKER_AND_HASHES
)
_ARCHIVE = re.compile(r"\.(zip|tar|t?gz|t?bz2?|t?xz|tlz|lz|lzma)\b", re.IGNORECASE)


def refuse_what_builds(requirements: Path) -> None:
    """`--only-binary` holds for names, but pip builds any folder, archive or repository.

    A wheel that is given by its path is refused too, since its own requirements may be such.
    """
    problems = Problems()
    files = [requirements.resolve()]
    for file in files:  # it grows with each include
        for number, line in _joined_lines(file, problems):
            if include := _INCLUDE.fullmatch(line):
                included = (file.parent / include[1]).resolve()
                if included not in files:
                    files.append(included)
            elif line and not _only_downloads(line):
                problems.add(
                    f"the plugin's {file.name}:{number}",
                    "expected a package's name, since anything else could run code on your "
                    "machine. `pip wheel` makes a wheel of it, which PIP_FIND_LINKS then finds.",
                )
    problems.raise_if_any()


def _joined_lines(file: Path, problems: Problems) -> Iterator[tuple[int, str]]:
    """Each line as pip joins them, without its comment, and the number of its last part."""
    pending = ""
    for number, part in enumerate(read_text(file).splitlines(), 1):
        if part.endswith("\\") and not part.lstrip().startswith("#"):
            pending += part[:-1]
            continue
        yield number, _COMMENT.sub("", pending + part).strip()
        pending = ""
    if pending:
        problems.add(file, "its last line ends in a backslash")


def _only_downloads(line: str) -> bool:
    if named := _NAMED.fullmatch(line):
        return not _ARCHIVE.search(named[1])
    return bool(_INDEX.fullmatch(line) or _SWITCH.fullmatch(line))
