"""The tour, the scripts and the homework file, in a real kernel."""

import json
import os
import zipfile

import pytest
from conftest import ROOT
from jupyter_client.manager import start_new_kernel

pytestmark = [pytest.mark.xdist_group("kernel"), pytest.mark.slow]
SCRIPT = ROOT / "01_fgsm_pgd.py"


@pytest.fixture(scope="module")
def kernel(private_cache, tmp_path_factory):
    manager, client = start_new_kernel(
        cwd=tmp_path_factory.mktemp("notebook"),
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
    )

    def run(cell, interrupt_at=None, error=None):
        """The cell's text and pictures. It must end with that error, or with none."""
        texts, pictures, errors = [], [], []

        def hear(message):
            content = message["content"]
            data = content.get("data", {})
            texts.append(content.get("text") or data.get("text/plain", ""))
            pictures.extend(["png"] * ("image/png" in data or "<img" in data.get("text/html", "")))
            errors.extend([content] * (message["msg_type"] == "error"))
            if interrupt_at and interrupt_at in texts[-1]:
                manager.interrupt_kernel()

        client.execute_interactive(cell, output_hook=hear, stop_on_error=False, timeout=600)
        assert [e["ename"] for e in errors] == [error] * bool(error), errors
        return "".join(texts), pictures

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_tour_runs_to_its_end_with_pictures_and_no_warning(kernel):
    cells = json.loads((ROOT / "tour.ipynb").read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    for source in sources:
        text, pictures = kernel(source)
        # In torch 2.2 an optimiser imports tqdm, which asks for Jupyter's widgets.
        assert "Warning" not in text.replace("TqdmWarning: IProgress", "")
        assert ("Notice:" in text) == ("script.run(" in source)
        if "advlab.show(" in source:
            assert pictures and "+----" not in text


def test_the_tour_finds_the_project_in_a_zip_file_from_finder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "advlab.zip", "w") as archive:
        archive.writestr("advlab/pyproject.toml", "the project")
        archive.writestr("__MACOSX/advlab/._pyproject.toml", "")
    cells = json.loads((ROOT / "tour.ipynb").read_text(encoding="utf-8"))["cells"]
    before_pip = "".join(cells[1]["source"]).partition("if SOURCE:")[0]
    names = {}
    exec(before_pip.replace('SOURCE = ""', f"SOURCE = {str(tmp_path / 'advlab.zip')!r}"), names)
    assert (names["SOURCE"] / "pyproject.toml").read_text() == "the project"


def test_a_script_runs_by_name_and_a_bad_option_costs_one_line(kernel):
    assert "Demo 01.2" in kernel(f'%run "{SCRIPT}" --demo 2 --set images=5')[0]
    assert kernel(f'%run "{SCRIPT}" --demo 99')[0].startswith("error: there is no demo 99")


@pytest.mark.parametrize("pasted", [False, True])
def test_an_interrupt_stops_the_script_and_not_the_kernel(kernel, pasted):
    kernel("import threading; threads = threading.active_count()")
    cell = SCRIPT.read_text(encoding="utf-8") if pasted else f'%run "{SCRIPT}"'
    text, _ = kernel(cell, interrupt_at="Demo 01.1", error="KeyboardInterrupt")
    assert "Demo 01.6" not in text
    assert kernel("threading.active_count() - threads")[0] == "0"


def test_the_homework_file_runs_by_name_and_pasted(kernel, python, tmp_path):
    assert python("-m", "advlab", "homework", "new", tmp_path, "--task", "fgsm").returncode == 0
    homework = tmp_path / "homework.py"
    for cell in f'%run "{homework}" fgsm', homework.read_text(encoding="utf-8"):
        text, _ = kernel(cell)
        assert "== fgsm" in text and "not written yet" in text
