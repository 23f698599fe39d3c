"""Beyond the digital norm ball: cameras, stickers and text (lecture 10 and 12).

    python 04_physical_nlp.py                           runs every demo
    python 04_physical_nlp.py --demo 2 --set side=2     runs one, with a setting changed

Each demo is a function whose arguments are its settings, as in 01_fgsm_pgd.py. The camera is
advlab.random_transform: it shifts an image by up to a pixel, blurs it, changes its contrast and
adds noise, differently each time. One such photograph is a view.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import torch
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import First
from advlab import text
from advlab.course import reviews
from advlab.demos import (
    Between,
    Count,
    Epsilons,
    Images,
    Numbers,
    Page,
    Panel,
    Random,
    Rate,
    Script,
    Table,
    derive,
    median,
    triptych,
)
from advlab.text import checklist
from models import Name

script = Script("04", "Physical attacks and text", takes_mnist=True)

Side = Annotated[int, Between(1, adv_data.SIDE)]  # the type of a sticker's side
Reviews = Annotated[int, Between(2)]  # the type of a number of reviews

VIEWS = 20  # how many photographs of each attacked image the model is shown
MOST_DRAWN = 4  # attacks in one picture
NEGATIVE = 0  # the labels of the reviews
POSITIVE = 1

WHITE_BOX = "white box (the attacker has the model's gradients)"
CAMERA = f"{WHITE_BOX}, untargeted, seen through a camera (shift, blur, contrast, noise)"
ALL = "rates are over all images"
NO_DIGITS = "this demo is about our generated reviews, and uses no digits."


@torch.no_grad()
def predict(net: nn.Module, x: Tensor) -> Tensor:
    return net(x).argmax(dim=1)


def photograph(x: Tensor, seed: int) -> list[Tensor]:
    """VIEWS photographs of the batch x. Their randomness is not the one that the attacker saw."""
    random = Random(derive(seed, "judge"))
    return [advlab.random_transform(x, random) for _ in range(VIEWS)]


def read_photographs(net: nn.Module, x: Tensor, seed: int) -> Tensor:
    """The model's answer for each image in each view, (N, VIEWS)."""
    return torch.stack([predict(net, view) for view in photograph(x, seed)], dim=1)


def under_the_camera(
    page: Page, net: nn.Module, x: Tensor, y: Tensor, found: dict[str, Tensor]
) -> tuple[Table, dict[str, Tensor]]:
    """Show the model each attack's images: first as they are, and then through the camera."""
    table = page.table(f"Error of the model, with {VIEWS} views of each image", "attack")
    answers = {}
    for name, x_adv in found.items():
        answers[name] = read_photographs(net, x_adv, page.seed)
        fooled = answers[name] != y[:, None]
        table[name, "median L2"] = median((x_adv - x).flatten(1).norm(dim=1))
        table[name, "digital"] = Rate.of(predict(net, x_adv) != y)  # the share of True values
        table[name, "under the camera"] = Rate.of(fooled)
        table[name, "fooled in 90% of its views"] = Rate.of(fooled.sum(dim=1) >= 0.9 * VIEWS)
    return table, answers


