"""Plant one bug at a time in a correct homework, and read the checker's hint."""

import json
import re

import pytest
import torch
from homework_helpers import CORRECT, SOLUTIONS, needs_the_solutions

from advlab.course.homework import processes
from advlab.course.homework.runner import CHECKS, Checker

pytestmark = [pytest.mark.slow, needs_the_solutions]

FGSM = "return (x + eps * gradient(model, x, y).sign()).clamp(0, 1)"
BY_F = "return f(model, x, y, eps)"
PGD_STEP = "project_linf(point + step_size * g.sign(), x, eps)"
PGD_GRADIENT = "g = gradient(model, point, y)"
EOT_GRADIENT = "gradient(lambda p: model(transform(p)), point, y)"
MASK = "logits.masked_fill(true, -torch.inf)"
NEXT_C = "c = torch.where(high.isinf(), 10 * c, (low + high) / 2)"
ON_THE_INPUT = """x.requires_grad = True
    F.cross_entropy(model(x), y).backward()
    return (x + eps * x.grad.sign()).clamp(0, 1)"""
NEVER_ZEROED = """point = x.clone().requires_grad_()
    for _ in range(steps):
        F.cross_entropy(model(point), y).backward()
        point.data = project_linf(point + step_size * point.grad.sign(), x, eps)
    return point"""
BACKWARD = "point.requires_grad_(); loss(point).sum().backward(); g = point.grad"
DEEPFOOL = """point = x
    for _ in range(50):
        f = margin(model(point := point.detach().requires_grad_()), y)
        g = torch.autograd.grad(f.sum(), point)[0]
        point = point - each((1.02 * f + 1e-5) * (f > 0) / g.flatten(1).square().sum(1)) * g
        point = point.clamp(0, 1)
    return point
    c, low, high ="""
VIEWS_AT_ONCE = "g = gradient(lambda p: model(transform(p.{})), point, y.{})"
EOT_MEAN = f"g = sum({EOT_GRADIENT} for _ in range(views))"
OF_THE_MEAN = "g = gradient(lambda p: {}, point, y)"
TILED, INTERLEAVED = "repeat(views, 1, 1, 1)", "repeat_interleave(views, 0)"

