"""`advlab play`: its geometry, its server, and its page in headless Chromium."""

import json
import re
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import torch
from browser import A4_WIDTH, chromium_page, hidden_parts
from conftest import ROOT

import advlab
from advlab.cli.play import main
from advlab.cli.play.screens import REACH, Screens
from advlab.course import sources

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("play")]
JSON = {"Content-Type": "application/json"}
STUDENTS_FILE = """
import torch
import torch.nn.functional as F

def momentum_pgd(model, x, y, eps):
    x_adv, m = x.clone(), 0
    for _ in range(10):
        x_adv.requires_grad_()
        (g,) = torch.autograd.grad(F.cross_entropy(model(x_adv), y), x_adv)
        m = m + g / g.abs().mean()
        x_adv = (x_adv.detach() + eps / 4 * m.sign()).clamp(x - eps, x + eps).clamp(0, 1)
    return x_adv

def too_far(model, x, y, eps):
    return momentum_pgd(model, x, y, max(eps, 0.1))

def too_far_when_small(model, x, y, eps):
    return momentum_pgd(model, x, y, max(eps, 0.05))

def broken(model, x, y, eps):
    return x + eps * x.grad.sign()
"""


@pytest.fixture(scope="module")
def screens(private_cache):
    return Screens()


@pytest.mark.parametrize("norm, eps, order", [("linf", 0.12, torch.inf), ("l2", 1.2, 2)])
@pytest.mark.parametrize("row", range(3))
def test_the_slice_shows_pgd_and_the_real_classes(screens, model_a, digits, norm, eps, order, row):
    x, y = digits[0][row, None], digits[1][row, None]
    problem = {"image": x.flatten().tolist(), "label": y.item(), "model": "Model A", "target": None}
    walk = screens.steps(problem, norm, eps, 0.125, False)
    x_adv = advlab.pgd(model_a, x, y, eps=eps, norm=norm, random_start=False)
    assert torch.allclose(torch.tensor(walk["path"][-1]["pixels"]), x_adv.flatten(), atol=1e-4)

    start, end = torch.tensor(walk["places"])[[0, -1]]
    assert start.norm() == 0
    assert torch.isclose(end.norm(order) * REACH * eps, (x_adv - x).norm(order), rtol=1e-4)
    middle = (len(walk["regions"]) - 1) / 2
    for (across, up), image in (start.tolist(), x), (end.tolist(), x_adv):
        drawn = walk["regions"][round(middle * (1 - up))][round(middle * (1 + across))]
        assert model_a(image).softmax(1)[0, drawn] > 0.3  # the answer, or one tied with it


@pytest.mark.parametrize("attack", ["noise", "fgsm", "pgd"])
@pytest.mark.parametrize("norm, eps", [("linf", 0.05), ("l2", 0.5)])
def test_the_budget_is_in_the_chosen_norm(screens, attack, norm, eps):
    options = {"attack": attack, "norm": norm, "amount": eps, "place": [0, 0]}
    problem = {"image": [0.5] * 256, "label": None, "model": "MLP", "target": None}
    sizes = screens.attack(problem, **options)["sizes"]
    assert sizes[norm] == pytest.approx(eps, rel=1e-3)


def test_a_model_that_is_added_to_the_table_is_offered_even_under_a_used_title(
    screens, monkeypatch
):
    models = sources.load("models")
    monkeypatch.setattr(models, "FULL_NAMES", {"a": "Model A", "mlp": "Model A"})
    assert Screens().examples()["models"] == ["Model A", "Model A (mlp)"]


@pytest.fixture(scope="module")
def students_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("student") / "mine.py"
    path.write_text(STUDENTS_FILE)
    return path


@pytest.mark.parametrize(
    "function, message",
    [
        ("too_far", "the attack too_far .* is refused: .* breaks the budget by 0.02"),
        ("broken", r"mine.py, line 21: AttributeError.*\n +return x \+ eps \* x.grad.sign"),
    ],
)
def test_a_faulty_attack_is_refused_before_the_page_opens(
    screens, students_file, function, message
):
    with pytest.raises(ValueError, match=message):
        main(["--no-browser", "--attack", f"{students_file}:{function}"])


