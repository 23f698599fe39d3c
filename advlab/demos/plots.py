"""Draw a demo's pictures, large enough to read on a projector."""

import io
import re
import textwrap
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullFormatter
from matplotlib.transforms import Bbox

from advlab.core import files
from advlab.demos.page import Curves, Heatmap, Images, Page, Panel, Picture

# The Okabe-Ito palette, with a marker for each colour, reads under colour blindness too.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
MARKERS = "osD^vPX"
STYLE = {"font.size": 15, "axes.titlesize": 16, "figure.titlesize": 17, "text.parse_math": False}
UNDATED = {"png": {"Software": None}, "pdf": {"CreationDate": None}}  # a rerun gives the same bytes


def render(picture: Picture, settings: str = "", suffix: str = "png") -> bytes:
    """The picture as a "png" or "pdf" file, with its settings in small print below it."""
    with rc_context(STYLE):  # type: ignore[arg-type]
        if isinstance(picture, Curves):
            figure = _curves(picture)
        elif isinstance(picture, Heatmap):
            figure = _heatmap(picture)
        else:
            figure = _images(picture)
        width, height = figure.get_size_inches()
        lines = textwrap.wrap(settings, int(width * 13))
        figure.text(0.01, 0, "\n".join(lines), va="top", size=10, color="0.3", in_layout=False)
        area = Bbox.from_extents(0, -0.18 * len(lines), width, height)
        file = io.BytesIO()
        figure.savefig(file, format=suffix, dpi=110, bbox_inches=area, metadata=UNDATED[suffix])
    return file.getvalue()


def file_name(page: Page, picture: Picture) -> str:
    words = re.findall(r"[a-z0-9]+", picture.title.lower())
    number = [other is picture for other in page.pictures].index(True) + 1
    return f"{page.id}-{number}-{'-'.join(words[:6])}.png"


PLOT = files.Kind("plot")


def check_pictures(page_ids: Collection[str], folder: Path) -> None:
    """Fail before the demos run if `save_pictures` could not replace their earlier pictures."""
    earlier = [p for p in files.recorded(folder, PLOT) if p.name.partition("-")[0] in page_ids]
    files.check(earlier + files.unused(folder, "picture", ".png"), PLOT)


def save_pictures(pages: Iterable[Page], folder: Path) -> list[Path]:
    pngs = {
        folder / file_name(page, picture): render(picture, page.origin)
        for page in pages
        for picture in page.pictures
    }
    files.write(pngs, PLOT)
    return list(pngs)


def pixels(panel: Panel) -> np.ndarray:
    """(H, W, 3) bytes. A signed grey image is red where brighter and blue where darker."""
    image = panel.image.detach().cpu().permute(1, 2, 0).numpy()
    if panel.signed:
        image = image / max(np.abs(image).max(), 1e-30)
        if image.shape[2] == 1:
            image = 1 - abs(image) * np.where(image > 0, (0.15, 0.8, 0.85), (0.9, 0.6, 0.25))
        else:
            image = (image + 1) / 2
    return (255 * np.broadcast_to(image, (*image.shape[:2], 3)).clip(0, 1)).round().astype("uint8")


def _curves(curves: Curves) -> Figure:
    figure = Figure((9, 5.2))
    axes = figure.add_axes((0.11, 0.13, 0.86, 0.79))
    for i, (name, values) in enumerate(curves.series.items()):
        marker = MARKERS[i % len(MARKERS)] if len(curves.x) <= 20 else None
        colour = COLOURS[i % len(COLOURS)]
        dashes = "--" if i in (2, 4) else "-"  # curves often coincide
        axes.plot(curves.x, values, label=name, color=colour, marker=marker, lw=2.5, ls=dashes)
    axes.set(title=curves.title, xlabel=curves.x_label, ylabel=curves.y_label)
    if curves.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(framealpha=0.9, fontsize=14)
    return figure


def _heatmap(heatmap: Heatmap) -> Figure:
    values = np.array([list(row) for row in heatmap.rows.values()])
    figure = Figure((9, 6.2), layout="constrained")
    axes = figure.add_subplot(title=heatmap.title, xlabel=heatmap.x_label, ylabel=heatmap.y_label)
    axes.imshow(values, cmap="Blues", vmin=0, aspect="auto")
    axes.set_xticks(range(len(heatmap.columns)), [c.replace(" ", "\n") for c in heatmap.columns])
    axes.set_yticks(range(len(heatmap.rows)), list(heatmap.rows))
    for (row, column), value in np.ndenumerate(values):
        text = f"{value:.2f}" if values.dtype.kind == "f" else str(value or "")
        colour = "white" if value > 0.6 * np.nanmax(values) else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour)
    return figure


def _images(images: Images) -> Figure:
    """Place every panel on one axes: a subplot for each would take ten times as long.

    Lengths are in inches, from the top left corner.
    """
    across = max(map(len, images.rows))
    cell = min(3.0, 14 / across)
    width = max(cell * across, 7)
    title = textwrap.fill(images.titled("red brighter, blue darker"), int(width * 7.5))
    top = 0.3 * len(title.splitlines()) + 0.25
    captions = [[_caption(panel, int(cell * 8.5)) for panel in row] for row in images.rows]
    most_lines = max(text.count("\n") + 1 for row in captions for text in row)
    row_height = cell + 0.25 * most_lines + 0.05
    height = top + len(images.rows) * row_height

    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.text(width / 2, 0.12, title, ha="center", va="top", fontsize=17)
    margin = (width - cell * across) / 2
    for i, row in enumerate(images.rows):
        for j, panel in enumerate(row):
            corner = margin + (j + 0.05) * cell, top + i * row_height
            _panel(axes, panel, captions[i][j], corner, side=0.9 * cell)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure


def _panel(axes: Axes, panel: Panel, text: str, corner: tuple[float, float], side: float) -> None:
    left, top = corner
    bottom = top + side
    axes.imshow(pixels(panel), extent=(left, left + side, bottom, top), interpolation="nearest")
    frame = Rectangle(corner, side, side, fill=False, color="0.6", linewidth=1)
    if panel.marked:
        frame.set(color=COLOURS[1], linewidth=5)
    axes.add_patch(frame)
    axes.text(left + side / 2, bottom + 0.06, text, ha="center", va="top", size=14)


def _caption(panel: Panel, width: int) -> str:
    """A signed image is magnified to fill the colours, so its caption gives the scale."""
    lines = [textwrap.fill(line, width) for line in panel.caption.splitlines()]
    if panel.signed:
        lines.append(f"scale ±{panel.image.abs().max():.2g}")
    return "\n".join(lines)
