"""Reading the course systems' exports, and filling in their grade sheets. No code is run here."""

from pathlib import Path

import homework_helpers as helpers
import pytest
from homework_helpers import Student, as_csv, lay_out, table

from advlab.cli.homework import main
from advlab.course.homework.grading import exports, gradebook, roster
from advlab.course.homework.grading.gradebook import Row

CLASS = [Student(1, "张三", [{}]), Student(2, "张三", [{}]), Student(3, "Lovelace, Ada", [{}])]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(files):
    lay_out("export", files)
    return exports.read(Path("export"), Path("scratch"), None)


@pytest.mark.parametrize(
    ("file", "id", "name", "late", "own_name"),
    [
        ("lovelaceada_11_22_homework.py", "11", "lovelaceada", False, "homework.py"),
        ("lovelaceada_LATE_11_22_my_utils-2.py", "11", "lovelaceada", True, "my_utils.py"),
        ("张三_11_22_2027_1_hw.py", "11", "张三", False, "2027_1_hw.py"),
        ("20270001_11_22_hw.py", "11", "20270001", False, "hw.py"),
        ("20270001_LATE_11_22_hw.py", "11", "20270001", True, "hw.py"),
        ("jose\u0301_11_22_e\u0301.py", "11", "jos\xe9", False, "\xe9.py"),
        ("शर्माप्रिया_11_22_hw.py", "11", "शर्माप्रिया", False, "hw.py"),
        ("smith-jones--al_11_22_hw.py", "11", "smith-jones--al", False, "hw.py"),
        ("de_la_cruz_11_text.html", "11", "de_la_cruz", False, "text.html"),
        ("LATE_anon_a1B2c_22_hw.py", "anon_a1B2c", "", True, "hw.py"),
        ("Ada L_33_assignsubmission_file_/hw.py", "33", "Ada L", False, "."),
        ("Ada L_33_assignsubmission_file/hw.py", "33", "Ada L", False, "."),
        ("Ada L_33_assignsubmission_file_1_2_hw.py", "33", "Ada L", False, "1_2_hw.py"),
        ("HW_7_1_al9_attempt_2027-03-01-10-00-00_my_hw.py", "al9", "", False, "my_hw.py"),
        ("20270001_张三.py", "20270001_张三", "", False, "20270001_张三.py"),
    ],
)
def test_what_a_files_name_says(file, id, name, late, own_name):
    (one,) = read({file: ""})
    assert (one.id, one.name, one.late, list(one.files)) == (id, name, late, [Path(own_name)])


@pytest.mark.parametrize(
    "files",
    [
        ["ada/hw7.py", "ada/answers.pdf"],
        ["outer/ada/作业.ipynb"],
        ["ada/homework.py", "ada/utils.py"],
        ["export/ada.py"],
        ["outer/ada.zip"],
    ],
)
def test_the_only_student_of_a_folder_keeps_their_name(files):
    assert [one.id for one in read(dict.fromkeys(files, ""))] == ["ada"]


def test_of_two_canvas_uploads_of_one_name_the_later_counts():
    (one,) = read({"ada_11_100_homework-1.py": "new", "ada_11_99_homework.py": "old"})
    assert one.files[Path("homework.py")].read_text() == "new"
    assert "the later one" in one.doubts[0]


def test_gradescope_gives_each_member_of_a_group_a_row_for_their_latest_submission():
    names = (
        "submission_2:\n  :submitters:\n  - :name: \"\\u5F20\\u4E09\"\n    :sid: '007'\n"
        "  - :sid:\n    :email: o@example.edu\n    :name: 'O''Brien: Jo'\n"
        "  :created_at: 2027-03-02 10:00:00.000000000 Z\n...\n"
        "submission_1:\r\n  :created_at: 2027-03-02 17:00:00 +08:00\r\n  :submitters:\r\n"
        "  - :sid: '007'\r\n"
    )
    folders = {f"submission_{n}/homework.py": "" for n in (1, 2, 3)}
    class_ = read({"submission_metadata.yml": names, **folders})
    assert [(one.id, one.name, one.files[Path()].name) for one in class_] == [
        ("007", "张三", "submission_2"),
        ("o@example.edu", "O'Brien: Jo", "submission_2"),
        ("submission_3", "", "submission_3"),
    ]


def test_two_gradescope_students_with_one_id_stay_two():
    names = "".join(
        f"submission_{n}:\n  :submitters:\n  - :sid: none\n    :email: {n}@example.edu\n"
        for n in (1, 2)
    )
    folders = {f"submission_{n}/homework.py": "" for n in (1, 2)}
    assert len(read({"submission_metadata.yml": names, **folders})) == 2


def upload(sheet, rows, *options, tasks=()):
    Path("sheet.csv").write_bytes(sheet.encode())
    Path("grades.csv").write_bytes(gradebook.as_csv(rows, tasks).encode())
    assert main(["upload", "grades.csv", "--roster=sheet.csv", *options]) == 0
    return table("grades-upload.csv")


def rows_of(system, *totals):
    return [
        Row(f"row {s.number}", total=total, id=s.id(system.lower()), name=s.name, system=system)
        for s, total in zip(CLASS, totals, strict=False)
    ]


