"""Read the lecture's figures off the demos' tables, under ids such as "01.3.acc.fgsm.eps0.05"."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import torch
import torch.nn.functional as F

from advlab.attacks.camera import straight_through_clip
from advlab.course.sources import load
from advlab.demos.captions import extremes, ratio
from advlab.demos.page import Heatmap, Images, Page, Table

Readings = Mapping[str, Any]
SOURCES = {"A2": "a2", "independent data": "independent", "other CNN": "other", "MLP": "mlp"}


def add_figures(pages: Sequence[Page]) -> Sequence[Page]:
    """Fill each page's `figures`. Where settings or tables were changed, some may be missing."""
    for page in pages:
        prefix = "04.1" if page.id.startswith("04.1") else page.id  # the lecture has one table
        with contextlib.suppress(Exception):
            for figures in READERS[page.id](page):
                for name, value in figures.items():
                    page.figures[name if name.startswith("00.") else f"{prefix}.{name}"] = value
    return pages


def cells(table: Table, *ids: str, labels: Mapping[str, str] | None = None) -> Readings:
    """One id for each column after the first, with {} for the row's label. "" skips a column."""
    return {
        pattern.format((labels or {}).get(row[0], row[0].replace(" ", "."))): value
        for row in table.rows
        for pattern, value in zip(ids, row[1:], strict=False)
        if pattern
    }


def values(table: Table, ids: str) -> Readings:
    """One id for each row of a table of facts, with spaces between the ids."""
    return dict(zip(ids.split(), table.column("value"), strict=False))


def _drawn(page: Page) -> Readings:
    """The answers for the one image that a demo draws, before and after its attack."""
    clean, change, attacked = next(b for b in page.blocks if isinstance(b, Images)).rows[0]
    before, after = (int(re.findall(r"\d", panel.caption)[0]) for panel in (clean, attacked))
    pixels = int(change.image.count_nonzero())
    return {"example.label.true": before, "example.label.adv": after, "example.pixels": pixels}


def _one_example(page: Page) -> Iterator[Readings]:
    model, table = page.tables
    yield values(model, "00.0.params.model_a 00.0.acc.clean 00.0.share.background_zero")
    _, noisy, fgsm, pgd = table.rows
    yield cells(Table("", table.columns, [noisy, fgsm, pgd]), "linf.{}", "l2.{}")
    yield {"linf": pgd[1], "l2": pgd[2], "label.adv": pgd[6], "confidence.adv": pgd[7]}
    yield {"label.true": int(table.title[-1]), "label.random": noisy[6]}
    yield {"share.changed": fgsm[3], "background.brighter": fgsm[4], "background.darker": fgsm[5]}


def _linearity(page: Page) -> Iterator[Readings]:
    clean, rises = page.tables
    yield values(clean, "loss.clean grad.l1_over_l2.median")
    yield cells(rises, "", "rise.fgsm.eps{}", "actual_over_linear.eps{}", "rise.random.eps{}")


def _accuracy_curves(page: Page) -> Iterator[Readings]:
    table, smallest = page.tables
    attacked = Table("", table.columns, table.rows[1:])
    yield {"acc.clean": table[0, "random"]}
    yield cells(attacked, *(f"acc.{name}.eps{{}}" for name in table.columns[1:6]))
    yield extremes("gain.restarts", [row[3] - row[5] for row in attacked.rows])
    yield {"budget_excess": max(row[6] - float(row[0]) for row in attacked.rows)}
    yield {"min_eps.random_over_gradient": ratio(*smallest.column("median"))}
    for eps in 0.08, 0.1:
        yield extremes(f"acc.iterative.eps{eps}", [table[eps, name] for name in table.columns[3:6]])


def _step_sizes(page: Page) -> Iterator[Readings]:
    table, fgsm = page.tables
    names = {"0.01": "small", "0.0625": "default", "0.25": "quarter", "1": "step_eps"}
    yield cells(table, *(f"loss.{{}}.iter{n}" for n in table.columns[1:-1]), "acc.{}", labels=names)
    yield values(fgsm, "loss.fgsm")


def _restarts(page: Page) -> Iterator[Readings]:
    yield values(
        page.tables[0], "loss_cv.median loss_cv.p90 success.single success.any share.mixed"
    )


