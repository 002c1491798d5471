"""Images that are rows of an array, in any common layout."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from robench.data.labels import label_vector
from robench.data.source import Source, Taken
from robench.spec.errors import RobenchError, first_line

CHUNK_BYTES = 2**24


def as_array(value: Any, what: str) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise RobenchError(
            f"The {what} do not form an array ({first_line(error)}). Stack them into one."
        ) from error


def as_nhwc(images: np.ndarray, layout: str = "auto") -> np.ndarray:
    """A view with the channels last. Where both readings are as likely, PyTorch's holds."""
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "buif":
        raise RobenchError(
            f"The images are {images.dtype} of shape {images.shape}. Give numbers of shape "
            "NCHW or NHWC, or NHW for grey images, with at least one image."
        )
    if images.ndim == 3:
        return images[..., None]
    first, last = images.shape[1], images.shape[3]
    if layout == "auto":
        layout = "nchw" if first in (1, 3) or (last not in (1, 3) and first <= last) else "nhwc"
    return images.transpose(0, 2, 3, 1) if layout == "nchw" else images


def white_level(images: np.ndarray, given: float | None = None) -> float:
    """The value that means white. 16-bit arrays that hold only 8-bit values count as 8-bit."""
    if given or images.dtype.kind not in "iu":
        return given or 1
    return (
        65535 if images.dtype.kind == "u" and images.itemsize == 2 and images.max() > 255 else 255
    )


def as_pixels(images: np.ndarray, white: float) -> np.ndarray:
    """As uint8, or as floats in [0,1], for values that `check_range` has passed."""
    integers = images.dtype.kind in "iu"
    if integers and white == 255:
        return images.astype(np.uint8, copy=False)
    floats = images.astype("f8" if images.itemsize > 4 and not integers else "f4", copy=False)
    return floats if white == 1 else floats / floats.dtype.type(white)


def checked_pixels(images: np.ndarray, given_white: float | None = None) -> np.ndarray:
    check_range(images, white := white_level(images, given_white))
    return as_pixels(images, white)


def check_range(values: np.ndarray, white: float) -> None:
    low, high = values.min(), values.max()
    if low >= 0 and high <= white:
        return
    if np.isnan(low):
        finite = values[np.isfinite(values)]
        seen = (
            f" and otherwise range from {finite.min()!s} to {finite.max()!s}" if finite.size else ""
        )
        raise RobenchError(f"The pixels include NaN{seen}. Give values in [0,1].")
    if values.dtype.kind in "iu" or white != 1:
        remedy = "Give values from 0 up, and set dataset.white_level to the one that means white."
    elif low > -1e-3 and high < 1.001:
        remedy = "Clamp them to [0,1]."
    elif low >= 0 and 16 < high <= 255:
        remedy = "Divide them by 255, or store them as uint8."
    else:
        remedy = "They look normalised: give pixels in [0,1] and the mean and std to the model."
    raise RobenchError(
        f"The pixels range from {low!s} to {high!s}, outside [0,{white:g}]. {remedy}"
    )


def array_source(
    images: Any, labels: Any, targets: Any = None, layout: str = "auto", white: float | None = None
) -> Source:
    images = as_nhwc(as_array(images, "images"), layout)

    def column(values: Any, what: str) -> np.ndarray:
        if len(vector := label_vector(as_array(values, what), what)) != len(images):
            raise RobenchError(
                f"There are {len(images)} images but {len(vector)} {what}. Give one for each image."
            )
        return vector

    ids = list(map(str, range(len(images))))
    take = partial(_take_rows, images, white_level(images, white))
    aims = None if targets is None else column(targets, "targets")
    return Source(ids, column(labels, "labels"), take, aims)


def _take_rows(images: np.ndarray, white: float, rows: Sequence[int]) -> Taken:
    size = max(1, CHUNK_BYTES // images[0].nbytes)
    header = hashlib.sha256(str(images.shape[1:]).encode())
    digests, extremes = [], []
    for start in range(0, len(rows), size):
        chunk = images[list(rows[start : start + size])]
        extremes += [chunk.min(), chunk.max()]
        if np.isnan(extremes[-1]):
            check_range(chunk, white)
        for image in np.ascontiguousarray(as_pixels(chunk, white)):
            digest = header.copy()
            digest.update(image.data)
            digests.append(digest.digest())
    check_range(np.array(extremes), white)
    return Taken(digests, lambda position: as_pixels(images[rows[position]], white))
