"""`advlab text attack|test MODEL FILE`: attack or test a Hugging Face text classifier."""

import argparse
import json
import os
from pathlib import Path

from advlab.cli.loading.texts import Classes, Sample, draw_sample
from advlab.cli.text.attacking import attack_sample
from advlab.cli.text.run import Run, show
from advlab.cli.text.sources import KINDS
from advlab.cli.text.testing import probe_sample
from advlab.core import checks, files
from advlab.core.console import progress
from advlab.text import HubClassifier, findings, predict
from advlab.text.reading import OPTIONS, read_texts
from advlab.text.summary import FORMAT_VERSION


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # `pretrained.load` judges its reports
    checks.count(args.limit, "--limit", least=1)
    files.check([args.out] if args.out else [])
    options = {name: getattr(args, name) for name in OPTIONS if getattr(args, name)}
    data = read_texts(args.file, **options)
    model = HubClassifier(args.model, args.device)
    classes = Classes(model.class_names, args.labels)
    try:
        sample = draw_sample(data, classes, args.limit, args.seed)
    except ValueError as error:
        raise ValueError(f"{args.file}: {error}") from None

    answers = predict(model, sample.texts).tolist()
    labels = sample.labels or answers
    show(f"Model: {args.model} (classes: {', '.join(model.class_names)})")
    show(_describe_texts(sample, args.file, data.skipped))
    show(_describe_labels(sample, answers, model.class_names))
    spellings = {index: label for label, index in sample.classes.items()}
    finding = findings.in_answers(answers, labels, model.class_names, spellings)
    if finding:
        progress(f"[{finding.name}; more at the end]")

    run = Run(
        args=args,
        model=model,
        classes=classes,
        texts=sample.texts,
        lines=sample.lines,
        labels=labels,
        answers=answers,
        finding=finding,
    )
    records = args.command(run)
    if args.out:
        lines = [json.dumps({"format_version": FORMAT_VERSION, **record}) for record in records]
        files.write({args.out: "".join(f"{line}\n" for line in lines)})
        progress(f"[results in {args.out}]")


def _describe_texts(sample: Sample, file: Path, without_text: int) -> str:
    line = f"Texts: {len(sample.texts)} of the {sample.drawn_from} in {file}"
    if without_text:
        line += f"; rows skipped for having no text: {without_text}"
    if sample.unlabelled:
        line += f"; rows skipped for having the label -1: {sample.unlabelled}"
    return line


def _describe_labels(sample: Sample, answers: list[int], names: list[str]) -> str:
    if sample.labels is None:
        return "The file has no labels, so the model's own predictions stand in for them."
    meanings = [f"{label} = {names[index]}" for label, index in sorted(sample.classes.items())]
    correct = sum(answer == label for answer, label in zip(answers, sample.labels, strict=True))
    return f"Labels: {', '.join(meanings)}\nCorrect: {correct} of {len(answers)}"


def _parser() -> argparse.ArgumentParser:
    description = "Attack or test a Hugging Face text classifier."
    parser = argparse.ArgumentParser(prog="advlab text", description=description)
    commands = parser.add_subparsers(required=True, metavar="attack|test")

    testing = commands.add_parser("test", help="run probes and mine synonym rules")
    testing.set_defaults(command=probe_sample)
    _add_shared_options(testing)

    attacking = commands.add_parser("attack", help="edit texts to change answers")
    attacking.set_defaults(command=attack_sample)
    _add_shared_options(attacking)
    add = attacking.add_argument
    add("--target", metavar="CLASS", help="reach this class (default: any wrong one)")
    add("--edits", nargs="+", choices=KINDS, metavar="KIND", help=f"from {', '.join(KINDS)}")
    add("--misspellings", metavar="FILE", help="rows of word,misspelling,...; or 'codespell'")
    add("--protect", nargs="+", default=(), metavar="REGEX", help="leave what these match alone")
    add("--max-edits", type=int, default=5, metavar="N", help="for each text (5)")
    add("--max-share", type=float, metavar="S", help="of a text's words (0.2 for typos)")
    add("--max-queries", type=int, default=1000, metavar="N", help="a text and level (1000)")
    add("--tries", type=int, default=1, metavar="N", help="more flips more texts, slower (1)")
    add("--black-box", action="store_true", help="rank words without gradients")
    return parser


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a Hugging Face name or a folder, with safetensors weights")
    add("file", type=Path, help="CSV, TSV or JSON Lines with texts and labels, or a text a line")
    for name, meaning in OPTIONS.items():
        add(f"--{name.replace('_', '-')}", help=meaning)
    add("--labels", nargs="+", default=(), metavar="L", help="the file's, in the model's order")
    add("--limit", type=int, default=100, metavar="N", help="use a sample of N texts (100)")
    add("--seed", type=int, default=0, help="for that sample (0)")
    add("--synonyms", metavar="FILE", help="rows of word,synonym,...; or 'wordnet'")
    add("--english-models", nargs=2, default=(), metavar=("MASKED", "JUDGE"), help="for real words")
    add("--edit-negations", action="store_true", help="allow adding and removing negations")
    add("--device", default="cpu", help="such as cuda (cpu)")
    add("--show", type=int, default=10, metavar="N", help="texts to print, for each probe too (10)")
    add("--out", type=Path, metavar="FILE", help="write every result to this new JSON Lines file")