def test_written_marks_are_added_and_an_unmarked_or_noted_row_is_left(capsys):
    rows = rows_of("Moodle", "1.75", "2", "2")
    rows[0].written = "6,5"
    rows[2].written = "3"
    rows[2].note = "fgsm: Stopped at the time limit."
    filled = upload(helpers.moodle_sheet(CLASS, points="10.00"), rows)
    assert [row["Grade"] for row in filled] == ["8.25", "", ""]
    assert "row 2: has no written mark" in capsys.readouterr().out


def test_a_total_that_was_not_corrected_with_its_task_is_pointed_out(capsys):
    rows = rows_of("Moodle", "1", "2")
    for row in rows:
        row.points = {"fgsm": "1", "margin": "1"}
    upload(helpers.moodle_sheet(CLASS), rows, tasks=["fgsm", "margin"])
    out = capsys.readouterr().out
    assert "row 1: its total of 1 counts, though its tasks add up to 2" in out
    assert "row 2" not in out


def test_canvas_keeps_a_grade_that_we_have_none_for_and_an_excuse():
    sheet = helpers.canvas_sheet(CLASS).replace("4.50,,", "4.50,EX,", 1)
    sheet = sheet.replace("s_3,A,4.50,,", "s_3,A,4.50,1.5,")
    filled = upload(sheet, rows_of("Canvas", "2", "2"), "--column=homework 7")
    assert [row["Homework 7 (52)"] for row in filled[2:]] == ["EX", "2", "1.5"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: "Course 101\r\n\r\n" + text.replace("\r\n", "\r\n,,,\r\n"),
        lambda text: text.replace("Student,ID", " STUDENT , id"),
    ],
    ids=["mark", "semicolons", "tabs", "title and empty rows", "letter case"],
)
def test_a_sheet_is_read_however_it_was_saved(saved):
    filled = upload(
        saved(helpers.canvas_sheet(CLASS[:2])), rows_of("Canvas", "2", "1"), "--column=52"
    )
    assert [row["Homework 7 (52)"] for row in filled[2:]] == ["2", "1"]


def test_moodle_in_chinese_needs_only_the_column():
    header = ["标识符", "姓名", "电子邮箱", "状态", "成绩", "最高成绩", "最后修改"]
    sheet = as_csv([header, ["参与人301", "张三", "", "已提交", "", "2.00", "-"]])
    with pytest.raises(ValueError, match="--column"):
        upload(sheet, rows_of("Moodle", "2"))
    assert upload(sheet, rows_of("Moodle", "2"), "--column=成绩")[0]["成绩"] == "2"


@pytest.mark.parametrize(
    ("sheet", "rows", "message"),
    [
        (helpers.canvas_sheet(CLASS), rows_of("Canvas", "2"), "--column .* 'Quiz .51.', 'Home"),
        (helpers.moodle_sheet(CLASS), rows_of("Moodle", "2.5"), "allows 2"),
        (helpers.moodle_sheet(CLASS), rows_of("Moodle", "two"), "'two' where a number"),
        (helpers.moodle_sheet(CLASS, points="No,Yes"), rows_of("Moodle", "1"), "not a number"),
        (helpers.moodle_sheet(CLASS), rows_of("Moodle", "1") * 2, "two rows"),
        (helpers.moodle_sheet(CLASS * 2), rows_of("Moodle", "1"), "two rows for the id 301"),
        ("First name,Last name,Email address\nA,B,C\n", [], "Download grading worksheet"),
    ],
    ids=["column", "too many", "no number", "scale", "graded twice", "listed twice", "other"],
)
def test_what_could_put_a_wrong_grade_in_the_sheet_is_refused(sheet, rows, message):
    with pytest.raises(ValueError, match=message):
        upload(sheet, rows)
    assert not Path("grades-upload.csv").exists()


def test_a_name_is_found_as_a_file_name_spells_it():
    class_ = [Student(1, "Jos\xe9 Li", [{}]), Student(2, "张三_软件", [{}])]
    rows = [
        Row("a", total="1", id="Jose\u0301 Li", system=exports.PLAIN),
        Row("b", total="2", id="302", name="张三 软件", system="Moodle"),
    ]
    assert [row["Grade"] for row in upload(helpers.moodle_sheet(class_), rows)] == ["1", "2"]


def test_an_id_of_another_kind_or_a_shared_name_matches_nobody():
    Path("sheet.csv").write_bytes(helpers.moodle_sheet(CLASS).encode())
    rows = [
        Row("", id="301", name="Team Red", system="Moodle"),
        Row("", id="301", system="Gradescope"),
        Row("", id="301", system="Canvas"),
        Row("", id="张三", system=exports.PLAIN),
        Row("", id="3@EXAMPLE.edu", system="Gradescope"),
        Row("", id="302", name="Participant", system="Moodle"),
    ]
    students = roster.match(roster.read(Path("sheet.csv"), None), rows)
    assert [student and student.id for student in students] == [None] * 4 + ["303", "302"]


@pytest.mark.parametrize("text", ["=1+1", "@a", "007", "mar12", "202700000000001", "'a", "张三"])
def test_a_name_stays_text_in_a_spreadsheet_and_comes_back_as_it_was(text):
    row = Row(text, id=text, name=text, note=text)
    Path("grades.csv").write_bytes(gradebook.as_csv([row], []).encode())
    assert gradebook.read(Path("grades.csv")) == [row]
    assert table("grades.csv")[0]["id"] == (text if text == "张三" else f"'{text}")