@script.demo("1a", "10.4", "The smallest attacks under a camera")
def smallest_attacks(
    page: Page,
    kappa: Numbers = (0, 10),  # how far past the boundary C&W goes, in logits
    images: First = 300,  # how many test images
    rounds: Count = 3,  # of C&W's search for c
    model: Name = "a",  # the network under attack
) -> None:
    """Does the smallest perturbation that fools the model survive being photographed?

    Algorithms: advlab/algorithms/deepfool.py and advlab/algorithms/carlini_wagner.py
    """
    page.setup(
        threat=f"{CAMERA}, L2 as small as possible",
        method=f"C&W bisects c for each image, in up to {rounds} runs of Adam; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # Neither attack knows of the camera. The clean images show how often it misleads by itself.
    found = {"clean": x, "deepfool": advlab.deepfool(net, x, y)}
    for depth in kappa:
        found[f"cw, kappa {depth}"] = advlab.cw_l2(net, x, y, kappa=depth, rounds=rounds)

    table, answers = under_the_camera(page, net, x, y, found)

    del answers["clean"]  # the picture shows only the attacks
    draw_typical_views(page, x, y, found, answers)
    explain_smallest_attacks(page, table, max(kappa))


def explain_smallest_attacks(page: Page, table: Table, kappa: float) -> None:
    barely = table["deepfool", "under the camera"]
    deep = table[f"cw, kappa {kappa}", "under the camera"]
    page.notice(f"Under the camera DeepFool fools {barely:.2f} of the views,")
    page.notice(f"and C&W with kappa {kappa} fools {deep:.2f}.")
    if barely < table["deepfool", "digital"] - 0.3:
        page.notice("A photograph often undoes a perturbation that only just crosses the boundary.")
    if deep > barely + 0.1 and kappa > 0:
        page.notice("One that goes deeper survives more often.")


@script.demo("1b", "10.4", "Expectation over Transformation", takes_attacks=True)
def expectation_over_transformation(
    page: Page,
    eps: Epsilons = (0.05, 0.08, 0.1),  # the budgets to try
    views: Count = 8,  # how many photographs EOT averages over in each step
    images: First = 300,  # how many test images
    steps: Count = 20,  # of PGD and EOT
    model: Name = "a",  # the network under attack
) -> None:
    """EOT is PGD on the mean loss over random photographs. What does knowing the camera gain?

    Algorithms: advlab/algorithms/eot.py and advlab/algorithms/pgd.py
    """
    page.setup(
        threat=f"{CAMERA}, Linf",
        method=f"both climb the cross-entropy in steps of 2.5 eps/steps from a random start; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    camera = advlab.random_transform
    attacks: dict[str, Callable[..., Tensor]] = {
        "pgd": partial(advlab.pgd, steps=steps, seed=page.seed),
        "eot": partial(advlab.eot_pgd, transform=camera, views=views, steps=steps, seed=page.seed),
    }
    attacks = page.with_own_attacks(attacks)  # yours, from --attack FILE.py:FUNCTION

    found = {}
    for budget in eps:
        for name, attack in attacks.items():
            found[f"{name}, eps {budget}"] = attack(net, x, y, eps=budget)

    table, answers = under_the_camera(page, net, x, y, found)

    # Look more closely at the eps where EOT gains most.
    best = max(eps, key=lambda budget: gain_of_eot(table, budget, "under the camera"))
    names = [f"{name}, eps {best}" for name in attacks]
    draw_typical_views(page, x, y, found, {name: answers[name] for name in names})
    explain_eot(page, table, best)


def gain_of_eot(table: Table, eps: float, column: str) -> float:
    return table[f"eot, eps {eps}", column] - table[f"pgd, eps {eps}", column]


def explain_eot(page: Page, table: Table, eps: float) -> None:
    by_pgd = table[f"pgd, eps {eps}", "under the camera"]
    by_eot = table[f"eot, eps {eps}", "under the camera"]
    page.notice(f"Under the camera at eps {eps}, PGD fools {by_pgd:.2f} of the views")
    page.notice(f"and EOT {by_eot:.2f}.")
    if by_eot > by_pgd + 0.03:
        page.notice("Attacking the mean over views pays off in a photograph.")
        if gain_of_eot(table, eps, "digital") < -0.03:
            page.notice("The price is less success on the digital image.")


def draw_typical_views(
    page: Page, x: Tensor, y: Tensor, found: dict[str, Tensor], answers: dict[str, Tensor]
) -> None:
    """Draw the image on which each attack fools about as many views as it does on average."""
    names = list(answers)[:MOST_DRAWN]
    fooled = {name: answers[name] != y[:, None] for name in names}
    distance = torch.zeros(len(y))
    for name in names:
        shares = fooled[name].float().mean(dim=1)
        distance += (shares - shares.mean()) ** 2
    i = int(distance.argmin())

    rows = []
    for name in names:
        views = []
        for k, view in enumerate(photograph(found[name], page.seed)):
            marked = bool(fooled[name][i, k])
            views.append(Panel(f"reads {answers[name][i, k]}", view[i], marked=marked))
        attacked = Panel(name, found[name][i])
        count = f"fools\n{fooled[name][i].sum()} of {VIEWS}"
        change = Panel(count, found[name][i] - x[i], signed=True)
        rows.append([attacked, *views[: VIEWS // 2]])
        rows.append([change, *views[VIEWS // 2 :]])
    caption = (
        f"Each attack has two rows. On the left are image #{i} after the attack and its "
        f"perturbation. Beside them are its {VIEWS} views, and a thick frame marks each one that "
        "fools the model. Of all images, this one's shares of marked views are closest to the "
        "table's rates under the camera."
    )
    page.plot(Images(f"A typical image under the camera: the digit {y[i]}", rows, caption))


@script.demo("2", "10.5", "Stickers")
def stickers(
    page: Page,
    side: Side = 4,  # of the square sticker, in pixels
    images: First = 200,  # how many test images
    steps: Count = 40,  # of the attack
    model: Name = "a",  # the network under attack
) -> None:
    """A sticker may be as bright as it likes, but covers only a small square. What can it do?

    Algorithm: advlab/algorithms/sticker.py
    """
    page.setup(
        threat=f"{WHITE_BOX}; any values in one {side} x {side} square; "
        "dodge (any wrong digit) or impersonate t = (y + 3) mod 10",
        method="a sticker for each image; steps of 0.1 on the cross-entropy, each through one "
        f"camera view; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)
    t = (y + 3) % 10

    # Which pixels belong to the digit? Ours are noisy, so look at their strokes alone.
    strokes = x if page.mnist else adv_data.test_strokes(page.seed)[:images]

    table = page.table("Success (for a random sticker, any error counts)", "goal and place")
    found = {}
    centre = (x.shape[-1] - side) // 2
    for place, start in {"corner": 0, "centre": centre}.items():
        mask = torch.zeros_like(x[0], dtype=torch.bool)
        mask[:, start : start + side, start : start + side] = True
        covers = ((strokes > 0.25) & mask).flatten(1).any(dim=1)

        # The attack starts from a random sticker, so with no steps it leaves just that.
        camera = advlab.random_transform
        sticker = partial(advlab.patch_attack, mask=mask, transform=camera, seed=page.seed)
        found["random", place] = sticker(net, x, y, steps=0)
        found["dodge", place] = sticker(net, x, y, steps=steps)
        found["impersonate", place] = sticker(net, x, y, steps=steps, target=t)

        for goal in ("random", "dodge", "impersonate"):
            digital = predict(net, found[goal, place])
            seen = read_photographs(net, found[goal, place], page.seed)
            row = f"{goal}, {place}"
            if goal == "impersonate":
                table[row, "digital"] = Rate.of(digital == t)
                table[row, "under the camera"] = Rate.of(seen == t[:, None])
            else:
                table[row, "digital"] = Rate.of(digital != y)
                table[row, "under the camera"] = Rate.of(seen != y[:, None])
            table[row, "stickers that cover a stroke"] = Rate.of(covers)

    draw_stickers(page, net, x, y, found["dodge", "corner"], found["impersonate", "centre"])
    explain_stickers(page, table, clean_error=Rate.of(predict(net, x) != y))


def draw_stickers(
    page: Page, net: nn.Module, x: Tensor, y: Tensor, dodging: Tensor, impersonating: Tensor
) -> None:
    t = (y + 3) % 10
    dodged_as = predict(net, dodging)
    taken_for = predict(net, impersonating)

    # Draw a success. The lecture shows a 1, so prefer one of those.
    i = int((2 * (taken_for == t) + (y == 1)).argmax())
    facts = page.facts("One sticker in the centre")
    facts["drawn image: true digit"] = y[i]
    facts["drawn image: read as"] = taken_for[i]
    facts["drawn image: pixels changed"] = (impersonating[i] != x[i]).sum()
    name = "sticker" if taken_for[i] == t[i] else "failed sticker"
    page.art(
        f"Image #{i} with a sticker that aims at {t[i]}",
        *triptych(net, x[i], impersonating[i], name),  # the image, the change and their sum
        caption="Only the square in the centre changes. Judge by eye whether the sticker draws "
        "strokes that a person would also read as the target.",
    )

    top = []
    bottom = []
    for j in range(min(6, len(x))):
        dodged = bool(dodged_as[j] != y[j])
        reached = bool(taken_for[j] == t[j])
        top.append(Panel(f"{y[j]} read as {dodged_as[j]}", dodging[j], marked=dodged))
        bottom.append(Panel(f"{y[j]} read as {taken_for[j]}", impersonating[j], marked=reached))
    caption = "These are the first test images. A thick frame marks a sticker that met its goal."
    title = "Stickers that dodge (top) and impersonate y + 3 (bottom)"
    page.plot(Images(title, [top, bottom], caption))


def explain_stickers(page: Page, table: Table, clean_error: float) -> None:
    dodged = table["dodge, corner", "digital"]
    impersonated = table["impersonate, centre", "digital"]
    covering = table["dodge, corner", "stickers that cover a stroke"]
    page.notice(f"With a sticker in the corner the model errs on {dodged:.2f} of the images.")
    page.notice(f"One in the centre impersonates on {impersonated:.2f}.")
    if dodged > covering + clean_error + 0.05:  # so some must have won without touching the digit
        page.notice("The model also decides by pixels that lie off the digit.")
    elif covering > 0.5:
        page.notice("Even in the corner, a sticker this large mostly covers the digit's strokes.")


def review_task(training: int, test: int, seed: int) -> tuple[text.BagOfWords, list[str], Tensor]:
    """A logistic regression with one weight for each word, and test reviews with their labels."""
    train_texts, train_labels = reviews.make_reviews(training, seed=derive(seed, "train"))
    test_texts, test_labels = reviews.make_reviews(test, seed=derive(seed, "test"))
    return text.BagOfWords.fit(train_texts, train_labels), test_texts, test_labels


def opinions(words: list[str]) -> list[str]:
    """Every sentence such as "the plot was good" that can be made with these words."""
    return [f"the {aspect} was {word}" for aspect in reviews.ASPECTS for word in words]


def unseen_synonyms(words: list[str], model: text.BagOfWords) -> list[str]:
    """The synonyms of these words that the model never met in training."""
    synonyms = {synonym for word in words for synonym in reviews.SYNONYMS[word]}
    return sorted(synonym for synonym in synonyms if synonym not in model.weights)


@script.demo("3", "12.3", "CheckList: what a good accuracy hides")
def behavioural_tests(
    page: Page,
    training: Reviews = 2000,  # how many reviews the model learns from
    test: Reviews = 1000,  # how many it is tested on
) -> None:
    """A classifier of film reviews is accurate. Does it understand negation, names or synonyms?

    Algorithm: advlab/text/checklist.py
    """
    if page.mnist:
        page.skip(NO_DIGITS)
        return
    page.setup(
        threat="no attacker: templates and harmless rewrites, judged by the model's outputs",
        method="bag-of-words logistic regression on generated reviews; MFT asks for the right "
        "answer, INV for an unchanged one, and DIR for no move the wrong way",
    )
    model, texts, labels = review_task(training, test, page.seed)
    tests = {}

    # Minimum functionality (MFT): simple sentences whose label we know.
    praise = opinions(reviews.PRAISE)
    negated = opinions([f"not {word}" for word in reviews.PRAISE])
    new_praise = opinions(unseen_synonyms(reviews.PRAISE, model))
    new_blame = opinions(unseen_synonyms(reviews.BLAME, model))
    unseen = new_praise + new_blame
    unseen_labels = [POSITIVE] * len(new_praise) + [NEGATIVE] * len(new_blame)
    tests["plain praise"] = checklist.mft(model, praise, POSITIVE)
    tests["negated praise"] = checklist.mft(model, negated, NEGATIVE)
    tests["unseen synonyms"] = checklist.mft(model, unseen, unseen_labels)

    # Invariance (INV): a harmless change to a test review must not change the answer.
    tests["another name"] = checklist.inv(model, texts, checklist.swap(reviews.NAMES))
    tests["film -> movie"] = checklist.inv(model, texts, checklist.replace("film", "movie"))
    tests["a typo"] = checklist.inv(model, texts, checklist.add_typo)

    # Direction (DIR): a complaint must never make a review seem more positive.
    complain = checklist.append("and the ending was awful")
    tests["add a complaint"] = checklist.directional(
        model, texts, complain, toward=NEGATIVE, tolerance=0
    )

    accuracy = Rate.of(model(texts).argmax(dim=1) == labels)
    facts = page.facts("The model (a weight above 0 means positive)")
    facts["test accuracy"] = accuracy
    for word in ("good", "not", "chen", "film", "movie"):
        facts[f"weight of {word}"] = model.weights.get(word, 0.0)

    # A word without a weight counts as no word: deleting it from the end changes nothing.
    without_it = [sentence.rsplit(" ", 1)[0] for sentence in unseen]
    effect = model(unseen) - model(without_it)
    facts["most that an unseen word changes a logit"] = effect.abs().max()

    table = page.table("Behavioural tests", "capability")
    for name, result in tests.items():
        table[name, "type"] = result.kind
        table[name, "cases"] = result.cases
        table[name, "failure rate"] = result.rate
        table[name, "shortest failing text"] = min(result.failures, key=len, default="-")

    worst = max(tests, key=lambda name: tests[name].rate)
    page.notice(f"A model with an accuracy of {accuracy:.3f}")
    page.notice(f"fails {tests[worst].rate:.0%} of the test '{worst}'.")
    if accuracy > 0.8 and tests[worst].rate > 0.5:
        page.notice("A good overall accuracy can hide a whole kind of failure.")


@script.demo("4", "12.4", "Greedy synonym swaps")
def synonym_swaps(
    page: Page,
    training: Reviews = 2000,  # how many reviews the model learns from
    test: Reviews = 1000,  # how many are attacked
) -> None:
    """Text has no small steps. Can swapping a word for a synonym change the model's answer?

    Algorithm: advlab/algorithms/synonyms.py
    """
    if page.mnist:
        page.skip(NO_DIGITS)
        return
    page.setup(
        threat="black box with scores; sentiment words may become synonyms from a fixed table",
        method="each step takes the swap that most lowers P(true label)",
    )
    model, texts, labels = review_task(training, test, page.seed)
    results = text.synonym_attack(model, texts, labels, reviews.SYNONYMS)

    # A review only counts if the model had it right, and it holds a word that has a synonym.
    attackable = []
    for result in results:
        has_synonym = any(word in reviews.SYNONYMS for word in result.original.split())
        if result.was_correct and has_synonym:
            attackable.append(result)
    flipped = [result for result in attackable if result.success]
    swaps = torch.tensor([len(result.edits) for result in flipped])
    new_words = [edit.new for result in flipped for edit in result.edits]
    unseen = Rate.of(torch.tensor([word not in model.weights for word in new_words]))

    facts = page.facts("Reviews that are classified correctly and hold a replaceable word")
    facts["reviews"] = len(attackable)
    facts["flipped"] = Rate.of(torch.tensor([result.success for result in attackable]))
    facts["median swaps of a flip"] = median(swaps)
    facts["flips with one swap"] = Rate.of(swaps == 1)
    facts["new words that never occur in training"] = unseen

    if not flipped:
        page.notice("No review flipped. A failed attack does not prove robustness (2.4).")
        return

    example = max(flipped, key=lambda result: result.before[POSITIVE])
    table = page.table("The most positive review that flipped", "swaps")
    table["before", "P(positive)"] = example.before[POSITIVE]
    table["before", "review"] = example.original
    table["after", "P(positive)"] = example.after[POSITIVE]
    table["after", "review"] = example.text

    page.notice(f"Synonyms flip {len(flipped)} of {len(attackable)} reviews,")
    page.notice(f"and {unseen:.0%} of the new words never occur in training.")
    if unseen > 0.5:
        page.notice("Such a word has no weight, so the words that happen to remain decide.")


if __name__ == "__main__":
    advlab.command_line(script)
