"""Read the lecture's figures off the demos' tables, under ids such as "01.3.acc.fgsm.eps0.05".

Each cell is asked for by the names of its row and its column. So a student may add rows, columns
and tables to a demo, or reword a title, and the figures stay the same.
"""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import torch
import torch.nn.functional as F

from advlab.attacks.camera import straight_through_clip
from advlab.demos import Heatmap, Page, extremes, ratio
from advlab.demos.settings import written

Figures = dict[str, float]


class Unreadable(ValueError):
    """A demo was edited, and no longer shows a figure where we look for it."""


class Sheet:
    """All tables of one page, and the settings that they were made with."""

    def __init__(self, page: Page) -> None:
        self.page = page

    def setting(self, name: str) -> Any:
        if name not in self.page.settings:
            raise self.unreadable(f"has no setting {name!r}")
        return self.page.settings[name]

    def sweep(self, name: str) -> Sequence[Any]:
        values = self.setting(name)
        if not isinstance(values, tuple | list) or not values:
            raise self.unreadable(f"no longer takes several values as {name!r}")
        return values

    def column(self, name: str) -> dict[str, Any]:
        """The cells of the only column with this name, by the labels of their rows."""
        tables = [table for table in self.page.tables if name in table.columns[1:]]
        if len(tables) != 1:
            raise self.unreadable(f"has {len(tables) or 'no'} columns named {name!r}")
        return dict(zip(tables[0].labels, tables[0].column(name), strict=True))

    def __getitem__(self, place: Any) -> float:
        """The number at `sheet[row, column]`, or at `sheet[row]` in a table of facts."""
        row, column = map(written, place) if isinstance(place, tuple) else (place, "value")
        cells = [
            cell
            for table in self.page.tables
            for label, *values in table.rows
            for heading, cell in zip(table.columns[1:], values, strict=False)
            if written(label) == row and heading == column
        ]
        where = f"in the row {row!r} and the column {column!r}"
        if len(cells) != 1:
            raise self.unreadable(f"has {len(cells) or 'no'} cells {where}")
        if not isinstance(cells[0], int | float):
            raise self.unreadable(f"has no number {where}")
        return cells[0]

    def unreadable(self, problem: str) -> Unreadable:
        return Unreadable(f"demo {self.page.id} {problem}")


def add_figures(page: Page) -> None:
    """Fill `page.figures`, if this is one of the lecture's demos. Raises Unreadable."""
    if page.skipped or page.id not in READERS:
        return
    prefix = "04.1" if page.id.startswith("04.1") else page.id  # the lecture has one table
    for name, value in READERS[page.id](Sheet(page)).items():
        page.figures[name if name.startswith("00.") else f"{prefix}.{name}"] = value


def _drawn(sheet: Sheet) -> Figures:
    return {
        "example.label.true": sheet["drawn image: true digit"],
        "example.label.adv": sheet["drawn image: read as"],
        "example.pixels": sheet["drawn image: pixels changed"],
    }


def _one_example(sheet: Sheet) -> Figures:
    figures = {
        "00.0.params.model_a": sheet["parameters"],
        "00.0.acc.clean": sheet["accuracy"],
        "label.true": sheet["true digit of the attacked image"],
        "label.random": sheet["random", "read as"],
        "label.adv": sheet["pgd", "read as"],
        "confidence.adv": sheet["pgd", "confidence"],
        "linf": sheet["pgd", "Linf"],
        "l2": sheet["pgd", "L2"],
        "share.changed": sheet["fgsm", "pixels changed"],
        "background.brighter": sheet["fgsm", "background brighter"],
        "background.darker": sheet["fgsm", "background darker"],
    }
    for name in "random", "fgsm", "pgd":
        figures[f"linf.{name}"] = sheet[name, "Linf"]
        figures[f"l2.{name}"] = sheet[name, "L2"]
    if not sheet.page.mnist:
        figures["00.0.share.background_zero"] = sheet["background pixels that are exactly 0"]
    return figures


def _linearity(sheet: Sheet) -> Figures:
    figures = {
        "loss.clean": sheet["mean CE"],
        "grad.l1_over_l2.median": sheet["median of |g|_1 / |g|_2"],
    }
    for eps in sheet.sweep("eps"):
        figures[f"rise.fgsm.eps{eps}"] = sheet[eps, "actual: FGSM"]
        figures[f"actual_over_linear.eps{eps}"] = sheet[eps, "actual / predicted"]
        figures[f"rise.random.eps{eps}"] = sheet[eps, "actual: noise"]
    return figures


