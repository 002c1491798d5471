"""All that differs between a CPU and a GPU."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from robench.runtime.flags import float32_as, temporarily
from robench.spec.errors import RobenchError

ModelFn = Callable[[Tensor], Tensor]

# mallopt's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_MMAP_MAX: during an evaluation, and after it.
HEAP_OPTIONS = {-1: (2**31 - 1, 64 << 20), -3: (32 << 20, 32 << 20), -4: (0, 65536)}
# Only torch's own GPU allocator raises an error of a special type.
NO_MEMORY = ("can't allocate memory", "out of memory", "alloc_failed", "unable to find an engine")


@dataclass(frozen=True)
class Cpu:
    device: torch.device

    rates = (5e11, 5e10)  # multiply-adds and bytes of activations each second, typically
    largest_batch = 512
    chunk_bytes = 1 << 30
    seconds_that_repay_a_copy = 0.5
    seconds_that_repay_compiling = 900.0
    launches_kernels = False  # each new shape and each read then has a price, and graphs pay
    exact_precision = "fp32"  # for searches that half precision would weaken
    judge_layout = torch.channels_last  # the same numbers, a third faster

    def __str__(self) -> str:
        return f"CPU ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"

    def rows_that_fit(self, row_bytes: int) -> float:
        return max((640 << 20) / row_bytes, 8)  # larger batches fall out of the caches

    def fast_precision(self, smallest_step: float) -> str:
        """Below about a grey level for each pixel, bfloat16's rounding weakens attacks."""
        able = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bf16" if able and smallest_step >= 0.9 / 255 else "fp32"

    def free_memory(self) -> None:
        pass

    def generator_states(self) -> list[Tensor]:
        return [torch.get_rng_state()]

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def forked_generators(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep freed memory. glibc would map and zero each activation afresh, a third of a pass.

        Its settings cannot be read, so they end at the values that it works up to by itself.
        """
        with ExitStack() as stack:
            if _IS_GLIBC and not any(key.startswith("MALLOC_") for key in os.environ):
                mallopt = ctypes.CDLL(None).mallopt
                for option, (during, after) in HEAP_OPTIONS.items():
                    mallopt(option, during)
                    stack.callback(mallopt, option, after)
            yield


class Gpu(Cpu):
    rates = (1e14, 2e12)
    largest_batch = 4096
    chunk_bytes = 4 << 30
    seconds_that_repay_a_copy = 0.1
    seconds_that_repay_compiling = 90.0  # it takes about 20 s, and saves a third
    launches_kernels = True
    exact_precision = "tf32"  # torch's own default for convolutions
    judge_layout = torch.contiguous_format

    def __str__(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def rows_that_fit(self, row_bytes: int) -> float:
        free, whole = torch.cuda.mem_get_info(self.device)
        free += torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return min(0.4 * whole, 0.8 * free) / row_bytes

    def fast_precision(self, smallest_step: float) -> str:
        return "fp16"

    def free_memory(self) -> None:
        torch.cuda.empty_cache()

    def generator_states(self) -> list[Tensor]:
        return [torch.get_rng_state(), torch.cuda.get_rng_state(self.device)]

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.cuda.manual_seed(seed)

    def forked_generators(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.device])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        # Tuning each shape anew takes longer than it saves.
        with torch.cuda.device(self.device), temporarily(torch.backends.cudnn, "benchmark", False):
            yield


_IS_GLIBC = platform.libc_ver()[0] == "glibc"


def profile_of(device: torch.device) -> Cpu:
    return (Gpu if device.type == "cuda" else Cpu)(device)


def pick_device(name: str | torch.device | None, local_rank: int | None = None) -> torch.device:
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
    if local_rank is None:  # the GPU that the caller's own script has chosen
        local_rank = torch.cuda.current_device() if torch.cuda.is_available() else 0
    index = local_rank if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise RobenchError(
            f"There is no GPU {index}: torch sees {torch.cuda.device_count()}. "
            "Use device=cpu, or no more ranks than GPUs."
        )
    return torch.device("cuda", index)


def out_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(text in str(error).lower() for text in NO_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


@contextmanager
def evaluation_mode(device: torch.device) -> Iterator[None]:
    """Plain float32 without gradients, whatever the caller has set. All of it is restored."""
    with (
        profile_of(device).in_use(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        float32_as("ieee"),
    ):
        yield
