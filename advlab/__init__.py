"""Adversarial attacks that read like the lecture. `_exports.py` lists the public names."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

# pip checks this when it installs advlab, but the scripts run from a clone with no install.
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(
        f"advlab needs Python 3.10 or later, and this is Python {sys.version.split()[0]}; "
        "install a newer one from python.org, and make the environment again with it"
    )

if TYPE_CHECKING:
    from advlab import features as features
    from advlab import mutation as mutation
    from advlab import text as text
    from advlab._exports import *  # noqa: F403
else:  # Names load on first use, so that `advlab --help` does not wait for torch.

    def __getattr__(name: str) -> object:
        if name in ("features", "mutation", "text"):
            return import_module(f"advlab.{name}")
        if name == "__all__" or not name.startswith("_"):
            exports = import_module("advlab._exports")
            if hasattr(exports, name):
                return globals().setdefault(name, getattr(exports, name))
        raise AttributeError(f"module 'advlab' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "features", "mutation", "text"]
