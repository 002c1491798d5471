"""The callables beside torchattacks' in a training loop, where the weights change between calls."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

import robench
from robench.models.architectures import resnet18, wide_resnet
from robench.runtime.device import pick_device, profile_of

MODELS: dict[str, Callable[[], nn.Module]] = {
    "ResNet-18": resnet18,
    "WRN-16-2": lambda: wide_resnet(16, 2),
    "ViT (6 blocks of 192, patches of 4)": lambda: timm.models.VisionTransformer(
        32, 4, num_classes=10, embed_dim=192, depth=6, num_heads=3
    ),
}
# The attack, its batch size, the calls that set robench up, and the timed ones.
ROWS = (("FGSM", 16, 4, 15), ("PGD", 64, 2, 3))
HEADER = (
    "| Model | Attack | Batch | First call, s | Call, s: robench / torchattacks | Ratio "
    "| Loss reached |\n" + "|---" * 7 + "|"
)


def timed(attack: Any, x: Tensor, y: Tensor) -> tuple[float, Tensor]:
    wait = torch.cuda.synchronize if x.is_cuda else int
    with profile_of(x.device).in_use() if x.is_cpu else nullcontext():  # robench's allocator
        wait()
        start = time.perf_counter()
        adversarial = attack(x, y)
        wait()
        return time.perf_counter() - start, adversarial


def better_layout(model: nn.Module, x: Tensor, y: Tensor) -> torch.memory_format:
    import torchattacks

    def seconds(layout: torch.memory_format) -> float:
        attack = torchattacks.FGSM(copy.deepcopy(model).to(memory_format=layout))  # type: ignore
        return min(timed(attack, x.contiguous(memory_format=layout), y)[0] for _ in range(3))

    return min((torch.contiguous_format, torch.channels_last), key=seconds)


def row(name: str, attack: str, size: int, setup: int, calls: int, device: torch.device) -> str:
    import torchattacks

    torch.manual_seed(0)
    model = MODELS[name]().to(device)
    x, y = torch.rand(size, 3, 32, 32, device=device), torch.arange(size, device=device) % 10
    layout = better_layout(model, x[:16], y[:16])
    model, x = model.to(memory_format=layout), x.contiguous(memory_format=layout)  # type: ignore
    sides = [getattr(library, attack)(model) for library in (robench, torchattacks)]
    optimiser = torch.optim.SGD(model.parameters(), 0.001)
    first, *_ = [timed(sides[0], x, y)[0] for _ in range(setup if x.is_cpu else 12)]
    times: list[list[float]] = [[], []]
    found = [x, x]
    for call in range(calls if x.is_cpu else 10 * calls):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[:8]), y[:8]).backward()
        optimiser.step()
        for side in (call % 2, 1 - call % 2):
            seconds, found[side] = timed(sides[side], x, y)
            times[side].append(seconds)
    with torch.no_grad():
        losses = [nn.functional.cross_entropy(model.eval()(one), y) for one in found]
    ours, theirs = map(statistics.median, times)
    return (
        f"| {name} | {attack}{'-10' * (attack == 'PGD')} | {size} | {first:.2f} "
        f"| {ours:.3f} / {theirs:.3f} | {theirs / ours:.2f}x | {losses[0]:.3f} / {losses[1]:.3f} |"
    )


def callables(folder: Path, device: str) -> Iterator[str]:
    """A table's lines. Both sides share the model, its better layout and robench's allocator."""
    chosen = pick_device(device)
    yield HEADER
    for name in MODELS:
        yield from (row(name, *one, chosen) for one in ROWS)
