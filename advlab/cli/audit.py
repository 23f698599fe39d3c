"""`advlab audit`: how robust is this model, and can that number be trusted?"""

import argparse
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from advlab.auditing import Audit, audit
from advlab.auditing.report import CAVEAT, NORM_NAMES
from advlab.cli import audit_page, images
from advlab.cli.loading.datasets import Data, load_data
from advlab.cli.loading.networks import Network
from advlab.core import checks, files
from advlab.core.archives import npz_bytes
from advlab.core.console import progress, require
from advlab.core.numbers import read_number
from advlab.core.seeds import derive
from advlab.course import sources
from advlab.demos import results
from advlab.demos.terminal import format_table, wrap

FORMAT_VERSION = 1
SAVED = files.Kind("set of attacked images")
MODEL_A_EPS = {"linf": 0.05, "l2": 0.4}
SAME_SHARE = 1e-9  # 11.8% and 59 of 500 differ by rounding alone
TICK = 2  # seconds between two signs of life


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    if args.model and not (args.data and args.eps):
        raise ValueError("give the model's images and the budget too: --data PATH --eps 8/255")
    eps = args.eps or MODEL_A_EPS[args.norm]
    checks.budget(eps, args.norm)
    files.check_folder(args.out)
    if args.save:
        files.check([args.save], SAVED)

    progress(f"[loading {args.model or 'Model A'} and its images]")
    network, data = _subject(args)
    surrogate = images.open_network(args.surrogate, args) if args.surrogate else None
    if surrogate and surrogate.count_classes(data.image(0)) <= data.y.max():
        raise ValueError(f"{surrogate.name} has too few classes; give a surrogate with the model's")

    # Only these arguments name the folder. Each checkpoint also knows its inputs and settings.
    about = args.model, args.surrogate, str(args.data), args.norm, eps
    unfinished = args.out / f".advlab-audit-{derive(args.seed, *about):x}"
    if args.resume and not unfinished.is_dir():
        progress(f"[{args.out} holds no interrupted run of this audit, so it starts from the top]")
    progress(f"[auditing {network.name}; if it is interrupted, run it again with --resume]")
    with _progress_bar(len(data), min(len(data), args.sample)) as advance:
        report = audit(
            network.model,
            data,
            eps=eps,
            norm=args.norm,
            surrogate=surrogate.model if surrogate else None,
            seed=args.seed,
            sample=args.sample,
            keep_images=bool(args.save),
            batch_size=args.batch_size,
            device=args.device,
            checkpoints=unfinished,
            resume=args.resume,
            progress=lambda done: advance("attacks", done),
            sample_progress=lambda done: advance("checks", done),
        )
    heading = wrap(f"Model: {network.name}\nData: {data.source}")
    tables = map(format_table, audit_page.tables(report))
    try:
        print(wrap(str(report)), heading, *tables, sep="\n\n", flush=True)
    finally:  # a reader such as `head` may have closed the pipe
        _write(report, network, data, args)
        shutil.rmtree(unfinished, ignore_errors=True)
    least = args.min_accuracy
    if least is None or (report.conclusive and report.robust_accuracy >= least - SAME_SHARE):
        return 0
    progress(f"[failed --min-accuracy {least:g}: {report!r}]")
    return 1


def _write(report: Audit, network: Network, data: Data, args: argparse.Namespace) -> None:
    contents = {
        ".json": results.as_text(_summary(report, network, data)).encode(),
        ".html": _page(report, network, data),
    }
    written = files.write_numbered(args.out, "audit", contents)
    if args.save:
        files.write({args.save: _arrays(report, data)}, SAVED)
        written.append(args.save)
    for path in written:
        progress(f"[wrote {path}]")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="advlab audit",
        description="Measure an image classifier's robust accuracy and look for gradient masking. "
        "Without a model, audit the lecture's Model A.",
    )
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=images.MODEL_HELP)
    add("--data", type=Path, metavar="PATH", help="a folder of images, or a file of arrays")
    add("--eps", type=images.budget, help="the budget on pixels in [0, 1], such as 0.1 or 8/255")
    add("--norm", choices=NORM_NAMES, default="linf", help="(linf)")
    add("--images", type=images.positive, default=500, metavar="N", help="use at most N (500)")
    add("--sample", type=images.positive, default=100, metavar="N", help="for the checks (100)")
    add("--batch-size", type=images.positive, metavar="N", help="images a pass (by the device)")
    add("--save", type=Path, metavar="FILE.npz", help="write the attacked images too")
    add("--resume", action="store_true", help="continue the same command after an interruption")
    add("--min-accuracy", type=_share, metavar="A", help="exit with 1 below A, or if inconclusive")
    add("--surrogate", metavar="MODEL", help="also try a transfer attack from this model")
    images.add_shared_options(parser)
    return parser


