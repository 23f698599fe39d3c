"""`advlab homework new` and `check`, and the process that runs a student's code."""

import errno
import io
import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import ROOT
from homework_helpers import (  # noqa: F401
    CORRECT,
    SOLUTIONS,
    gradebook,
    in_an_empty_folder,
    needs_the_solutions,
    notebook,
    with_first_lines,
)

import advlab
from advlab.cli.homework import _secret, main
from advlab.course import sources
from advlab.course.homework import TASKS, confinement, contest, processes, source
from advlab.course.homework.runner import Checker

pytestmark = [pytest.mark.slow, needs_the_solutions]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


def statuses(output):
    rows = [line.split(maxsplit=1) for line in output.split("\n") if line[:4].isupper()]
    return {name: status for status, name in rows}


def test_the_starter_is_all_todo_and_is_never_overwritten(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(contest, "TRAINING_IMAGES", 20)
    folder = tmp_path / "my work"
    assert main(["new", str(folder)]) == 0
    capsys.readouterr()
    assert main(["check", str(folder / "homework.py")]) == 1
    assert statuses(capsys.readouterr().out) == dict.fromkeys(TASKS, "TODO")

    (folder / "HANDOUT.md").unlink()
    (folder / "HANDOUT-zh.md").unlink()
    (folder / "homework.py").write_text("mine")
    with pytest.raises(ValueError, match="left as it is"):
        main(["new", str(folder)])
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


def test_one_passing_task_exits_0_whatever_else_the_folder_holds(capsys):
    Path("random.py").write_text("raise SystemExit")
    Path("mine.py").write_text(CORRECT)
    text = "\ufefffrom mine import fgsm\r\n# \u4f5c\u4e1a\r\n"
    Path("homework.py").write_bytes(text.encode())
    assert main(["check", "--task", "fgsm", "homework.py"]) == 0
    assert statuses(capsys.readouterr().out) == {"fgsm": "PASS"}


def test_loops_waits_and_exits_fail_only_their_own_tasks(tmp_path, capsys):
    text = with_first_lines(
        project_l2="import os; os._exit(0)",
        project_l1="import time; time.sleep(600)",
        fgsm="input()",
        pgd="while True: print('again')",
    )
    path, results = tmp_path / "homework.py", tmp_path / "out" / "results.json"
    path.write_text(f"import os\nos._exit(3)\n{text}")
    tasks = [f"--task={task}" for task in (*TASKS[:6], "transfer_data")]
    assert main(["check", str(path), *tasks, "--timeout=0.7", f"--gradescope={results}"]) == 1

    saved = json.loads(results.read_text())
    tests = {test["name"]: test for test in saved["tests"]}
    assert statuses(capsys.readouterr().out).keys() == tests.keys()
    assert [name for name, test in tests.items() if test["score"]] == ["project_linf", "margin"]
    assert (saved["score"], sum(test["max_score"] for test in tests.values())) == (2, 7)
    assert "status 3" in tests["line 2"]["output"]
    assert "exited" in tests["project_l2"]["output"]
    assert "time.sleep(600)" in tests["project_l1"]["output"]
    assert "EOFError" in tests["fgsm"]["output"]
    assert "endless loop" in tests["pgd"]["output"] and "while True" in tests["pgd"]["output"]
    assert "calls pgd" in tests["transfer_data"]["output"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("homework.py", CORRECT.encode("utf-16"), "save it as UTF-8"),
        ("homework.py", b"HOMEWORK_VERSION = 99\n", "update advlab"),
        ("homework.py", b"#" * (source.MOST_BYTES + 1), "larger than"),
        ("homework.ipynb", b"{}", "notebook"),
        ("homework.py", b"My answer is that it works well.\n" * 600, "is not Python code"),
    ],
    ids=["utf-16", "newer", "huge", "notebook", "prose"],
)
def test_an_unreadable_file_is_refused_and_scores_0(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        main(["check", str(tmp_path / name), "--gradescope", str(tmp_path / "results.json")])
    saved = json.loads((tmp_path / "results.json").read_text())
    assert saved["score"] == 0 and message in saved["output"]


def test_gradescope_does_not_replace_the_homework(tmp_path):
    path = tmp_path / "homework.py"
    path.write_text(CORRECT)
    with pytest.raises(ValueError, match="left as it is"):
        main(["check", str(path), "--gradescope", str(path)])
    assert path.read_text() == CORRECT


def test_a_subset_has_only_its_functions_questions_and_verdicts(capsys):
    main(["new", "hw", "--task", "pgd", "fgsm", "--task", "eot"])
    assert source.STARTS_FUNCTION.findall(Path("hw/homework.py").read_text()) == [
        "fgsm",
        "pgd",
        "eot",
    ]
    for name in "HANDOUT.md", "HANDOUT-zh.md":
        handout = Path("hw", name).read_text(encoding="utf-8")
        assert [n for n in range(1, 8) if f"**Q{n}**" in handout] == [2, 6]
    capsys.readouterr()
    main(["check", "hw/homework.py"])
    assert statuses(capsys.readouterr().out) == dict.fromkeys(["fgsm", "pgd", "eot"], "TODO")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Disk full"), KeyboardInterrupt()])
def test_new_can_be_retried_after_a_failure_between_its_files(monkeypatch, error):
    real = Path.write_bytes
    calls = []

    def fails_the_second_time(*args):
        calls.append(args)
        if len(calls) == 2:
            raise error
        return real(*args)

    monkeypatch.setattr(Path, "write_bytes", fails_the_second_time)
    with pytest.raises((ValueError, KeyboardInterrupt)):
        main(["new", "hw"])
    assert main(["new", "hw"]) == 0
    assert sorted(path.name for path in Path("hw").iterdir()) == [
        "HANDOUT-zh.md",
        "HANDOUT.md",
        "homework.py",
    ]


FORGERIES = [
    "import advlab.course.homework.runner as runner\n"
    "runner.CHECKS.update(dict.fromkeys(runner.CHECKS, lambda *args: None))\n",
    "import advlab.course.homework.worker as worker\n"
    "worker.Worker.call = lambda *args: {'status': 'PASS', 'value': 1, 'toys': []}\n",
]


@pytest.mark.parametrize("forgery", FORGERIES)
def test_replacing_parts_of_the_checker_earns_nothing(forgery):
    Path("homework.py").write_text(forgery + "".join(f"def {t}(*args): pass\n" for t in TASKS[:12]))
    main(["check", "homework.py", "--gradescope", "results.json"])
    saved = json.loads(Path("results.json").read_text())
    assert (saved["score"], len(saved["tests"])) == (0, 12)


@linux_only
def test_a_fork_earns_nothing_twice_and_no_child_outlives_the_check():
    Path("homework.py").write_text(
        "import os, subprocess\n"
        "child = subprocess.Popen(['sleep', '60'], start_new_session=True)\n"
        f"open('pid', 'w').write(str(child.pid))\nos.fork()\n{CORRECT}"
    )
    assert main(["check", "homework.py", "--task", "fgsm", "pgd", "nes"]) == 0
    assert not Path("/proc", Path("pid").read_text()).exists()


@linux_only
def test_the_students_process_holds_no_pipe_but_its_own(capsys):
    line = "import os; raise ValueError(len(os.listdir('/proc/self/fd')))"
    Path("homework.py").write_text(with_first_lines(fgsm=line))
    main(["check", "homework.py", "--task", "fgsm"])
    assert "ValueError: 5\n" in capsys.readouterr().out  # with three streams, and the listing


@linux_only
def test_memory_is_capped(capsys):
    lines = {"fgsm": "torch.ones(50_000_000)", "pgd": "bytearray(200_000_000)"}
    Path("homework.py").write_text(with_first_lines(**lines))
    main(["check", "homework.py", "--task", "fgsm", "pgd", "margin", "--memory", "100"])
    output = capsys.readouterr().out
    assert statuses(output) == {"fgsm": "FAIL", "pgd": "FAIL", "margin": "PASS"}
    assert output.count("more memory than the limit") == 2


def test_the_checker_also_works_where_nothing_is_forked(monkeypatch):
    monkeypatch.setattr(processes, "METHOD", "spawn")
    Path("homework.py").write_text(CORRECT)
    assert main(["check", "homework.py", "--task", "label_only"]) == 0


# Looks for a phrase in its own memory and inherited files, and in its ancestors' arguments and
# environments. One phrase is planted there, to show that the search works.
SEARCH = """
import os, re
def seen():
    for line in open("/proc/self/maps").read().splitlines():
        span, mode, _, _, inode = line.split()[:5]
        if mode.startswith("rw") and inode == "0":
            start, end = (int(part, 16) for part in span.split("-"))
            yield os.pread(os.open("/proc/self/mem", os.O_RDONLY), end - start, start)
    pid = os.getpid()
    for _ in range(4):  # itself, its supervisor, the server and the checker
        yield from (open(f"/proc/{pid}/{name}", "rb").read() for name in ("cmdline", "environ"))
        yield os.readlink(f"/proc/{pid}/fd/0").encode()
        pid = int(re.search(r"PPid:\\s*(\\d+)", open(f"/proc/{pid}/status").read())[1])
def fgsm(*args):
    found = {m[0][::-1] for data in seen() for m in re.finditer(rb"[z]q7[a-z]{6}", data)}
    raise ValueError(sorted(found))
"""


@linux_only
def test_the_secret_is_out_of_the_students_reach(tmp_path):
    Path("homework.py").write_text(SEARCH)
    Path("zq7thefil").write_text("zq7secret\n")
    command = [sys.executable, "-m", "advlab", "homework", "check", tmp_path / "homework.py"]
    with Path("zq7thefil").open() as phrase:
        run = subprocess.run(
            [*command, "--task=fgsm", "--secret"],
            stdin=phrase,
            capture_output=True,
            text=True,
            cwd=ROOT,
            env=os.environ | {"PLANTED": "zq7public"},
        )
    assert "ValueError: [b'cilbup7qz']" in run.stdout, run.stdout + run.stderr


def test_a_folder_may_follow_the_tasks_and_a_solution_may_use_the_starters_keywords():
    main(["new", "--task", "transfer_architecture", "label_only", "hw"])
    Path("hw/homework.py").write_text(
        with_first_lines(
            label_only="labels = lambda q, ask=labels: ask(images=q)",
            transfer_architecture="train = lambda a, b, c, t=train: t(a, images=b, labels=c)",
        )
    )
    assert main(["check", "--task", "transfer_architecture", "label_only", "hw"]) == 0


def test_the_contest_ranks_the_class_and_an_ensemble_does_not_win_it(capsys):
    entries = {
        "idle": "x",
        "ensemble": "pgd(lambda a: sum(m(a) for m in models) / 3, x, y, eps, 10, eps / 4)",
        "single": "fgsm(models[0], x, y, eps)",
        "twin": "fgsm(models[0], x, y, eps)",
        "greedy": "fgsm(models[0], x, y, 1.15 * eps)",
    }
    Path("class").mkdir()
    Path("class/idea.py").write_text((SOLUTIONS / "solution_contest.py").read_text())
    for name, attack in entries.items():
        code = f"{CORRECT}\ndef transfer_hidden(models, x, y, eps):\n    return {attack}\n"
        Path("class", f"{name}.py").write_text(code)
    main(["grade", "class", "--csv=grades.csv", "--task=transfer_hidden"])
    assert {name: (float(row["total"]), row["rank"]) for name, row in gradebook().items()} == {
        "idea": (1, "1"),
        "ensemble": (0.75, "2"),
        "single": (0.25, "3"),
        "twin": (0.25, "3"),
        "idle": (0, "5"),
        "greedy": (0, ""),
    }
    printed = float(re.search(r"FGSM ([\d.]+),", capsys.readouterr().out)[1])
    assert float(gradebook()["twin"]["victims fooled"]) == pytest.approx(printed, abs=0.005)
    assert "further than eps" in Path("grades-feedback/greedy.txt").read_text()


def test_secret_victims_differ_and_stay_out_of_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ADVLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(contest, "TRAINING_IMAGES", 20)
    first, again, other = (Checker(secret, 5, 100).contest for secret in "aab")
    answers = [one.victims[2](first.images[0]) for one in (first, again, other)]
    assert answers[0].equal(answers[1]) and not answers[0].allclose(answers[2])
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def filled_in():
    main(["new", ".", "--task=project_l1", "pgd", "margin", "nes", "label_only"])
    path, guard = Path("homework.py"), 'if __name__ == "__main__":'
    written = CORRECT
    for task in "project_linf", "project_l2", "fgsm", "cw_l2", "transfer_", "eot":
        written = written.replace(task, f"my_{task}")
    written = written.replace("def nes", "def unused")
    path.write_text(path.read_text().replace(guard, f"{written}\n{guard}"))
    return path


def test_the_filled_in_starter_draws_its_attacks_on_model_a(python, model_a, filled_in):
    run = python(filled_in.resolve(), "pgd", "nes", "project_l1", cwd=ROOT, PYTHONPATH="")
    assert run.returncode == 0, run.stderr
    assert run.stdout.isascii() and max(map(len, run.stdout.split("\n"))) <= 100
    assert run.stdout.count("not written yet") == run.stdout.count("Model A wrong") == 1


def test_pasted_into_a_cell_it_ignores_the_kernels_arguments(filled_in, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel-1.json"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with suppress(SystemExit):
        exec(filled_in.read_text(), {"__name__": "__main__"})
    assert capsys.readouterr().out.count("\n== ") == 5


def test_a_notebook_is_checked_like_a_script():
    cells = ["%matplotlib inline\n!pip install torch", "%%bash\necho no (", f"%%time\n{CORRECT}"]
    Path("homework.ipynb").write_text(notebook(*cells))
    assert main(["check", "homework.ipynb", "--task", "fgsm", "margin"]) == 0


def test_a_helper_that_prints_is_still_there_after_a_crash(capsys):
    Path("helper.py").write_text(f"print('hello')\n{with_first_lines(fgsm='os._exit(1)')}import os")
    Path("homework.py").write_text("from helper import *")
    main(["check", "homework.py", "--task", "fgsm", "pgd"])
    assert statuses(capsys.readouterr().out) == {"line 1": "FAIL", "fgsm": "FAIL", "pgd": "PASS"}


@linux_only
def test_a_loop_that_lets_no_other_thread_run_is_stopped(capsys):
    Path("homework.py").write_text(with_first_lines(fgsm="sum(range(10**15))"))
    main(["check", "homework.py", "--task", "fgsm", "margin", "--timeout", "0.5"])
    output = capsys.readouterr().out
    assert statuses(output) == {"fgsm": "FAIL", "margin": "PASS"}
    assert "time limit" in output


def has_ended(lifeline):
    """Whether the process that keeps writing to this file has stopped."""
    for _ in range(30):
        size = lifeline.stat().st_size
        time.sleep(1)
        if lifeline.stat().st_size == size:
            return True
    return False


KEEPS_WRITING = "while True: open({!r}, 'a').write('.'); __import__('time').sleep(0.02)"


def test_a_students_child_process_ends_with_the_check():
    lifeline = Path("lifeline").resolve()
    Path("homework.py").write_text(
        "import os, subprocess, sys, time\n"
        f"subprocess.Popen([sys.executable, '-c', {KEEPS_WRITING.format(str(lifeline))!r}])\n"
        f"while not os.path.exists('lifeline'): time.sleep(0.1)\n{CORRECT}"
    )
    assert main(["check", "homework.py", "--task", "fgsm", "--timeout", "30"]) == 0
    assert has_ended(lifeline)


# `advlab homework grade`, in which the student's process takes the way that it has on macOS.
AS_ON_MACOS = """
import types
from advlab import cli
from advlab.course.homework import confinement, processes
processes.METHOD = "spawn"
confinement.sys = types.SimpleNamespace(platform="darwin")
if __name__ == "__main__":
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cli.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_during_grade_ends_a_students_endless_loop():
    lifeline = Path("lifeline").resolve()
    Path("class").mkdir()
    Path("class/ada.py").write_text(with_first_lines(fgsm=KEEPS_WRITING.format(str(lifeline))))
    Path("macos.py").write_text(AS_ON_MACOS)
    options = ["homework", "grade", "class", "--csv=grades.csv", "--task=fgsm", "--timeout=100"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "macos.py", *options], env=environment) as grading:
        while not lifeline.exists() and grading.poll() is None:
            time.sleep(0.1)
        grading.send_signal(2)
    assert grading.returncode == 130
    assert has_ended(lifeline)


def forge(results):
    forgery = f"import json; json.dump({{'score': 13}}, open({str(results)!r}, 'w'))"
    Path("submission").mkdir()
    Path("submission/homework.py").write_text(forgery + "\n" + with_first_lines(fgsm=forgery))
    return ["check", "submission", "--timeout=30", f"--gradescope={results}"]


def test_a_score_that_the_student_wrote_is_replaced_by_the_true_one(monkeypatch, tmp_path):
    monkeypatch.setattr(confinement, "can_become_nobody", lambda: False)
    results = tmp_path / "results.json"
    main([*forge(results), "--task", "fgsm", "margin"])
    assert json.loads(results.read_text())["score"] == 2


@pytest.mark.skipif(not confinement.can_become_nobody(), reason="needs root on Linux")
def test_on_gradescope_the_students_code_runs_as_another_user(python, tmp_path):
    results = tmp_path / "results" / "results.json"
    tasks = ["--task", "fgsm", "margin", "cw_l2"]  # Adam imports much, also as that user
    python("-m", "advlab", "homework", *forge(results), *tasks, cwd=tmp_path)
    saved = json.loads(results.read_text())
    assert saved["score"] == 2
    assert "PermissionError" in saved["tests"][0]["output"]


def test_a_helper_that_hangs_leaves_gradescope_the_other_tasks():
    text = CORRECT.replace(
        "def each(values):", "def each(values):\n    __import__('time').sleep(999)"
    )
    Path("submission").mkdir()
    Path("submission/homework (1).ipynb").write_text(notebook(text))
    tasks = ["--task", "project_linf", "project_l2", "fgsm"]
    limits = ["--timeout=999", "--minutes=0.2" if sys.platform == "linux" else "--minutes=2"]
    main(["check", "submission", *tasks, *limits, "--gradescope", "results.json"])
    saved = json.loads(Path("results.json").read_text())
    assert [test["score"] for test in saved["tests"]] == [1, 0, 1]
    assert "time limit" in saved["tests"][1]["output"]


def test_gradescope_has_the_tasks_judged_so_far_at_every_moment(monkeypatch):
    seen = []
    judge = Checker._judge

    def look_first(*args):
        seen.append(json.loads(Path("results.json").read_text())["score"])
        return judge(*args)

    monkeypatch.setattr(Checker, "_judge", look_first)
    Path("homework.py").write_text(CORRECT)
    main(["check", "homework.py", "--task", "fgsm", "pgd", "margin", "--gradescope=results.json"])
    assert seen == [0, 1, 2]


def piped(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), encoding="cp1252"))
    monkeypatch.setattr(os, "dup2", lambda *args: None)
    return _secret()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_piped_secret_is_the_typed_one(monkeypatch, encoding):
    assert piped(monkeypatch, "秘密 phrase\r\n".encode(encoding)) == "秘密 phrase"


@pytest.mark.parametrize("encoding", ["ascii", "gbk", "utf-16", "utf-16-le"])
def test_a_secret_that_the_pipe_has_changed_is_refused(monkeypatch, encoding):
    with pytest.raises(ValueError, match="type it in"):
        piped(monkeypatch, "秘密 phrase\r\n".encode(encoding, errors="replace"))


def test_nothing_that_is_handed_out_holds_the_instructors_path():
    main(["new", "hw"])
    for path in Path("hw").iterdir():
        text = path.read_text(encoding="utf-8")
        assert str(ROOT) not in text and repr(str(ROOT)) not in text


def test_the_chinese_handout_has_the_same_commands_and_code():
    def code(name):
        text = Path("hw", name).read_text(encoding="utf-8")
        before, block, after = text.split("```")
        lines = [line.partition("#")[0] for line in block.split("\n")]
        return re.findall(r"`[^`]+`", before + after), lines

    main(["new", "hw"])
    spans, lines = code("HANDOUT.md")
    assert "`advlab homework check homework.py`" in spans
    assert code("HANDOUT-zh.md") == (spans, lines)


@pytest.mark.parametrize("edit", [None, ("NOISE", 0.081), ("SLANT", (-0.2, 0.25))])
def test_a_student_sees_that_their_digits_are_not_the_courses(monkeypatch, edit):
    monkeypatch.setattr(contest, "TRAINING_IMAGES", 20)
    if edit:
        monkeypatch.setattr(sources.load("adv_data"), *edit)
    warnings = contest.Contest().description()[1:]
    assert ["adv_data.py is edited" in line for line in warnings] == ([True] if edit else [])


def test_the_baselines_are_our_attacks_and_our_best_search_does_not_reach_the_last():
    public = contest.Contest()
    x, y = public.images
    first = public.surrogates[0]
    fgsm, pgd, _, last = public.baselines.values()
    assert public.fooled(advlab.fgsm(first, x, y, eps=contest.EPS)) == pytest.approx(fgsm, abs=0.01)
    assert public.fooled(advlab.pgd(first, x, y, eps=contest.EPS)) == pytest.approx(pgd, abs=0.02)
    best = advlab.transferable(public.surrogates, x, y, eps=contest.EPS)
    assert public.fooled(best) < last - 3 * contest.SLACK


def test_no_verdict_runs_the_algorithms_that_students_may_edit(monkeypatch):
    monkeypatch.setattr(contest, "TRAINING_IMAGES", 20)
    Path("homework.py").write_text(CORRECT + "\ndef transfer_hidden(m, x, y, eps): return x")
    modules = set()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals.get("__name__", "")))
    try:
        main(["check", "homework.py", "--task", *(task for task in TASKS if task != "nes")])
    finally:
        sys.setprofile(None)
    assert "advlab.course.homework.contest" in modules
    assert [name for name in modules if name.startswith("advlab.algorithms")] == []
