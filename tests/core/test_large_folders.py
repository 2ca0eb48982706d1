"""The quick ways to search, copy and remove a large folder do no less than the slow ones."""

from soma_bench._builtin import local_cleanup
from soma_bench._builtin.local_copy import copy_content
from soma_bench.private_files import ignored_credentials
from support.patches import sh


def test_a_file_that_only_an_outer_repository_tracks_is_still_a_credential(tmp_path):
    script = """git init -q .; mkdir inner; echo A_KEY=1 | tee tracked inner/notes ignored
    echo ignored > .gitignore; git add -A; git init -q inner; echo notes > inner/.gitignore"""
    sh(tmp_path, script)
    assert sorted(ignored_credentials(tmp_path)) == [tmp_path / "ignored", tmp_path / "inner/notes"]


def test_a_copy_replaces_links_and_never_writes_through_them(tmp_path):
    script = """mkdir -p source/folder target outside; echo new | tee source/file source/folder/a
    mkfifo source/pipe; chmod 555 source/file; touch -t 200001010000 source/file
    echo old > outside/file; ln -s ../outside/file target/file; ln -s ../outside target/folder"""
    sh(tmp_path, script)
    copy_content(str(tmp_path / "source"), str(tmp_path / "target"), lambda _: False)
    assert sh(tmp_path, "cat outside/* target/file target/folder/a") == b"old\nnew\nnew\n"
    copy, original = (tmp_path / "target/file").stat(), (tmp_path / "source/file").stat()
    assert (copy.st_mode & 0o777, copy.st_mtime_ns) == (0o755, original.st_mtime_ns)
    assert not (tmp_path / "target/pipe").exists()


def test_removing_a_large_tree_follows_no_link(tmp_path, monkeypatch):
    monkeypatch.setattr(local_cleanup, "_MANY_FILES", 1)
    script = """mkdir -p tree/a outside; touch tree/a/file outside/file
    ln -s ../outside tree/link; ln -s outside replaced"""
    sh(tmp_path, script)
    local_cleanup.remove_tree(tmp_path / "tree")
    local_cleanup.remove_tree(tmp_path / "replaced")
    assert not (tmp_path / "tree").exists()
    assert (tmp_path / "outside/file").exists()
