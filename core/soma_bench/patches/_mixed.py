"""Files that hold both a project's settings and those of its tests, such as `pyproject.toml`.

An edit to one may be part of the fix, so only its test settings are taken back.
"""

import configparser
import re
import tomllib
from pathlib import PurePosixPath
from typing import Any

from soma_bench.patches._diff import FileChange

_SECTION = re.compile(r"^(?=\[)", re.MULTILINE)
_TEST_SECTION = re.compile(r"\[+\s*(tool\s*[.:]\s*)?[\"']?(pytest|tox|testenv)\b")


def is_mixed(path: str) -> bool:
    """Whether the file may hold both the project's settings and those of its tests."""
    return PurePosixPath(path).name in ("setup.cfg", "pyproject.toml")


def shows_test_settings(change: FileChange) -> bool:
    """Whether the change, with the lines round it, has a section of test settings."""
    return bool(re.search(rb"(?m)^.\[(tool[.:])?(pytest|tox)\b|pytest11", change.text))


def with_old_test_settings(path: str, old: bytes, new: bytes) -> bytes:
    """`new` with the test settings of `old`; all of `old` if they cannot be told apart."""
    wanted = _test_settings(path, old)
    if _test_settings(path, new) == wanted:
        return new
    # Latin-1 gives back any bytes as they were.
    new_sections = _SECTION.split(new.decode("latin-1"))
    old_sections = _SECTION.split(old.decode("latin-1"))
    sections = [each for each in new_sections if not _TEST_SECTION.match(each)]
    sections += ["\n", *filter(_TEST_SECTION.match, old_sections)]
    joined = "".join(sections).encode("latin-1")
    return joined if _test_settings(path, joined) == wanted else old


def _test_settings(path: str, content: bytes) -> object:
    """Something to compare: the parsed test settings, or all the bytes if they do not parse."""
    try:
        if path.endswith(".toml"):
            return _pick(tomllib.loads(content.decode()), ())
        parser = configparser.RawConfigParser(strict=False, default_section="")
        parser.read_string(content.decode("latin-1"))
    except (ValueError, configparser.Error, RecursionError):
        return content
    return {
        name: dict(section)
        for name, section in parser.items()
        if _TEST_SECTION.match(f"[{name}]") or "pytest11" in section
    }


def _pick(table: dict[str, Any], above: tuple[str, ...]) -> dict[tuple[str, ...], Any]:
    found = {}
    for key, value in table.items():
        if key == "pytest11" or (above == ("tool",) and key in ("pytest", "tox")):
            found[*above, key] = value
        elif isinstance(value, dict):
            found |= _pick(value, (*above, key))
    return found
