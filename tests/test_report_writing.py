"""robench never overwrites a file that it did not write."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from made_up import put

from robench.cli.reporting import report
from robench.report.files import ALWAYS, check_destination
from robench.spec.errors import RobenchError
from robench.store import write_files


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("kind", ["file", "folder", "link"])
@pytest.mark.parametrize("name", ["methods.tex", "accuracy.pdf", "report.html"])
def test_an_authors_file_is_refused_before_anything_is_written(tmp_path, name, kind):
    put(tmp_path / "res", {0.1: []})
    own = tmp_path / "paper" / name
    own.parent.mkdir()
    {"file": own.touch, "folder": own.mkdir, "link": lambda: own.symlink_to("nowhere")}[kind]()
    with pytest.raises(RobenchError, match=f"{name}, which robench did not write"):
        report([str(tmp_path / "res"), f"out={own.parent}"])
    assert list(own.parent.iterdir()) == [own]


def test_the_early_check_knows_every_file_of_a_plain_report(tmp_path):
    put(tmp_path / "res", {0.1: []})
    report([str(tmp_path / "res"), f"out={tmp_path / 'paper'}"])
    assert {path.name for path in (tmp_path / "paper").glob("[!.]*")} == set(ALWAYS)
    check_destination(tmp_path / "paper")


def test_each_edit_is_kept(tmp_path):
    write_files(tmp_path, {"a.tex": "1", "b.tex": "1", "old.csv": "1", "old.md": "1"})
    (tmp_path / "old.md").write_text("notes")
    for edit in ("first", "second"):
        (tmp_path / "a.tex").write_text(edit)
        write_files(tmp_path, {"a.tex": "2", "b.tex": "2"}, replaces=lambda name: "old" in name)
    assert contents(tmp_path) == {"a.tex": "2", "b.tex": "2", "old.md": "notes"}
    assert sorted(contents(tmp_path / "backups").values()) == ["first", "second"]


def test_files_of_format_1_may_have_been_edited(tmp_path):
    (tmp_path / ".report-files").write_text("a.tex\nold.csv\n")
    for name in ("a.tex", "old.csv", "checks.json"):
        (tmp_path / name).write_text(name)
    for text in "12":
        write_files(tmp_path, {"a.tex": text}, replaces=lambda name: "old" in name)
        write_files(tmp_path, {"checks.json": text}, back_up_foreign=True)
    assert contents(tmp_path) == {"a.tex": "2", "checks.json": "2"}
    assert sorted(contents(tmp_path / "backups").values()) == ["a.tex", "checks.json", "old.csv"]


def test_jobs_that_share_a_folder_know_each_others_files(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda at: write_files(tmp_path, dict.fromkeys("abc", str(at))), range(48)))
    assert {path.name for path in tmp_path.iterdir()} == {*"abc", ".report-files"}
