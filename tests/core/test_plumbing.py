"""The mechanisms that core has once for everybody: processes, archives and lines."""

import io
import signal
import tarfile
import threading

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from soma_bench import InfrastructureError, LineSplitter, Stop, archives, processes
from support import clean_env, eventually


def shell(script, **keywords):
    return processes.run(["sh", "-c", script], env=clean_env(), **keywords)


def test_a_process_gets_its_input_and_gives_its_outputs_and_exit_code():
    done = shell("cat; echo wrong >&2; exit 3", stdin=b"x" * 3_000_000)
    assert (done.exit_code, len(done.stdout), done.stderr) == (3, 3_000_000, b"wrong\n")
    assert shell("kill -9 $$").exit_code == 137


@pytest.mark.parametrize("ending", [{}, {"ask_first": signal.SIGTERM, "grace": 600}])
def test_a_timeout_kills_a_process_with_its_children(ending):
    done = shell("sleep 600 & echo $!; wait", timeout=0.5, **ending)
    assert (done.exit_code, done.timed_out) == (None, True)

    def is_gone():
        try:
            return psutil.Process(int(done.stdout)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(is_gone)


@pytest.mark.parametrize(("on_signal", "grace"), [("echo tidy; exit", 600), ("echo tidy", 2)])
def test_a_process_is_asked_to_end_before_it_is_killed(on_signal, grace):
    stop, printed = Stop(), []

    def stop_once_it_is_ready(chunk):
        printed.append(chunk)
        threading.Thread(target=stop.set).start()

    script = f"trap '{on_signal}' TERM; echo ready; while :; do sleep 0.05; done"
    done = shell(
        script, stdout=stop_once_it_is_ready, stop=stop, ask_first=signal.SIGTERM, grace=grace
    )
    assert (done.exit_code, done.timed_out, b"".join(printed)) == (None, False, b"ready\ntidy\n")


def test_files_links_and_modes_come_out_of_an_archive_as_they_went_in(tmp_path):
    source = tmp_path / "source"
    (source / "in/empty").mkdir(parents=True)
    (source / "in/go").write_text("#!/bin/sh")
    (source / "in/go").chmod(0o555)
    (source / "far").symlink_to("/etc/hostname")
    archive = io.BytesIO()
    archives.pack(archive, archives.entries(source, archives.walk(source)), compress=True)
    archives.unpack(archive, tmp_path / "copy")
    copy = tmp_path / "copy"
    assert (copy / "in/empty").is_dir() and str((copy / "far").readlink()) == "/etc/hostname"
    assert ((copy / "in/go").read_text(), (copy / "in/go").stat().st_mode & 0o777) == (
        "#!/bin/sh",
        0o755,
    )


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/file", tarfile.REGTYPE, "")],
        [("{outside}/file", tarfile.REGTYPE, "")],
        [("door", tarfile.SYMTYPE, "{outside}"), ("door/file", tarfile.REGTYPE, "")],
        [("door", tarfile.SYMTYPE, "{outside}/file"), ("door", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "{outside}/file")],
    ],
)
def test_nothing_is_unpacked_outside_the_target(tmp_path, members):
    outside, archive = tmp_path / "outside", io.BytesIO()
    outside.mkdir()
    (outside / "file").write_text("mine")
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name.format(outside=outside))
            member.type, member.linkname = kind, link.format(outside=outside)
            tar.addfile(member)
    with pytest.raises(InfrastructureError, match="outside"):
        archives.unpack(archive, tmp_path / "target")
    assert ((outside / "file").read_text(), (outside / "file").stat().st_nlink) == ("mine", 1)


@given(st.lists(st.text("ab\n", max_size=8)))
def test_lines_are_the_same_wherever_the_chunks_are_cut(chunks):
    lines, dropped = [], []
    splitter = LineSplitter(lines.append, limit=5, on_too_long=lambda: dropped.append(1))
    for chunk in chunks:
        splitter(chunk.encode())
    splitter.end_line()
    whole = "".join(chunks).encode().split()
    assert lines == [line for line in whole if len(line) <= 5]
    assert len(lines) + len(dropped) == len(whole)