def _accuracy_curves(sheet: Sheet) -> Figures:
    iterative = ["bim", "pgd", "restarts"]
    attacks = ["random", "fgsm", *iterative]
    budgets = sheet.sweep("eps")
    figures = {
        "acc.clean": sheet[0, "random"],
        "budget_excess": max(sheet[name, "largest change beyond eps"] for name in attacks),
        "min_eps.random_over_gradient": ratio(sheet["random", "median"], sheet["fgsm", "median"]),
    }
    for eps in budgets:
        for name in attacks:
            figures[f"acc.{name}.eps{eps}"] = sheet[eps, name]
        if eps in (0.08, 0.1):
            figures |= extremes(f"acc.iterative.eps{eps}", [sheet[eps, name] for name in iterative])
    gains = [sheet[eps, "bim"] - sheet[eps, "restarts"] for eps in budgets]
    return figures | extremes("gain.restarts", gains)


def _step_sizes(sheet: Sheet) -> Figures:
    names = {0.01: "small", 0.0625: "default", 0.25: "quarter", 1: "step_eps"}
    steps = sheet.setting("steps")
    pauses = [n for n in (0, 1, 2, 5, 10, 20) if n < steps] + [steps]
    figures = {"loss.fgsm": sheet["FGSM's mean CE"]}
    for size in sheet.sweep("step"):
        name = names.get(size, size)
        for pause in pauses:
            figures[f"loss.{name}.iter{pause}"] = sheet[size, pause]
        figures[f"acc.{name}"] = sheet[size, "final accuracy"]
    return figures


def _restarts(sheet: Sheet) -> Figures:
    return {
        "loss_cv.median": sheet["std / mean of an image's final CE, median"],
        "loss_cv.p90": sheet["std / mean of an image's final CE, 90th percentile"],
        "success.single": sheet["fooled by one start, on average"],
        "success.any": sheet["fooled by at least one start"],
        "share.mixed": sheet["fooled by some starts but not by all"],
    }


def _targeted(sheet: Sheet) -> Figures:
    figures = {}
    for eps in sheet.sweep("eps"):
        figures[f"success.untargeted.eps{eps}"] = sheet[eps, "untargeted"]
        figures[f"success.targeted.eps{eps}"] = sheet[eps, "targeted, mean over the 9 targets"]
    counts = _error_counts(sheet)
    figures |= counts
    if any(counts.values()) and not sheet.page.mnist:
        segments = sheet.column("segments that differ").values()
        figures["one_segment.top8"] = sum(len(str(differ)) == 1 for differ in segments)
        figures["one_segment.share"] = sheet["share that is one segment from the truth"]
    return figures


def _error_counts(sheet: Sheet) -> Figures:
    """The table has only the commonest errors, and the heatmap has them all."""
    digits = list("0123456789")
    heatmaps = [
        picture
        for picture in sheet.page.pictures
        if isinstance(picture, Heatmap)
        and (picture.y_label, picture.x_label) == ("true digit", "read as")
        and list(picture.rows) == list(picture.columns) == digits
    ]
    if len(heatmaps) != 1:
        raise sheet.unreadable("does not have just one heatmap of 'true digit' against 'read as'")
    return {f"pair.{a}to{b}": heatmaps[0].rows[a][int(b)] for a, b in permutations(digits, 2)}


def _two_norms(sheet: Sheet) -> Figures:
    figures = {
        "eps": sheet["Linf", "budget"],
        "budget_excess": sheet["L2", "largest norm of any perturbation"] - sheet["L2", "budget"],
    }
    for norm in "Linf", "L2":
        attack = f"{norm.lower()}_attack"
        figures[f"success.{attack}"] = sheet[norm, "success"]
        figures[f"l2.{attack}"] = sheet[norm, "L2 length"]
        figures[f"linf.{attack}"] = sheet[norm, "largest change of a pixel"]
        figures[f"changed.{attack}"] = sheet[norm, "pixels changed"]
        figures[f"at_eps.{attack}"] = sheet[norm, "pixels changed by eps or more"]
    return figures


def _constant_c(sheet: Sheet) -> Figures:
    rows = {f"c{c}": c for c in sheet.sweep("c")} | {"search": "bisected"}
    figures = {}
    for name, row in rows.items():
        figures[f"success.{name}"] = sheet[row, "success"]
        figures[f"l2.median.{name}"] = sheet[row, "median L2 of successes"]
    if "c100" in rows and "c0.1" in rows:
        figures["l2.c100_over_c0.1"] = ratio(figures["l2.median.c100"], figures["l2.median.c0.1"])
    return figures


