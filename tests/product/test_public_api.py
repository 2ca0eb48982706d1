"""What the user docs show stays as it is, and nothing else is promised."""

import inspect
import pkgutil
import re

from support import ROOT, public_api

PINNED = set((ROOT / "tests/public_api.txt").read_text().splitlines())


def test_nothing_that_the_docs_show_is_removed_or_changed():
    assert sorted(PINNED - set(public_api.public_api())) == []


def test_all_that_the_docs_show_is_listed():
    assert sorted(set(public_api.public_api()) - PINNED) == []


def test_every_dotted_name_in_the_docs_exists():
    # The docs also name the modules of the program that users switch from.
    names = set(re.findall(r"\bsoma_bench\w*(?:\.(?!benchmark\b)\w+)+", public_api.shown()))
    assert len(names) > 10
    for name in names - {"soma_bench.py"}:
        pkgutil.resolve_name(name)


def test_every_type_in_a_public_signature_is_exported():
    exported = public_api.exported()
    hidden = [
        f"{name} uses {kind.__name__}"
        for name, value in exported.items()
        if public_api.is_ours(value) or inspect.isfunction(value)
        for kind in public_api.types_in_signatures(value)
        if not any(kind is each for each in exported.values())
    ]
    assert hidden == []


def test_the_api_reference_has_every_promised_name():
    pages = ("docs/reference/api.md", "docs/extending/testing.md", "docs/plugins.md")
    spans = [span for page in pages for span in re.findall(r"`[^`\n]+`", (ROOT / page).read_text())]
    listed = set(re.findall(r"\w+", " ".join(spans)))
    assert [name for name in public_api.promised() if name.rpartition(".")[2] not in listed] == []
