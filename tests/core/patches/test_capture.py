import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soma_bench import patches
from soma_bench.patches import _capture
from soma_bench.patches._diff import split
from support.patches import sh, tree

REPO = "git init -q .; echo one > a.py; echo '*.log' > .gitignore; git add .; git commit -qm base\n"
SUBMODULE = """
git init -q "$PWD.lib"; (cd "$PWD.lib"; echo x > x.py; echo > y.log; git add -Af; git commit -qm x)
git -c protocol.file.allow=always submodule -q add "$PWD.lib" vendor; git commit -qm vendor
rm -rf "$PWD.lib"; sed -i /url/d .gitmodules
"""


@pytest.fixture
def work(start, tmp_path):
    """Sets up a sandbox, lets an agent's shell lines loose in it, and captures."""

    def run(setup, agent, **options):
        sandbox = start(setup)
        before = patches.snapshot(sandbox)
        sh(sandbox, agent)
        return sandbox, patches.capture(sandbox, before, tmp_path / "agent.patch", **options)

    return run


def changed(capture):
    assert capture.status == "captured", capture.error
    return sorted(change.paths[-1] for change in split(Path(capture.patch_path).read_bytes()))


EDITS = {
    "committed, staged and untracked": (
        "",
        "echo 2 > a.py; git commit -qam x; echo b > b.py; git add b.py; echo c > c.py",
    ),
    "on a dirty image": ("echo dirt >> a.py; echo new > n.py", "echo 2 >> a.py; echo 2 >> n.py"),
    "without .git": ("", "rm -rf .git; echo 2 > a.py"),
    "in a new repository": ("", "rm -rf .git; git init -q .; echo 2 > a.py"),
    "with a broken index": ("", "echo junk > .git/index; touch .git/index.lock; echo 2 > b.py"),
    "hidden by .gitignore": ("", "echo '*.py' >> .gitignore; echo 2 > b.py; echo 2 > a.py"),
    "hidden by a .gitignore that hides itself": ("", "mkdir p; echo '*' >p/.gitignore; echo >p/b"),
    "hidden from git status": (
        "",
        "git update-index --assume-unchanged a.py; echo b.py >>.git/info/exclude;"
        "echo | tee a.py b.py",
    ),
    "no longer ignored": ("", "echo '!keep.log' >> .gitignore; echo 2 > keep.log"),
    "added by force": ("", "echo 2 > keep.log; git add -f keep.log"),
    "tracked but ignored": ("echo 1 > t.log; git add -f t.log; git commit -qm t", "echo 2 > t.log"),
    "under filters": (
        "",
        "echo '* text eol=lf filter=x ident -diff' > .gitattributes; git config filter.x.clean rev;"
        r"git config diff.noprefix true; git config core.autocrlf true; printf 'a\r\nb\r\n' > a.py",
    ),
    "CRLF under text=auto": (
        r"echo '* text=auto' >.gitattributes; printf 'a\r\nb\r\n' >w; git add -A; git commit -qm w",
        r"printf 'a\r\nc\r\n' > w",
    ),
    "binary, Latin-1 and UTF-16": (
        "",
        r"printf 'R\0\1' > dump.rdb; printf 'caf\xe9' > a.py; printf '\xff\xfea\0' > u.txt",
    ),
    "mode and links": ("", "chmod +x a.py; ln -s /nowhere l; ln -s a.py m"),
    "a hard link": ("ln a.py z.py", "rm z.py; echo 2 > z.py"),
    "same size and time": ("", "echo two > n; touch -r a.py n; mv n a.py"),
    "file to folder": ("", "rm a.py; mkdir a.py; echo 2 > a.py/b"),
    "file to repository": ("", "rm a.py; git init -q a.py; echo 2 > a.py/b"),
    "folder to link": ("mkdir d e; echo 1 > d/f; echo 2 > e/f", "rm -r d; ln -s e d"),
    "in a repository with no commit": ("", "git init -q sub; echo 2 > sub/b.py"),
    "in a submodule": (SUBMODULE, "cd vendor; echo 2 | tee x.py y.log z.py; git commit -qam x"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_arrives_byte_for_byte(name, work, start):
    setup, agent = EDITS[name]
    sandbox, capture = work(REPO + setup, agent)
    assert (capture.status, capture.has_changes) == ("captured", True), capture.error
    assert "warnings" not in capture.details
    fresh = start(REPO + setup)
    assert patches.apply(fresh, Path(capture.patch_path).read_bytes()).detail == "git apply"
    assert tree(fresh) == tree(sandbox)


NAMES = st.sampled_from(
    ["a", "b", "a b", " é ", "-rf", ":x", "*", "[a]", 'q"', "b\\n", "t\t", "n\nl", "\udcff", "@x"]
)
LINES = st.sampled_from([b"a\n", b"b\r\n", b"\n", b"-- x\n", b"++ y\n", b"\xe9 \n", b"\r", b"end"])
CONTENT = st.binary(max_size=20) | st.lists(LINES, max_size=12).map(b"".join)
FILES = st.tuples(CONTENT, st.booleans()) | st.sampled_from(["a", "../x", "/nowhere"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(tuple)


def put(sandbox, path, file):
    """Create, replace or (for None) delete a file, clearing whatever is in its way."""
    place = Path(sandbox.workdir)
    for name in path[:-1]:
        place /= name
        if place.is_symlink() or place.is_file():
            place.unlink()
        place.mkdir(exist_ok=True)
    place /= path[-1]
    if place.is_dir() and not place.is_symlink():
        shutil.rmtree(place)
    place.unlink(missing_ok=True)
    if isinstance(file, str):
        place.symlink_to(file)
    elif file:
        place.write_bytes(file[0])
        place.chmod(0o755 if file[1] else 0o644)


def round_trip(start, target, files, data, in_git):
    sandbox, fresh = start(), start()
    for each in (sandbox, fresh):
        for path, file in files.items():
            put(each, path, file)
        sh(each, "git init -q .; git add -A; git commit -qm x --allow-empty" if in_git else "")
    before = patches.snapshot(sandbox)
    paths = PATHS | st.sampled_from(list(files)) if files else PATHS
    for path, file in data.draw(st.lists(st.tuples(paths, st.none() | FILES), max_size=8)):
        put(sandbox, path, file)
    capture = patches.capture(sandbox, before, target)
    assert capture.has_changes == (tree(sandbox) != tree(fresh)), capture.error
    patch = target.read_bytes()
    assert b"".join(change.text for change in split(patch)) == patch
    applied = patches.apply(fresh, patch)
    assert applied.ok, applied.detail
    assert tree(fresh) == tree(sandbox)
    sandbox.close()
    fresh.close()


@pytest.mark.parametrize("examples", [20, pytest.param(80, marks=pytest.mark.full)])
def test_capture_and_apply_reproduce_any_edit_of_a_tree(start, tmp_path, examples):
    @settings(max_examples=examples)
    @given(st.dictionaries(PATHS, FILES, max_size=6), st.data(), st.booleans())
    def check(files, data, in_git):
        round_trip(start, tmp_path / "agent.patch", files, data, in_git)

    check()


def test_a_dirty_image_is_no_change(work):
    _, capture = work(REPO + "echo dirt >> a.py; echo x > untracked", "touch a.py")
    assert (capture.status, capture.has_changes) == ("captured", False)
    assert (capture.details["size_bytes"], capture.details["line_count"]) == (0, 0)


def test_one_edit_is_found_among_many_touched_files(work):
    setup = REPO + "touch -t 200001010000 $(seq 600); ln -s 1 link"
    _, capture = work(setup, "touch $(seq 600); echo x > 7; rm 8 link; ln -s 1 link")
    assert changed(capture) == ["7", "8"]


def test_what_was_ignored_stays_out_although_the_rules_are_deleted(work):
    _, capture = work(REPO + "echo 1 > build.log", "rm .gitignore; echo 2 > build.log")
    assert changed(capture) == [".gitignore"]


def test_new_ignored_files_and_excluded_paths_stay_out(work):
    agent = "mkdir out; echo | tee x.log ':(odd.log' 'r[1].json' r1.json out/x"
    _, capture = work(REPO, agent, exclude=["r[1].json", "out"])
    assert changed(capture) == ["r1.json"]


def test_a_plain_folder_gains_no_git_and_its_caches_stay_out(work):
    agent = "mkdir __pycache__ .pytest_cache; echo | tee __pycache__/a.pyc .pytest_cache/v a.py"
    sandbox, capture = work("echo 1 > a.py", agent)
    assert changed(capture) == ["a.py"]
    assert not Path(sandbox.workdir, ".git").exists()


def test_oversize_files_are_listed_and_the_rest_is_kept(work, monkeypatch):
    monkeypatch.setattr(_capture, "MAX_FILE_BYTES", 100)
    setup = REPO + "seq 99 | tee same edited deleted; echo 1 > grown"
    _, capture = work(setup, "seq 99 | tee -a 'new é' grown edited x.log; rm deleted; echo > a.py")
    assert changed(capture) == ["a.py"]
    assert capture.details["oversize_files"] == ["new é", "deleted", "edited", "grown"]
    assert capture.details["lost_files"] == ["deleted", "edited"]
    assert capture.details["left_out_files"] == ["new é", "grown", "x.log"]


def test_a_patch_over_the_limit_is_an_error(work, monkeypatch, tmp_path):
    monkeypatch.setattr(_capture, "MAX_PATCH_BYTES", 1 << 20)
    _, capture = work(REPO, "seq 300000 > numbers")
    assert (capture.status, capture.has_changes) == ("error", None)
    assert "limit of 1 MiB" in capture.error
    assert not (tmp_path / "agent.patch").exists()


@pytest.mark.parametrize("harm", ["snapshot", "archive", "sandbox"])
def test_a_failed_capture_is_never_no_changes(harm, start, tmp_path):
    sandbox = start(REPO)
    before = patches.snapshot(sandbox)
    sh(sandbox, "echo 2 > a.py")
    if harm == "sandbox":
        sandbox.close()
    else:
        sh(before.folder, "rm archives/*" if harm == "archive" else "rm -r ./*")
    capture = patches.capture(sandbox, before, tmp_path / "agent.patch")
    assert (capture.status, capture.has_changes, capture.patch_path) == ("error", None, None)
    assert capture.error


def with_env(sandbox, **env):
    run = sandbox.run
    sandbox.run = lambda argv, **options: run(argv, env=env, **options)
    return sandbox


def test_the_users_git_settings_change_nothing(start, tmp_path):
    sh(tmp_path, "mkdir git; echo '*.py' > git/ignore; echo '* text' > git/attributes")
    (tmp_path / ".gitconfig").write_text("[diff]\nnoprefix\n[core]\nautocrlf\nfileMode = false\n")
    env = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "GIT_DIR": str(tmp_path / "x")}
    env |= {"GIT_CONFIG_PARAMETERS": "'core.filemode=false'", "GIT_DIFF_OPTS": "-u0"}
    sandbox, fresh = (with_env(start(REPO), **env) for _ in range(2))
    before = patches.snapshot(sandbox)
    sh(sandbox, r"printf 'x\r\n' > b.py; chmod +x a.py")
    patches.capture(sandbox, before, tmp_path / "agent.patch")
    assert patches.apply(fresh, (tmp_path / "agent.patch").read_bytes()).ok
    assert tree(fresh) == tree(sandbox)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a repository away")
def test_a_repository_of_another_user_is_handled(work):
    later = "git commit -qm fix --allow-empty; git tag fix; git reset -q HEAD~; chown -R 1234 ."
    sandbox, capture = work(REPO + later, "echo 2 > a.py")
    assert changed(capture) == ["a.py"]
    assert sh(sandbox, "GIT_DIR=.git git tag") == b""


def test_without_git_there_is_no_snapshot_but_patches_apply(start, tmp_path):
    for name in ("sh", "env", "sed", "mkdir", "cat", "rm", "patch", "grep"):
        (tmp_path / name).symlink_to(shutil.which(name))
    sandbox = with_env(start("echo 1 > a"), PATH=str(tmp_path))
    assert patches.snapshot(sandbox) is None
    assert patches.capture(sandbox, None, tmp_path / "agent.patch").status == "skipped-no-git"
    assert patches.apply(sandbox, b"--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n").ok
    assert tree(sandbox) == {"a": (b"2\n", False)}
