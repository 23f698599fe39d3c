"""`advlab report --fill`, and the report's folder."""

from pathlib import Path

import pytest

from advlab.cli.report import main
from advlab.demos.page import Page
from advlab.report import running
from advlab.report.notes import Notes

FIGURES = {"01.3.acc.fgsm.eps0.05": 0.692, "03.4.queries.median": 766.0, "01.2.l1_l2": 0.00491}
LATEX = r"\frac{{a}}{b} {{\bf x}} {{ x }} {{0.5cm}} {{ a.b }} {{U.S.A}} {{01.02.2024}} {{}} {{ "


def filled(name, text):
    page = Page("01", "3", "4.2", "Accuracy", settings={"small_eps": 0.1})
    page.table("Accuracy", ["eps", "fgsm"], [["0.05", 0.692]])
    return Notes(Path(name), text).filled([page], FIGURES).decode()


@pytest.mark.parametrize(
    ("text", "result"),
    [
        (LATEX, LATEX),
        ("{{ 01.3.acc.fgsm.eps0.05 }}, {{03.4.queries.median}}", "0.692, 766"),
        (r"\emph{{{ 01.3.ACC.fgsm.eps0.05 : .1\% }}}", r"\emph{69.2\%}"),
        ("{{\u3000" + r"01.2.l1\_l2 }} {{ 01.2.l1_l2:.3f }}", "0.0049 0.005"),
        ("{{\r\n  03.4.queries.median\n}} {{~03.4.queries.median~}}", "766 766"),
        ("{{ 01.3.settings }}", r"Demo 01.3, seed 0; small\_eps=0.1"),
    ],
)
def test_placeholders_are_filled_and_other_braces_stay(text, result):
    assert filled("notes.tex", text) == result


def test_braces_that_look_like_a_placeholder_but_hold_no_id_are_named():
    notes = Notes(Path("a.md"), "{{0.5cm}} {{ my-figure }} {{ 03.4.queries.median }}")
    assert notes.passed_over() == ["{{ my-figure }}"]


def test_a_table_follows_the_language_indentation_and_line_ends():
    assert "\r\n> | 0.05 | 0.692 |\r\n" in filled("a.MD", "x\r\n> {{ 01.3.table1 }}\r\n")
    commented = filled("a.tex", "% {{ 01.3.table1 }}\n").splitlines()
    assert r"% 0.05 & 0.692 \\" in commented and all(line[0] == "%" for line in commented)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
def test_every_other_byte_stays(encoding, tmp_path):
    text = "准确率\r\n是 {{ 03.4.queries.median }}。\n"
    (tmp_path / "a.md").write_bytes(text.encode(encoding))
    result = Notes.read(tmp_path / "a.md").filled([], FIGURES)
    assert result == "准确率\r\n是 766。\n".encode(encoding)


@pytest.mark.parametrize(
    "name", ["01.3.acc.fgsm.eps0.5", "1.3.acc.fgsm.eps0.05", "acc.fgsm.eps0.05", "01.3 acc fgsm"]
)
def test_an_unknown_id_gets_its_line_and_the_nearest(name):
    with pytest.raises(ValueError, match=r"line 3: .* nearest id is 01.3.acc.fgsm.eps0.05"):
        filled("a.md", f"\n\n{{{{ {name} }}}}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.md", b"{{ 04.4.succes }}", "nearest id is 04.4.success$"),
        ("a.md", b"{{ 09.1.acc }}\n{{ 04.4.success:x }}", "line 1.*\n.*line 2.*unknown format"),
        ("a.md", "{{ 04.4.success }}".encode("utf-16"), "save it as UTF-8"),
        ("a.docx", b"", "takes a .md or .tex"),
        ("out/a.md", b"mine", "would replace"),
    ],
)
def test_bad_notes_stop_before_the_lecture_runs(name, content, message, tmp_path, monkeypatch):
    monkeypatch.delattr(running, "run_lecture")
    (tmp_path / "out").mkdir()
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        main(["--out", str(tmp_path / "out"), "--fill", str(tmp_path / name)])
    assert (tmp_path / name).read_bytes() == content
