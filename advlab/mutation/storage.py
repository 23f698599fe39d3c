"""A pool of mutants as an .npz archive of plain arrays. docs/mutation.md describes it."""

import hashlib
import json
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
    edits = [(i, n, *edit) for i, mutant in enumerate(pool.mutants) for n, edit in mutant.items()]
    values = torch.cat([values for *_, values in edits]).cpu()
    arrays = {
        "header": json.dumps(header, default=float),
        "edits": np.array([(i, n, len(index)) for i, n, index, _ in edits]),
        "indices": torch.cat([index for *_, index, _ in edits]).cpu().numpy(),
        "values": (values.float() if values.dtype == torch.bfloat16 else values).numpy(),
        "normal_flips": pool.normal_flips.numpy(),
    }
    files.write({path: npz_bytes(arrays, compressed=True)}, files.Kind("pool"))


def load(path: Path, network: MutableCopy) -> tuple[Pool, Calibration]:
    header, arrays = _read(path)
    if header.get("model") != _fingerprint(network):
        raise ValueError(f"{path} was made for other weights; load that model or make a new pool")
    try:
        flips = torch.from_numpy(arrays["normal_flips"]).bool()
        mutants: list[dict[int, Any]] = [{} for _ in range(flips.shape[1])]
        indices, values = (torch.from_numpy(arrays[name]) for name in ("indices", "values"))
        start = 0
        for i, n, length in arrays["edits"].tolist():
            like, part = network.parameters[n], slice(start, start + length)
            mutants[i][n] = indices[part].to(like.device, torch.long), values[part].to(like)
            start += length
        if not start == len(indices) == len(values) or not all(_fits(m, network) for m in mutants):
            raise ValueError
        pool = Pool(network, mutants, tuple(header["shape"]), flips, header["tried"])
        return pool, Calibration(**header["calibration"])
    except DAMAGE:
        raise ValueError(f"{path} is damaged; make a new pool") from None


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with open_npz(path) as archive:
            header, arrays = json.loads(str(archive["header"])), dict(archive)
        version = int(header["format_version"])
    except DAMAGE as error:
        raise ValueError(f"{path} is not a pool of mutants, or is damaged: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; update advlab to read it")
    return header, arrays


def _fits(mutant: Mutant, network: MutableCopy) -> bool:
    sizes = [(index, network.parameters[n].numel()) for n, (index, _) in mutant.items()]
    return bool(sizes) and all(((index >= 0) & (index < size)).all() for index, size in sizes)


def _fingerprint(network: MutableCopy) -> str:
    digest = hashlib.sha256()
    for tensor in [*network.model.parameters(), *network.model.buffers()]:
        digest.update(repr(tuple(tensor.shape)).encode())
        digest.update(tensor.cpu().double().numpy().astype("<f8").tobytes())
    return digest.hexdigest()