def _four_estimates(sheet: Sheet) -> Figures:
    figures = {
        "share.cw_smaller": sheet["C&W's L2 is the smaller"],
        "l2.deepfool_over_cw.median": sheet["median of DeepFool's L2 / C&W's"],
    }
    for name in "cw", "deepfool", "pgd", "fgm":
        figures[f"l2.{name}.median"] = sheet[name, "median L2 of successes"]
    return figures


def _objectives(sheet: Sheet) -> Figures:
    def best(objective: str) -> float:
        return max(sheet[c, objective] for c in sheet.sweep("c"))

    others = extremes("success.probability.best", [best("p_y"), best("log p_y")])
    return {"success.margin.best": best("logit margin"), **others}


def _scaled_logits(sheet: Sheet) -> Figures:
    figures = {
        "error.clean": 1 - sheet["scaled", "clean accuracy"],
        "predictions_changed": sheet["scaled", "answers changed"],
        "pixels_changed.ce": sheet["scaled", "their pixels moved by CE attacks"],
        "share.zero_gradient": sheet["scaled", "images with zero CE gradient"],
        "share.zero_gradient.plain": sheet["plain", "images with zero CE gradient"],
    }
    for model in "plain", "scaled":
        figures[f"success.fgsm.{model}"] = sheet[model, "FGSM fools"]
        figures[f"success.pgd_ce.{model}"] = sheet[model, "PGD on CE fools"]
        figures[f"success.pgd_margin.{model}"] = sheet[model, "PGD on margin fools"]
        figures[f"success.cw.{model}"] = sheet[model, "C&W fools"]
    on_logits = [figures["success.pgd_margin.scaled"], figures["success.cw.scaled"]]
    return figures | extremes("success.logit_attacks", on_logits)


def _confidence(sheet: Sheet) -> Figures:
    victim = sheet.setting("victim")
    figures = {}
    for kappa in sheet.sweep("kappa"):
        figures[f"l2.kappa{kappa}"] = sheet[kappa, "median L2 of successes"]
        figures[f"error.{victim}.kappa{kappa}"] = sheet[kappa, "error of the victim"]
    return figures


def _which_norm(sheet: Sheet) -> Figures:
    images = sheet.column("images")  # by the number of pixels that were changed in them
    counts = [int(label) for label in images if label.isdecimal()]
    figures = _drawn(sheet) | {
        "greedy.success": sheet["success"],
        "greedy.pixels.median": sheet["median pixels changed by a success"],
        "greedy.share_pixels": sheet["that as a share of the image"],
        "greedy.images.one_pixel": sheet[1, "images"] if 1 in counts else 0,
        "greedy.images.two_pixels": sheet[2, "images"] if 2 in counts else 0,
        "greedy.pixels.max": max(counts, default=torch.nan),
    }
    if sheet.page.mnist:
        return figures
    figures["partial_edits"] = sheet["attacks that stay on the one segment between the two digits"]
    for norm in "Linf", "L2", "L0":
        figures[f"{norm.lower()}.semantic"] = sheet[norm, "real edit"]
        figures[f"{norm.lower()}.adversarial"] = sheet[norm, "smallest attack"]
        figures[f"{norm.lower()}.ratio"] = sheet[norm, "edit / attack"]
    return figures


def _one_surrogate(sheet: Sheet) -> Figures:
    victim = sheet.setting("model")
    budgets = sheet.sweep("eps")
    titles = {"a2": "A2", "independent": "independent data", "other": "other CNN", "mlp": "MLP"}
    rows = {name: title for name, title in titles.items() if name in sheet.sweep("surrogates")}
    rows[victim] = "victim (white box)"

    figures = {}
    for eps in budgets:
        figures[f"error.random.eps{eps}"] = sheet[eps, "random signs"]
        for attack in "fgsm", "pgd":
            errors = {name: sheet[row, f"{attack} {eps}"] for name, row in rows.items()}
            for name, error in errors.items():
                figures[f"error.{attack}.{name}.eps{eps}"] = error
            cnns = [errors[name] for name in ("a2", "independent", "other") if name in errors]
            if eps == 0.1 and cnns:
                figures |= extremes(f"error.{attack}.cnn.eps0.1", cnns)
    if "mlp" in rows:
        own_error = sheet[rows["mlp"], "source's error under its last pgd"]
        figures[f"self.mlp.eps{budgets[-1]}"] = own_error
    return figures


