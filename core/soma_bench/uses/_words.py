"""Which lines, paths and symbols are particular enough that an agent must have read them."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Iterator
from itertools import groupby

WORD = re.compile(r"\w+")

_OF_OTHER_LANGUAGES = """
    bool break case catch char const default do done double elif else end enum err error export
    extends false fi final fn func function impl implements int interface let long mut new nil null
    package private protected pub public static string struct switch then this throw true
    undefined use var void
"""
_WELL_KNOWN = """
    self cls args kwargs setUp tearDown setUpClass TestCase assertEqual assertTrue assertFalse
    assertRaises assertIn StringIO BytesIO OrderedDict PYTHONPATH read_text write_text
    exist_ok print_exc node_modules toString
"""
_COMMON = frozenset(
    [*keyword.kwlist, *dir(builtins), *_OF_OTHER_LANGUAGES.split(), *_WELL_KNOWN.split()]
)
_SHORTEST_LINE = 8
_SHORTEST_NAME = 3
_SHORTEST_UNCOMMON = 5
_LONGEST_NAME = 250
# With an underscore, with a capital inside, or of letters and digits like a commit's hash.
_SYMBOL = re.compile(r"\w*_\w*[^\W_]\w*|\w*[a-z][A-Z]\w*|[A-Z]{2,}[a-z]{2}\w*")
_IDENTIFIER = re.compile(r"(?=\w*\d[a-z]+\d|\w*[a-z]\d+[a-z]|[a-f]+\d+$|\d+[a-f]+$)[a-z\d]{7,}")
_PATH = re.compile(r"(?<![\w./@+\\-])[\w@+-]*+[./][\w./@+-]*")
_END_OF_WINDOWS_PATH = re.compile(r"\b[A-Z]:\\(?:[^\\\s]+\\)*([\w.-]+)")
_OPERATOR = re.compile(r"[ =(<>]")
# Without a folder, only its ending tells a file from an attribute.
_ENDINGS = """
    bat c cc cfg cjs cmake conf cpp cs css csv dart db diff env ex exs go gradle gz h hpp hs html in
    ini ipynb java jl js json jsonl jsx kt lock log lua md mjs mk ml mod patch pdf php pl png proto
    pxd py pyi pyx rb rs rst scala scss sh sql svg swift tar tex tf toml ts tsv tsx txt vue xml yaml
    yml zig zip
"""
_FILE_NAME = re.compile(rf"[\w@+.-]+\.(?:{'|'.join(_ENDINGS.split())})|\.[a-z][\w.-]{{3,}}")
_EVERYWHERE = re.compile(r"/(?:dev|bin|usr/bin)/.*|__init__\.py")


def is_telling(text: str) -> bool:
    """Whether quoted text is more than keywords, punctuation, or one plain word or path."""
    text = text.strip()
    if len(text) < _SHORTEST_LINE or ("/" in text and _PATH.fullmatch(text)):
        return False
    if WORD.fullmatch(text):
        return is_symbol(text)
    return any(word not in _COMMON for word in WORD.findall(text))


def is_short_code(text: str) -> bool:
    """Whether text that is not telling still has a name in it, like `x = 1` or `TIMEOUT`."""
    text = text.strip()
    if WORD.fullmatch(text):
        return is_uncommon(text)
    names = [word for word in WORD.findall(text) if word.isidentifier() and word not in _COMMON]
    return bool(names and _OPERATOR.search(text))


def passages(quoted: str) -> Iterator[str]:
    """The parts of quoted text that count as evidence.

    They are its telling lines, and each run of other lines with the telling lines around it. Those
    mean nothing alone, but the edit fails without them.
    """
    lines = [line.rstrip() for line in quoted.replace("\r\n", "\n").split("\n")]
    lines = "\n".join(lines).strip("\n").split("\n")
    start = 0
    for telling, run in groupby(lines, is_telling):
        end = start + len(list(run))
        if telling:
            yield from lines[start:end]
        elif is_telling(passage := "\n".join(lines[max(start - 1, 0) : end + 1])):
            yield passage
        start = end


def is_name(word: str) -> bool:
    """Whether a word is long enough to be a name, and no language's own."""
    is_of_length = _SHORTEST_NAME <= len(word) <= _LONGEST_NAME
    return is_of_length and word not in _COMMON and not word.endswith("__")


def is_uncommon(word: str) -> bool:
    """Whether it is a name that is too long to come up by chance."""
    return len(word) >= _SHORTEST_UNCOMMON and is_name(word)


def is_symbol(word: str) -> bool:
    """Whether its spelling shows that a word is a name in some program."""
    return is_uncommon(word) and bool(_SYMBOL.fullmatch(word) or _IDENTIFIER.fullmatch(word))


def paths_in(text: str) -> Iterator[str]:
    """Whatever is written like a path or a file's name, without `./` or `/` at its ends."""
    for found in _PATH.finditer(text):
        is_called = text.startswith("(", found.end())
        is_attribute = found[0][0] == "." and text[found.start() - 1 : found.start()] in (")", "]")
        if is_called or is_attribute or _EVERYWHERE.fullmatch(found[0]):
            continue
        parts = [part for part in found[0].rstrip(".").split("/") if part.strip(".")]
        path = "/".join(parts)
        if is_file_name(path) or ("/" in found[0] and is_uncommon(path)):
            yield path
    yield from filter(is_file_name, _END_OF_WINDOWS_PATH.findall(text))


def is_file_name(name: str) -> bool:
    """Whether it has a file's ending, and is not one that every folder has."""
    is_of_form = len(name) <= _LONGEST_NAME and bool(_FILE_NAME.fullmatch(name))
    return is_of_form and not _EVERYWHERE.fullmatch(name)
