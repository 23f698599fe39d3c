"""`advlab homework grade`: every student gets one row and the right grade, or a note."""

import time
import zipfile
from pathlib import Path

import homework_helpers as helpers
import pytest
from conftest import ROOT
from homework_helpers import (
    CORRECT,
    STARTER,
    WRONG_FGSM,
    Student,
    gradebook,
    in_an_empty_folder,  # noqa: F401
    lay_out,
    needs_the_solutions,
    notebook,
    table,
    with_first_lines,
    zipped,
)

from advlab.cli.homework import main
from advlab.course.homework.checks import queries
from advlab.course.homework.grading import exports

pytestmark = [pytest.mark.slow, needs_the_solutions]


def grade(export, *options):
    assert main(["grade", export, "--csv", "grades.csv", "--task", "fgsm", "margin", *options]) == 0
    return gradebook()


def with_helper(name):
    """A homework that cannot pass fgsm without its helper file."""
    own = CORRECT.replace("def gradient(", "def unused(")
    gradient = CORRECT.partition("def gradient(")[2].partition("\n\n\n")[0]
    helper = f"import torch\nimport torch.nn.functional as F\n\ndef gradient({gradient}\n"
    return {"homework.py": f"from {name} import gradient\n{own}", f"{name}.py": helper}


DRAFT = STARTER.replace("raise NotImplementedError", "return x", 1)

# The attempts, the points of two tasks, and a piece of the note.
KINDS = [
    ([{"homework.py": CORRECT}], 2, ""),
    ([{"homework.py": WRONG_FGSM, "answers.pdf": "%PDF"}], 1, ""),
    ([with_helper("utils")], 2, ""),
    ([with_helper("models")], 2, ""),
    ([with_helper("extras")], 2, ""),
    ([with_helper("工具")], 2, ""),
    ([{"homework.py": WRONG_FGSM, "utils.py": ""}, with_helper("utils")], 2, ""),
    ([{"homework.py": CORRECT}, {"homework.py": WRONG_FGSM}], 1, ""),
    ([{"homework.ipynb": notebook("!pip install torch", CORRECT, "print(fgsm)")}], 2, ""),
    ([{"homework.py": STARTER, "作业.ipynb": notebook(STARTER, CORRECT)}], 2, ""),
    ([{"homework.py": STARTER, "homework (1).py": CORRECT}], 2, ""),
    ([{"homework.py": DRAFT, "final.py": CORRECT}], 2, ""),
    ([{"hw.zip": zipped({f"hw\\{k}": v for k, v in with_helper("utils").items()})}], 2, ""),
    ([{"homework.py": CORRECT.replace("import torch\n", "import absent, torch\n")}], 2, ""),
    ([{"answers.pdf": "%PDF"}], 0, "answers.pdf"),
    ([{"homework.py": with_helper("utils")["homework.py"]}], 1, "No module named 'utils'"),
    ([{"homework.py": STARTER}], 0, "no task is written"),
    ([], None, "sent nothing"),
]
NAMES = ["张三", "李明", "Ada Lovelace", "张三", "Wei Li", "Zoë O'Brien-Smith", "Wei Li"]
CLASS = [
    Student(number, NAMES[number % 7], KINDS[number % 18][0], late=number in (6, 20))
    for number in range(29)
] + [Student(35, "王芳", [])]


@pytest.mark.parametrize("system", ["canvas", "moodle", "blackboard", "gradescope"])
def test_a_class_of_30_gets_the_same_grades_from_every_export(system, capsys):
    export = getattr(helpers, system)([student for student in CLASS if student.attempts])
    Path("export.zip").write_bytes(zipped(export))
    sheet = helpers.moodle_sheet(CLASS) if system == "moodle" else helpers.canvas_sheet(CLASS)
    Path("sheet.csv").write_bytes(sheet.encode())
    column = "Grade" if system == "moodle" else "Homework 7 (52)"
    options = ["--roster=sheet.csv", f"--column={column}", "--workers=8"]
    if system in ("blackboard", "gradescope"):
        options.append("--due=2027-03-10T23:59+00:00")
    grade("export.zip", *options)

    rows = gradebook(by="id")
    assert len(table("grades.csv")) == 30
    expected_sheet = table("sheet.csv")
    for student, line in zip(CLASS, expected_sheet[-30:], strict=True):
        _, points, note = KINDS[student.number % 18]
        row = rows[student.id(system if student.attempts or system == "moodle" else "canvas")]
        assert row["total"] == ("" if points is None else str(points)), row
        assert note in row["note"] and bool(note) == bool(row["note"]), row
        assert (row["name"], row["late"] == "late") == (student.name, student.late)
        line[column] = "" if note else str(points)
    assert table("grades-upload.csv") == expected_sheet
    assert capsys.readouterr().out.count(": sent nothing") == 2


