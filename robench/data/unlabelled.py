"""Images without labels: one photo, or a file of pixels."""

from pathlib import Path

import numpy as np
import torch

from robench.data.array_files import read_array
from robench.data.arrays import as_nhwc, checked_pixels
from robench.data.decode import Decoding, ImageError, prepare
from robench.data.sample import CAT
from robench.data.source import existing
from robench.spec.pixels import Preprocessing


def read_photo(
    path: str | Path | None, preprocessing: Preprocessing, background: str | None = None
) -> torch.Tensor:
    """A photo, upright as its camera recorded, as uint8 1xCxHxW. None is the bundled cat."""
    file, decoding = existing(path or CAT), Decoding(True, background)
    try:
        pixels = prepare(decoding(file), preprocessing, preprocessing.channels or 3)
    except ImageError as error:
        raise error.about(file, "Give a smaller or whole JPEG or PNG.") from error
    if pixels.dtype != np.uint8:
        pixels = (pixels * 255).round().astype(np.uint8)
    return _as_nchw(pixels[None])


def read_pixels(path: str | Path) -> torch.Tensor:
    """The images of an .npy, .npz or .pt file as NCHW: uint8, or floats in [0,1]."""
    images = as_nhwc(read_array(existing(path), "images"))
    return _as_nchw(checked_pixels(images))


def _as_nchw(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images.transpose(0, 3, 1, 2).copy())
