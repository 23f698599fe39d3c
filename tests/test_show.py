"""Looking at images and outcomes, and getting the lecture's model from any folder."""

import pytest
import torch

import advlab

BRIGHTNESS = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1)


def dark_or_bright(x):
    mean = x.flatten(1).mean(1)
    return torch.stack([0.5 - mean, mean - 0.5], 1) * 20


def test_a_terminal_gets_the_three_images_and_the_answers(capsys):
    x = torch.zeros(5, 1, 16, 16)
    advlab.show(x, x + 1, dark_or_bright, most=2)
    out = capsys.readouterr().out
    assert out.startswith("2 of 5 images") and out.isascii()
    assert out.count(f"|{' ' * 16}|  |{'+' * 16}|  |{'@' * 16}|") == 2 * 16
    assert out.count("clean: 0") == out.count("adversarial: 1") == out.count("L2=16") == 2


@pytest.mark.parametrize("shape", [(2, 3, 224, 224), (3, 32, 32), (1, 28, 28), (1, 1, 900, 3)])
def test_any_image_fits_a_terminal(shape, capsys):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    advlab.show(x.numpy(), 1 - x.requires_grad_(), model=dark_or_bright)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 100 and len(lines) < 50 and lines[2].count("|") == 6


def test_showing_leaves_a_training_model_alone():
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(1), torch.nn.Flatten())
    advlab.show(BRIGHTNESS.expand(2, 1, 2, 2), model=model)
    assert model.training and model[0].running_mean == 0


@pytest.mark.parametrize(
    "x, options, message",
    [
        (torch.zeros(2, 16, 16, 3), {}, "1 or 3 channels"),
        (torch.zeros(0, 1, 4, 4), {}, "one or more images"),
        (255 * BRIGHTNESS, {}, "divide 0..255"),
        (BRIGHTNESS, {"x_adv": BRIGHTNESS[:1]}, "x_adv has shape"),
        (BRIGHTNESS, {"most": 0}, "most is 0"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        advlab.show(x, **options)


def test_an_outcome_is_one_line():
    x, y = torch.zeros(4, 1, 2, 2), torch.zeros(4)
    x_adv = x + torch.tensor([0, 0.25, 0.75, 0.75]).view(4, 1, 1, 1)
    assert repr(advlab.evaluate(dark_or_bright, x, y, x_adv)) == (
        "Outcome(2 of 4 fooled, accuracy 0.500, median Linf 0.75 and L2 1.5)"
    )
    assert (
        repr(advlab.evaluate(dark_or_bright, x, y, x)) == "Outcome(0 of 4 fooled, accuracy 1.000)"
    )


OWN_MODELS = """
import sys
import advlab
from advlab.course import digits, model_a

x, y = digits(20)
assert advlab.evaluate(model_a(), x, y, x).accuracy > 0.9
import models
assert models.MINE
advlab.show(x, model=model_a())
assert sys.modules["models"] is models and "matplotlib" not in sys.modules
"""


@pytest.mark.slow
def test_model_a_and_a_users_own_models_py_do_not_collide(python, tmp_path):
    (tmp_path / "models.py").write_text("MINE = True")
    done = python("-c", OWN_MODELS, cwd=tmp_path)
    assert "image: 1 (" in done.stdout and done.returncode == 0, done.stderr
