"""Finding each failed test in the output of a test runner."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from itertools import islice, pairwise

from soma_bench_compare._report.passages import around, line_at, tells_of_a_pass

# A match ends the section before it. One with a named group also starts the section of that test.
_BOUNDARY = re.compile(
    r"\n(?:"
    r"_+ (?!_ )(?:ERROR (?:at \w+ of|collecting) )?(?P<pytest>.+) _+(?=\n)"
    r"|={20,}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (?P<unittest>.+)"
    r"|---- (?P<cargo>\S+) stdout ----"
    r"| *--- FAIL: (?P<go>\S+)"
    r"| *not ok \d+ (?:- )?(?P<tap>.+)"
    r"|  \u25cf (?!Console\n)(?P<jest>.+)"
    r"|=+ .+ =+(?=\n)|-{20,}\nRan \d|failures:\n|=== RUN | *--- PASS: | *ok \d+ |Test Suites: "
    r")"
)
_BANNER = re.compile(r"\n=+ (.+) =+(?=\n)")
_TALLY = re.compile(r" in \d[\d.]* ?s")
_IN_SUMMARY = re.compile(r"\n(?:FAILED|ERROR) ([^\s:]+(?:::.+?|\.py))(?: - .*)?(?=\n)")
_AFTER_THE_NAME = re.compile(r"(?<=\)) [(\[].*")
_FAILURE_WORD = re.compile(r"(?i)\b(?:fail|error|not ok)|[\u2715-\u2718]")
_MOST_MENTIONS = 1_000


class RunnerLog:
    """Knows the forms of pytest, unittest, cargo, go, TAP and jest. Others are searched by name."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = f"\n{text}\n"

    def failed_tests(self) -> list[str]:
        """The names of those that the output itself reports."""
        in_summary = list(dict.fromkeys(_IN_SUMMARY.findall(self._without_passes)))
        covered = set(map(_title_of, in_summary))
        return [*in_summary, *(title for title in self._sections if title not in covered)]

    def section_on(self, test: str) -> str | None:
        """What the runner printed about this test's failure, or about that of its whole file."""
        file, title = test.partition("::")[0], _title_of(test)
        found = self._sections.get(test) or self._sections.get(title)
        if not found:
            found = [each for alike in self._titles_like(title) for each in self._sections[alike]]
        # Tests of two files may have one title.
        in_its_file = [section for section in found if file in section]
        return "".join(in_its_file or found or self._sections.get(file, ())) or None

    def mention_of(self, test: str) -> str | None:
        """The lines around the test's name, best where a word beside it says that it failed."""
        path, bracket, parameters = test.partition("[")
        short = re.split(r"::|[.#/]", path)[-1] + bracket + parameters
        for name in dict.fromkeys([test, short]):
            if not name.strip():
                continue
            pattern = rf"{re.escape(name)}(?!\w)"
            lines = {
                found.start(): line_at(self.text, found.start())
                for found in islice(re.finditer(pattern, self.text), _MOST_MENTIONS)
            }
            places = [place for place, line in lines.items() if not tells_of_a_pass(line)]
            failing = [place for place in places if _FAILURE_WORD.search(lines[place])]
            if places:
                span = around(self.text, (failing or places)[0], before=3, after=15)
                return self.text[slice(*span)]
        return None

    def _titles_like(self, title: str) -> list[str]:
        """Graders also name a test without its file, by its docstring, or cut at a space."""
        is_cut = title.count("[") > title.count("]")
        return [
            other
            for other, sections in self._sections.items()
            if other.endswith(f":{title}")
            or (is_cut and other.startswith(title))
            or f"\n{title}\n---" in sections[0][:1000]
        ]

    @cached_property
    def _without_passes(self) -> str:
        """With -rA, pytest gives the output of tests that passed in sections of the same form."""
        kept = []
        start = 0
        passes = None
        depth = 0  # of the runs of pytest that those tests started themselves
        for banner in _BANNER.finditer(self.text):
            if passes is None:
                passes = banner.start() if banner[1] == "PASSES" else None
            elif banner[1] == "test session starts":
                depth += 1
            elif depth:
                depth -= bool(_TALLY.search(banner[1]))
            else:
                kept.append(self.text[start:passes])
                start, passes = banner.start(), None
        return "".join([*kept, self.text[start:]])

    @cached_property
    def _sections(self) -> dict[str, list[str]]:
        text = self._without_passes
        sections = defaultdict(list)
        previous = 0
        for found, following in pairwise([*_BOUNDARY.finditer(text), None]):
            if found and found.lastgroup:
                title = _AFTER_THE_NAME.sub("", found[found.lastgroup]).strip()
                # With -v, go prints a test's messages before the line that says it failed.
                is_verbose_go = found.lastgroup == "go" and text.startswith("\n=== RUN", previous)
                start = previous if is_verbose_go else found.start()
                sections[title].append(text[start : following.start() if following else None])
            previous = found.start() if found else 0
        return dict(sections)


def _title_of(test: str) -> str:
    """Pytest heads the section of `file.py::Class::test[a::b]` with `Class.test[a::b]`."""
    name, bracket, parameters = test.partition("[")
    parts = name.split("::")
    return ".".join(parts[1:] or parts) + bracket + parameters
