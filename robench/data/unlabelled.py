"""Images without labels: one photo, or a file of pixels."""

from pathlib import Path

import numpy as np
import torch

from robench.data.array_files import read_array
from robench.data.arrays import as_nhwc, as_pixels, check_range
from robench.data.decode import UnreadableImage, decode, prepare
from robench.data.sample import CAT
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing


def read_photo(path: str | Path | None, preprocessing: Preprocessing) -> torch.Tensor:
    """A photo, upright as its camera recorded, as uint8 1xCxHxW. None is the bundled cat."""
    file = CAT if path is None else _existing_file(path)
    try:
        pixels = prepare(decode(file, upright=True), preprocessing, preprocessing.channels or 3)
    except UnreadableImage as error:
        raise RobenchError(f"Image {file} {error}. Give a smaller or whole JPEG or PNG.") from error
    if pixels.dtype != np.uint8:
        pixels = (pixels * 255).round().astype(np.uint8)
    return _as_nchw(pixels[None])


def read_pixels(path: str | Path) -> torch.Tensor:
    """The images of an .npy, .npz or .pt file as NCHW: uint8, or floats in [0,1]."""
    images = as_nhwc(read_array(_existing_file(path), "images"))
    check_range(images)
    return _as_nchw(as_pixels(images))


def _existing_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise RobenchError(f"There is no file {file}. Relative paths start at {Path.cwd()}.")
    return file


def _as_nchw(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images.transpose(0, 3, 1, 2).copy())
