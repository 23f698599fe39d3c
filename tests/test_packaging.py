import ast
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from conftest import ROOT


@pytest.fixture
def project(tmp_path):
    """A copy of the project with an answer in instructor/, which a student's copy lacks."""
    copy = tmp_path / "project"
    for folder in "advlab", "extras", "instructor":
        if (ROOT / folder).is_dir():
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, copy)
    (copy / "instructor").mkdir(exist_ok=True)
    (copy / "instructor" / "answer.py").write_text("ANSWER = 42\n")
    return copy


def assert_no_answers_among(names):
    assert any(name.endswith("01_fgsm_pgd.py") for name in names)
    assert [name for name in names if "instructor" in name.split("/")] == []


@pytest.mark.slow
def test_the_wheel_and_the_source_package_hold_no_answers(python, project, tmp_path):
    built = python("-m", "hatchling", "build", "-d", tmp_path, cwd=project)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert_no_answers_among(wheel.namelist())
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as source:
        assert_no_answers_among(source.getnames())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_archive_holds_no_answers(project, tmp_path):
    def git(*arguments):
        done = subprocess.run(["git", *arguments], cwd=project, check=True, capture_output=True)
        return done.stdout.decode().strip()

    git("init")
    git("add", ".")
    assert "instructor/answer.py" in git("ls-files")
    git("archive", "-o", tmp_path / "course.zip", git("write-tree"))
    with zipfile.ZipFile(tmp_path / "course.zip") as archive:
        assert_no_answers_among(archive.namelist())


@pytest.mark.slow
def test_the_wheel_holds_one_top_level_name_and_runs_a_script(python, tmp_path):
    built = python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    assert built.returncode == 0, built.stderr
    site, elsewhere = tmp_path / "site", tmp_path / "elsewhere"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["advlab"]
    elsewhere.mkdir()
    (elsewhere / "models.py").write_text("raise SystemExit('the wrong models.py')")
    installed = python(
        *["-m", "advlab", "run", "01", "--demo", "1"], cwd=elsewhere, PYTHONPATH=str(site)
    )
    assert "Demo 01.1" in installed.stdout, installed.stderr
    assert installed.stdout == python("01_fgsm_pgd.py", "--demo", 1).stdout


@pytest.mark.slow
def test_help_does_not_import_torch(python):
    result = python("-X", "importtime", "-m", "advlab", "--help")
    assert "homework" in result.stdout and "torch" not in result.stderr


@pytest.mark.slow
def test_a_closed_pipe_ends_a_script_quietly():
    command = [sys.executable, "01_fgsm_pgd.py", "--demo", "1", "2"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert b"Error" not in run.stderr.read() and run.wait() == 0


LAYERS = [
    "algorithms",
    "core",
    "attacks",
    "search",
    "auditing text mutation features targets",
    "demos",
    "course _exports",  # _exports is all of the library, which the course may use
    "report",
    "cli __main__",
    "adv_data models extras",
]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer_of(module):
    return "_exports" if module == "advlab" else module.removeprefix("advlab.").split(".")[0]


def test_imports_point_only_to_the_same_or_an_earlier_layer():
    level = {name: i for i, names in enumerate(LAYERS) for name in names.split()}
    upward = []
    for path in (ROOT / "advlab").rglob("*.py"):
        own = path.relative_to(ROOT / "advlab").parts[0].removesuffix(".py")
        if own == "__init__":
            continue
        for module in imported_by(path):
            if level.get(layer_of(module), 0) > level[own]:
                upward.append(f"{path.name}: {module}")
    # The one exception: a script imports only `advlab`, and its last line runs the command line.
    assert upward == ["_exports.py: advlab.cli.run.command_line"]
