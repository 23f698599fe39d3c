"""Measure the text attacks on real data.

    python -m benchmarks.text dbpedia TRAIN.csv TEST.csv [--names meta.txt]
    python -m benchmarks.text mr rt-polarity.all [--only NAME ...] [--show 20]

The second needs the `english` extra and, for its DeepWordBug rows, TextAttack. Times are seconds of
CPU, so set OMP_NUM_THREADS=1.
"""

import argparse
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch

from advlab import text
from advlab.core.console import progress, run_and_exit
from advlab.core.seeds import Random
from advlab.course.text_models import train_char_cnn, train_word_cnn
from advlab.demos.page import Table
from advlab.demos.terminal import format_table
from advlab.text import edits, english, hot
from advlab.text.editor import WORDS_A_TYPO
from advlab.text.reading import read_texts
from advlab.text.summary import describe, statistics

Value = TypeVar("Value")

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MAX_EDITS = 5
BLANKED_TEXTS = 1000
TYPO_SHARE = 1 / WORDS_A_TYPO
ENTRANTS: dict[str, dict[str, Any]] = {  # the options of `text.attack` or of `deepwordbug`
    "real-words": {},
    "typos": {},
    "deepwordbug": {"share": TYPO_SHARE},
    "typos-any-share": {"max_share": 1},
    "deepwordbug-any-share": {"share": None},
    "typos-gradient": {"heat": "gradient"},
    "typos-4-tries": {"tries": 4},
}


def timed(work: Callable[..., Value], *args: Any, **options: Any) -> tuple[Value, float]:
    began = time.process_time()
    return work(*args, **options), time.process_time() - began


def read_topics(path: Path) -> tuple[list[str], torch.Tensor]:
    data = read_texts(path)
    return data.texts, torch.tensor([int(label) - 1 for label in data.labels or []])


def dbpedia(args: argparse.Namespace) -> None:
    """Rows are "label","text" with labels from 1. Set ADVLAB_CACHE afresh to time the training."""
    train, y_train = read_topics(args.train)
    test, y_test = read_topics(args.test)
    classes = int(y_train.max()) + 1
    listed = re.findall(r"(?m)^\d+: (\w+)", args.names.read_text()) if args.names else []
    names = listed or [str(label + 1) for label in range(classes)]
    texts = test[: args.n]
    y = y_test[: args.n]
    target = (y + 1 + Random(0).integers(classes - 1, len(y))) % classes
    models = []
    attacks = []
    for name, fit in ("word", train_word_cnn), ("character", train_char_cnn):
        model, training = timed(partial(fit, train, y_train, classes))
        white, white_time = timed(hot.training_phrases, model, train, y_train, heat="gradient")
        black, black_time = timed(
            hot.training_phrases, model, train[:BLANKED_TEXTS], y_train[:BLANKED_TEXTS]
        )
        accuracy = (text.predict(model, test) == y_test).float().mean().item()
        models.append([name, accuracy, hot.overlap(white, black), training, white_time, black_time])
        progress("\n".join(f"{name}, {names[c]}: {', '.join(white[c][:5])}" for c in white))
        for heat, phrases in ("gradient", white), ("blanking", black):
            results, seconds = timed(
                text.attack,
                model,
                texts,
                y,
                target=target,
                heat=heat,
                tries=args.tries,
                edits=edits.default_edits(phrases),
                max_edits=MAX_EDITS,
            )
            attacks.append([f"{name}, {heat}", *statistics(results).values(), seconds])
    results, seconds = timed(text.hotflip, model, texts, y, max_edits=MAX_EDITS)
    attacks.append(["HotFlip, untargeted", *statistics(results).values(), seconds])
    columns = ["model", "accuracy", "phrase overlap", "training s", "gradient phrases s"]
    print(format_table(Table("Models", [*columns, "blanking phrases s"], models)))
    print(format_table(Table("Random targets", ["attack", *statistics([]), "seconds"], attacks)))


