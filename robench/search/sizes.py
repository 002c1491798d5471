"""What one image costs a model, and the batch and chunk sizes that follow.

The sizes come from counts, not timings, so that a repeated run forms the same batches.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robench.runtime.device import Cpu, ModelFn

CHUNK_SECONDS = 60
CHUNK_BATCHES = (4, 16)  # fewer would leave the device idle while the last rows finish
LAUNCH_BOUND_SECONDS = 0.005
SMALLEST_SHAPE = 16


@dataclass(frozen=True)
class BatchSizes:
    """Up to `most` rows at a time. If `fixed`, in three shapes, as a GPU plans each one anew."""

    most: int = 1 << 30
    fixed: bool = False

    @property
    def shapes(self) -> list[int]:
        smaller = {min(max(rows, SMALLEST_SHAPE), self.most) for rows in (1, self.most // 8)}
        return sorted({*smaller, self.most})

    def shape_for(self, rows: int) -> int:
        return next(shape for shape in self.shapes if shape >= rows) if self.fixed else rows

    def call(self, model: ModelFn, images: Tensor) -> Tensor:
        # Up to three calls in a smaller shape cost less than padding to the next.
        enough = [one for one in self.shapes if self.fixed and 3 * one >= len(images)]
        if len(images) > (part := min(enough, default=self.most)):
            return torch.cat([self.call(model, some) for some in images.split(part)])
        if not (spare := self.shape_for(len(images)) - len(images)):
            return model(images)
        return model(torch.cat([images, images[:1].detach().expand(spare, -1, -1, -1)]))[:-spare]


@dataclass(frozen=True)
class Cost:
    multiply_adds: int
    activation_bytes: int  # kept for the backward pass
    image_bytes: int
    profile: Cpu

    @property
    def seconds(self) -> float:
        """For one pass of one image, on a typical device."""
        arithmetic, memory = self.profile.rates
        return self.multiply_adds / arithmetic + self.activation_bytes / memory

    @property
    def batch_size(self) -> int:
        fitting = min(self.profile.rows_that_fit(self.activation_bytes), self.profile.largest_batch)
        return 1 << int(math.log2(max(fitting, 1)))

    def chunk_size(self, batch_size: int, passes: int, copies: int) -> int:
        """For `passes` on each image, while `copies` of it are held."""
        fewest, most = (batches * batch_size for batches in CHUNK_BATCHES)
        by_time = min(max(CHUNK_SECONDS / (passes * self.seconds), fewest), most)
        return max(int(min(by_time, self.profile.chunk_bytes / (copies * self.image_bytes))), 1)

    def launch_bound(self, rows: int) -> bool:
        return self.profile.launches_kernels and rows * self.seconds < LAUNCH_BOUND_SECONDS


def measure_cost(differentiable: ModelFn, images: Tensor, profile: Cpu) -> Cost:
    products: list[int] = []
    saved: list[int] = []

    def count_products(layer: nn.Module, inputs: object, output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            products.append(output.numel() * math.prod(layer.weight.shape[1:]))

    def count_saved(tensor: Tensor) -> Tensor:
        # Floats that need no gradient are weights, which do not grow with the batch.
        if tensor.requires_grad or not tensor.is_floating_point():
            saved.append(tensor.nbytes)
        return tensor.detach()

    with (
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(count_saved, lambda kept: kept),
        nn.modules.module.register_module_forward_hook(count_products),
    ):
        differentiable(images.detach().requires_grad_())
    rows, image_bytes = len(images), images[0].nbytes
    return Cost(sum(products) // rows, sum(saved) // rows + 8 * image_bytes, image_bytes, profile)
