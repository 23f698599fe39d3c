"""Attack and test two text CNNs (lecture 12; Liang et al. 2018).

Run `python -m extras.text_attacks`, or add `--data FILE` to train on your own labelled texts.
"""

import threading
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

import advlab
from advlab import text
from advlab.course import topics
from advlab.course.text_models import train_char_cnn, train_word_cnn
from advlab.demos import Count, Page, Random, Rate, Script, derive
from advlab.text import checklist, edits, hot, sears
from advlab.text.reading import OPTIONS, read_texts
from advlab.text.summary import CAVEAT, describe, statistics, success_rate, success_table

script = Script(
    "text_attacks",
    "Attacks and behavioural tests for text classifiers",
    paths={"data": "train on this CSV, TSV or JSON Lines file of texts and labels", **OPTIONS},
)

GENERATED = 3000  # texts, if there is no --data
MOST_TEXTS = 10_000  # that are used of a file
MOST_CLASSES = 100
HEADINGS = {"successes": "flipped", "success rate": "share flipped"}  # the meaning may change too
PREPARING = threading.Lock()  # demos run side by side, and share the two models


@dataclass(frozen=True)
class Labelled:
    """Texts and their classes."""

    texts: list[str]
    y: Tensor

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: slice) -> "Labelled":
        return Labelled(self.texts[rows], self.y[rows])


@dataclass(frozen=True)
class Task:
    names: list[str]  # of the classes
    train: Labelled
    test: Labelled
    word_cnn: text.WordCNN
    char_cnn: text.CharCNN
    skipped: int  # rows of the file that hold no text

    @property
    def models(self) -> dict[str, text.WordCNN | text.CharCNN]:
        return {"word CNN": self.word_cnn, "character CNN": self.char_cnn}


def accuracy(model: text.WordCNN | text.CharCNN, data: Labelled) -> Rate:
    return Rate.of(text.predict(model, data.texts) == data.y)


def class_order(name: str) -> tuple[int, str]:
    """Names sort alphabetically, and numbers by their value."""
    return (int(name) if name.isdecimal() else 0), name


def read_labelled(path: Path, **options: str) -> tuple[Labelled, list[str], int]:
    """A user's texts, the names of their classes, and the number of rows that were skipped."""
    data = read_texts(path, **options)
    names = sorted(set(data.labels or []), key=class_order)
    if not data.labels or not 2 <= len(names) <= min(MOST_CLASSES, len(data.texts) / 5):
        raise ValueError(
            f"{path} has {len(data.texts)} texts in {len(names)} classes; training needs "
            f"2 to {MOST_CLASSES} classes, and 5 texts or more for each"
        )
    y = torch.tensor([names.index(label) for label in data.labels])
    return Labelled(data.texts, y), names, data.skipped


@cache
def prepare(seed: int, path: Path | None, **options: str) -> Task:
    """Shuffle, hold out a quarter for testing, and train both models."""
    if path:
        data, names, skipped = read_labelled(path, **options)
    else:
        data = Labelled(*topics.make_topics(GENERATED, seed=seed))
        names = topics.NAMES
        skipped = 0

    order = Random(derive(seed, "split")).permutation(len(data))[:MOST_TEXTS]
    shuffled = Labelled([data.texts[row] for row in order.tolist()], data.y[order])
    quarter = len(shuffled) // 4
    test = shuffled[:quarter]
    train = shuffled[quarter:]
    return Task(
        names=names,
        train=train,
        test=test,
        word_cnn=train_word_cnn(train.texts, train.y, len(names), seed=seed),
        char_cnn=train_char_cnn(train.texts, train.y, len(names), seed=seed),
        skipped=skipped,
    )


def task_of(page: Page) -> Task:
    options = {name: str(page.options[name]) for name in OPTIONS if page.options[name]}
    with PREPARING:
        task = prepare(page.seed, page.options["data"], **options)
    if task.skipped:
        page.say(f"Rows skipped for having no text: {task.skipped}")
    return task


def show_results(page: Page, task: Task, runs: dict[str, list[text.Result]]) -> None:
    """A row for each run, and two examples from the last."""
    table = page.table(
        "Flips among the correct texts; edits and words are those of the flips", "attack"
    )
    for name, results in runs.items():
        for column, value in statistics(results).items():
            table[name, HEADINGS.get(column, column)] = value
        page.record({f"success.{name}": success_rate(results)})

    last_run = list(runs.values())[-1]
    flipped = [result for result in last_run if result.flipped]
    for result in flipped[:2]:
        page.say(describe(result, task.names))
    page.say(CAVEAT)