def _subject(args: argparse.Namespace) -> tuple[Network, Data]:
    if args.model:
        network = images.open_network(args.model, args)
        return network, load_data(args.data, network, args.images, args.seed)

    x, y = sources.load("adv_data").test_set(first=args.images)
    network = Network(
        name="Model A",
        model=sources.load("models").load_model_a().to(args.device),
        shape=tuple(x.shape[1:]),
        classes=args.classes or (),
        device=args.device,
    )
    if args.data:
        return network, load_data(args.data, network, args.images, args.seed)
    names = list(range(len(x)))
    return network, Data(x.__getitem__, y, names, f"the first {len(x)} test digits")


def _share(text: str) -> float:
    try:
        share = read_number(text.removesuffix("%"))
        if text.endswith("%"):
            share /= 100
        checks.share(share, "A")
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.45 or 45%") from None
    return share


@contextmanager
def _progress_bar(total: int, sample: int) -> Iterator[Callable[[str, int], None]]:
    """A function to tell how many images the stage "attacks", and then "checks", has done."""
    totals = {"attacks": total, "checks": sample}
    try:
        tqdm = require("tqdm", "audit").tqdm
    except ValueError:
        yield lambda stage, done: progress(f"[{stage}: {done}/{totals[stage]} images]")
        return

    def advance(stage: str, done: int) -> None:
        bar.update(done - bar.n)
        if stage == "attacks" and done == total:
            bar.refresh()
            progress("")
            bar.set_description_str("checks", refresh=False)
            bar.reset(sample)

    def keep_the_clock_running() -> None:  # a large model's block of images takes minutes
        while not finished.wait(TICK):
            bar.refresh()

    finished = threading.Event()
    with tqdm(total=total, desc="attacks", unit="image") as bar:
        clock = threading.Thread(target=keep_the_clock_running, daemon=True)
        clock.start()
        try:
            yield advance
        finally:
            finished.set()
            clock.join()


def _arrays(report: Audit, data: Data) -> bytes:
    x = torch.stack([data.image(index) for index in range(len(data))])
    answers = [record.prediction for record in report.records]
    return npz_bytes(
        {"x": x, "x_adv": report.x_adv, "y": data.y, "prediction": answers, "name": data.names}
    )


def _summary(report: Audit, network: Network, data: Data) -> dict[str, Any]:
    clean = report.clean_accuracy
    robust = report.robust_accuracy
    return {
        "verdict": report.verdict,
        "conclusive": report.conclusive,
        "headline": report.headline,
        "explanation": report.explanation,
        "format_version": FORMAT_VERSION,
        "model": network.name,
        "data": data.source,
        "threat_model": report.threat_model,
        "norm": report.norm,
        "eps": report.eps,
        "n": len(data),
        "seed": report.seed,
        "clean_accuracy": {"value": clean, "interval": clean.interval},
        "robust_accuracy": {"value": robust, "interval": robust.interval},
        "caveat": CAVEAT,
        "attacks": [
            {"name": name, "accuracy": rate, "settings": report.settings[name]}
            for name, rate in report.attacks.items()
        ],
        "findings": [finding.name for finding in report.findings],
        "checks": [asdict(check) for check in report.checks],
        "curve": report.curve,
        "robust": report.robust.tolist(),
        "distances": None if report.distances is None else report.distances.tolist(),
        "sample": report.sample,
        "records": [
            {"name": data.names[record.index], **vars(record)} for record in report.records
        ],
        **results.environment(),
    }


def _page(report: Audit, network: Network, data: Data) -> bytes | None:
    try:
        require("matplotlib", "audit")
        require("jinja2", "audit")
    except ValueError as error:
        progress(f"[no HTML page: {error}]")
        return None

    def class_name(index: int) -> str:
        known = network.class_name(index)
        return known if network.classes else data.folders.get(index, known)

    page = audit_page.html(report, model=network.name, data=data.source, class_name=class_name)
    return page.encode(errors="replace")  # a file's name need not be valid Unicode