def _all_surrogates(sheet: Sheet) -> Figures:
    figures = {}
    for eps in sheet.sweep("eps"):
        figures[f"error.pgd.best_single.eps{eps}"] = sheet[eps, "from that member"]
        figures[f"error.pgd.ensemble.eps{eps}"] = sheet[eps, "from the ensemble"]
    return figures


def _by_margin(sheet: Sheet) -> Figures:
    errors = sheet.column("error of the victim")
    if len(errors) != min(4, sheet.setting("images")):
        raise sheet.unreadable("no longer splits its images into quarters")
    return {f"transfer.q{n}": sheet[n, "error of the victim"] for n in range(1, len(errors) + 1)}


def _from_queries(sheet: Sheet) -> Figures:
    attack = sheet.setting("attack")
    limits = sheet.sweep("queries")
    figures = {
        f"success.{attack}.final": sheet[max(limits), "success within that many"],
        "queries.median": sheet["median queries"],
        "queries.mean": sheet["mean queries"],
        "success.whitebox": sheet["white box", "success"],
        "success.ensemble": sheet["ensemble", "success"],
    }
    for limit in limits:
        figures[f"success.{attack}.budget{limit}"] = sheet[limit, "success within that many"]
    return figures


def _under_the_camera(sheet: Sheet, name: str, row: str) -> Figures:
    return {
        f"l2.{name}": sheet[row, "median L2"],
        f"digital.{name}": sheet[row, "digital"],
        f"camera.{name}": sheet[row, "under the camera"],
        f"reliable.{name}": sheet[row, "fooled in 90% of its views"],
    }


def _smallest_attacks(sheet: Sheet) -> Figures:
    kappas = sheet.sweep("kappa")
    figures = _under_the_camera(sheet, "clean", "clean")
    figures |= _under_the_camera(sheet, "deepfool", "deepfool")
    for kappa in kappas:
        figures |= _under_the_camera(sheet, f"cw.kappa{kappa}", f"cw, kappa {kappa}")
    if 0 in kappas:
        minimal = "deepfool", "cw.kappa0"
        figures |= extremes("camera.minimal", [figures[f"camera.{name}"] for name in minimal])
        figures["reliable.minimal"] = max(figures[f"reliable.{name}"] for name in minimal)
    if 0 in kappas and 10 in kappas:
        figures["l2.kappa10_over_kappa0"] = ratio(figures["l2.cw.kappa10"], figures["l2.cw.kappa0"])
    return figures


def _eot(sheet: Sheet) -> Figures:
    figures: Figures = {}
    for eps in sheet.sweep("eps"):
        for attack in "pgd", "eot":
            figures |= _under_the_camera(sheet, f"{attack}.eps{eps}", f"{attack}, eps {eps}")

    # Exercise 5b: the slope of each clip at exactly 0 and 1. No table shows it.
    bounds = torch.tensor([0.0, 1.0], requires_grad=True)
    clips = {
        "straight_through": straight_through_clip(bounds),
        "hardtanh": F.hardtanh(bounds, 0, 1),
    }
    for name, clipped in clips.items():
        (slopes,) = torch.autograd.grad(clipped.sum(), bounds)
        figures[f"clip.{name}.at0"] = slopes[0].item()
        figures[f"clip.{name}.at1"] = slopes[1].item()
    return figures


def _stickers(sheet: Sheet) -> Figures:
    figures = _drawn(sheet)
    figures["share.touching"] = sheet["dodge, corner", "stickers that cover a stroke"]
    for place, label in {"corner": "corner", "digit": "centre"}.items():
        for goal in "random", "dodge", "impersonate":
            figures[f"success.{goal}.{place}"] = sheet[f"{goal}, {label}", "digital"]
            figures[f"camera.{goal}.{place}"] = sheet[f"{goal}, {label}", "under the camera"]
    return figures


def _behavioural_tests(sheet: Sheet) -> Figures:
    figures = {
        "acc.test": sheet["test accuracy"],
        "unseen_gap": sheet["most that an unseen word changes a logit"],
        "fail.plain": sheet["plain praise", "failure rate"],
        "fail.negation": sheet["negated praise", "failure rate"],
        "fail.unseen_synonyms": sheet["unseen synonyms", "failure rate"],
        "fail.name_swap": sheet["another name", "failure rate"],
        "fail.rewrite_rule": sheet["film -> movie", "failure rate"],
        "fail.typo": sheet["a typo", "failure rate"],
        "fail.dir": sheet["add a complaint", "failure rate"],
    }
    for word in "good", "not", "chen", "film", "movie":
        figures[f"weight.{word}"] = sheet[f"weight of {word}"]
    return figures


