"""The images that are attacked together."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robench.threats.norms import as_float


@dataclass(frozen=True)
class Chunk:
    """Images on the device, with their labels and random keys on the host."""

    ids: list[str]
    pixels: Tensor  # uint8 where the source is
    labels: Tensor
    keys: Tensor
    targets: Tensor | None = None  # the data set's own
    dtype: torch.dtype = torch.float32

    def to(self, device: torch.device) -> "Chunk":
        return replace(self, pixels=self.pixels.to(device))

    def first(self, size: int) -> "Chunk":
        columns = (self.ids, self.pixels, self.labels, self.keys)
        return Chunk(*(column[:size] for column in columns), dtype=self.dtype)  # type: ignore

    def images(self, which: Tensor | slice) -> Tensor:
        return as_float(self.pixels[which], self.dtype)