def _targeted(page: Page) -> Iterator[Readings]:
    success, commonest = page.tables
    yield cells(success, "success.untargeted.eps{}", "success.targeted.eps{}")
    (confusion,) = (picture.rows for picture in page.pictures if isinstance(picture, Heatmap))
    counts = {(a, b): confusion[str(a)][b] for a, b in permutations(range(10), 2)}
    yield {f"pair.{a}to{b}": n for (a, b), n in counts.items()}
    yield {"one_segment.top8": sum(len(s) == 1 for s in commonest.column("segments that differ"))}
    glyphs = load("adv_data").GLYPHS
    near = sum(n for (a, b), n in counts.items() if len(set(glyphs[a]) ^ set(glyphs[b])) == 1)
    yield {"one_segment.share": ratio(near, sum(counts.values()))}


def _two_norms(page: Page) -> Iterator[Readings]:
    (table,) = page.tables
    measures = "success", "l2", "linf", "changed", "at_eps"
    yield cells(table, "", "", *(f"{measure}.{{}}_attack" for measure in measures))
    yield {"budget_excess": table["l2", "most used"] - table["l2", "budget"]}
    yield {"eps": table["linf", "budget"]}


def _constant_c(page: Page) -> Iterator[Readings]:
    (table,) = page.tables
    labels = {label: f"c{label}" for label in table.column("c")} | {"bisected": "search"}
    yield (found := cells(table, "success.{}", "l2.median.{}", labels=labels))
    yield {"l2.c100_over_c0.1": ratio(found["l2.median.c100"], found["l2.median.c0.1"])}


def _four_estimates(page: Page) -> Iterator[Readings]:
    yield cells(page.tables[0], "", "l2.{}.median")
    yield values(page.tables[1], "share.cw_smaller l2.deepfool_over_cw.median")


def _objectives(page: Page) -> Iterator[Readings]:
    by_margin, *others = (max(page.tables[0].column(name)) for name in page.tables[0].columns[1:])
    yield {"success.margin.best": by_margin, **extremes("success.probability.best", others)}


def _scaled_logits(page: Page) -> Iterator[Readings]:
    (table,) = page.tables
    attacks = "fgsm", "pgd_ce", "pgd_margin", "cw"
    yield cells(table, "", "", "", "", *(f"success.{attack}.{{}}" for attack in attacks))
    plain, (_, accuracy, changed, flat, moved, _, _, *on_logits) = table.rows
    yield {"error.clean": 1 - accuracy, "predictions_changed": changed, "pixels_changed.ce": moved}
    yield {"share.zero_gradient": flat, "share.zero_gradient.plain": plain[3]}
    yield extremes("success.logit_attacks", on_logits)


def _confidence(page: Page) -> Iterator[Readings]:
    yield cells(page.tables[0], "", "l2.kappa{}", f"error.{page.settings['victim']}.kappa{{}}")


def _which_norm(page: Page) -> Iterator[Readings]:
    greedy, histogram, edits = page.tables
    yield values(greedy, "greedy.success greedy.pixels.median greedy.share_pixels partial_edits")
    yield cells(edits, "{}.semantic", "{}.adversarial", "{}.ratio")
    yield _drawn(page)
    images = dict(map(tuple, histogram.rows))
    yield {"greedy.images.one_pixel": images.get(1, 0)}
    yield {"greedy.images.two_pixels": images.get(2, 0)}
    yield {"greedy.pixels.max": max(images)}


def _one_surrogate(page: Page) -> Iterator[Readings]:
    table, noise = page.tables
    ids = ["error.{}.{{}}.eps{}".format(*column.split()) for column in table.columns[1:-2]]
    yield cells(table, *ids, labels=SOURCES | {"Model A": "a"})
    yield cells(noise, "error.random.eps{}")
    yield {f"self.mlp.eps{page.settings['eps'][-1]}": table["MLP", table.columns[-1]]}
    for attack in "fgsm", "pgd":
        yield extremes(f"error.{attack}.cnn.eps0.1", table.column(f"{attack} 0.1")[:3])


def _all_surrogates(page: Page) -> Iterator[Readings]:
    yield cells(page.tables[0], "", "error.pgd.best_single.eps{}", "error.pgd.ensemble.eps{}")


def _by_margin(page: Page) -> Iterator[Readings]:
    yield cells(page.tables[0], "", "", "transfer.q{}")


def _from_queries(page: Page) -> Iterator[Readings]:
    success, queries, others = page.tables
    attack = page.settings["attack"]
    yield cells(success, f"success.{attack}.budget{{}}")
    yield {f"success.{attack}.final": success.rows[-1][1]}
    yield values(queries, "queries.median queries.mean")
    yield cells(others, "", "success.{}", labels={"white box": "whitebox"})


