"""`advlab report --fill`, and the report's folder."""

import json
from pathlib import Path

import pytest

from advlab.cli.report import main
from advlab.demos.page import Page
from advlab.report import running
from advlab.report.folder import publish
from advlab.report.notes import Notes, fillings

FIGURES = {"01.3.acc.fgsm.eps0.05": 0.692, "03.4.queries.median": 766.0, "01.2.l1_l2": 0.00491}
LATEX = r"\frac{{a}}{b} {{\bf x}} {{ x }} {{0.5cm}} {{ a.b }} {{U.S.A}} {{01.02.2024}} {{}} {{ "


def filled(name, text):
    page = Page("01", "3", "4.2", "Accuracy", settings={"small_eps": 0.1})
    page.table("Accuracy", ["eps", "fgsm"], [["0.05", 0.692]])
    return Notes(Path(name), text).filled(fillings([page], FIGURES)).decode()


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


@pytest.mark.parametrize(
    ("name", "text", "result"),
    [
        ("a.tex", r"\frac{{ ID }}{2}", r"\frac{0.692}{2}"),
        ("a.tex", r"\frac{{ ID }}{{ ID }}", r"\frac{0.692}{0.692}"),
        ("a.tex", "\\frac 1\n {{ ID }}", "\\frac 1\n {0.692}"),
        ("a.tex", r"\frac{{{ ID }}}{2}", r"\frac{0.692}{2}"),
        ("a.tex", r"$10^{{ ID }} + x_{{ID}}$", "$10^{0.692} + x_{0.692}$"),
        ("a.tex", r"\sqrt[3]{{ ID }}", r"\sqrt[3]{0.692}"),
        ("a.tex", r"\textbf{{ ID:.0% }}", r"\textbf{69\%}"),
        ("a.tex", r"[width={{ ID }}\linewidth]", r"[width=0.692\linewidth]"),
        ("a.tex", "{{ID}} {{ID}}", "0.692 0.692"),
        ("a.tex", r"\SI{{{ ID:.1pct }}}{\percent}", r"\SI{69.2}{\percent}"),
        ("a.md", r"$10^{{ ID }} = {{ ID:.0% }}$", r"$10^{0.692} = 69\%$"),
        ("a.md", "$$\n\\frac{{ ID }}{2}\n$$", "$$\n\\frac{0.692}{2}\n$$"),
        ("a.md", "$5 or _{{ ID:.0% }}_ of $6", "$5 or _69%_ of $6"),
        (
            "a.txt",
            "x^{{ ID:.0pct }} points, {{ 01.3.settings }}",
            "x^69 points, Demo 01.3, seed 0; small_eps=0.1",
        ),
    ],
)
def test_a_number_stays_whole_as_an_argument_of_latex(name, text, result):
    assert filled(name, text.replace("ID", "01.3.acc.fgsm.eps0.05")) == result


@pytest.mark.parametrize(
    ("before", "commented"),
    [
        ("Old: % ", True),
        (r"a \\% b ", True),
        (r"50\% ", False),
        ("{{ 01.3.acc.fgsm.eps0.05:.1% }} ", False),
        ("% on the line above\n", False),
    ],
)
def test_a_table_in_a_latex_comment_stays_in_it(before, commented):
    lines = filled("a.tex", before + "{{ 01.3.table1 }}").splitlines()
    table = lines[-7:]
    assert "tabular" in table[0] and [line[0] == "%" for line in table] == [commented] * 7


def test_a_table_stays_in_its_list_item_and_is_aligned_in_plain_text():
    assert "\n   | 0.05 | 0.692 |\n" in filled("a.md", "1. {{ 01.3.table1 }}")
    assert "\n  eps    fgsm\n  ----  -----\n  0.05  0.692\n" in filled("a.txt", "{{ 01.3.table1 }}")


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
    result = Notes.read(tmp_path / "a.md").filled(FIGURES)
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
        ("a.docx", b"", "takes a .md, .tex or .txt"),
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