def test_a_plain_folder_with_all_sorts_of_files(capsys):
    environment = {"venv/lib/python3.12/site-packages/a/homework.py": "def pgd(): return 1"}
    export = {
        "helped/homework.py": "from helper import *",
        "helped/helper.py": CORRECT,
        "venv/mine.py": CORRECT,
        **{f"venv/{name}": text for name, text in environment.items()},
        "zipped.zip": zipped({"hw/Homework.PY": CORRECT, "__MACOSX/hw/._Homework.PY": "\0"}),
        "zipped.pdf": "%PDF",
        "=SUM(1).py": WRONG_FGSM,
        "00123.py": "from zipped import *\nimport os\nos.remove(__file__)\nos._exit(0)",
        "twice/a.py": WRONG_FGSM,
        "twice/b.py": CORRECT,
        "damaged.zip": "no",
        "packed.RAR": "",
        "essay.pdf": "%PDF",
        "notebook.ipynb": "{}",
        "receipt.txt": "Thank you.",
    }
    export = {f"course/assignment/{name}": content for name, content in export.items()}
    Path("export.zip").write_bytes(zipped(export | {"index.html": ""}))
    rows = grade("export.zip", "--weight=fgsm=2.5")
    assert {name: (float(row["total"]), bool(row["note"])) for name, row in rows.items()} == {
        "helped": (3.5, False),
        "venv": (3.5, False),
        "zipped": (3.5, False),
        "'=SUM(1)": (1, False),
        "'00123": (0, True),
        "twice": (3.5, True),
        "damaged": (0, True),
        "packed": (0, True),
        "essay": (0, True),
        "notebook": (0, True),
    }
    assert rows["twice"]["note"] == "graded b.py, but a.py may deserve other points"
    assert "cannot unpack" in rows["damaged"]["note"]
    assert "receipt.txt" in capsys.readouterr().err

    Path("alone.py").write_text(WRONG_FGSM)
    main(["check", "alone.py", "--task", "fgsm", "margin"])
    alone = capsys.readouterr().out.rpartition("\n\n")[0]
    assert Path("grades-feedback/=SUM(1).txt").read_text() == f"{alone}\n\n1 of 3.5 points\n"


def test_points_that_are_lost_for_any_other_reason_than_a_wrong_solution_get_a_note():
    reasons = {
        "print('debug')": "Stray printing",
        "import absent": "No module named",
        "open('weights.pt')": "FileNotFoundError",
        "x.cuda()": "fgsm: ",
        "x.to('xpu')": "fgsm: ",
        "torch.zeros(1, device='mps').double()": "fgsm: ",
        "torch.newer_function()": "has no attribute",
        "left_over_in_a_notebook": "is not defined",
        "while True: pass": "time limit",
        "import os; os._exit(1)": "exited",
        "x = = 1": "Syntax error",
        "import advlab; advlab.fgsm(model, x, y, eps=eps)": "advlab's own code",
        "1 / 0": "",
        "raise NotImplementedError": "",
    }
    files = {f"s{n}.py": with_first_lines(fgsm=line) for n, line in enumerate(reasons)}
    lay_out("class", files | {"renamed.py": CORRECT.replace("def fgsm", "def FGSM")})
    rows = grade("class", "--timeout=1")
    assert {row["total"] for row in rows.values()} == {"1"}
    assert "defines no function fgsm" in rows["renamed"]["note"]
    for n, reason in enumerate(reasons.values()):
        note = rows[f"s{n}"]["note"]
        assert reason in note and bool(reason) == bool(note), note


