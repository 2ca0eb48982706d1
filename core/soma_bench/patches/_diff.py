"""Cutting a patch into its files without changing a byte of their content.

Parsers on offer want text, and refuse patches that `git apply` or `patch` accept.
"""

import posixpath
import re

from attrs import field, frozen

_GIT_DIFF = b"diff --git "
_NO_FILE = b"/dev/null"
_HUNK = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_MOVE = re.compile(rb"(?:rename|copy) (?:from|to|old|new) (.*)")
_HEADER = re.compile(
    rb"(?:old|new|deleted file|new file) mode |index |(?:dis)?similarity index |Binary files "
)
_BINARY = re.compile(rb"(?:(?:literal|delta) \d+|[A-Za-z][!-~]{5,65}|)\r?\n")
# No tool applies this, so a patch that gets it is refused as a whole.
_BROKEN_HUNK = b"@@ -0,1 +0,1 @@\n? the hunk above has more lines than its header says\n"
_ESCAPES = dict(zip(b"abtnvfr", b"\a\b\t\n\v\f\r", strict=True))


@frozen
class FileChange:
    """One file's part of a patch."""

    paths: tuple[str, ...]
    """Every name that its headers give, so two for a rename. The file's new name is last."""
    text: bytes = field(repr=False)
    is_new: bool
    hunks: tuple[tuple[bytes, ...], ...] = field(repr=False)
    """The lines of each hunk, its @@ line first."""


def split(patch: bytes) -> list[FileChange]:
    """The files of a unified diff. Text between them, such as a commit message, is dropped."""
    lines = [line + b"\n" for line in patch.removesuffix(b"\n").split(b"\n")]
    changes = []
    at = 0
    while at < len(lines):
        if _begins_file(lines, at):
            change, at = _change(lines, at)
            changes.append(change)
        else:
            at += 1
    return changes


def unquote(name: bytes) -> str:
    """A path as git prints it. Bytes that are not UTF-8 become backslash escapes."""

    def unescape(found: re.Match[bytes]) -> bytes:
        code = found[1]
        if len(code) == 3:
            return bytes([int(code, 8)])
        return bytes([_ESCAPES.get(code[0], code[0])])

    if re.fullmatch(_QUOTED, name):
        name = re.sub(rb"\\([0-3][0-7]{2}|.)", unescape, name[1:-1])
    return name.decode(errors="backslashreplace")


def _begins_file(lines: list[bytes], at: int) -> bool:
    return lines[at].startswith(_GIT_DIFF) or _names_follow(lines, at)


def _names_follow(lines: list[bytes], at: int) -> bool:
    return lines[at][:4] == b"--- " and at + 1 < len(lines) and lines[at + 1][:4] == b"+++ "


def _change(lines: list[bytes], start: int) -> tuple[FileChange, int]:
    """The file's part that begins at `start`, and the line after it."""
    paths, is_new, at = _headers(lines, start)
    kept = lines[start:at]
    hunks = []
    while at < len(lines) and not _begins_file(lines, at):
        if _HUNK.match(lines[at]):
            end = _hunk_end(lines, at)
            hunks.append(tuple(lines[at:end]))
            kept += lines[at:end]
            at = end
            if _runs_on(lines, at):
                kept.append(_BROKEN_HUNK)
        else:
            at += 1
    # Each name once, in its last place, so that the new name stays last.
    names = tuple(reversed(dict.fromkeys(reversed(paths))))
    return FileChange(names, b"".join(kept), is_new, tuple(hunks)), at


def _headers(lines: list[bytes], at: int) -> tuple[list[str], bool, int]:
    """The names that a file's headers give, whether it is new, and where its hunks may begin."""
    paths = []
    is_new = False
    if lines[at].startswith(_GIT_DIFF):
        paths += _git_names(lines[at].removeprefix(_GIT_DIFF).rstrip(b"\r\n"))
        at += 1
        while at < len(lines) and (_HEADER.match(lines[at]) or _MOVE.match(lines[at])):
            if moved := _MOVE.match(lines[at].rstrip(b"\r\n")):
                paths.append(posixpath.normpath(unquote(moved[1])))
            is_new |= lines[at].startswith(b"new file")
            at += 1
    if at < len(lines) and lines[at].startswith(b"GIT binary patch"):
        at += 1
        while at < len(lines) and _BINARY.fullmatch(lines[at]):
            at += 1
    elif at < len(lines) and _names_follow(lines, at):
        old, new = _header_name(lines[at]), _header_name(lines[at + 1])
        is_new |= old == _NO_FILE
        paths += _cut_name(lines[at]) + _cut_name(lines[at + 1])
        paths += [_path(name) for name in (old, new) if name != _NO_FILE]
        at += 2
    return paths, is_new, at


def _cut_name(line: bytes) -> list[str]:
    """Without a tab to end it, `patch` cuts a name at its first space, and so may write there."""
    words = line.split()
    if b"\t" in line or len(words) < 3 or words[1].startswith((b"/", b'"')):
        return []
    return [_path(words[1])]


def _runs_on(lines: list[bytes], at: int) -> bool:
    """Whether changes follow a hunk's counted end. Git would apply it and drop them unsaid."""
    while at < len(lines) and lines[at][:1] == b" ":
        at += 1
    if at == len(lines) or _names_follow(lines, at):
        return False
    # These two separate the parts of a mail from `git format-patch`.
    return lines[at][:1] in b"+-" and lines[at].rstrip() not in (b"--", b"---")


def _hunk_end(lines: list[bytes], at: int) -> int:
    counts = _HUNK.match(lines[at])
    assert counts
    old, new = (int(count or 1) for count in counts.groups())
    at += 1
    while at < len(lines) and (old > 0 or new > 0 or lines[at][:1] == b"\\"):
        mark = lines[at][:1]
        # Editors strip the space from an empty line of context, or from before a tab.
        if mark not in b" +-\\\r\n\t":
            break
        if mark not in b"+\\":
            old -= 1
        if mark not in b"-\\":
            new -= 1
        at += 1
    return at


def _header_name(line: bytes) -> bytes:
    """The name in a `---` or `+++` line, without the time that may follow it."""
    name = line[4:].rstrip(b"\r\n")
    if quoted := re.match(_QUOTED, name):
        return quoted[0]
    return re.split(rb"\t| +\d{4}-\d\d-\d\d \d\d:", name)[0]


def _git_names(both: bytes) -> list[str]:
    if found := re.fullmatch(rb"(%s|\S+) (%s|\S+)" % (_QUOTED, _QUOTED), both):
        return [_path(found[1]), _path(found[2])]
    # With spaces the two names can be told apart only if they are equal; a rename repeats them.
    old, new = _path(both[: len(both) // 2]), _path(both[len(both) // 2 + 1 :])
    return [new] if old == new else []


def _path(name: bytes) -> str:
    """The path in the repository, without the `a/` or `b/` in front."""
    return posixpath.normpath(unquote(name).split("/", 1)[-1].lstrip("/"))
