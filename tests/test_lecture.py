"""`advlab report`, end to end. These tests share the suite's one full run of the lecture."""

import contextlib
import csv
import dataclasses
import html
import io
import json
import re
import shutil
import subprocess

import pytest
from browser import A4_WIDTH, chromium_page, hidden_parts
from conftest import ROOT

from advlab.cli.report import main
from advlab.demos import results
from advlab.report import lecture, notes, running, slider, writing
from advlab.report.verdicts import Verdicts

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("lecture")]

# Another processor trains slightly different models, so these are not pinned: they lie near their
# margin at seed 0, rest on one image, or fail on some other seeds.
UNSTEADY = {
    "01.1.same_size",
    "01.1.direction_matters",
    "01.1.dense_and_bright",
    "01.3.pgd_beats_fgsm",
    "01.3.sanity_order",
    "01.4b.restarts_agree",
    "02.1.search_needed",
    "02.2.methods_agree",
    "02.5.minimal_no_transfer",
    "03.1.data_irrelevant",
    "03.1.architecture_matters",
    "03.1.fgsm_better_from_mlp",
    "03.2.ensemble_helps",
    "03.3.low_margin_transfers",
    "04.1.minimal_fragile",
    "04.1.depth_survives",
    "04.1.eot_more_reliable",
    "04.1.eot_needs_budget",
    "05.1.texture_helps",
    "05.1.texture_costs_cnn",
    "05.2.det_beats_shape",
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The command's folder and output, and the pages that it drew them from."""
    folder, seen, run_lecture = tmp_path_factory.mktemp("report"), [], running.run_lecture
    old = folder / "old.json"
    earlier = {q.id: -1 for q in lecture.quoted_figures()} | {"00.0.acc.clean": 0.5}
    old.write_text(json.dumps({"format_version": 1, "figures": earlier}))
    arguments = ["--out", folder, "--compare", old, "--fill", ROOT / "examples" / "notes.tex"]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as out:
        patch.setattr(running, "run_lecture", lambda *a: seen.append(run_lecture(*a)) or seen[0])
        main(list(map(str, arguments)))
    return folder, out.getvalue(), *seen[0]


@pytest.fixture(scope="module")
def figures(report):
    return report[3]


def test_the_conclusions_hold(figures):
    failed = [c for c in lecture.conclusions() if not c.holds(figures)]
    assert [(c.id, c.in_words(figures)) for c in failed if c.id not in UNSTEADY] == []
    assert len(failed) <= 10


def test_most_figures_are_within_tolerance(figures):
    assert sum(bool(q.matches(figures[q.id])) for q in lecture.quoted_figures()) >= 105


def test_no_conclusion_holds_on_missing_numbers(figures):
    unknown = dict.fromkeys(figures, float("nan"))
    assert [c.id for c in lecture.conclusions() if c.holds(unknown)] == []
    assert len(Verdicts.of({0: unknown}).differences()) == 103 + 148


def test_every_page_fits_a_terminal_and_states_its_threat_and_lesson(report):
    for text in map(str, report[2]):
        assert text.isascii() and max(map(len, text.splitlines())) <= 100
        assert text.count("Threat model:") == text.count("Notice:") == 1


def test_the_page_is_complete_and_offline_and_links_to_every_file(report):
    folder, printed, pages, figures = report
    page = (folder / "index.html").read_text(encoding="utf-8")
    links = set(re.findall(r'href="([^"]+)"', page))
    files = {path.relative_to(folder).as_posix() for path in folder.glob("[tp]*/[!.]*")}
    assert {link for link in links if link[0] != "#"} == files | {"report.json"}
    assert {link[1:] for link in links if link[0] == "#"} <= set(re.findall(r' id="(.+?)"', page))
    assert len(list(folder.glob("plots/*.pdf"))) == sum(len(p.pictures) for p in pages) > 15
    assert '="http' not in page and "Going from corner to corner" in page
    for found in Verdicts.of({0: figures}).differences():
        label = found.subject.label
        assert label in html.unescape(page) and label in " ".join(printed.split())
        assert lecture.cause_of(found.subject.id) in html.unescape(page)
    assert re.search(r"\n  \S+ +fails +holds +verdict\n", printed) and printed.count("\n") < 120
    moved = (folder / "tables" / "moved.csv").read_text()
    assert re.search(r"00.0.acc.clean,0.5,[01].\d+,now within", moved)


def test_every_picture_has_a_caption_that_says_more_than_its_title(report):
    page = html.unescape((report[0] / "index.html").read_text(encoding="utf-8"))
    for picture in (picture for demo in report[2] for picture in demo.pictures):
        assert picture.caption in page and len(picture.caption) > 30, picture.title
        assert picture.title.lower() not in picture.caption.lower()


def test_the_files_carry_their_settings_and_the_numbers(report):
    folder, _, _, figures = report
    for suffix in "md", "tex", "csv":
        text = (folder / "tables" / f"4.2-accuracy-against-eps-1.{suffix}").read_text()
        assert "seed 0" in text and "Linf" in text and "images=500 steps=20" in text
    summary = json.loads((folder / "report.json").read_text())
    assert len(summary["conclusions"]) == 103 and summary["format_version"] == 1
    assert results.load(folder / "report.json")["figures"] == pytest.approx(figures, nan_ok=True)
    filled = (folder / "notes.tex").read_text()
    assert rf"\textbf{{{100 * figures['01.3.acc.fgsm.eps0.05']:.0f}\%}}" in filled
    assert r"\frac{1}{10}" in filled and r"\begin{tabular}" in filled and "{{" not in filled


def test_every_id_and_the_markdown_example_can_be_filled(report):
    _, _, pages, figures = report
    text = (ROOT / "examples" / "notes.md").read_text()
    text += "".join(f"\n{{{{{name}}}}}" for name in notes.fillings(pages, figures))
    assert b"{{" not in notes.Notes(ROOT / "notes.md", text).filled(notes.fillings(pages, figures))


def test_the_stored_run_fills_every_id_as_the_run_itself_did(report, tmp_path):
    folder, _, pages, figures = report
    known = notes.fillings(pages, figures)
    source = tmp_path / "all.tex"
    source.write_text("".join(f"{{{{ {name} }}}}\n" for name in known))
    main(["--out", str(tmp_path / "out"), "--from", str(folder), "--fill", str(source)])
    assert (tmp_path / "out" / "all.tex").read_bytes() == notes.Notes.read(source).filled(known)


@pytest.fixture(scope="module")
def tab():
    with chromium_page() as tab:
        yield tab


def assert_whole_on_every_screen_and_on_paper(tab):
    tab.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
    for width, media in (390, "screen"), (800, "screen"), (1280, "screen"), (A4_WIDTH, "print"):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(media=media)
        assert hidden_parts(tab) == [], (width, media)
    tab.emulate_media(media="screen")


def test_the_page_leads_with_its_conclusion_and_what_moved_and_is_never_cut_off(report, tab):
    tab.goto((report[0] / "index.html").as_uri())
    lead = tab.inner_text("h1 + #conclusion")
    assert re.match(r"\d+ of the lecture's 103 conclusions hold", lead)
    changed = int(re.search(r"(\d+) of the verdicts have changed", lead)[1])
    assert tab.locator("#moved > table tbody tr").count() == changed > 100
    assert_whole_on_every_screen_and_on_paper(tab)


def test_the_slider_works_by_keyboard_and_counts_what_it_shows(report, tab):
    tab.goto((report[0] / "index.html").as_uri())
    assert tab.inner_text("#slider output") == "0.08"
    counts = re.findall(r"on (\d)", tab.inner_text("#tally"))
    assert sum(map(int, counts)) == tab.locator("#slider .bad").count() > 0
    tab.press("#slider input", "Home")
    assert tab.inner_text("#slider output") == "0.00" and tab.locator("#slider .bad").count() == 0


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(report, tmp_path):
    tables = "".join(path.read_text() + "\n" for path in report[0].glob("tables/*.tex"))
    text = (report[0] / "notes.tex").read_text().replace(r"\end{doc", tables + r"\end{doc")
    (tmp_path / "all.tex").write_text(text)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.fixture(scope="module")
def two_seeds(report):
    """The files of a report without pictures, whose first seed has an odd figure."""
    _, _, pages, figures = report
    runs = {0: figures | {"00.0.params.model_a": 50}, 1: figures}
    plain = [dataclasses.replace(page, pictures=[]) for page in pages]
    return writing.report_files(plain, runs, Verdicts.of(runs), None)


def test_the_page_of_two_seeds_says_how_steady_the_conclusions_are(two_seeds, tab):
    tab.goto("about:blank")
    tab.set_content(two_seeds["index.html"].decode())
    lead = tab.inner_text("#conclusion")
    assert "Over seeds 0 to 1" in lead and "1 on some seeds only" in lead
    assert_whole_on_every_screen_and_on_paper(tab)


def test_more_seeds_are_counted_and_an_unforeseen_difference_is_explained(two_seeds):
    files = two_seeds
    page = files["index.html"].decode()
    assert "We know of no particular cause" in page and "It holds on 1 of 2 seeds" in page
    assert json.loads(files["report.json"])["conclusions"]["00.0.clean_model"] == [False, True]
    accuracy, parameters, *_ = csv.DictReader(files["tables/figures.csv"].decode().splitlines())
    assert parameters["seeds within"] == "1 of 2" and accuracy["95% interval"].endswith("n = 2000")


def test_every_documented_cause_names_real_ids():
    ids = [entry.id for entry in [*lecture.quoted_figures(), *lecture.conclusions()]]
    for _, patterns, cause in lecture.causes():
        assert cause in map(lecture.cause_of, ids)
        for pattern in patterns.split(", "):
            assert any(re.fullmatch(pattern.replace("*", ".*"), name) for name in ids), pattern


def test_on_the_slider_a_flipped_digit_stays_flipped_and_noise_succeeds(monkeypatch):
    monkeypatch.setattr(slider, "STOPS", [0, 0.1, 0.6, 0.001])  # the last would undo any flip
    clean, small, large, last = (
        [panel["fooled"] for panel in s["panels"]] for s in slider.frames(0)
    )
    assert not any(clean) and sum(small[:5]) < sum(small[10:]) and sum(large[:5]) >= 3
    assert last == large
