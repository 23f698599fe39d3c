"""Named arrays as .npz files, with no pickles."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

MOST_BYTES = 2**34  # unpacked


def npz_bytes(arrays: Mapping[str, Any], compressed: bool = False) -> bytes:
    save = np.savez_compressed if compressed else np.savez
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """Each array is read when it is asked for. A damaged file raises ValueError."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            size = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
            if size > MOST_BYTES:
                raise ValueError(f"it unpacks to {size} bytes, and the limit is {MOST_BYTES}")
            yield arrays
    except (EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(error) from None