def _synonym_swaps(sheet: Sheet) -> Figures:
    figures = {
        "attackable": sheet["reviews"],
        "success": sheet["flipped"],
        "swaps.median": sheet["median swaps of a flip"],
        "share.one_swap": sheet["flips with one swap"],
    }
    if figures["success"] > 0:
        figures["example.p_positive.before"] = sheet["before", "P(positive)"]
        figures["example.p_positive.after"] = sheet["after", "P(positive)"]
    return figures


def _planted_texture(sheet: Sheet) -> Figures:
    budgets = sheet.sweep("eps")
    figures = {"conflict.cnn.shape.unoccluded": sheet["conflicts in which it follows the shape"]}
    for network in "cnn", "mlp":
        for world, end in {"plain": ".plain_model", "texture": ""}.items():
            row = f"{network}, {world}"
            figures[f"acc.{network}.{world}"] = sheet[row, "clean"]
            figures[f"probe.{network}.{world}"] = sheet[row, "probe"]
            figures[f"acc.{network}.texture_removed{end}"] = sheet[row, "without texture"]
            figures[f"conflict.{network}.shape{end}"] = sheet[row, "conflict: follows shape"]
            figures[f"conflict.{network}.texture{end}"] = sheet[row, "conflict: follows texture"]
            for eps in budgets:
                figures[f"robust.{network}.{world}.eps{eps}"] = sheet[row, f"PGD {eps}"]
    figures["acc.cnn.gap"] = figures["acc.cnn.texture"] - figures["acc.cnn.plain"]
    if 0.02 in budgets:
        plain = figures["robust.cnn.plain.eps0.02"]
        textured = figures["robust.cnn.texture.eps0.02"]
        figures["robust.cnn.plain_over_texture.eps0.02"] = ratio(plain, textured)
    return figures


def _relabelled_data(sheet: Sheet) -> Figures:
    rows = {
        "rand": "D_rand",
        "det": "D_det",
        "det_small": "D_det at small_eps",
        "control": "random t, no attack",
        "ordinary": "true labels",
    }
    figures = {}
    for name, row in rows.items():
        figures[f"hit.{name}"] = sheet[row, "Model A agrees with the labels"]
        figures[f"acc.{name}"] = sheet[row, "test accuracy"]
        figures[f"share.y_plus_1.{name}"] = sheet[row, "test images read as y + 1"]
        figures[f"robust.{name}"] = sheet[row, "accuracy under PGD 0.05"]
    figures["hit.small_eps.lo"] = sheet["images that Model A reads as y + 1"]
    figures["hit.small_eps.hi"] = figures["hit.det_small"]
    if sheet.page.mnist:
        return figures
    return figures | {
        "cos.own_style": sheet["cosine with the edit in the image's own style"],
        "cos.other_style": sheet["cosine with the edit in an unrelated style"],
        "share.energy_on_glyph_diff": sheet["share of its energy on the edit's pixels"],
        "share.area_of_glyph_diff": sheet["share of the image that those pixels cover"],
    }


def _textured_relabelling(sheet: Sheet) -> Figures:
    figures = {}
    for source, end in {"cnn": ".cnn_source", "mlp": ""}.items():
        figures[f"hit{end}"] = sheet[source, "source agrees with the labels"]
        figures[f"cos.texture{end}"] = sheet[source, "cosine with the texture swap"]
        figures[f"acc.test{end}"] = sheet[source, "test accuracy"]
        figures[f"acc.probe{end}"] = sheet[source, "accuracy on probes"]
    return figures


READERS: dict[str, Callable[[Sheet], Figures]] = {
    "01.1": _one_example,
    "01.2": _linearity,
    "01.3": _accuracy_curves,
    "01.4a": _step_sizes,
    "01.4b": _restarts,
    "01.5": _targeted,
    "01.6": _two_norms,
    "02.1": _constant_c,
    "02.2": _four_estimates,
    "02.3": _objectives,
    "02.4": _scaled_logits,
    "02.5": _confidence,
    "02.6": _which_norm,
    "03.1": _one_surrogate,
    "03.2": _all_surrogates,
    "03.3": _by_margin,
    "03.4": _from_queries,
    "04.1a": _smallest_attacks,
    "04.1b": _eot,
    "04.2": _stickers,
    "04.3": _behavioural_tests,
    "04.4": _synonym_swaps,
    "05.1": _planted_texture,
    "05.2": _relabelled_data,
    "05.3": _textured_relabelling,
}
