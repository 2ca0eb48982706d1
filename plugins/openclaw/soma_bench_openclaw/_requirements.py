"""Making sure that installing a plugin's requirements runs none of their code on this machine."""

from __future__ import annotations

import re
from pathlib import Path

from soma_bench.files import Problems, read_text

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[=\s]+)([\w./-]+)")
_PLACE = re.compile(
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
    problems, files = Problems(), [requirements.resolve()]
    for file in files:  # it grows with each include
        # Joined as pip joins them, with the numbers of the lines kept.
        pending = ""
        for number, part in enumerate(read_text(file).splitlines(), 1):
            if part.endswith("\\") and not part.lstrip().startswith("#"):
                pending += part[:-1]
                continue
            line, pending = _COMMENT.sub("", pending + part).strip(), ""
            if include := _INCLUDE.fullmatch(line):
                if (other := (file.parent / include[1]).resolve()) not in files:
                    files.append(other)
            elif line and not _only_downloads(line):
                problems.add(
                    f"the plugin's {file.name}:{number}",
                    "expected a package's name, since anything else could run code on your "
                    "machine. `pip wheel` makes a wheel of it, which PIP_FIND_LINKS then finds.",
                )
        if pending:
            problems.add(file, "its last line ends in a backslash")
    problems.raise_if_any()


def _only_downloads(line: str) -> bool:
    if named := _NAMED.fullmatch(line):
        return not _ARCHIVE.search(named[1])
    return bool(_PLACE.fullmatch(line) or _SWITCH.fullmatch(line))
