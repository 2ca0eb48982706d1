import pytest

from soma_bench import patches
from support.patches import sh

BASE = "1" * 40
HISTORY = """
git init -q -b main .; echo 0 > a.py; git add -A; git commit -qm first; git tag -am old v1
echo 1 > a.py; git commit -qam second
"""
FIX = """
echo SECRET > a.py; git commit -qam SECRET; fix=$(git rev-parse HEAD); git reset -q --hard HEAD~
"""
HIDING_PLACES = {
    "reflog": FIX,
    "tag": FIX + "git tag -am SECRET v2 $fix",
    "branch": FIX + "git branch next $fix",
    "remote": FIX + "git remote add origin /SECRET; git update-ref refs/remotes/origin/main $fix;"
    "git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main",
    "stash": "echo SECRET > a.py; git stash -q",
    "note": "git notes add -m SECRET",
    "loose blob": "echo SECRET | git hash-object -w --stdin",
    "pack": FIX + "git tag v2 $fix; git gc -q; git multi-pack-index write",
    "kept pack": FIX + "git gc -q; for p in .git/objects/pack/*.pack; do touch ${p%pack}keep; done",
    "replacement": FIX + "git replace HEAD~ $fix",
    "worktree": FIX + 'git worktree add -q --detach "$PWD.w" $fix; rm -r "$PWD.w"',
    "alternate": FIX + 'mv .git/objects "$PWD.o"; mkdir -p .git/objects/info;'
    'echo "$PWD.o" > .git/objects/info/alternates',
}
SEARCH = """
git cat-file --batch-all-objects --batch; git for-each-ref; git reflog --all
find "$(git rev-parse --git-dir)" -type f ! -path '*/objects/*' -exec cat {} +
"""


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_later_history_is_gone_and_earlier_history_works(place, start):
    sandbox = start(HISTORY + f"git update-ref refs/replace/{BASE} HEAD\n" + HIDING_PLACES[place])
    assert b"SECRET" in sh(sandbox, SEARCH)
    assert patches.snapshot(sandbox).warnings == ()
    assert b"SECRET" not in sh(sandbox, SEARCH)
    assert sh(sandbox, "git log --format=%s; git show v1:a.py") == b"second\nfirst\n0\n"
    assert sh(sandbox, f"git status --short; git diff {BASE}; git describe").startswith(b"v1-1-")
    sh(sandbox, "git fsck --strict; git commit -qm mine --allow-empty")


def test_the_snapshot_names_no_later_commit_or_tag(start):
    sandbox = start(HISTORY + FIX + "git tag SECRET $fix")
    fix = sh(sandbox, "git rev-parse SECRET").decode().strip()
    folder = patches.snapshot(sandbox).folder
    assert sh(folder, f"grep -rl -e SECRET -e {fix} . || true") == b""


def test_a_detached_head_keeps_only_its_own_past(start):
    sandbox = start(HISTORY + "echo SECRET > a.py; git commit -qam x; git checkout -q HEAD~")
    patches.snapshot(sandbox)
    assert b"SECRET" not in sh(sandbox, SEARCH)
    assert sh(sandbox, "git log --format=%s") == b"second\nfirst\n"


@pytest.mark.parametrize("kind", ["nested", "submodule"])
def test_inner_repositories_lose_their_later_history_too(kind, start):
    inner = f"mkdir lib; (cd lib; {HISTORY}{FIX} git tag v2 $fix)\n"
    if kind == "submodule":
        inner += "git submodule -q add ./lib lib; git submodule -q absorbgitdirs; test -f lib/.git"
    sandbox = start(HISTORY + inner)
    assert b"SECRET" in sh(sandbox, "cd lib" + SEARCH)
    patches.snapshot(sandbox)
    assert b"SECRET" not in sh(sandbox, "cd lib" + SEARCH)
    assert sh(sandbox, "git -C lib log --format=%s") == b"second\nfirst\n"


@pytest.mark.parametrize(
    "link", ["git -C {0} worktree add -q --detach $PWD", "ln -s {0}/.git .git"]
)
def test_a_repository_outside_the_folder_is_never_changed(link, start, tmp_path):
    sh(tmp_path, HISTORY + FIX + "git branch precious $fix")
    sandbox = start(link.format(tmp_path))
    assert patches.snapshot(sandbox).warnings == ()
    assert b"SECRET" not in sh(sandbox, SEARCH)
    assert sh(tmp_path, "git show precious:a.py") == b"SECRET\n"


@pytest.mark.parametrize("kind", ["--filter=blob:none", "--depth=2", "--shared"])
def test_an_incomplete_clone_loses_its_later_history(kind, start, tmp_path):
    later = "echo SECRET > a.py; git commit -qam SECRET; git config uploadpack.allowFilter true"
    sh(tmp_path, HISTORY + later)
    origin = tmp_path if kind == "--shared" else tmp_path.as_uri()
    sandbox = start(f"git clone -q {kind} {origin} .; git reset -q --hard HEAD~")
    patches.snapshot(sandbox)
    assert b"SECRET" not in sh(sandbox, SEARCH)
    assert sh(sandbox, "git status --short; git show HEAD:a.py") == b"1\n"
    assert sh(tmp_path, "git show HEAD:a.py") == b"SECRET\n"