def _eot(page: Page) -> Iterator[Readings]:
    yield cells(page.tables[0], "l2.{}", "digital.{}", "camera.{}", "reliable.{}")
    bounds = torch.tensor([0.0, 1.0], requires_grad=True)
    through, hard = straight_through_clip(bounds), F.hardtanh(bounds, 0, 1)
    for name, clipped in ("straight_through", through), ("hardtanh", hard):  # exercise 5b
        slopes = torch.autograd.grad(clipped.sum(), bounds)[0].tolist()
        yield {f"clip.{name}.at{bound}": slope for bound, slope in enumerate(slopes)}


def _smallest_attacks(page: Page) -> Iterator[Readings]:
    yield (found := cells(page.tables[0], "l2.{}", "digital.{}", "camera.{}", "reliable.{}"))
    yield extremes("camera.minimal", [found["camera.deepfool"], found["camera.cw.kappa0"]])
    yield {"reliable.minimal": max(found["reliable.deepfool"], found["reliable.cw.kappa0"])}
    yield {"l2.kappa10_over_kappa0": ratio(found["l2.cw.kappa10"], found["l2.cw.kappa0"])}


def _stickers(page: Page) -> Iterator[Readings]:
    (table,) = page.tables
    yield cells(table, "success.{}", "camera.{}")
    yield {"share.touching": table["dodge corner", "covers a stroke"], **_drawn(page)}


def _behavioural_tests(page: Page) -> Iterator[Readings]:
    model, tests = page.tables
    weights = " ".join(f"weight.{row[0].split()[-1]}" for row in model.rows[1:-1])
    yield values(model, f"acc.test {weights} unseen_gap")
    names = "plain", "negation", "unseen_synonyms", "name_swap", "rewrite_rule", "typo", "dir"
    yield {f"fail.{name}": row[3] for name, row in zip(names, tests.rows, strict=True)}


def _synonym_swaps(page: Page) -> Iterator[Readings]:
    yield values(page.tables[0], "attackable success swaps.median share.one_swap")
    yield cells(page.tables[1], "example.p_positive.{}")


def _planted_texture(page: Page) -> Iterator[Readings]:
    table, whole = page.tables
    robust = [f"robust.{{}}.eps{column.split()[1]}" for column in table.columns[6:]]
    yield (found := cells(table, "acc.{}", "", "", "", "probe.{}", *robust))
    for label, _, removed, shape, texture, *_ in table.rows:
        network, cue = label.split()
        end = "" if cue == "texture" else ".plain_model"
        yield {f"acc.{network}.texture_removed{end}": removed}
        yield {f"conflict.{network}.shape{end}": shape, f"conflict.{network}.texture{end}": texture}
    yield values(whole, "conflict.cnn.shape.unoccluded")
    yield {"acc.cnn.gap": found["acc.cnn.texture"] - found["acc.cnn.plain"]}
    plain, textured = found["robust.cnn.plain.eps0.02"], found["robust.cnn.texture.eps0.02"]
    yield {"robust.cnn.plain_over_texture.eps0.02": ratio(plain, textured)}


def _relabelled_data(page: Page) -> Iterator[Readings]:
    table, tiny, inside = page.tables
    names = "rand", "det", "det_small", "control", "ordinary"
    labels = dict(zip(table.column("training set"), names, strict=True))
    found = cells(table, "hit.{}", "acc.{}", "share.y_plus_1.{}", "robust.{}", labels=labels)
    yield {**found, **values(tiny, "hit.small_eps.lo"), "hit.small_eps.hi": found["hit.det_small"]}
    shares = "share.energy_on_glyph_diff share.area_of_glyph_diff"
    yield values(inside, f"cos.own_style cos.other_style {shares}")


def _textured_relabelling(page: Page) -> Iterator[Readings]:
    ids = "hit{}", "cos.texture{}", "acc.test{}", "acc.probe{}"
    yield cells(page.tables[0], *ids, labels={"mlp": "", "cnn": ".cnn_source"})


READERS: dict[str, Callable[[Page], Iterator[Readings]]] = {
    "01.1": _one_example, "01.2": _linearity, "01.3": _accuracy_curves, "01.4a": _step_sizes,
    "01.4b": _restarts, "01.5": _targeted, "01.6": _two_norms,
    "02.1": _constant_c, "02.2": _four_estimates, "02.3": _objectives, "02.4": _scaled_logits,
    "02.5": _confidence, "02.6": _which_norm,
    "03.1": _one_surrogate, "03.2": _all_surrogates, "03.3": _by_margin, "03.4": _from_queries,
    "04.1a": _smallest_attacks, "04.1b": _eot, "04.2": _stickers, "04.3": _behavioural_tests,
    "04.4": _synonym_swaps,
    "05.1": _planted_texture, "05.2": _relabelled_data, "05.3": _textured_relabelling,
}  # fmt: skip
