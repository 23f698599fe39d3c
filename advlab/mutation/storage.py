"""A pool of mutants as an .npz archive of plain arrays.

header        JSON: the format's version, a hash of the weights, the calibration and more
edits         a row for each changed parameter of each mutant: mutant, parameter, count
indices       the flat index of each changed weight, in the order of the edits
values        its new value
normal_flips  (inputs, mutants): the label changes that set the threshold
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advlab.core import files
from advlab.core.archives import npz_bytes, open_npz
from advlab.mutation.calibration import Calibration
from advlab.mutation.network import MutableCopy, Mutant
from advlab.mutation.pool import Pool

FORMAT_VERSION = 1
DAMAGE = ValueError, KeyError, TypeError, IndexError


def save(path: Path, pool: Pool, calibration: Calibration) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "model": _fingerprint(pool.network),
        "shape": pool.shape,
        "tried": pool.tried,
        "calibration": asdict(calibration),
    }
    edits = []
    indices = []
    values = []
    for i, mutant in enumerate(pool.mutants):
        for parameter, (index, new) in mutant.items():
            edits.append((i, parameter, len(index)))
            indices.append(index)
            values.append(new.float() if new.dtype == torch.bfloat16 else new)  # NumPy lacks it
    arrays = {
        "header": json.dumps(header, default=float),
        "edits": np.array(edits),
        "indices": torch.cat(indices).cpu().numpy(),
        "values": torch.cat(values).cpu().numpy(),
        "normal_flips": pool.normal_flips.numpy(),
    }
    files.write({path: npz_bytes(arrays, compressed=True)}, files.Kind("pool"))


def load(path: Path, network: MutableCopy) -> tuple[Pool, Calibration]:
    header, arrays = _read(path)
    if header.get("model") != _fingerprint(network):
        raise ValueError(f"{path} was made for other weights; load that model or make a new pool")
    try:
        flips = torch.from_numpy(arrays["normal_flips"]).bool()
        mutants = _mutants(arrays, flips.shape[1], network)
        pool = Pool(network, mutants, tuple(header["shape"]), flips, header["tried"])
        return pool, Calibration(**header["calibration"])
    except DAMAGE:
        raise ValueError(f"{path} is damaged; make a new pool") from None


def _mutants(arrays: dict[str, np.ndarray], count: int, network: MutableCopy) -> Sequence[Mutant]:
    mutants: list[dict[int, Any]] = [{} for _ in range(count)]
    indices = torch.from_numpy(arrays["indices"]).long()
    values = torch.from_numpy(arrays["values"])
    start = 0
    for i, parameter, length in arrays["edits"].tolist():
        weights = network.parameters[parameter]
        index = indices[start : start + length].to(weights.device)
        new = values[start : start + length].to(weights)
        if ((index < 0) | (index >= weights.numel())).any():
            raise ValueError("an index lies outside its parameter")
        mutants[i][parameter] = index, new
        start += length
    if not start == len(indices) == len(values) or not all(mutants):
        raise ValueError("the edits do not match the arrays")
    return mutants


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with open_npz(path) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays["header"]))
        version = int(header["format_version"])
    except DAMAGE as error:
        raise ValueError(f"{path} is not a pool of mutants, or is damaged: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; update advlab to read it")
    return header, arrays


def _fingerprint(network: MutableCopy) -> str:
    digest = hashlib.sha256()
    for tensor in [*network.model.parameters(), *network.model.buffers()]:
        digest.update(repr(tuple(tensor.shape)).encode())
        digest.update(tensor.cpu().double().numpy().astype("<f8").tobytes())
    return digest.hexdigest()