@script.demo("1", "12.1", "Two models and their hot phrases")
def hot_phrases(
    page: Page,
    examined: Count = 500,  # training texts in which phrases are counted
    top: Count = 10,  # phrases kept for each class
) -> None:
    """Which phrases drive each class, and can they be found without the gradient?"""
    task = task_of(page)
    data = task.train[:examined]
    page.setup(
        "white box (cost gradients) and black box (blanking each word)",
        f"{len(task.train)} training and {len(task.test)} test texts; the {top} commonest "
        f"hot phrases of each class in {len(data)} training texts",
    )

    overlaps = {}
    for name, model in task.models.items():
        white = hot.training_phrases(model, data.texts, data.y, heat="gradient", top=top)
        black = hot.training_phrases(model, data.texts, data.y, heat="blanking", top=top)
        overlaps[name] = hot.overlap(white, black)

        phrases = page.table(f"Hot training phrases of the {name} (the first four)", "class")
        for label in white:
            phrases[task.names[label], "from gradients"] = ", ".join(white[label][:4])
            phrases[task.names[label], "from blanking"] = ", ".join(black[label][:4])

    table = page.table("Models", "model")
    for name, model in task.models.items():
        table[name, "test accuracy"] = accuracy(model, task.test)
        table[name, "white-box phrases"] = overlaps[name].n
        table[name, "share also black-box"] = overlaps[name]
        page.record({f"accuracy.{name}": table[name, "test accuracy"]})
        page.record({f"overlap.{name}": overlaps[name]})

    sample = task.test[:1]
    lines = [f"The word CNN's hot sample phrases in: {sample.texts[0]}"]
    for heat in hot.METHODS:
        (found,) = hot.sample_phrases(task.word_cnn, sample.texts, sample.y, heat=heat)
        lines.append(f"  from {heat}: {', '.join(found) or '-'}")
    page.say(*lines)
    page.notice(
        f"with no access to the word CNN, blanking finds {overlaps['word CNN']:.0%} of its phrases."
    )


@script.demo("2", "12.4", "Targeted edits: insertion, modification, removal")
def targeted(
    page: Page,
    attacked: Count = 100,  # test texts
    examined: Count = 500,  # training texts in which phrases to insert are found
    max_edits: Count = 5,  # in one text
    tries: Count = 2,  # variants of an edit that are tried in one place
) -> None:
    """Which kind of edit can steer a text to a class of the attacker's choice?"""
    task = task_of(page)
    data = task.test[:attacked]
    known = task.train[:examined]
    classes = len(task.names)
    target = advlab.random_targets(data.y, classes, page.seed)
    page.setup("black box with scores, a random target", f"{len(data)} test texts")

    attack = partial(text.attack, target=target, max_edits=max_edits, tries=tries)
    runs = {}
    for name, model in task.models.items():
        phrases = hot.training_phrases(model, known.texts, known.y)
        strategies = {
            "insertion": edits.all_insertions(phrases),
            "modification": [edits.misspellings(), edits.look_alikes(), edits.typos()],
            "removal": [edits.removals()],
            "synonyms": [edits.synonyms()],
            "combined": edits.default_edits(phrases),
        }
        for strategy, allowed in strategies.items():
            runs[f"{name}, {strategy}"] = attack(model, data.texts, data.y, edits=allowed)

    show_results(page, task, runs)
    if classes <= 14:  # more would not fit the page
        headings = task.names if classes <= 7 else [name[:4] for name in task.names]
        page.table(
            "Word CNN, combined edits: flipped/attacked by source (row) and target (column)",
            ["source", *headings],
            success_table(runs["word CNN, combined"], task.names),
        )
    inserted = success_rate(runs["word CNN, insertion"])
    modified = success_rate(runs["word CNN, modification"])
    page.notice(
        f"against the word CNN, insertions reach the target on {inserted:.0%} of the texts and "
        f"typos on {modified:.0%}. A typo hides evidence. An insertion supplies it, and so may "
        "change the true label as well."
    )


