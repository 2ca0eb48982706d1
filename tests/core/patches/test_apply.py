import pytest

from soma_bench import patches
from support.patches import edit, new_file, sh, tree

REPO = "git init -q .; seq 40 > a; seq 9 > tox.ini; git add -A; git commit -qm base\n"
NUMBERS = "".join(f"{n}\n" for n in range(1, 41))


def with_lines(*numbers):
    return "".join(f"{n}\n" + "added\n" * (n in numbers) for n in range(1, 41))


@pytest.mark.parametrize("present", [(5,), (30,), (5, 30)])
def test_hunks_that_are_already_there_are_not_reversed_or_doubled(present, start):
    sandbox = start(REPO)
    sandbox.write(f"{sandbox.workdir}/a", with_lines(*present).encode())
    before = tree(sandbox)
    patch = new_file("b", "b") + edit("a", NUMBERS, with_lines(5, 30))
    assert not patches.apply(sandbox, patch.encode()).ok
    assert tree(sandbox) == before


def test_a_conflict_leaves_the_tree_and_the_index_alone(start):
    patch = sh(start(REPO), "sed -i s/^5$/five/ a tox.ini; git diff")
    sandbox = start(REPO + "sed -i s/^5$/V/ tox.ini; git commit -qam other")
    applied = patches.apply(sandbox, patch)
    assert not applied.ok
    assert "tox.ini" in applied.detail
    assert sh(sandbox, "git status --short") == b""


def test_changed_context_is_merged(start):
    patch = sh(start(REPO), "sed -i s/^5$/five/ a; git diff")
    sandbox = start(REPO + "sed -i s/^7$/seven/ a; git commit -qam other")
    assert patches.apply(sandbox, patch).detail == "git apply --3way"
    assert b"five\n6\nseven" in tree(sandbox)["a"][0]


def test_a_diff_that_repeats_the_images_own_set_up_applies(start):
    dirty = REPO + "echo set-up >> tox.ini"
    agent, sandbox = start(dirty), start(dirty)
    applied = patches.apply(sandbox, sh(agent, "sed -i s/^5$/five/ a; git diff"))
    assert applied.detail == "git apply --3way\nalready there: tox.ini"
    assert tree(sandbox) == tree(agent)


def test_a_diff_with_the_line_ends_of_gitattributes_applies(start):
    setup = REPO + "echo 'a eol=crlf' > .gitattributes; rm a; git checkout -q a"
    agent, sandbox = start(setup), start(setup)
    assert patches.apply(sandbox, sh(agent, "sed -i s/^5/five/ a; git diff")).ok
    assert tree(sandbox) == tree(agent)


@pytest.mark.parametrize(
    "damage",
    [
        lambda patch: patch.replace(" 3\n", " three\n"),
        lambda patch: patch.rstrip("\n"),
        lambda patch: patch.replace("\n", "\r\n"),
        lambda patch: f"Here is the fix:\n\n{patch}\nThanks.\n",
    ],
    ids=["wrong context", "no last line end", "saved on Windows", "in a message"],
)
def test_a_patch_as_people_save_it_applies(damage, start):
    sandbox = start(REPO)
    assert patches.apply(sandbox, damage(edit("a", NUMBERS, with_lines(5))).encode()).ok
    assert tree(sandbox)["a"][0].decode() == with_lines(5)
    assert set(tree(sandbox)) == {"a", "tox.ini"}


@pytest.mark.parametrize(
    "patch", ["no diff", new_file("../out", "x"), new_file(".git/hooks/x", "x")]
)
def test_what_is_no_patch_of_this_tree_is_refused(patch, start):
    sandbox = start(REPO)
    assert not patches.apply(sandbox, patch.encode()).ok
    sh(sandbox, "test ! -e ../out; test ! -e .git/hooks/x")
