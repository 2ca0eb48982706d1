"""Fetching an agent's program from npm."""

import base64
import hashlib
import io
import tarfile

import pytest

from soma_bench import UsageError, programs
from support.miner import context_for


@pytest.fixture
def integrity(monkeypatch):
    """Makes `npm pack` give a small archive, and is the hash of that."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name in ("agent", "LICENSE.md", "postinstall.js", "tools/rg"):
            archive.addfile(tarfile.TarInfo(f"package/{name}"))
    packed = content.getvalue()
    monkeypatch.setattr(programs, "npm", lambda *_, cwd: (cwd / "agent.tgz").write_bytes(packed))
    return "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()


def test_only_the_program_and_its_licence_are_kept(tmp_path, integrity):
    programs.npm_program(None, "agent@1.0.0", "agent", tmp_path, integrity)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["LICENSE.md", "agent"]
    assert (tmp_path / "agent").stat().st_mode & 0o111


def test_the_files_that_it_needs_keep_their_places(tmp_path, integrity):
    programs.npm_program(None, "agent@1.0.0", "agent", tmp_path, other_files=["tools/*"])
    assert (tmp_path / "tools/rg").is_file()
    assert not (tmp_path / "postinstall.js").exists()


def test_an_archive_with_another_hash_is_not_unpacked(tmp_path, integrity):
    with pytest.raises(UsageError, match="not the archive that was published"):
        programs.npm_program(None, "agent@1.0.0", "agent", tmp_path, integrity.lower())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("works", [True, False])
def test_node_is_fetched_only_where_the_user_has_no_working_npm(tmp_path, monkeypatch, works):
    scripts = {
        "users/npm": "echo users > used" if works else "exit 127",
        "bin/node": "echo our > used",
    }
    for name, script in scripts.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    fetched = []
    monkeypatch.setenv("PATH", str(tmp_path / "users"))
    monkeypatch.setattr(programs, "node", lambda *_: fetched.append("node") or tmp_path)
    programs.npm(context_for(tmp_path), "pack", "agent@1.0.0", cwd=tmp_path)
    expected = ("users\n", []) if works else ("our\n", ["node"])
    assert ((tmp_path / "used").read_text(), fetched) == expected