def test_a_solution_that_may_be_right_is_not_passed_over_in_silence():
    up_to_fgsm = CORRECT.partition("def pgd")[0].replace("HOMEWORK_VERSION", "VERSION")
    blank_fgsm = "def fgsm(model, x, y, eps):\n    raise NotImplementedError\n"
    export = {
        "cells/homework.ipynb": notebook(CORRECT, blank_fgsm),
        "mended/homework.py": WRONG_FGSM,
        "mended/fixed.py": up_to_fgsm,
        "printing/homework.py": WRONG_FGSM,
        "printing/later.py": with_first_lines(fgsm="print(eps)"),
        "just wrong/homework.ipynb": notebook(STARTER, WRONG_FGSM, WRONG_FGSM),
        "right/homework.ipynb": notebook(WRONG_FGSM, CORRECT),
    }
    lay_out("class", export)
    assert {name: (row["total"], row["note"]) for name, row in grade("class").items()} == {
        "cells": ("1", "homework.ipynb has another fgsm, which was not checked"),
        "mended": ("1", "fixed.py has another fgsm, which was not checked"),
        "printing": ("1", "graded homework.py, but later.py may deserve other points"),
        "just wrong": ("1", ""),
        "right": ("2", ""),
    }


def test_a_notebook_may_indent_a_cell_and_import_the_homework_beside_it():
    fgsm = "def fgsm" + CORRECT.partition("def fgsm")[2].partition("\n\n\n")[0]
    export = {
        "indented/homework.ipynb": notebook(CORRECT, fgsm, " print(fgsm)", "  a = 1\n  b = 2"),
        "importing/homework.py": CORRECT.replace("def fgsm", "def unused"),
        "importing/homework.ipynb": notebook("from homework import *", fgsm),
    }
    lay_out("class", export)
    assert [(row["total"], row["note"]) for row in grade("class").values()] == [("2", "")] * 2


def test_the_courses_whole_folder_may_be_handed_in():
    course = [*ROOT.glob("*.py"), *ROOT.glob("advlab/**/*.py"), *ROOT.glob("tests/*.py")]
    course += ROOT.glob("instructor/*.py")  # in a clone
    files = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in course}
    only_fgsm = STARTER + CORRECT.partition("def pgd")[0]
    lay_out("class", {"ada.zip": zipped(files | {"hw/homework.py": only_fgsm})})
    row = grade("class")["ada"]
    assert (row["fgsm"], row["margin"], row["note"]) == ("1", "0", "")


def test_eight_copies_of_one_nes_get_eight_equal_grades():
    lay_out("class", {f"s{n}.py": CORRECT for n in range(8)})
    main(["grade", "class", "--csv=grades.csv", "--task=nes", "--workers=8"])
    assert [(row["total"], row["note"]) for row in table("grades.csv")] == [("1", "")] * 8


def test_waiting_for_a_busy_checker_costs_a_student_nothing(monkeypatch, capsys):
    by_queries = queries._by_queries

    def slowly(solution, answer, *args, **given):
        return by_queries(solution, lambda q: time.sleep(0.25) or answer(q), *args, **given)

    monkeypatch.setattr(queries, "_by_queries", slowly)  # 3 seconds, where 1.5 may be slept
    Path("homework.py").write_text(CORRECT)
    assert main(["check", "homework.py", "--task=label_only", "--timeout=0.5"]) == 0


def test_what_ran_out_of_time_is_tried_again_alone():
    marker = str(Path("tried").resolve())
    only_once = f"os.path.exists({marker!r}) or (os.mkdir({marker!r}), time.sleep(99))"
    lay_out("class", {"ada.py": "import os, time\n" + with_first_lines(pgd=only_once)})
    rows = grade("class", "--task", "pgd", "transfer_data", "--timeout=0.5")
    assert (rows["ada"]["total"], rows["ada"]["note"]) == ("4", "")


def test_one_edited_or_lost_list_of_tasks_changes_nobodys_total():
    listed = CORRECT + '\nHOMEWORK_TASKS = ["fgsm", "margin"]\n'
    export = {
        "ada.py": listed,
        "bob.py": listed,
        "longer.py": listed.replace('"margin"]', '"margin", "project_l2"]'),
        "shorter.py": listed.replace(', "margin"]', "]"),
        "lost.py": CORRECT,
    }
    lay_out("class", export)
    main(["grade", "--weight", "fgsm=2", "margin=3", "class", "--csv", "grades.csv"])
    assert [(row["total"], row["note"]) for row in table("grades.csv")] == [("5", "")] * 5


