"""The documentation's examples run, and its links lead somewhere."""

import argparse
import re
import shlex
from importlib import import_module

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image

import advlab
from advlab.cli.run import run_script
from advlab.course import sources

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [block for block in blocks if not block.startswith("# needs a download")]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda p: p.name)
def test_examples_run(page, python, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples(page)), encoding="utf-8")
    result = python("example.py", cwd=tmp_path, OMP_NUM_THREADS="1")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in advlab.__all__ if not re.search(rf"`{name}\b", text)] == []


def commands(page):
    """Our own commands in a page's shell blocks and inline code, unless they hold a placeholder."""
    text = page.read_text(encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    found = lines + re.findall(r"`((?:python|advlab) [^`\n]+)`", text)
    if page.name.startswith(("lab", "exercises")):  # test_lab.py runs those with a student's code
        found = [c for c in found if not re.search(r"--attack|03_\S+ --demo 5", c)]
    ours = r"python 0\d|python -m extras\.[a-z]|advlab (run \S|[a-z]+ .*-)"
    return [c for c in found if re.match(ours, c) and not re.search(r"\[|\b[A-Z]{3,}\b|\.\.\.", c)]


class Parsed(Exception):
    """The command's options are valid; running it needs a download or minutes."""


def lay_out_a_users_folder(folder):
    """A model that calls an image bright from 100.5 of 255, and images of 100."""
    (folder / "net.py").write_text(
        "import torch\n"
        "def build():\n"
        "    return lambda x: (x.mean((1, 2, 3)) - 100.5 / 255)[:, None] * torch.tensor([-9, 9])\n"
    )
    np.savez(folder / "test.npz", x=np.full((2, 3, 8, 8), 100, "uint8"), y=[0, 0])
    (folder / "photos").mkdir()
    for path in folder / "photo.jpg", folder / "photos" / "a.png":
        Image.new("RGB", (8, 8), (100, 100, 100)).save(path)


@pytest.mark.slow
@pytest.mark.parametrize("command", sorted({c for page in PAGES for c in commands(page)}))
def test_shell_examples_run(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    program, name, *arguments = shlex.split(command.replace("-m extras.", ""))
    if "net.py" in command:
        lay_out_a_users_folder(tmp_path)
        assert not import_module(f"advlab.cli.{name}").main(arguments)
        assert list(tmp_path.glob("audit.json" if name == "audit" else "photo-adversarial.png"))
        return
    if program == "advlab" and name != "run":
        parse = argparse.ArgumentParser.parse_args

        def stop(parser, argv):
            parse(parser, argv)
            raise Parsed

        monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop)
        with pytest.raises(Parsed):
            import_module(f"advlab.cli.{name}").main(arguments)
        return
    name = arguments.pop(0) if name == "run" else name
    modules = sources.lecture_scripts() | sources.extras()
    script = sources.load(modules[name[:2] if name[0] == "0" else name]).script
    chosen = script.select(re.findall(r"--demo (\w+)", command))
    # Demos that train models of their own have their tests; here they only check their settings.
    if "--demo" in arguments and script.name != "05":
        small = ["--set", "images=3"] if "images" in chosen[0].settings else []
        run_script(script, arguments + small)
        assert "Notice:" in capsys.readouterr().out
    else:
        run_script(script, [*arguments, "--list"])
        assert chosen[0].title in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_commands_can_be_pasted_into_zsh_and_powershell(page):
    text = page.read_text(encoding="utf-8")
    for line in "".join(re.findall(r"```sh\n(?!#!)(.*?)```", text, re.DOTALL)).splitlines():
        assert " #" not in line and ("&&" not in line or "```powershell" in text), line
