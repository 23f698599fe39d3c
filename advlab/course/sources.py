"""Find the scripts, extras, `adv_data` and `models`: in a clone, or inside the installed wheel."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).resolve().parents[1]
HOME = _PACKAGE / "_scripts" if (_PACKAGE / "_scripts").is_dir() else _PACKAGE.parent


def lecture_scripts() -> dict[str, str]:
    """Module names by script number, "01" to "05"."""
    return {path.name[:2]: path.stem for path in sorted(HOME.glob("0[1-5]_*.py"))}


def extras() -> dict[str, str]:
    """Module names by the name of the extra."""
    return {path.stem: f"extras.{path.stem}" for path in sorted(HOME.glob("extras/[a-z]*.py"))}


def load(module: str) -> ModuleType:
    """Import one of those modules, such as "models", whatever the working directory holds."""
    sys.path.insert(0, str(HOME))
    try:
        return import_module(module)
    finally:
        sys.path.remove(str(HOME))