def unflagged_zip(names, encoding):
    """As Windows' Explorer and macOS's `zip` write names: in some encoding, without saying so."""
    stand_ins = [chr(65 + n) * len(name.encode(encoding)) for n, name in enumerate(names)]
    data = zipped(dict.fromkeys(stand_ins, CORRECT))
    for stand_in, name in zip(stand_ins, names, strict=True):
        data = data.replace(stand_in.encode(), name.encode(encoding))
    return data


def test_chinese_names_in_a_zip_file_are_read_or_the_option_is_named():
    Path("utf8.zip").write_bytes(unflagged_zip(["张三.py", "张三.py", "李四.py"], "utf-8"))
    assert sorted(grade("utf8.zip")) == ["张三", "张三-2", "李四"]

    Path("gbk.zip").write_bytes(unflagged_zip(["张三.py", "郑伟.py"], "gbk"))
    with pytest.raises(ValueError, match="--encoding gbk"):
        grade("gbk.zip")
    assert "郑伟" in grade("gbk.zip", "--encoding=gbk")

    lay_out("class", {"ada.zip": unflagged_zip(["作业/homework.py"], "gbk")})
    assert grade("class")["ada"]["total"] == "2"


def test_a_folder_with_an_export_for_each_section_gives_a_row_for_each_student(tmp_path):
    for section, students in ("monday", ["ada_1", "bo_2"]), ("friday", ["cy_3", "di_4"]):
        (tmp_path / "all" / section).mkdir(parents=True)
        for student in students:
            (tmp_path / "all" / section / f"{student}_77_homework.py").write_text("")
    found = exports.read(tmp_path / "all", tmp_path / "scratch", None)
    assert sorted(submission.label for submission in found) == ["ada_1", "bo_2", "cy_3", "di_4"]


def test_a_zip_file_cannot_write_outside_its_folder():
    with zipfile.ZipFile("export.zip", "w") as archive:
        archive.writestr(f"../../../../../../..{Path.cwd().as_posix()}/ada.py", CORRECT)
    assert [row["total"] for row in grade("export.zip").values()] == ["2"]
    assert not Path("ada.py").exists()


def test_late_work_joins_the_gradebook_and_nothing_is_lost(capsys):
    ada = Student(1, "Ada", [{"homework.py": CORRECT}])
    bob = Student(2, "Bob", [{"homework.py": WRONG_FGSM}])
    cy = Student(3, "Cy", [{"homework.py": CORRECT}])
    Path("sheet.csv").write_bytes(helpers.moodle_sheet([ada, bob, cy]).encode())
    lay_out("class", helpers.moodle([ada, bob]))
    lay_out("late", helpers.moodle([cy], joint="_"))
    assert grade("class", "--roster=sheet.csv")["Cy_303"]["note"] == "sent nothing"

    main(["grade", "late", "--csv=grades.csv", "--roster=sheet.csv"])
    assert [(row["name"], row["total"], row["note"]) for row in table("grades.csv")] == [
        ("Ada", "2", ""),
        ("Bob", "1", ""),
        ("Cy", "2", ""),
    ]
    assert [row["Grade"] for row in table("grades-upload.csv")] == ["2", "1", "2"]
    assert len(list(Path("grades-feedback").glob("*.txt"))) == 3

    with pytest.raises(ValueError, match="other tasks, weights"):
        grade("late", "--weight=fgsm=0.5")

    bob.attempts.append({"homework.py": CORRECT})
    lay_out("again", helpers.moodle([bob]))
    assert grade("again")["Bob_302"]["total"] == "2"
    assert "Bob_302: had 1 points, and now 2" in capsys.readouterr().out
    assert gradebook("grades-earlier.csv")["Bob_302"]["total"] == "1"
    assert "wrong sign" in Path("grades-earlier-feedback/Bob_302.txt").read_text()

    with Path("grades.csv").open("a") as file:
        file.write("marks that the instructor typed in")
    with pytest.raises(ValueError, match="left as it is"):
        grade("class")
