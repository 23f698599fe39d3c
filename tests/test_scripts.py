"""The scripts as programs, on small settings. test_lecture.py has the one full run."""

import ast
import os
import re

import pytest
from conftest import ROOT

from advlab.cli import report, run
from advlab.course import sources
from advlab.demos import results

SCRIPT = sources.load("01_fgsm_pgd").script
FILES = sorted(ROOT.glob("0[1-5]_*.py"))
MAY_IMPORT = {"advlab", "advlab.demos", "advlab.text", "advlab.course", "advlab.course.reviews"}
each_script = pytest.mark.parametrize("path", FILES, ids=lambda path: path.name[:2])


def nodes(path, *kinds):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


@each_script
def test_a_script_imports_only_the_front_of_advlab(path):
    modules = [alias.name for node in nodes(path, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes(path, ast.ImportFrom)]
    assert "advlab.demos" in modules
    assert {name for name in modules if name.startswith("advlab")} <= MAY_IMPORT


@each_script
def test_a_script_has_one_idea_on_a_line(path):
    assert "fmt:" not in path.read_text(encoding="utf-8")
    assert nodes(path, ast.NamedExpr) == []
    packed = [node.lineno for node in nodes(path, ast.Assign) if isinstance(node.value, ast.Tuple)]
    unpacked = [n.lineno for n in nodes(path, ast.Assign) if isinstance(n.targets[0], ast.Tuple)]
    assert set(packed) & set(unpacked) == set()


@each_script
def test_a_script_reads_no_table_by_position(path):
    names = {node.attr for node in nodes(path, ast.Attribute)}
    assert names & {"rows", "columns", "tables", "blocks", "add"} == set()


@each_script
def test_each_demo_asks_a_question_names_its_algorithm_and_explains_its_settings(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    demos = [n for n in nodes(path, ast.FunctionDef) if "script.demo" in ast.unparse(n)]
    assert len(demos) == len(sources.load(path.stem).script.demos)
    for demo in demos:
        question, algorithm = ast.get_docstring(demo).split("\n\n")
        files = re.findall(r"advlab/\S+\.py", algorithm)
        assert question.endswith("?")
        assert files
        assert all((ROOT / file).is_file() for file in files)
        settings = demo.args.args[1:]
        assert len({setting.lineno for setting in settings}) == len(settings)
        assert all("  # " in lines[setting.lineno - 1] for setting in settings)


@pytest.mark.slow
def test_a_cold_run_on_one_core_with_only_torch_and_numpy_prints_the_same(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.modules.update(dict.fromkeys(['matplotlib', 'jinja2', 'PIL', 'transformers']))\n"
        "if hasattr(os, 'sched_setaffinity'):\n"
        "    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])\n"
    )
    (tmp_path / "every_script.py").write_text(
        "from advlab.cli import main\n"
        "from advlab.course import sources\n"
        "for module in sources.lecture_scripts().values():\n"
        "    sources.load(module)\n"
        "main()\n"
    )
    result = python(
        *["every_script.py", "run", "01", "--demo", 4, "--set", "images=20", "--json", "out.json"],
        cwd=tmp_path,
        PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}",
        PYTHONIOENCODING="cp1252",
        ADVLAB_CACHE=str(tmp_path / "缓 存"),
    )
    assert "training" in result.stderr and "Warning" not in result.stderr, result.stderr
    assert result.stdout == "".join(f"{page}\n" for page in SCRIPT.pages(0, ["4"], {"images": 20}))
    assert "01.4b.success.any" in results.load(tmp_path / "out.json")["figures"]


@pytest.mark.slow
def test_another_seed_gives_other_numbers():
    script = sources.load("04_physical_nlp").script
    assert script.run(4, seed=1).tables == script.run(4, seed=1).tables != script.run(4).tables


@pytest.mark.slow
def test_plots_are_saved_and_saved_again(tmp_path):
    for _ in range(2):
        run.run_script(SCRIPT, ["--demo", "6", "--set", "images=5", "--plot", str(tmp_path)])
    assert len(list(tmp_path.glob("01.6-*.png"))) == 1


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (run, "01 --demo 9", "no demo 9"),
        (run, "01 --json homework.py", "left as it is"),
        (report, "--out homework.py", "cannot write"),
        (report, "--out . --compare homework.py", "not a result file"),
    ],
)
def test_wrong_options_lose_nothing(command, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "homework.py").write_text("my work")
    with pytest.raises(ValueError, match=message):
        command.main(arguments.split())
    assert (tmp_path / "homework.py").read_text() == "my work"


@pytest.mark.slow
def test_an_error_is_one_line(python):
    result = python("-m", "advlab", "run", "01", "--demo", 9)
    assert result.returncode == 2 and result.stderr.count("\n") == 1


def test_no_demo_reads_the_lectures_values():
    for path in [*ROOT.glob("*.py"), *ROOT.glob("extras/*.py")]:
        text = path.read_text(encoding="utf-8")
        assert "advlab.report" not in text and "import lecture" not in text
