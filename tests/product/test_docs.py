"""The manual's commands and examples work, and its links lead somewhere."""

import re
import shlex

import pytest

from soma_bench import Registry
from soma_bench._cli.flags import flags_of
from soma_bench.testing import ScriptedModel, Shell, steps
from support import ROOT
from support.docs import MINERS_GUIDE, blocks, run_examples

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*/README.md"))


def over(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.full
@over([page for page in PAGES if blocks(page, "sh", "python") and page != MINERS_GUIDE])
def test_the_examples_run_in_order(page, tmp_path):
    """The guide to miners needs a real agent's logs, so `tests/lab` runs it."""
    with ScriptedModel(steps(Shell("ls"))) as model:
        run_examples(page, tmp_path, model.env)


@over([page for page in PAGES + EXAMPLES if blocks(page, "console")])
def test_commands_that_need_a_real_model_use_flags_that_exist(page):
    registry = Registry.discover()
    for _, text in blocks(page, "console"):
        for line in re.findall(r"(?:^|\$ |-m )soma[-_]bench (.*)", text.replace("\\\n", ""), re.M):
            words = shlex.split(line, comments=True)
            name = " ".join(words[:2]) if " ".join(words[:2]) in registry.commands else words[0]
            flags = {
                "--" + n.replace("_", "-") for n in flags_of(registry, registry.commands[name])
            }
            used = {word.partition("=")[0] for word in words if re.fullmatch(r"--\S+", word)}
            unknown = {flag for flag in used - flags if flag.replace("--no-", "--") not in flags}
            assert unknown <= {"--help", "--help-all"}, line


@over(PAGES + EXAMPLES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if page not in readme] == []
