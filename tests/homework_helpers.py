"""What the homework's tests share: a solution, and exports as each course system writes them."""

import csv
import io
import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import ROOT

from advlab.course.homework import processes

SOLUTIONS = ROOT / "instructor"
HAS_SOLUTIONS = (SOLUTIONS / "solution_batched.py").exists()
needs_the_solutions = pytest.mark.skipif(not HAS_SOLUTIONS, reason="needs instructor/")
CORRECT = (SOLUTIONS / "solution_batched.py").read_text() if HAS_SOLUTIONS else ""
WRONG_FGSM = CORRECT.replace("x + eps * gradient", "x - eps * gradient")
STARTER = (ROOT / "advlab/course/homework/starter.py").read_text()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    processes.warm_up("torch._dynamo", "pytest")  # one server serves all tests
    monkeypatch.chdir(tmp_path)


def with_first_lines(**lines):
    text = CORRECT
    for task, line in lines.items():
        head = text[text.index(f"def {task}(") :].split("\n")[0]
        text = text.replace(head, f"{head}\n    {line}")
    return text


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "It's mine."}, *code]})


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def lay_out(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def gradebook(path="grades.csv", by="submission"):
    return {row[by]: row for row in table(path)}


@dataclass
class Student:
    number: int
    name: str
    attempts: list  # of {file name: content}; none if the student sent nothing
    late: bool = False  # the last attempt

    def id(self, system):
        return {
            "canvas": str(7000 + self.number),
            "moodle": str(300 + self.number),
            "blackboard": f"s_{self.number}",
            "gradescope": str(20270000 + self.number),
        }[system]

    def day(self, attempt):
        """In March 2027. The homework is due on the 10th."""
        return 11 if self.late and attempt == len(self.attempts) else attempt


def canvas(students):
    """Only the latest attempt. A name that the student has uploaded before gets a number."""
    export = {}
    for student in students:
        name = re.sub(r"\W", "", student.name.lower())
        late = "LATE_" if student.late else ""
        number = f"-{len(student.attempts) - 1}" if len(student.attempts) > 1 else ""
        for file, content in student.attempts[-1].items():
            file = Path(file).stem + number + Path(file).suffix
            export[f"{name}_{late}{student.id('canvas')}_{9000 + len(export)}_{file}"] = content
    return export


def moodle(students, joint="/"):
    """Only the latest attempt, in folders or, with the joint "_", flat."""
    export = {}
    for student in students:
        prefix = f"{student.name}_{student.id('moodle')}_assignsubmission"
        export[f"{prefix}_onlinetext{joint}onlinetext.html"] = "<p>My answers</p>"
        for file, content in student.attempts[-1].items():
            export[f"{prefix}_file{joint}{file}"] = content
    return export


def blackboard(students):
    """Every attempt, each with a receipt."""
    export = {}
    for student in students:
        id = student.id("blackboard")
        for attempt, files in enumerate(student.attempts, 1):
            prefix = f"Home_work 7_{id}_attempt_2027-03-{student.day(attempt):02}-12-00-00"
            receipt = f"Name: {student.name} ({id})\r\nAssignment: Home_work 7\r\n\r\nFiles:\r\n"
            for file, content in files.items():
                stored = f"{prefix}_{file.encode('ascii', 'xmlcharrefreplace').decode()}"
                export[stored] = content
                receipt += f"\tOriginal filename: {file}\r\n\tFilename: {stored}\r\n\r\n"
            export[f"{prefix}.txt"] = receipt
    return export


def gradescope(students):
    export = {}
    names = "---\n"
    for student in students:
        folder = f"submission_{500 + student.number}"
        names += (
            f"{folder}:\n  :submitters:\n  - :name: {student.name}\n"
            f"    :sid: '{student.id('gradescope')}'\n    :email: {student.number}@example.edu\n"
            f"  :created_at: 2027-03-{student.day(len(student.attempts)):02} 12:00:00.1234 Z\n"
            "  :results:\n    output: |-\n      - :name: Somebody Else\n        :sid: '1'\n"
        )
        for file, content in student.attempts[-1].items():
            export[f"assignment_1_export/{folder}/{file}"] = content
    return export | {"assignment_1_export/submission_metadata.yml": names}


def as_csv(rows):
    csv.writer(out := io.StringIO()).writerows(rows)
    return out.getvalue()


def canvas_sheet(students, points="2.00"):
    header = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
    rows = [
        [*header, "Quiz (51)", "Homework 7 (52)", "Current Score"],
        ["", "", "", "", "", "", "Manual Posting", ""],
        ["    Points Possible", "", "", "", "", "5.00", points, "(read only)"],
    ]
    for student in students:
        ids = [student.id(system) for system in ("canvas", "gradescope", "blackboard")]
        rows.append([student.name, *ids, "A", "4.50", "", "90.00"])
    return as_csv(rows)


def moodle_sheet(students, points="2.00"):
    header = "Identifier,Full name,Email address,Status,Grade,Maximum grade,Grade can be changed"
    rows = [[*header.split(","), "Last modified (submission)", "Last modified (grade)"]]
    for student in students:
        status = "Submitted for grading" if student.attempts else "No submission"
        if student.late:
            status += " - 12 hours 1 min late"
        who = [f"Participant {student.id('moodle')}", student.name, f"{student.number}@example.edu"]
        rows.append([*who, status, "", points, "Yes", "Monday, 1 March 2027, 12:00 PM", "-"])
    return "\ufeff" + as_csv(rows)
