import pytest

from soma_bench import Arm, Attempt, Environment, Grading, Submission, Task
from soma_bench.patches import _mixed, _protected, apply
from soma_bench.patches._diff import split
from soma_bench.patches.grading import prepare, undo_test_settings
from support.patches import edit, load_lines, new_file, sh, tree

CFG = "[metadata]\nname = x\n\n[tool:pytest]\naddopts = -q\n"
TOML = '[project]\nname = "x"\n\n[tool.pytest.ini_options]\naddopts = "-q"\n'


@pytest.fixture
def submit(start, tmp_path):
    def make(patch, setup="", gold=None, **data):
        sandbox = start(setup)
        grading = Grading(grader="any", data=data)
        task = Task(
            instance_id="x", prompt="", environment=Environment(), grading=grading, gold_patch=gold
        )
        return Submission(
            attempt=Attempt(task, Arm("a", "a")),
            patch=patch.encode(),
            outputs={},
            failure=None,
            sandbox=lambda: sandbox,
            new_sandbox=start,
            folder=tmp_path,
            timeout=60,
            context=None,
        )

    return make


def test_tests_and_their_configuration_are_left_out_and_source_is_kept(submit):
    protected = [
        "conftest.py",
        "pkg/conftest.py",
        "pytest.ini",
        ".pytest.toml",
        "tox.ini",
        "sitecustomize.py",
        "x.pth",
        "pytest.py",
        "_pytest/__init__.py",
        "x.dist-info/entry_points.txt",
        "tests/data/x.json",
        "pkg/tests/helper.py",
        "test_x.py",
        "checks/hidden.py",
        "spec",
        "graded/by_id.py",
    ]
    source = [
        "django/test/client.py",
        "sympy/testing/pytest.py",
        "src/_pytest/python.py",
        "latest.py",
        "pkg/contest.py",
        "checks/other.py",
        "setup.py",
        "bin/test",
    ]
    submission = submit(
        "".join(new_file(path, "def test(): ...") for path in protected + source),
        test_patch=new_file("checks/hidden.py", "x") + new_file("spec/a.py", "x"),
        PASS_TO_PASS=["graded/by_id.py::test"],
    )
    assert prepare(submission).details["ignored_edits"] == sorted(protected)
    assert sorted(tree(submission.sandbox())) == sorted(source)


@pytest.mark.parametrize(("script", "ignored"), [("./runtests.py x", ["runtests.py"]), ("tox", [])])
def test_an_edit_to_a_runner_is_left_out_only_if_the_script_names_it(submit, script, ignored):
    submission = submit(edit("runtests.py", "1\n", "2\n"), "echo 1 > runtests.py")
    assert prepare(submission, script=script).details["ignored_edits"] == ignored


def test_a_file_that_the_gold_patch_changes_is_source(submit):
    patch = new_file("tests/util.py", "x")
    assert prepare(submit(patch, gold=patch)).details["ignored_edits"] == []
    assert prepare(submit(patch, gold=patch, test_patch=patch)).nothing_left


@pytest.mark.parametrize(
    "patch",
    [
        "diff --git a/a b/conftest.py\nsimilarity index 100%\n"
        "rename from a\nrename to conftest.py\n",
        'diff --git "a/\\143onftest.py" "b/\\143onftest.py"\nnew file mode 100644\n',
        "--- /dev/null\n+++ b/./conftest.py\t2020-01-01 00:00:00\n@@ -0,0 +1 @@\n+x\n",
        "--- /dev/null\n+++ b/conftest.py junk\n@@ -0,0 +1 @@\n+x\n"
        "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n no\n-1\n+2\n",
        new_file("b", "x") + "".join(f"  {x}\n" for x in new_file("conftest.py", "x").splitlines()),
    ],
    ids=["renamed", "quoted", "plain diff", "text after the name", "indented"],
)
def test_no_spelling_of_a_diff_brings_in_a_conftest(patch, submit):
    submission = submit(patch, "printf '0\\n1\\n' > a")
    prepare(submission)
    assert "conftest.py" not in tree(submission.sandbox())


def test_a_hunk_with_too_low_a_count_is_not_half_applied(submit):
    submission = submit("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n+3\n", "echo 1 > a")
    assert not prepare(submission).applied.ok
    assert not apply(submission.sandbox(), submission.patch).ok


@pytest.mark.parametrize(
    ("name", "old"), [("setup.cfg", CFG), ("pyproject.toml", TOML)], ids=["cfg", "toml"]
)
@pytest.mark.parametrize("where", ["fresh", "agent"])
def test_a_shared_file_keeps_the_fix_and_its_old_test_settings(name, old, where, submit):
    new = old.replace("x", "fixed").replace("-q", "-p force")
    patch = edit(name, old, new) + new_file("conftest.py", "x")
    submission = submit(patch, f"printf %s '{old}' > {name}")
    if where == "fresh":
        ignored = prepare(submission).details["ignored_edits"]
    else:
        apply(submission.sandbox(), submission.patch)
        ignored = undo_test_settings(submission)
    assert ignored == ["conftest.py", name]
    assert sh(submission.sandbox(), "cat *").decode().split() == old.replace("x", "fixed").split()


@pytest.mark.parametrize(
    ("name", "new"),
    [
        ("pyproject.toml", 'tool.pytest.ini_options.addopts = "-p force"\n'),
        ("pyproject.toml", '[project.entry-points.pytest11]\nx = "force"\n'),
        ("setup.cfg", "[options.entry_points]\npytest11 = x = force\n"),
        ("setup.cfg", "[tool:pytest]\naddopts = -p force\nnot a setting\n"),
    ],
)
def test_test_settings_are_found_however_they_are_written(name, new):
    assert b"force" not in _mixed.with_old_test_settings(name, b"", new.encode())


@pytest.mark.shared
def test_no_gold_patch_of_swebench_verified_looks_like_a_test_edit(shared):
    rows = load_lines(shared / "data/swebench-verified-all.jsonl").values()
    assert len(rows) == 500
    for row in rows:
        changes = split(row["patch"].encode())
        assert b"".join(change.text for change in changes) == row["patch"].encode()
        hidden = {path for change in split(row["test_patch"].encode()) for path in change.paths}
        runner = _protected.Runner(row["eval_script"])
        for change in changes:
            assert not _protected.looks_like_test(change), change
            assert not _protected.is_configuration(change, runner, changes), change
            assert not _protected.touches(change, hidden), change
            assert not _mixed.is_mixed(change.paths[-1]) or not _mixed.shows_test_settings(change)


@pytest.mark.shared
def test_real_model_patches_are_cut_without_loss(shared):
    for row in load_lines(shared / "data/model-predictions.jsonl").values():
        patch = row["model_patch"].encode()
        assert b"".join(change.text for change in split(patch)) == patch
