"""Keep trained weights in the user's cache folder."""

import contextlib
import io
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from advlab.core import files


def folder() -> Path:
    chosen = os.environ.get("ADVLAB_CACHE")
    if chosen:
        return Path(chosen).expanduser()
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches" / "advlab"
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or Path.home() / ".cache") / "advlab"


def store(key: str, model: nn.Module) -> None:
    path = folder() / f"{key}.npz"
    # A cache that is read-only, or a type that NumPy lacks, only costs time.
    with contextlib.suppress(OSError, ValueError, TypeError):
        weights = {name: value.cpu().numpy() for name, value in model.state_dict().items()}
        archive = io.BytesIO()
        np.savez(archive, **weights)
        path.unlink(missing_ok=True)
        files.write({path: archive.getvalue()})


def restore(key: str, model: nn.Module) -> bool:
    """Give the model the weights stored under this key, and say whether there were any."""
    path = folder() / f"{key}.npz"
    wanted = model.state_dict()
    try:
        with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as archive:
            weights = {name: torch.from_numpy(archive[name]) for name in wanted}
    except Exception:  # missing or damaged (the archive has checksums)
        return False
    if any(weights[name].shape != wanted[name].shape for name in wanted):
        return False
    model.load_state_dict(weights)
    return True
