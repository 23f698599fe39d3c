"""Beyond the digital norm ball: cameras, stickers and text (lecture 10 and 12).

Run `python 04_physical_nlp.py`. Add `--demo 2` for one demo, and `--set side=2` to change it.
"""

from functools import partial
from typing import Annotated

import torch
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import First
from advlab import text
from advlab.cli.run import command_line
from advlab.core.judge import Rate, median
from advlab.core.rows import size
from advlab.core.seeds import Random, derive
from advlab.course import reviews
from advlab.demos.captions import PGD, WHITE_BOX, answer, triptych
from advlab.demos.page import Images, Page, Table
from advlab.demos.script import Script
from advlab.demos.settings import Between, Count, Epsilons, Numbers
from advlab.text import checklist
from models import Name

script = Script("04", "Physical attacks and text")
CAMERA = f"{WHITE_BOX}, untargeted, seen through a camera (shift, blur, contrast, noise)"
COLUMNS = ["attack", "median L2", "digital", "under the camera", "in 90% of the views"]
VIEWS = 20  # photographs of each image
NEGATIVE, POSITIVE = 0, 1
SHOWN_WORDS = "good", "not", "chen", "film", "movie"
Reviews = Annotated[int, Between(2)]


def camera(seed: int) -> partial[Tensor]:
    """The judge's camera, which takes other photographs than the attacker's."""
    return partial(advlab.random_transform, random=Random(derive(seed, "judge")))


def photographed(
    net: nn.Module, x_adv: Tensor, y: Tensor, seed: int, target: Tensor | None = None
) -> Tensor:
    """Whether each image fools the model in each view, (N, VIEWS)."""
    photograph = camera(seed)
    views = [advlab.evaluate(net, x_adv, y, photograph(x_adv), target) for _ in range(VIEWS)]
    return torch.stack([view.success for view in views], 1)


def under_the_camera(
    page: Page, net: nn.Module, x: Tensor, y: Tensor, found: dict[str, Tensor]
) -> Table:
    table, grid = page.table(f"Error of the model, in {VIEWS} views of each image", COLUMNS), []
    for name, x_adv in found.items():
        fooled, digital = photographed(net, x_adv, y, page.seed), advlab.evaluate(net, x, y, x_adv)
        length, reliable = median(size(x_adv - x, "l2")), Rate.of(fooled.sum(1) >= 0.9 * VIEWS)
        table.add(name, length, digital.success_rate, Rate.of(fooled), reliable)
        image = x_adv[:3][-1]
        views = camera(page.seed)(image.repeat(5, 1, 1, 1))
        grid.append([answer(net, name, image), *(answer(net, "view", view) for view in views)])
    page.plot(Images("Camera views of one image, and the model's answers", grid[-4:]))
    return table


@script.demo("1a", "10.4", "The smallest attacks under a camera")
def smallest_attacks(
    page: Page, kappa: Numbers = (0, 10), images: First = 300, rounds: Count = 3, model: Name = "a"
) -> None:
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(f"{CAMERA}, smallest L2", "C&W bisects c in up to `rounds` runs; every image counts")
    found = {"clean": x, "deepfool": advlab.deepfool(net, x, y)}
    found |= {f"cw kappa{k}": advlab.cw_l2(net, x, y, kappa=k, rounds=rounds) for k in kappa}
    table = under_the_camera(page, net, x, y, found)

    _, barely, *_, deep = table.column("under the camera")
    lesson = "A perturbation that only just crosses the boundary does not survive a photograph."
    page.notice(
        f"under the camera DeepFool keeps {barely:.2f}, and C&W with kappa {kappa[-1]} {deep:.2f}.",
        lesson if deep > barely + 0.1 else "Try a kappa that is larger, but within reach.",
    )