@pytest.fixture(scope="module")
def address(screens, students_file):
    command = [sys.executable, "-m", "advlab", "play", "--no-browser"]
    command += ["--attack", f"{students_file}:too_far_when_small"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        finally:
            server.kill()


@pytest.mark.parametrize(
    "method, path, headers, body, status",
    [
        ("GET", "/", {"Host": "localhost:8000"}, None, 200),
        ("GET", "/", {"Host": "example.invalid"}, None, 403),
        ("POST", "/examples", JSON | {"Host": "localhost.example.invalid"}, None, 403),
        ("GET", "/screens.py", {}, None, 404),
        ("POST", "/_problem", JSON, None, 404),
        ("POST", "/examples", {"Content-Type": "text/plain"}, None, 415),
        ("POST", "/review", JSON | {"Content-Length": "100001"}, None, 413),
        ("POST", "/review", JSON | {"Content-Length": "-1"}, None, 413),
        ("POST", "/review", JSON, "[" * 50_000, 400),
        ("POST", "/review", JSON, json.dumps({"review": 3}), 400),
        ("POST", "/attack", JSON, json.dumps({"problem": {"image": [1]}}), 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_server_answers_only_its_own_page(address, method, path, headers, body, status):
    connection = HTTPConnection(urlsplit(address).netloc, timeout=60)
    connection.request(method, path, body, headers)
    assert connection.getresponse().status == status
    connection.close()


@pytest.fixture(scope="module")
def page():
    with chromium_page() as page:
        yield page


@pytest.fixture
def said(page, address):
    """Opens the page, and gives a function that waits for the answer and reads part of it."""
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(address)
    page.wait_for_selector("#triptych figure")
    page.select_option("#attack", "pgd")

    def read(selector="#message"):
        page.wait_for_selector("body:not(.waiting)")
        if page.viewport_size["width"] == 1280:  # a projector shows it all without scrolling
            root = "document.documentElement"
            assert page.evaluate(f"[{root}.scrollWidth, {root}.scrollHeight]") == [1280, 720]
        return page.inner_text(selector)

    yield read
    assert faults == [] and {urlsplit(url).netloc for url in requests} == {urlsplit(address).netloc}


def test_a_drawing_is_fooled_only_once_the_user_has_said_what_it_is(page, said):
    page.click("#clear")
    assert said().startswith("The pad is empty") and page.is_hidden("#triptych")
    pad = page.locator("#pad").bounding_box()
    for i, (across, down) in enumerate([(0.25, 0.1), (0.75, 0.1), (0.6, 0.9)]):
        page.mouse.move(pad["x"] + across * pad["width"], pad["y"] + down * pad["height"])
        if i == 0:
            page.mouse.down()
    page.mouse.up()
    page.select_option("#target", "7")
    assert "Choose another target" in said()
    page.select_option("#target", "3")
    page.fill("#amount", "0.3")
    assert said().startswith("The model reads your drawing as 7, and after the attack as 3. Say")
    page.select_option("#label", "7")
    assert said() == "Fooled: the model now reads the 7 as 3."
    assert "at most 0.300" in said("#change") and "of 20 simulated photos" in said("#camera")
    page.select_option("#label", "9")
    assert said().startswith("The model misreads this 9 as 7 before any attack.")
    page.click("nav [value=steps]")
    assert said().endswith("It misreads this 9 as 7 before any attack.")


def test_every_attack_and_model_can_be_chosen(page, said):
    page.click("#more")
    page.click("#picks button >> nth=2")
    page.select_option("#model", "MLP")
    assert "Model A" in said("#others") and "MLP" not in said("#others")
    page.select_option("#attack", "noise")
    assert said() == "Not fooled: the model still reads 3." and page.is_disabled("#target")
    page.fill("#amount", "0.2")
    for attack in "fgsm", "pgd", "cw", "deepfool", "l0":
        page.select_option("#attack", attack)
        assert said().startswith("Fooled"), attack
    page.select_option("#attack", "sticker")
    said()
    page.click("#triptych canvas")
    assert 0 < int(re.search(r"(\d+) pixels", said("#change"))[1]) <= 16
    assert page.input_value("#row") == page.input_value("#column") == "6"


def test_the_robust_model_resists_what_fools_model_a(page, said):
    assert said().startswith("Fooled")
    page.select_option("#model", "robust model")
    page.fill("#amount", "0.04")
    assert said() == "Not fooled: the model still reads 1."
    page.click("nav [value=steps]")
    assert said().endswith("No step fools it.")


def test_a_students_attack_stands_under_its_name_beside_ours(page, said):
    page.select_option("#attack", label="too_far_when_small")
    page.fill("#amount", "0.15")
    assert said().startswith("Fooled") and "at most 0.150" in said("#change")
    assert re.search(r"too_far_when_small is your own.* FGSM gives .* PGD gives", said("#about"))
    page.fill("#amount", "0.02")
    assert re.match("the attack too_far_when_small .* is refused", said())
    assert page.is_hidden("#triptych")


def test_a_control_that_does_not_apply_shows_the_value_in_use(page, said):
    def shown():
        return page.input_value("#norm"), page.input_value("#target"), page.is_visible("#amount")

    page.select_option("#target", "8")
    page.select_option("#attack", "deepfool")
    assert shown() == ("l2", "", False) and said().startswith("Fooled")
    page.select_option("#attack", "l0")
    assert shown() == ("l0", "8", True)
    page.select_option("#attack", "pgd")
    assert shown() == ("linf", "8", True)


def test_after_quick_changes_only_the_present_answer_is_announced(page, said):
    page.fill("#amount", "0.3")
    said()
    page.evaluate(
        """() => {
          const $ = (id) => document.getElementById(id);
          window.announced = [];
          new MutationObserver(() => announced.push($("message").textContent))
            .observe($("message"), { childList: true });
          for (const target of ["4", "7"]) {
            $("target").value = target;
            $("target").dispatchEvent(new Event("input", { bubbles: true }));
          }
          document.querySelector("nav [value=steps]").click();
          $("back").click();
        }"""
    )
    present = said()
    assert present.startswith("Step 19 of 20") and "reaches 7" in present
    assert page.evaluate("announced") == ["Working…", present]


def test_pgd_can_be_stepped_through(page, said):
    def picture():
        return page.evaluate("document.getElementById('slice').toDataURL()")

    page.click("nav [value=steps]")
    page.select_option("#norm", "l2")
    page.fill("#amount", "2")
    assert said().startswith("Step 20 of 20") and "first fooled" in said()
    assert "Boundary" in said("#key")
    whole_path = picture()
    page.click("#next")
    assert said().startswith("Step 0 of 20: the model reads 1.") and picture() != whole_path
    page.fill("#step", "4")
    page.click("#back")
    page.check("#random-start")
    page.fill("#stride", "1")
    assert said().startswith("Step 3 of 20")
    page.fill("#amount", "0.05")
    page.select_option("#target", "8")
    assert said().endswith("No step reaches 8.")


def test_a_review_shows_its_swaps_and_stays_text(page, said):
    page.click("nav [value=review]")
    page.fill("#review", "🙂 <b>A GOOD</b> movie")
    assert said().startswith("Fooled with 1 swap")
    assert said("#after") == "🙂 <b>A DECENT</b> movie" and said("#before mark") == "GOOD"
    page.fill("#review", " \n")
    assert said().startswith("Type a review")
    page.fill("#review", "电影 " * 330)
    assert "knows none of these words" in said() and "%" not in said("main")
    page.fill("#review", "the movie")
    assert "none of the words that the attack may swap" in said() and "%" in said("main")
    page.fill("#review", "good " * 26)
    assert said().startswith("Use at most")
    page.click("#example")
    assert said("#before") == page.input_value("#review")


def test_the_keyboard_reaches_every_control_draws_and_moves_the_sticker(page, said):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.select_option("#attack", "sticker")
    page.focus("nav [value=review]")
    reached = set()
    for _ in range(20):
        press("Tab")
        reached.add(page.evaluate("document.activeElement.id"))
    assert reached >= {
        "pad",
        "clear",
        "more",
        "model",
        "attack",
        "target",
        "amount",
        "row",
        "column",
    }

    said()
    sticker = "document.querySelectorAll('#triptych canvas')[1].toDataURL()"
    in_the_corner = page.evaluate(sticker)
    page.focus("#column")
    press("End")
    said()
    assert page.input_value("#column") == "12" and page.evaluate(sticker) != in_the_corner

    page.select_option("#attack", "noise")
    page.focus("#pad")
    press(*["ArrowUp"] * 4, *["ArrowLeft"] * 2, "Space", *["ArrowRight"] * 4, *["ArrowDown"] * 8)
    assert said().startswith("The model reads your drawing as 7")


@pytest.mark.parametrize("width, media", [(390, "screen"), (683, "screen"), (A4_WIDTH, "print")])
def test_nothing_is_cut_off_on_a_narrow_screen_or_on_paper(page, said, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    try:
        for screen in "attack", "steps", "review":
            page.click(f"nav [value={screen}]")
            said()
            assert hidden_parts(page) == [], screen
    finally:
        page.emulate_media(media="screen")