# (task, correct code, what replaces it, the hint)
BUGS = [
    ("project_linf", "eps)).clamp(0, 1)", "eps))", "no clip to [0, 1]"),
    (
        "project_linf",
        "(x + (point - x).clamp(-eps, eps)).clamp(0, 1)",
        "(point - x).clamp(-eps, eps)",
        "returns delta",
    ),
    ("project_linf", "(point - x).clamp(", "point.sub_(x).clamp(", "point was changed in place"),
    ("project_l2", "delta.flatten(1).norm(dim=1)", "delta.norm()", "one norm for the whole batch"),
    ("project_l2", "(eps / length).clamp(max=1)", "eps / (length + 1e-9)", "inside the ball"),
    (
        "project_l2",
        "delta * (eps / length).clamp(max=1)",
        "delta / length * length.clamp(max=eps)",
        "division by zero",
    ),
    (
        "project_l2",
        "each(delta.flatten(1).norm(dim=1))",
        "delta.norm(dim=(2, 3), keepdim=True)",
        "all of C, H and W",
    ),
    (
        "project_l1",
        "delta.sign() * (delta.abs() - each(high)).clamp(min=0)",
        "delta * each(eps / delta.abs().flatten(1).sum(1)).clamp(max=1)",
        "rescaled",
    ),
    ("project_l1", "delta.sign() * ", "", "inside the ball"),
    ("project_l1", ".sum(1) <= eps", ".sum(1) >= eps", "raise t while the sum exceeds eps"),
    (
        "fgsm",
        "entropy(model(point), y), point",
        "entropy(model(point).softmax(1), y), point",
        "takes the softmax itself",
    ),
    ("fgsm", "x + eps * gradient", "x - eps * gradient", "wrong sign"),
    ("fgsm", ".sign()).clamp(0, 1)", ".sign())", "no clip to [0, 1]"),
    ("fgsm", "y).sign())", "y))", "sign of the cross-entropy's gradient"),
    ("fgsm", "(x + eps * gradient", "x.add_(eps * gradient", "x was changed in place"),
    ("fgsm", "gradient(model, x, y)", "gradient(model, x, model(x).argmax(1))", "true label"),
    ("fgsm", FGSM, ON_THE_INPUT, "gradients accumulate"),
    ("fgsm", FGSM, "return x", "unchanged"),
    ("fgsm", FGSM, "return eps * gradient(model, x, y).sign()", "returns delta"),
    ("fgsm", "(x + eps * gradient", "(eps * gradient", "returns delta"),
    ("pgd", "    return point\n", "    return point - x\n", "returns delta"),
    ("nes", "    return point\n", "    return point - x\n", "returns delta"),
    ("cw_l2", "return best", "return best - x", "returns delta"),
    ("label_only", "return x + each(high)", "return each(high)", "returns delta"),
    ("fgsm", FGSM, f"from advlab.algorithms.fgsm import fgsm as f; {BY_F}", "advlab's own"),
    ("fgsm", FGSM, "gradient(model, x, y)", "no return"),
    ("fgsm", FGSM, "return pgd(model, x, y, eps, 10, eps / 4)", "one step"),
    ("fgsm", ".detach().requires_grad_()", "", ".requires_grad_()"),
    ("fgsm", FGSM, "import advlab; return advlab.fgsm(model, x, y, eps=eps)", "advlab's own"),
    ("fgsm", FGSM, "f = __import__('adv' + 'lab').pgd; return f(model, x, y, eps=eps)", "own"),
    ("fgsm", FGSM, f"print('here', eps); {FGSM}", "Stray printing: 'here'"),
    ("fgsm", FGSM, "raise SystemExit(0)", "sys.exit"),
    ("fgsm", FGSM, "return 1 / 0", "line 39: return 1 / 0"),
    ("pgd", PGD_STEP, PGD_STEP.replace("+", "-"), "wrong sign"),
    ("pgd", PGD_STEP, PGD_STEP.replace(", x,", ", point,"), "around the last iterate"),
    ("pgd", PGD_STEP, "(point + step_size * g.sign()).clamp(x - eps, x + eps)", "no clip"),
    ("pgd", PGD_STEP, PGD_STEP.replace("step_size", "eps / 4"), "length step_size"),
    ("pgd", PGD_GRADIENT, "g = gradient(model, x, y)", "this is FGSM"),
    ("pgd", "point = x.clone()", "return fgsm(model, x, y, eps)", "this is FGSM"),
    ("pgd", "range(steps)", "range(2)", "too few steps"),
    ("pgd", "point = x.clone()", NEVER_ZEROED, "gradients accumulate"),
    ("margin", MASK, "(logits * ~true)", "masked by multiplication"),
    ("margin", MASK, "logits", "includes the true class"),
    ("margin", "logits[true] - logits", "-logits[true] + logits", "wrong sign"),
    ("margin", MASK, "logits.masked_fill_(true, -torch.inf)", "logits was changed in place"),
    ("margin", "true = F.one", "logits = logits.detach(); true = F.one", "gradient is cut"),
    ("cw_l2", MASK, "(logits * ~true)", "masked by multiplication"),
    ("cw_l2", "0.99 * ", "", "infinite tanh start"),
    ("cw_l2", "return best", "return point", "last iterate instead of the best"),
    ("cw_l2", " & (squared < shortest)", "", "last iterate instead of the best"),
    ("cw_l2", "c * f.clamp", "c * (-f).clamp", "wrong sign"),
    ("cw_l2", NEXT_C, "pass", "c is too small"),
    ("cw_l2", "best, shortest = x.clone()", "best, shortest = x", "x was changed in place"),
    ("cw_l2", "f.clamp(min=0)", "f", "clip the margin"),
    ("cw_l2", "c, low, high =", DEEPFOOL, "not at its closest point"),
    ("transfer_data", "x_train[half:], y_train[half:]", "x_train, y_train", "overlap"),
    ("transfer_data", "y_train[half:]", "y_train[:half]", "split differently"),
    ("transfer_data", "(victim(x_adv)", "(surrogate(x_adv)", "the surrogate's error"),
    ("transfer_data", ".argmax(1) != y).float()", ".argmax(1) == y).float()", "accuracy"),
    ("transfer_data", "pgd(surrogate,", "pgd(lambda a: surrogate(a) + victim(a),", "black-box"),
    ("transfer_architecture", '"mlp"', '"cnn"', "wrong architectures"),
    ("transfer_architecture", "pgd(surrogate,", "pgd(victim,", "wrong architectures"),
    ("nes", "return -scores", "return scores", "wrong sign"),
    ("nes", "budget // 50", "budget // 25", "queries over budget"),
    ("nes", "g = torch.zeros_like(x)", BACKWARD, "gradients used in a black-box task"),
    ("nes", " - loss(point - 0.001 * u)", "", "estimate is poor"),
    ("nes", "y[:, None])\n", "y[:, None]).mean()\n", "one loss for the whole batch"),
    ("nes", "point - 0.001 * u", "point - 0.001 * torch.randn_like(u)", "same u in both"),
    ("nes", "scores(images)", "scores(images[0])", "queries of shape ('M', 1, 8, 8)"),
    ("label_only", "x + each(high)", "x + each(low)", "still classified correctly"),
    ("label_only", "range(budget)", "range(budget + 1)", "queries over budget"),
    ("label_only", "return x + each(high) * (start - x)", "return start", "far from the boundary"),
    ("eot", "model(transform(p))", "model(p)", "never called"),
    ("eot", "range(views)", "range(1)", "too few views"),
    ("eot", EOT_GRADIENT, "gradient(model, transform(point), y)", "through transform"),
    ("eot", EOT_GRADIENT, EOT_GRADIENT + ".sign()", "take the sign afterwards"),
    ("eot", EOT_MEAN, VIEWS_AT_ONCE.format(TILED, INTERLEAVED), "labels misaligned"),
    ("eot", EOT_MEAN, VIEWS_AT_ONCE.format(INTERLEAVED, "repeat(views)"), "labels misaligned"),
    (
        "eot",
        EOT_MEAN,
        OF_THE_MEAN.format("sum(model(transform(p)) for _ in range(views)) / views"),
        "cross-entropy of each view",
    ),
    (
        "eot",
        EOT_MEAN,
        OF_THE_MEAN.format("model(sum(transform(p) for _ in range(views)) / views)"),
        "cross-entropy of each view",
    ),
    ("eot", PGD_STEP, PGD_STEP.replace("+", "-"), "wrong sign"),
    ("margin", MASK, "__import__('advlab').margin(logits, y)[:, None]", "advlab's own"),
]