def mr(args: argparse.Namespace) -> None:
    """Lines are "<0|1> <text>" in Latin-1, sorted by label; a seeded sample is attacked."""
    data = read_texts(args.file, encoding="latin-1")
    sample = Random(args.seed).permutation(len(data.texts))[: args.n].tolist()
    texts = [data.texts[row] for row in sample]
    labels = [int((data.labels or [])[row]) for row in sample]
    model = text.HubClassifier(DISTILBERT)
    model(texts[:4])  # warm up
    pieces: list[int] = []
    embeddings = model.network.get_input_embeddings()
    embeddings.register_forward_hook(lambda _module, ids, _out: pieces.append(ids[0].numel()))
    rows = []
    for entrant in args.only:
        options = ENTRANTS[entrant]
        if entrant.startswith("deepwordbug"):
            attack = deepwordbug(model, **options)
            pieces.clear()
            outcomes, seconds = timed(attack, texts, labels)
        else:
            sources: list[edits.Source] = [edits.misspellings(), edits.look_alikes(), edits.typos()]
            if entrant == "real-words":  # its time includes loading two models and WordNet
                sources = [english.RealWords()]
            pieces.clear()
            results, seconds = timed(
                text.attack, model, texts, labels, edits=sources, max_edits=MAX_EDITS, **options
            )
            for result in [r for r in results if r.flipped][: args.show]:
                progress(describe(result, model.class_names))
            outcomes = [(r.success, len(r.edits), r.queries) for r in results if r.was_correct]
        won = [count for success, count, _ in outcomes if success]
        queries = fmean(count for *_, count in outcomes)
        cost = [queries, sum(pieces) // len(texts), seconds]
        rows.append([entrant, len(outcomes), len(won), fmean(won or [np.nan]), *cost])
    columns = ["attack", "correct", "flipped", "mean edits", "mean queries", "word pieces a text"]
    print(format_table(Table(f"At most {MAX_EDITS} words", [*columns, "seconds"], rows)))


def deepwordbug(
    model: text.HubClassifier, share: float | None
) -> Callable[[list[str], list[int]], list[tuple[bool, int, int]]]:
    """It gets our `classify`, since TextAttack's own wrapper pads every text to 512 tokens."""
    import textattack

    class Wrapper(textattack.models.wrappers.ModelWrapper):
        def __call__(self, texts: list[str]) -> torch.Tensor:
            return model(list(texts))

    wrapper = Wrapper()
    wrapper.model = model.network
    recipe = textattack.attack_recipes.DeepWordBugGao2018.build(wrapper)
    recipe.constraints.append(textattack.constraints.overlap.MaxWordsPerturbed(MAX_EDITS, share))
    kinds = textattack.attack_results

    def attack(texts: list[str], labels: list[int]) -> list[tuple[bool, int, int]]:
        np.random.seed(0)
        outcomes = []
        for result in map(recipe.attack, texts, labels):
            if not isinstance(result, kinds.SkippedAttackResult):
                flipped = isinstance(result, kinds.SuccessfulAttackResult)
                original = result.original_result.attacked_text
                changed = original.all_words_diff(result.perturbed_result.attacked_text)
                outcomes.append((flipped, len(changed), result.num_queries))
        return outcomes

    return attack


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    topics = commands.add_parser("dbpedia")
    topics.add_argument("train", type=Path)
    topics.add_argument("test", type=Path)
    topics.add_argument("--names", type=Path, help='lines such as "1: Artist"')
    topics.add_argument("--n", type=int, default=200, help="texts to attack")
    topics.add_argument("--tries", type=int, default=8)
    topics.set_defaults(run=dbpedia)
    reviews = commands.add_parser("mr")
    reviews.add_argument("file", type=Path)
    reviews.add_argument("--n", type=int, default=100, help="texts to attack")
    reviews.add_argument(
        "--seed", type=int, default=3, help="of the sample; 0 to 2 were for tuning"
    )
    reviews.add_argument("--only", nargs="+", choices=ENTRANTS, default=list(ENTRANTS)[:5])
    reviews.add_argument("--show", type=int, default=0, help="print this many of our flipped texts")
    reviews.set_defaults(run=mr)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    run_and_exit(main)
