"""What one image costs a model, and the batch and chunk sizes that follow.

The sizes come from counts, not timings, so that a repeated run forms the same batches.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from robench.runtime.device import ModelFn

CPU_BATCH_BYTES = 640 << 20  # larger batches fall out of the caches and run slower
GPU_MEMORY_SHARE = 0.4
LARGEST_BATCH = {"cpu": 512, "cuda": 4096}
# Multiply-adds and bytes of activations each second, for a pass on a typical device.
NOMINAL_RATES = {"cpu": (5e11, 5e10), "cuda": (1e14, 2e12)}
CHUNK_SECONDS = 60  # the most work that a kill should lose
CHUNK_BATCHES = 16
CHUNK_BYTES = {"cpu": 1 << 30, "cuda": 4 << 30}
LAUNCH_BOUND_SECONDS = 0.005


@dataclass(frozen=True)
class Cost:
    multiply_adds: int
    activation_bytes: int  # kept for the backward pass
    image_bytes: int

    def seconds(self, device_type: str) -> float:
        arithmetic, memory = NOMINAL_RATES[device_type]
        return self.multiply_adds / arithmetic + self.activation_bytes / memory

    def batch_size(self, device: torch.device) -> int:
        fitting = max(CPU_BATCH_BYTES / self.activation_bytes, 8)
        if device.type == "cuda":
            free, whole = torch.cuda.mem_get_info(device)
            free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            fitting = min(whole * GPU_MEMORY_SHARE, free * 0.8) / self.activation_bytes
        return 1 << int(math.log2(max(min(fitting, LARGEST_BATCH[device.type]), 1)))

    def chunk_size(self, device: torch.device, batch_size: int, passes: int, copies: int) -> int:
        """For `passes` on each image, while `copies` of it are held."""
        by_time = CHUNK_SECONDS / (passes * self.seconds(device.type))
        by_memory = CHUNK_BYTES[device.type] / (copies * self.image_bytes)
        return max(int(min(by_time, by_memory, CHUNK_BATCHES * batch_size)), 1)

    def launch_bound(self, batch_size: int) -> bool:
        return batch_size * self.seconds("cuda") < LAUNCH_BOUND_SECONDS


def measure_cost(differentiable: ModelFn, image: Tensor) -> Cost:
    products: list[int] = []
    saved: list[int] = []

    def count_products(layer: nn.Module, inputs: object, output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            products.append(output.numel() * math.prod(layer.weight.shape[1:]))

    def count_saved(tensor: Tensor) -> Tensor:
        saved.append(tensor.nbytes)
        return tensor.detach()

    totals = []
    with (
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(count_saved, lambda kept: kept),
        nn.modules.module.register_module_forward_hook(count_products),
    ):
        for copies in (1, 2):  # the difference leaves out the weights
            products.clear()
            saved.clear()
            differentiable(image.repeat(copies, 1, 1, 1).requires_grad_())
            totals.append((sum(products), sum(saved)))
    multiply_adds, activations = (max(more - fewer, 0) for fewer, more in zip(*totals, strict=True))
    return Cost(multiply_adds, activations + 8 * image.nbytes, image.nbytes)