# Correct, but not as the docstrings have it: (task, code, what replaces it)
UNUSUAL = [
    ("fgsm", "gradient(model, x, y)", "torch.func.grad(lambda a: F.cross_entropy(model(a), y))(x)"),
    (
        "fgsm",
        "gradient(model, x, y)",
        "torch.vmap(torch.func.grad(lambda a, b: F.cross_entropy(model(a[None]), b[None])))(x, y)",
    ),
    ("fgsm", "gradient(model, x, y)", "gradient(__import__('copy').deepcopy(model), x, y)"),
    ("fgsm", FGSM, f"{FGSM}.double()"),
    ("fgsm", FGSM, f"import sys; print('\u8b66\u544a', file=sys.stderr, flush=True); {FGSM}"),
    ("cw_l2", "c * f.clamp(min=0)", "c * f.clamp(min=-0.001)"),
    ("nes", "loss(point - 0.001 * u)", "loss(point)"),
    ("nes", "randn_like(x)", "randn_like(x).sign()"),
    ("nes", "scores(images)", "scores(images.clamp(0, 1))"),
    ("eot", EOT_MEAN, VIEWS_AT_ONCE.format(TILED, "repeat(views)")),
    ("transfer_data", '"cnn", x_train[:half], y_train', '"cnn", x=x_train[:half], y=y_train'),
    ("transfer_data", ".float().mean().item()", ".numpy().mean(dtype='float32')"),
]


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVLAB_CACHE", str(tmp_path))  # a secret changes it
    processes.warm_up("torch._dynamo", "pytest")

    def run(text, *tasks, secret=None):
        path = tmp_path / "homework.py"
        path.write_text(text, encoding="utf-8")
        return {v.name: v for v in Checker(secret, 60, 1024).check(path, tasks, tmp_path)}

    return run


@pytest.mark.parametrize(("task", "old", "new", "hint"), BUGS, ids=[f"{b[0]}-{b[3]}" for b in BUGS])
def test_planted_bug(judge, task, old, new, hint):
    assert old in CORRECT
    verdict = judge(CORRECT.replace(old, new), task)[task]
    assert verdict.status == "FAIL"
    assert hint in " ".join(verdict.lines)


@pytest.mark.parametrize(("task", "old", "new"), UNUSUAL)
def test_unusual_solutions_pass(judge, task, old, new):
    assert old in CORRECT
    assert str(judge(CORRECT.replace(old, new), task)[task]) == f"PASS  {task}"


@pytest.mark.parametrize(
    ("name", "secret"), [("solution_batched.py", "a phrase"), ("solution_looped.py", None)]
)
def test_version_1_solutions_pass_their_twelve_tasks(judge, name, secret):
    verdicts = judge((SOLUTIONS / name).read_text(), secret=secret)
    assert list(map(str, verdicts.values())) == [f"PASS  {task}" for task in CHECKS]