@script.demo("1b", "10.4", "Expectation over Transformation")
def eot(
    page: Page, eps: Epsilons = (0.05, 0.08, 0.1), views: Count = 8, images: First = 300,
    steps: Count = 20, model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(f"{CAMERA}, Linf", f"{PGD}; EOT averages `views` views a step")
    eot_pgd = partial(advlab.eot_pgd, transform=advlab.random_transform, views=views)
    found = {}
    for e in eps:
        found[f"pgd eps{e}"] = advlab.pgd(net, x, y, eps=e, steps=steps, seed=page.seed)
        found[f"eot eps{e}"] = eot_pgd(net, x, y, eps=e, steps=steps, seed=page.seed)
    table = under_the_camera(page, net, x, y, found)

    kept = table.column("under the camera")
    e, by_pgd, by_eot = max(zip(eps, kept[::2], kept[1::2], strict=True), key=lambda r: r[2] - r[1])
    lesson = "Attacking the mean over views trades digital success for success in a photograph."
    page.notice(
        f"under the camera at eps {e}, PGD keeps {by_pgd:.2f} and EOT {by_eot:.2f}.",
        lesson if by_eot > by_pgd + 0.03 else "With these settings EOT is not worth its cost.",
    )


@script.demo("2", "10.5", "Stickers")
def stickers(
    page: Page, side: Annotated[int, Between(1, adv_data.SIDE)] = 4, images: First = 200,
    steps: Count = 40, model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(
        f"{WHITE_BOX}; any values in one {side} x {side} square; "
        "dodge (untargeted) or impersonate t = (y + 3) mod 10",
        "a sticker for each image; steps of 0.1 on the CE loss, each through 1 camera view",
    )
    strokes = adv_data.glyphs(y, adv_data.test_style(page.seed)[:images]) > 0.25
    table = page.table(
        "Success (a random sticker counts any error)",
        ["goal and place", "digital", "under the camera", "covers a stroke"],
    )
    found = {}
    for place, first in {"corner": 0, "digit": (adv_data.SIDE - side) // 2}.items():
        mask = torch.zeros_like(x[0], dtype=torch.bool)
        mask[:, first : first + side, first : first + side] = True
        touching = (strokes & mask).flatten(1).any(1)
        for goal, t in {"random": None, "dodge": None, "impersonate": (y + 3) % 10}.items():
            x_adv = advlab.patch_attack(
                net, x, y, mask=mask, target=t, transform=advlab.random_transform,
                steps=0 if goal == "random" else steps, seed=page.seed,
            )  # fmt: skip
            found[goal, place] = outcome = advlab.evaluate(net, x, y, x_adv, t)
            seen = photographed(net, x_adv, y, page.seed, t)
            table.add(f"{goal} {place}", outcome.success_rate, Rate.of(seen), Rate.of(touching))
    dodged, forged = found["dodge", "corner"], found["impersonate", "digit"]
    i = int((forged.success * (1 + (y == 1))).argmax())  # a success, and a 1 if possible

    def caption(outcome: advlab.Outcome, j: int) -> str:
        return f"{'' if outcome.success[j] else 'FAILED, '}{y[j]} read as"

    panels = triptych(net, x[i], forged.x_adv[i], "sticker" if forged.success[i] else "FAILED")
    page.art(f"Image #{i} with a sticker that aims at {(y[i] + 3) % 10}", *panels)
    shown = range(min(6, images))
    grid = [[answer(net, caption(o, j), o.x_adv[j]) for j in shown] for o in (dodged, forged)]
    page.plot(Images("Stickers that dodge (top) and impersonate y + 3 (bottom)", grid))

    lesson = "The model also decides by pixels that lie off the digit."
    if dodged.success_rate < 0.15:
        lesson = "This sticker is too weak to do much."
    elif dodged.success_rate <= table["dodge corner", "covers a stroke"]:
        lesson = "Even in the corner, a sticker this large covers the digit's strokes."
    page.notice(
        f"a sticker in the corner fools {dodged.success_rate:.2f} of the images;",
        f"one on the digit impersonates on {forged.success_rate:.2f}.",
        lesson,
    )


def sentiment_task(
    training: int, test: int, seed: int
) -> tuple[text.BagOfWords, list[str], Tensor]:
    """The bag-of-words model, with test reviews and their labels."""
    model = text.BagOfWords.fit(*reviews.make_reviews(training, seed=derive(seed, "train")))
    return model, *reviews.make_reviews(test, seed=derive(seed, "test"))


@script.demo("3", "12.3", "CheckList: what a good accuracy hides")
def behavioural_tests(page: Page, training: Reviews = 2000, test: Reviews = 1000) -> None:
    model, texts, labels = sentiment_task(training, test, page.seed)
    page.setup(
        "no attacker: templates and harmless rewrites, judged by the model's outputs",
        "bag-of-words logistic regression on generated reviews; INV and DIR use the test reviews",
    )
    opinions = partial(checklist.template, "the {aspect} was {word}", aspect=reviews.ASPECTS)
    new_praise = sorted({s for w in reviews.PRAISE for s in reviews.SYNONYMS[w]} - {*model.weights})
    new_blame = sorted({s for w in reviews.BLAME for s in reviews.SYNONYMS[w]} - {*model.weights})
    unseen = opinions(word=new_praise + new_blame)
    praises = [int(sentence.split()[-1] in new_praise) for sentence in unseen]
    negated = opinions(word=[f"not {word}" for word in reviews.PRAISE])
    complaint = checklist.append("and the ending was awful")
    tests = {
        "plain praise": checklist.mft(model, opinions(word=reviews.PRAISE), POSITIVE),
        "negated praise": checklist.mft(model, negated, NEGATIVE),
        "unseen synonyms": checklist.mft(model, unseen, praises),
        "another name": checklist.inv(model, texts, checklist.swap(reviews.NAMES)),
        "film -> movie": checklist.inv(model, texts, checklist.replace("film", "movie")),
        "a typo": checklist.inv(model, texts, checklist.add_typo),
        "add a complaint": checklist.directional(
            model, texts, complaint, toward=NEGATIVE, tolerance=0
        ),
    }
    accuracy = Rate.of(text.predict(model, texts) == labels)
    deleted = [sentence.rsplit(" ", 1)[0] for sentence in unseen]
    page.facts("The model (a weight above 0 means positive)", {
        "test accuracy": accuracy,
        **{f"weight of {word}": model.weights.get(word, 0.0) for word in SHOWN_WORDS},
        "most that an unseen word changes a logit": (model(unseen) - model(deleted)).abs().max(),
    })  # fmt: skip
    columns = ["capability", "type", "cases", "failure rate", "shortest failing text"]
    table = page.table("Behavioural tests", columns)
    for name, result in tests.items():
        shortest = min(result.failures, key=len, default="-")
        table.add(name, result.kind, result.cases, result.rate, shortest)

    worst = max(tests, key=lambda name: tests[name].rate)
    lesson = "A good overall accuracy can hide a whole kind of failure."
    page.notice(
        f"a model with accuracy {accuracy:.3f} fails {tests[worst].rate:.0%} of '{worst}'.",
        lesson if accuracy > 0.8 else "This model is too poor for its accuracy to hide anything.",
    )


@script.demo("4", "12.4", "Greedy synonym swaps")
def synonym_swaps(page: Page, training: Reviews = 2000, test: Reviews = 1000) -> None:
    model, texts, labels = sentiment_task(training, test, page.seed)
    threat = "black box with scores; sentiment words may become synonyms from a fixed table"
    page.setup(threat, "each step takes the swap that most lowers P(true label)")
    results = text.synonym_attack(model, texts, labels, reviews.SYNONYMS)
    replaceable = set(reviews.SYNONYMS)
    attackable = [r for r in results if r.was_correct and replaceable & set(r.original.split())]
    flipped = [result for result in attackable if result.success]
    swaps = torch.tensor([len(result.edits) for result in flipped])
    unseen = Rate.of(torch.tensor([e.new not in model.weights for r in flipped for e in r.edits]))
    page.facts("Reviews that are classified correctly and hold a replaceable word", {
        "reviews": len(attackable),
        "flipped": Rate.of(torch.tensor([result.success for result in attackable])),
        "median swaps of a flip": median(swaps),
        "flips with one swap": Rate.of(swaps == 1),
        "new words that never occur in training": unseen,
    })  # fmt: skip
    if not flipped:
        return page.notice("no review flipped. A failed attack does not prove robustness (2.4).")
    example = max(flipped, key=lambda result: result.before[POSITIVE])
    table = page.table("The most positive review that flipped", ["", "P(positive)", "review"])
    table.add("before", example.before[POSITIVE], example.original)
    table.add("after", example.after[POSITIVE], example.text)
    return page.notice(
        f"synonyms flip {len(flipped)} of {len(attackable)} reviews,",
        f"and {unseen:.0%} of the new words are unseen.",
        "An unseen word's evidence vanishes, so the words that happen to remain decide.",
    )


if __name__ == "__main__":
    command_line(script)
