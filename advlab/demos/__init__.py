"""All that a script needs to declare its demos and their settings, and to show their results."""

from advlab.core.adapter import Model
from advlab.core.goal import flat_gradients_expected
from advlab.core.judge import Rate, median
from advlab.core.options import Between, Count, Scale
from advlab.core.rows import size
from advlab.core.seeds import Random, derive
from advlab.demos.captions import WHITE_BOX, answer, extremes, ratio, triptych
from advlab.demos.own_code import OwnAttack, own_model
from advlab.demos.page import Curves, Heatmap, Images, Page, Panel, Table
from advlab.demos.script import Script
from advlab.demos.settings import Counts, Digit, Eps, Epsilons, NameOrFile, Numbers

__all__ = [
    "WHITE_BOX",
    "Between",
    "Count",
    "Counts",
    "Curves",
    "Digit",
    "Eps",
    "Epsilons",
    "Heatmap",
    "Images",
    "Model",
    "NameOrFile",
    "Numbers",
    "OwnAttack",
    "Page",
    "Panel",
    "Random",
    "Rate",
    "Scale",
    "Script",
    "Table",
    "answer",
    "derive",
    "extremes",
    "flat_gradients_expected",
    "median",
    "own_model",
    "ratio",
    "size",
    "triptych",
]
