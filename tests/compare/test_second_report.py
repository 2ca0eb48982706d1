"""A second report keeps what the first worked out, and never shows what has changed since."""

import base64
import json
import os
import re
import shutil
import zlib
from pathlib import Path

import pytest

from soma_bench import Registry, Settings
from soma_bench.redaction import Redactor
from soma_bench_compare import Report, _memory, _recorded
from soma_bench_compare._report import attempt, store

STORED = Path(__file__).parents[1] / "stored_runs/format-1"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """As the first release stored it, with a report whose details are beside the page."""
    monkeypatch.setattr(store, "LARGEST_INLINE", 0)
    folder = shutil.copytree(next(STORED.rglob("output.jsonl")).parent, tmp_path / "run")
    shown(folder)
    return folder


@pytest.fixture
def read(run, monkeypatch):
    """The folders whose recordings are read from here on."""
    folders, read_calls = [], attempt.read_calls
    for module in (attempt, _recorded):
        monkeypatch.setattr(module, "read_calls", lambda at: folders.append(at) or read_calls(at))
    return folders


def shown(run):
    """Write a report, and return its page with all the details that it names."""
    page = Report.of([run], Registry(), Settings()).save(run).read_text()
    names = json.loads(re.search(r'id="index">(.*?)</script>', page)[1])["details"]
    files = [run / store.BESIDE / f"attempt-{name}.js" for name in names]
    assert sorted(files) == sorted((run / store.BESIDE).iterdir())
    details = (zlib.decompress(base64.b64decode(each.read_text().split('"')[-2])) for each in files)
    return page + b"".join(details).decode()


def shown_afresh(run):
    _memory.forget(run)
    return shown(run)


def a_file(run, name):
    return min(run.glob(f"instances/*/*/{name}"))


def rewrite(path, old, new):
    """Neither its size nor its date gives the change away."""
    before, data = path.stat(), path.read_bytes()
    assert old in data and len(old) == len(new)
    path.write_bytes(data.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def change_a_recording(run):
    rewrite(a_file(run, "calls.jsonl"), b'"prompt_tokens":', b'"prompt_tokenz":')
    rewrite(a_file(run, "calls.jsonl"), b'"role":"user"', b'"role":"tool"')


def change_a_verdict(run):
    rows = [json.loads(line) for line in (run / "output.jsonl").read_text().splitlines()]
    graded = rows[0]["metadata"]["patch_evaluation"]
    graded["resolved"] = not graded["resolved"]
    (run / "output.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def drop_the_first_row(run):
    (run / "output.jsonl").write_text((run / "output.jsonl").read_text().partition("\n")[2])


def add_a_log(run):
    (a_file(run, "patch-eval") / "later.log").write_text("It came later.")


def remove_a_recording(run):
    a_file(run, "calls.jsonl").unlink()


def test_it_reads_no_recording_and_shows_the_same(run, read):
    second = shown(run)
    assert not read
    assert second == shown_afresh(run) and read


@pytest.mark.parametrize(
    "change",
    [change_a_recording, change_a_verdict, drop_the_first_row, add_a_log, remove_a_recording],
)
def test_only_a_changed_task_is_read_again(run, read, change):
    before = shown(run)
    change(run)
    after = shown(run)
    assert len({folder.parent for folder in read}) == 1
    assert before != after == shown_afresh(run)


@pytest.mark.parametrize("pattern", [f"{store.BESIDE}/*-0.js", f"{_memory.FOLDER}/*"])
def test_what_was_kept_is_made_again_if_it_is_damaged(run, pattern):
    before = shown(run)
    for path in run.glob(pattern):
        path.write_bytes(path.read_bytes().replace(b"1", b"2"))
    assert shown(run) == before


def test_other_code_keeps_nothing(run, read, monkeypatch):
    monkeypatch.setattr(_memory, "_stamp_of_code", lambda: "of an upgrade")
    shown(run)
    assert len(read) == 2 * len(set(read)) > 0


def test_a_secret_that_the_first_report_did_not_know_is_replaced(run, read, monkeypatch):
    secret = "an-unusual-secret-0123456789"
    a_file(run, "stdout.log").write_text(secret)
    assert secret in shown(run)
    monkeypatch.setattr(Redactor, "of", lambda *_: Redactor([("KEY", secret)]))
    assert secret not in shown(run)
    assert not any(secret in path.read_text() for path in run.glob(f"{_memory.FOLDER}/*"))

    # A shell that lacks the run's key has no reason to do it all again.
    read.clear()
    monkeypatch.setattr(Redactor, "of", lambda *_: Redactor())
    assert secret not in shown(run) and not read


def test_details_go_back_into_the_page_once_they_fit(run, monkeypatch):
    monkeypatch.setattr(store, "LARGEST_INLINE", 1 << 30)
    page = Report.of([run], Registry(), Settings()).save(run).read_text()
    assert '"messages":' in page and not (run / store.BESIDE).exists()


def test_a_report_to_share_leaves_nothing_of_the_full_one(run):
    assert (run / _memory.FOLDER).is_dir()
    Report.of([run], Registry(), Settings({"figures_only": True})).save(run)
    assert not (run / _memory.FOLDER).exists() and not (run / store.BESIDE).exists()


def test_a_folder_that_has_become_a_link_to_outside_is_no_longer_shown(run, tmp_path):
    log = a_file(run, "stdout.log")
    log.write_text("Words from elsewhere.")
    assert "Words from elsewhere." in shown(run)
    log.parent.symlink_to(log.parent.rename(tmp_path / "outside"))
    assert "Words from elsewhere." not in shown(run)