# A report.json as release 0.1 wrote it, cut down. Release 0.2 added the settings.
RELEASE_0_1 = {
    "format_version": 1,
    "seed": 3,
    "figures": {
        "03.1.error.fgsm.mlp.eps0.1": 0.198,
        "03.1.error.pgd.mlp.eps0.1": 0.224,
        "01.3.acc.random.eps0.1": 1.0,
        "03.4.queries.median": None,
    },
    "sample_sizes": {"01.3.acc.random.eps0.1": 500},
    "tables": [{"demo": "01.3", "title": "T", "columns": ["eps", "a"], "rows": [["0.1", None]]}],
}
RELEASE_0_2 = RELEASE_0_1 | {"settings": {"01.3": {"eps": [0.05, 0.1], "target": None}}}


@pytest.fixture
def fill_from(tmp_path, monkeypatch):
    """Fills notes from a stored run, where no demo can run, and gives the copy."""
    monkeypatch.delattr(running, "run_demos")
    monkeypatch.chdir(tmp_path)

    def fill(stored, text):
        Path("report.json").write_text(json.dumps(stored))
        Path("notes.md").write_text(text)
        main(["--out", "out", "--from", "report.json", "--fill", "notes.md"])
        return Path("out/notes.md").read_text()

    return fill


@pytest.mark.parametrize("stored", [RELEASE_0_1, RELEASE_0_2])
def test_notes_are_filled_from_either_release(fill_from, stored):
    text = "{{ 01.3.acc.random.eps0.1 }} {{ 03.4.queries.median:.1% }}\n\n{{ 01.3.table1 }}"
    copy = fill_from(stored, text)
    assert copy.startswith("1.000 (no value)\n") and "| 0.1 | - |" in copy and "seed 3" in copy


def test_settings_are_filled_only_if_the_file_holds_them(fill_from):
    text = "{{ 01.3.settings }}"
    assert fill_from(RELEASE_0_2, text) == "Demo 01.3, seed 3; eps=0.05,0.1 target=none"
    with pytest.raises(ValueError, match="line 1: there is no 01.3.settings.*\n.*Without --from"):
        fill_from(RELEASE_0_1, text)


def test_lines_that_quote_a_failed_conclusion_are_listed(fill_from, capsys):
    text = (
        "Noise leaves {{ 01.3.acc.random.eps0.1 }}.\n"
        "FGSM, at {{ 03.1.error.fgsm.mlp.eps0.1 }}, transfers better than\n"
        "PGD, at {{ 03.1.error.pgd.mlp.eps0.1:.0% }}.\n"
    )
    fill_from(RELEASE_0_2, text)
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.count("Check your words") == 1 and "notes.md, lines 2, 3." in printed
    assert "FGSM transfers better than PGD" in printed

    holding = RELEASE_0_2["figures"] | {"03.1.error.fgsm.mlp.eps0.1": 0.3}
    assert "FGSM, at 0.300" in fill_from(RELEASE_0_2 | {"figures": holding}, text)
    assert "Check your words" not in capsys.readouterr().out


def test_filling_again_keeps_an_edited_copy_and_the_rest_of_the_report(fill_from):
    publish(Path("out"), {"tables/a.md": b"table"})
    fill_from(RELEASE_0_2, "first")
    Path("out/notes.md").write_text("my edit")
    with pytest.raises(ValueError, match="has changed since"):
        fill_from(RELEASE_0_2, "second")
    assert Path("out/notes.md").read_text() == "my edit" and Path("out/tables/a.md").exists()


@pytest.mark.parametrize(
    "damage",
    [{"tables": [{}]}, {"tables": 3}, {"sample_sizes": {"none": 1}}, {"settings": {"01.3": 3}}],
)
def test_a_damaged_file_is_named(fill_from, damage):
    with pytest.raises(ValueError, match="report.json is damaged"):
        fill_from(RELEASE_0_2 | damage, "text")


@pytest.mark.parametrize("options", [[], ["--fill", "a.md", "--seed", "0"]])
def test_from_needs_notes_and_takes_no_seed(options, capsys):
    with pytest.raises(SystemExit):
        main(["--out", "out", "--from", "report.json", *options])
    assert "error: --from" in capsys.readouterr().err
