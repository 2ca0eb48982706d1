import io
import tarfile
from types import SimpleNamespace

import pytest

from soma_bench_manifests.grading import _download


@pytest.fixture
def keep(tmp_path, monkeypatch):
    """Unpacks (name, type, link) members, on a Python that is older than tar filters."""
    monkeypatch.delattr(tarfile, "tar_filter", raising=False)
    monkeypatch.delattr(tarfile, "data_filter", raising=False)

    def unpack(*members):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, kind, link in members:
                member = tarfile.TarInfo(name)
                member.type, member.linkname, member.mode = kind, link, 0o4577
                tar.addfile(member)

        def run(argv, stdout):
            stdout(archive.getvalue())
            return SimpleNamespace(exit_code=0)

        _download(SimpleNamespace(run=run), tmp_path / "kept")
        return tmp_path / "kept"

    return unpack


def test_links_stay_links_and_special_files_and_bits_are_dropped(keep, tmp_path):
    kept = keep(
        ("file", tarfile.REGTYPE, ""),
        ("twin", tarfile.LNKTYPE, "file"),
        ("out", tarfile.SYMTYPE, str(tmp_path)),
        ("pipe", tarfile.FIFOTYPE, ""),
    )
    assert sorted(path.name for path in kept.iterdir()) == ["file", "out", "twin"]
    assert (kept / "out").readlink() == tmp_path
    assert (kept / "file").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    "member",
    [
        ("out/new", tarfile.REGTYPE, ""),
        ("../new", tarfile.REGTYPE, ""),
        ("twin", tarfile.LNKTYPE, "../mine"),
    ],
)
def test_nothing_outside_the_workspace_is_touched(keep, tmp_path, member):
    (tmp_path / "mine").touch()
    with pytest.raises(tarfile.TarError, match="outside the workspace"):
        keep(("out", tarfile.SYMTYPE, str(tmp_path)), member)
    assert not (tmp_path / "new").exists()