@script.demo("3", "12.1", "Untargeted typos, and HotFlip")
def untargeted(
    page: Page,
    attacked: Count = 100,  # test texts
    max_edits: Count = 5,  # in one text
    tries: Count = 2,  # variants of an edit that are tried in one place
) -> None:
    """How many texts do a few typos flip, and what does the gradient save in finding them?"""
    task = task_of(page)
    data = task.test[:attacked]
    page.setup(
        "untargeted; no insertions, and a typo in at most one word of five",
        f"{len(data)} test texts",
    )

    runs = {}
    for name, model in task.models.items():
        for heat in hot.METHODS:
            runs[f"{name}, {heat}"] = text.attack(
                model, data.texts, data.y, heat=heat, max_edits=max_edits, tries=tries
            )
    runs["character CNN, HotFlip"] = text.hotflip(
        task.char_cnn, data.texts, data.y, max_edits=max_edits
    )

    show_results(page, task, runs)
    flips = statistics(runs["character CNN, HotFlip"])
    typos = statistics(runs["character CNN, blanking"])
    page.notice(
        "one gradient ranks every change of a letter: "
        f"HotFlip flips {flips['success rate']:.0%} "
        f"with {flips['mean queries']:.0f} queries a text, the black-box search "
        f"{typos['success rate']:.0%} with {typos['mean queries']:.0f}."
    )


@script.demo("4", "12.2", "SEARs: mine rules, retrain, measure the repair")
def rules_and_repair(
    page: Page,
    top: Count = 10,  # the most rules to keep
) -> None:
    """Do a few rules that keep the meaning flip many texts, and does retraining mend that?"""
    task = task_of(page)
    half = len(task.test) // 2
    mined = task.test[:half]
    held_out = task.test[half:]
    page.setup(
        "black box with labels; a rule replaces a word by a synonym wherever it occurs",
        f"word CNN; mined on {len(mined)} test texts, measured on the other {len(held_out)}",
    )

    rules = sears.mine(task.word_cnn, mined.texts, mined.y, top=top)
    if not rules:
        page.notice("no rule from the built-in synonyms flips a correct prediction.")
        return
    page.table(
        "Rules, each chosen to flip the most texts that the earlier ones leave",
        ["rule", "correct texts it applies to", "flips"],
        [[str(rule), rule.cases, rule.flips] for rule in rules],
    )

    # Train again, with the rules' rewrites of the training texts added.
    texts, y = sears.augment(task.train.texts, task.train.y, rules)
    repaired = train_word_cnn(texts, y, len(task.names), seed=page.seed)

    table = page.table("Before and after adding the rules' rewrites to the training data", "model")
    for name, model in {"original": task.word_cnn, "retrained": repaired}.items():
        flipped = sears.flip_rate(model, held_out.texts, held_out.y, rules)
        table[name, "accuracy"] = accuracy(model, held_out)
        table[name, "correct texts a rule applies to"] = flipped.n
        table[name, "share flipped"] = flipped

    before = table["original", "share flipped"]
    after = table["retrained", "share flipped"]
    page.record({"flipped.before": before, "flipped.after": after})
    page.notice(f"retraining takes the share that the rules flip from {before:.1%} to {after:.1%}.")


@script.demo("5", "12.5", "Probes: punctuation, stop words, order")
def probes(page: Page) -> None:
    """Does the answer change when only something that should not matter does?"""
    task = task_of(page)
    page.setup("no attacker: changes that should not matter", f"{len(task.test)} test texts")

    verdicts = {}
    for name, model in task.models.items():
        for probe, verdict in checklist.probe(model, task.test.texts).items():
            verdicts[f"{name}, {probe}"] = verdict

    title = "Invariance tests; the cases are the texts that a probe changes"
    table = page.table(title, "model and probe")
    for name, verdict in verdicts.items():
        table[name, "cases"] = verdict.cases
        table[name, "failures"] = len(verdict.failures)
        table[name, "failure rate"] = verdict.rate
        page.record({f"fail.{name}": verdict.rate})

    worst = max(verdicts, key=lambda name: verdicts[name].rate if verdicts[name].cases else 0)
    page.notice(f"the highest failure rate is for the {worst} ({verdicts[worst]}).")


if __name__ == "__main__":
    advlab.command_line(script)