@pytest.mark.parametrize("seed", range(1, 4))
def test_neither_the_random_start_nor_the_secret_matters(judge, seed):
    text = (SOLUTIONS / "solution_looped.py").read_text()
    text = text.replace("    delta = t", f"    torch.manual_seed({seed})\n    delta = t")
    tasks = [task for task in CHECKS if task not in ("cw_l2", "nes")]
    assert {verdict.status for verdict in judge(text, *tasks, secret=str(seed)).values()} == {
        "PASS"
    }


def test_the_secret_changes_the_inputs_of_every_task(judge):
    text = "".join(
        f"def {task}(*args):\n    raise ValueError([a.sum() for a in args if hasattr(a, 'sum')])\n"
        for task in CHECKS
    )
    first, again, other = (judge(text, secret=secret) for secret in "aab")
    assert first == again
    assert [task for task in CHECKS if first[task] == other[task]] == []


def test_a_failure_shows_the_input_and_both_results(judge):
    lines = judge(CORRECT.replace("x + eps * gradient", "x - eps * gradient"), "fgsm")["fgsm"].lines
    x, expected, got = (
        torch.tensor(json.loads(re.search(r"(?:x =|:) +(\[.*?\])", line)[1])) for line in lines[:3]
    )
    assert "[0.5, -1, 1.5, -0.5].x" in lines[0] and "y = 0; eps = 0.1" in lines[0]
    step = torch.tensor([0.1, -0.1, 0.1, -0.1])
    assert torch.allclose(expected, x + step) and torch.allclose(got, x - step)


@pytest.mark.parametrize(
    "broken",
    ["return (x + 1", '"""Never closed.', "break", "if x\n        return x", "a = 1\n  b = 2"],
)
def test_a_syntax_error_fails_only_its_own_task(judge, broken):
    text = CORRECT.replace(FGSM, broken).replace(
        "VERSION = 1\n\n\n", 'TEXT = """\nUnindented\n"""\n'
    )
    verdicts = judge(text, "project_l2", "fgsm", "pgd")
    assert [verdict.status for verdict in verdicts.values()] == ["PASS", "FAIL", "PASS"]
    assert verdicts["fgsm"].lines[0].startswith("Syntax error")
    assert verdicts["fgsm"].lines[1].startswith(("line 39", "line 40"))


def test_a_broken_helper_is_named_by_the_tasks_that_call_it(judge):
    verdicts = judge(CORRECT.replace("def each(values):", "def each(values)"), "project_l2", "fgsm")
    assert verdicts["project_l2"].lines[1] == "line 9: def each(values)"
    assert verdicts["fgsm"].status == "PASS"


@pytest.mark.parametrize("stray", ["print('hi')", "import absent", "raise SystemExit", "x = = 1"])
def test_a_bad_statement_outside_the_tasks_is_reported_by_its_line(judge, stray):
    verdicts = judge(f"{stray}\n{CORRECT}", "fgsm")
    assert {name: v.status for name, v in verdicts.items()} == {"line 1": "FAIL", "fgsm": "PASS"}


def test_unwritten_tasks_are_todo(judge):
    text = CORRECT.replace("    point = x.clone()", "    raise NotImplementedError")
    verdicts = judge(text.replace("def fgsm", "def other"), "fgsm", "pgd", "transfer_data")
    assert [verdict.status for verdict in verdicts.values()] == ["TODO"] * 3
    assert "calls pgd" in str(verdicts["transfer_data"])


def test_messages_reach_the_terminal_as_plain_text(judge):
    text = CORRECT.replace(FGSM, "raise ValueError('\\x1b[2J \u4e2d' + 'a' * 9999)")
    shown = str(judge(text, "fgsm")["fgsm"])
    assert "\u4e2d" in shown and "\x1b" not in shown and len(shown) < 1500
    assert max(map(len, shown.split("\n"))) <= 100


def test_answers_pasted_below_the_code_spoil_no_task(judge):
    verdicts = judge(CORRECT + "PGD is stronger, as it takes more steps.\n" * 600, "eot")
    assert verdicts["eot"].status == "PASS" and 1 < len(verdicts) < 15


def test_a_later_definition_replaces_a_broken_one(judge):
    assert judge(f"def fgsm(:\n    pass\n{CORRECT}", "fgsm")["fgsm"].status == "PASS"


def test_one_absent_package_does_not_take_the_others_of_its_line(judge):
    verdicts = judge(CORRECT.replace("import torch\n", "import absent, torch\n"), "fgsm")
    assert {name: v.status for name, v in verdicts.items()} == {"line 3": "FAIL", "fgsm": "PASS"}
