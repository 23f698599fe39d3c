"""The one rule for writing: replace or delete only what we wrote, all or nothing."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from advlab.core import files
from advlab.demos import results
from advlab.report.folder import check_folder, publish

NOTES = files.Kind("set of notes")
RESULT = json.dumps({"format_version": 1, "figures": {}})
REPORT = json.dumps({"format_version": 1, "figures": {}, "conclusions": {}})


def contents(folder):
    found = [p for p in folder.rglob("*") if p.is_file() and p.name != files.RECORD]
    return {p.relative_to(folder).as_posix(): p.read_text("utf-8") for p in found}


def put(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def test_a_rerun_replaces_and_removes_only_our_unchanged_files(tmp_path):
    a, b, c, mine = (tmp_path / name for name in ("a", "b", "é c", "mine"))
    files.write({a: "1", b: "1", c: "1"}, NOTES)
    put(tmp_path, {"b": "edited", "mine": "mine"})
    assert files.recorded(tmp_path, NOTES) == [a, b, c]
    files.write({a: "2"}, NOTES, remove=[a, b, c, mine, tmp_path / "absent"])
    assert contents(tmp_path) == {"a": "2", "b": "edited", "mine": "mine"}
    for path, kind, cause in [
        (b, NOTES, "has changed since"),
        (mine, NOTES, "not from an earlier set of notes"),
        (a, files.Kind("gradebook"), "not from an earlier gradebook"),
        (a, None, "exists"),
        (tmp_path, NOTES, "not an ordinary file"),
        (mine / "below", NOTES, "cannot write"),
    ]:
        with pytest.raises(ValueError, match=cause):
            files.check([path], kind)
        with pytest.raises(ValueError, match=cause):
            files.write({tmp_path / "new": "3", path: "3"}, kind)
    assert contents(tmp_path) == {"a": "2", "b": "edited", "mine": "mine"}


def test_a_file_that_appears_while_we_write_is_kept(tmp_path, monkeypatch):
    write_bytes = Path.write_bytes
    monkeypatch.setattr(
        Path, "write_bytes", lambda *args: (write_bytes(*args), put(tmp_path, {"a": "mine"}))
    )
    with pytest.raises(ValueError, match="exists"):
        files.write({tmp_path / "a": "1"})
    assert contents(tmp_path) == {"a": "mine"}


@pytest.mark.parametrize("fault", [PermissionError(13, "locked"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    "method, step",
    [
        *(("write_bytes", step) for step in range(3)),
        ("rename", 0),  # of the new file
        ("replace", 0),  # of the two old ones
        ("replace", 1),
    ],
)
def test_a_fault_at_any_step_changes_nothing_and_blocks_no_retry(
    tmp_path, monkeypatch, fault, method, step
):
    before = {"a": "old", "sub/c": "old", "stale": "old"}
    files.write({tmp_path / name: text for name, text in before.items()}, NOTES)
    new = {tmp_path / name: "new" for name in ("a", "b", "sub/c")}
    original, calls = getattr(Path, method), iter(range(99))

    def faulty(*args):
        if next(calls) == step:
            raise fault
        return original(*args)

    monkeypatch.setattr(Path, method, faulty)
    with pytest.raises((ValueError, KeyboardInterrupt)):
        files.write(new, NOTES, remove=[tmp_path / "stale"])
    assert contents(tmp_path) == before
    files.write(new, NOTES, remove=[tmp_path / "stale"])
    assert contents(tmp_path) == dict.fromkeys(["a", "b", "sub/c"], "new")


def test_threads_can_write_into_one_folder_twice(tmp_path):
    for text in "12":
        with ThreadPoolExecutor(8) as pool:
            results = [{tmp_path / str(i): text} for i in range(24)]
            list(pool.map(lambda result: files.write(result, NOTES), results))
    assert contents(tmp_path) == {str(i): "2" for i in range(24)}


@pytest.mark.skipif(os.name == "nt", reason="needs links and modes")
def test_a_link_and_a_private_mode_survive_a_rerun(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    files.write({real: "1"}, NOTES)
    real.chmod(0o600)
    link.symlink_to(real)
    files.write({link: "2"}, NOTES)
    assert link.is_symlink() and real.read_text() == "2" and real.stat().st_mode & 0o77 == 0


def test_a_file_that_only_looks_like_ours_is_kept(tmp_path):
    first, renamed = tmp_path / "first.json", tmp_path / "renamed.json"
    files.write({first: RESULT}, results.RESULT_FILE)
    renamed.write_text(RESULT.replace("{}", '{"mine": 1}'))
    with pytest.raises(ValueError, match="renamed.json is not from an earlier result file"):
        files.write({renamed: RESULT}, results.RESULT_FILE)
    assert "mine" in renamed.read_text()


@pytest.mark.parametrize("edited", ["index.html", "tables/figures.md", "tables/4.2-eps-1.tex"])
@pytest.mark.parametrize("left_behind", [[], [files.RECORD]], ids=["with record", "without"])
def test_an_edit_in_a_copied_report_is_kept(tmp_path, edited, left_behind):
    report = {"index.html": b"page", "report.json": REPORT.encode()}
    report |= {"tables/figures.md": b"table", "tables/4.2-eps-1.tex": b"table"}
    publish(tmp_path / "first", report)
    (tmp_path / "first" / edited).write_text("mine")
    copy = tmp_path / "copy"
    ignore = shutil.ignore_patterns(*left_behind)
    shutil.copytree(tmp_path / "first", copy, ignore=ignore, copy_function=shutil.copyfile)
    before = contents(copy)
    with pytest.raises(ValueError, match="left as it is"):
        check_folder(copy)
    with pytest.raises(ValueError, match="left as it is"):
        publish(copy, report)
    assert contents(copy) == before


def test_runs_that_end_together_each_keep_their_result(tmp_path, monkeypatch):
    """All of them have chosen the same names, and checked them, before the first one writes."""
    runs = 4
    together, waited = threading.Barrier(runs), set()
    move = files._move_if_free

    def move_together(draft, path):
        if threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            together.wait(60)
        return move(draft, path)

    def finish(run):
        return files.write_numbered(tmp_path, "audit", {".json": run, ".html": run})

    monkeypatch.setattr(files, "_move_if_free", move_together)
    with ThreadPoolExecutor(runs) as pool:
        written = dict(zip("abcd", pool.map(finish, "abcd"), strict=True))
    assert len(contents(tmp_path)) == 2 * runs
    for run, (summary, page) in written.items():
        assert summary.stem == page.stem
        assert summary.read_text() == page.read_text() == run


def test_a_numbered_result_does_not_adopt_the_page_of_another(tmp_path):
    put(tmp_path, {"audit.html": "older"})
    written = files.write_numbered(tmp_path, "audit", {".json": "new", ".html": None})
    assert written == [tmp_path / "audit-2.json"]
    assert contents(tmp_path) == {"audit.html": "older", "audit-2.json": "new"}


def test_an_unwritable_folder_is_tried_once(tmp_path, monkeypatch):
    """On Windows, tempfile would take each refusal for a name that is taken, and try another."""
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "touch", refuse)
    with pytest.raises(ValueError, match="cannot write .*Access is denied; write elsewhere"):
        files.check([tmp_path / "new" / "result.json"])
    assert len(attempts) == 1


@pytest.mark.parametrize("text", ["[" * 10**5, '{"a":' * 10**5, '{"format_version": 1e999}'])
def test_absurd_json_is_no_result_file(tmp_path, text):
    put(tmp_path, {"old.json": text})
    with pytest.raises(ValueError, match="not a result file"):
        results.load(tmp_path / "old.json")
