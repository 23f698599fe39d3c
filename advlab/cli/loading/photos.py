"""Photos as a viewer shows them, and PNG files that lose nothing."""

import io
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from advlab.core.console import require

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
SUFFIXES = {".jpg", ".jfif", ".tif", ".pgm", *(f".{name.lower()}" for name in FORMATS)}


def open_photo(source: Path | IO[bytes]) -> Any:
    """An upright 8-bit sRGB image in Pillow's mode "L" or "RGB". Transparent parts become white."""
    pillow = require("PIL.Image", "audit")
    operations = require("PIL.ImageOps", "audit")
    try:
        with pillow.open(source, formats=FORMATS) as file:
            photo = operations.exif_transpose(file)
    except pillow.UnidentifiedImageError:
        raise ValueError(f"{source} is not an image in {', '.join(FORMATS)} format") from None
    except (OSError, SyntaxError, pillow.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {source}: {cause}") from None
    profile = photo.info.get("icc_profile")
    if photo.mode.startswith(("I", "F")):  # Pillow would clip these at 255, not scale them
        levels = np.asarray(photo)
        if photo.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ValueError(f"{source} has 32-bit pixels; save it with 8 or 16 bits a channel")
        photo = pillow.fromarray((levels / 257).round().astype(np.uint8))
    mode = "L" if photo.mode in ("1", "L", "LA") else "RGB"
    opacity = photo.convert("RGBA").getchannel("A") if photo.has_transparency_data else None
    if photo.mode != "CMYK":  # whose profile describes those four inks
        photo = photo.convert(mode)
    photo = _in_srgb(photo, profile).convert(mode)
    if opacity:
        photo = pillow.composite(photo, pillow.new(mode, photo.size, "white"), opacity)
    return photo


def _in_srgb(photo: Any, profile: bytes | None) -> Any:
    """Apply the colour profile. Like a viewer, ignore one that is damaged or does not fit."""
    if profile:
        cms = require("PIL.ImageCms", "audit")
        with suppress(cms.PyCMSError):
            srgb = cms.createProfile("sRGB")
            return cms.profileToProfile(photo, io.BytesIO(profile), srgb, outputMode="RGB")
    return photo


def fit(photo: Any, shape: tuple[int, ...] | None) -> Tensor:
    """Bytes shaped (C, H, W). With a `shape`, the photo is scaled to cover it and then cropped."""
    if shape is not None:
        channels, height, width = shape
        photo = photo.convert("L" if channels == 1 else "RGB")
        photo = require("PIL.ImageOps", "audit").fit(photo, (width, height))
    return torch.from_numpy(np.atleast_3d(np.array(photo))).permute(2, 0, 1).contiguous()


def png_bytes(image: Tensor) -> bytes:
    """A (C, H, W) image in [0, 1] as an 8-bit PNG file."""
    levels = (255 * image.cpu()).round().byte().permute(1, 2, 0).squeeze(2).numpy()
    file = io.BytesIO()
    require("PIL.Image", "audit").fromarray(levels).save(file, "PNG")
    return file.getvalue()
