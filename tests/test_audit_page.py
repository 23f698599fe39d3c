"""The audit's page, as its reader sees it in headless Chromium."""

import pytest
import torch
from browser import A4_WIDTH, chromium_page, hidden_parts
from toy import exact_distance, random_linear

import advlab
from advlab.auditing.trials import SETTINGS
from advlab.cli import audit_page

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("audit page")]

MODEL, X, Y = random_linear(20, (1, 4, 4))
EPS = exact_distance(MODEL, X, Y, "linf").quantile(0.6).item()


def rounded_and_softmaxed(x):
    return MODEL((1e5 * x).round() / 1e5).softmax(1)


def with_a_gradient_that_lies(x):
    scores = torch.tensor(x.flatten(1).tolist()) @ MODEL[1].weight.T + MODEL[1].bias
    return 2 * scores - x.flatten(1) @ MODEL[1].weight.T - MODEL[1].bias


@pytest.fixture(scope="module")
def tab():
    with chromium_page() as tab:
        yield tab


def opened(tab, model, eps=EPS):
    """Audit the model and show its page, which must be whole on a phone and on paper."""
    report = advlab.audit(model, X, Y, eps=eps)
    tab.set_content(audit_page.html(report, model="<b>net" * 20, data="a.npz", class_name=str))
    for width, media in (A4_WIDTH, "print"), (1280, "screen"), (390, "screen"):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(media=media)
        assert hidden_parts(tab) == [], (width, media)
    assert "<b>net" in tab.inner_text("h1")
    return tab.inner_text("h1 + #conclusion")


def test_a_healthy_model_gets_one_number(tab):
    lead = opened(tab, MODEL)
    assert "Quote a robust accuracy of 40.0%" in lead and "What is wrong" not in lead
    assert "passes 40.0% at the audited eps" in tab.inner_text("#curve figcaption")


def test_masking_that_was_overcome_leads_to_the_number_to_quote(tab):
    lead = opened(tab, rounded_and_softmaxed)
    parts = "What is wrong", "It got past", "Quote a robust accuracy of 40.0%", "What to do"
    places = [lead.index(part) for part in parts]
    assert places == sorted(places) and "Do not quote" not in tab.inner_text("body")


def test_an_inconclusive_audit_gives_no_number_to_quote(tab):
    lead = opened(tab, with_a_gradient_that_lies, EPS / 2)
    assert tab.title().startswith("Inconclusive") and lead.startswith("Inconclusive")
    assert "did not get past" in lead and "Quote a" not in tab.inner_text("body")
    assert "may lie far lower" in tab.inner_text("#curve figcaption")


def test_every_attack_is_explained():
    assert set(SETTINGS) == set(audit_page.ATTACKS_IN_WORDS)
