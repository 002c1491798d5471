"""Devices, their memory, and the global state that an evaluation borrows and gives back."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from robench.spec.errors import RobenchError

ModelFn = Callable[[Tensor], Tensor]

# mallopt's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_MMAP_MAX: during an evaluation, and after it.
HEAP_OPTIONS = {-1: (2**31 - 1, 64 << 20), -3: (32 << 20, 32 << 20), -4: (0, 65536)}


def pick_device(name: str | torch.device | None, local_rank: int = 0) -> torch.device:
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = torch.device("meta")
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise RobenchError(f"device={name} is not supported. Give auto, cpu, cuda or cuda:N.")
    index = local_rank if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise RobenchError(
            f"There is no GPU {index}: torch sees {torch.cuda.device_count()}. "
            "Use device=cpu, or no more ranks than GPUs."
        )
    return torch.device("cuda", index)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def out_of_memory(error: BaseException) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    said = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


@contextmanager
def _set(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def true_float32() -> Iterator[None]:
    """cuDNN's default, TF32, keeps no more digits than float16 does."""
    with (
        _set(torch.backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        _set(torch.backends.cuda.matmul, "fp32_precision", "ieee"),
    ):
        yield


@contextmanager
def retained_heap() -> Iterator[None]:
    """Keep freed memory. glibc would map and zero each large activation afresh, a third of a pass.

    Its settings cannot be read, so they end at the values that it works up to by itself.
    """
    if platform.libc_ver()[0] != "glibc" or any(key.startswith("MALLOC_") for key in os.environ):
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    for option, (during, _) in HEAP_OPTIONS.items():
        mallopt(option, during)
    try:
        yield
    finally:
        for option, (_, after) in HEAP_OPTIONS.items():
            mallopt(option, after)


@contextmanager
def evaluation_mode(modules: list[nn.Module], device: torch.device) -> Iterator[None]:
    """Eval mode and frozen weights for a while. They and the global generators are restored."""
    with ExitStack() as stack:
        on_gpu = device.type == "cuda"
        stack.enter_context(torch.random.fork_rng([device] if on_gpu else []))
        stack.enter_context(torch.cuda.device(device) if on_gpu else retained_heap())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        for module in modules:
            for part in module.modules():
                stack.callback(setattr, part, "training", part.training)
            for parameter in module.parameters():
                if parameter.requires_grad:
                    stack.enter_context(_set(parameter, "requires_grad", False))
            module.eval()
        yield


def seed_generator(seed: int, device: torch.device) -> None:
    """For the draws that robench does not make: a randomised model's, or a custom attack's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
