"""The chosen images of a data set, ready for one model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from robench.data.decode import CorruptImage, Decoding, ImageError, channel_count, prepare
from robench.data.source import Raw
from robench.data.threads import map_in_threads
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing

CHANNEL_SAMPLE = 16  # images that settle grey or colour for a model that does not say
REMEDY = "Replace it, or set dataset.skip_corrupt=true to leave it out and have it counted."


@dataclass(frozen=True)
class Batch:
    pixels: torch.Tensor  # NCHW; uint8 from 8-bit sources, else floats in [0,1]
    skipped: list[int]  # positions of corrupt images, which `pixels` leaves out


@dataclass(frozen=True, eq=False)
class ImageSet:
    ids: list[str] = field(repr=False)
    key_names: list[str] = field(repr=False)  # what each image's random draws depend on
    labels: np.ndarray  # in the model's class indices, like `targets` and `logits`
    targets: np.ndarray | None
    hashes: list[str] = field(repr=False)
    classes: Classes | None = field(repr=False)
    logits: list[int] | None = field(repr=False)  # the classes to score over; None for all
    description: dict[str, Any]
    note: str
    preprocessing: Preprocessing
    decoding: Decoding
    skip_corrupt: bool
    fetch: Callable[[int], Raw] = field(repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    def read(self, positions: Sequence[int]) -> Batch:
        """Decode and preprocess these images. Any thread may call this."""
        wanted = [int(position) for position in positions]
        height, width, channels = self._shape
        images = map_in_threads(self._pixels, wanted)
        kept = [image for image in images if image is not None]
        dtype = np.result_type(np.uint8, *{image.dtype for image in kept})
        pixels = np.empty((len(kept), channels, height, width), dtype)
        for row, image in enumerate(kept):
            pixels[row] = image.transpose(2, 0, 1)
            if image.dtype == np.uint8 != dtype:
                pixels[row] /= 255
        skipped = [at for at, image in zip(wanted, images, strict=True) if image is None]
        return Batch(torch.from_numpy(pixels), skipped)

    def _pixels(self, position: int) -> np.ndarray | None:
        height, width, channels = self._shape
        try:
            image = self.decoding(self.fetch(position))
            pixels = prepare(image, self.preprocessing, channels)
        except ImageError as error:
            if self.skip_corrupt and isinstance(error, CorruptImage):
                return None
            raise error.about(self._name(position), REMEDY) from error
        if not self.preprocessing.channels and channel_count(image) > channels:
            raise RobenchError(
                f"Image {self.ids[position]} is in colour, but the first images are grey. "
                "State channels: 1 or 3 in the model's card."
            )
        if pixels.shape[:2] != (height, width):
            raise RobenchError(
                f"The images differ in size: {self.ids[position]} is {pixels.shape[0]}x"
                f"{pixels.shape[1]} and the first is {height}x{width}. Give the model's card a "
                "resize and a crop, such as resize: 256 and crop: 224."
            )
        return pixels

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        """Height, width and channels, as the first readable images have them."""
        channels = self.preprocessing.channels or max(
            map(channel_count, islice(self._readable(), CHANNEL_SAMPLE))
        )
        if self.preprocessing.size:
            return (*self.preprocessing.size, channels)
        first = next(self._readable())
        size = first.shape[:2] if isinstance(first, np.ndarray) else (first.height, first.width)
        return (*self.preprocessing.resized(*size), channels)

    def _readable(self) -> Iterator[Image.Image | np.ndarray]:
        failures = []
        for position in range(len(self)):
            try:
                yield self.decoding(self.fetch(position))
            except CorruptImage as error:
                failures.append(str(error))
            except ImageError as error:
                raise error.about(self._name(position), REMEDY) from error
        if len(failures) == len(self):
            raise RobenchError(
                f"No image can be read: {self._name(0)} {failures[0]}. Check dataset.path."
            )

    def _name(self, position: int) -> str:
        raw = self.fetch(position)
        return str(raw) if isinstance(raw, Path) else self.ids[position]
