"""Random draws that depend on a row's key alone, never on its batch, rank or device."""

import hashlib
import math
from collections.abc import Iterable

import torch
from torch import Tensor

# SplitMix64's constants, as signed integers.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64
_BITS = 23  # with half a step added, every draw is exact in float32 and inside (0, 1)


def text_key(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def image_keys(seed: int, names: Iterable[str]) -> Tensor:
    return torch.tensor([text_key(f"{seed}/{name}") for name in names], dtype=torch.int64)


def derive(keys: Tensor, salt: Tensor | str) -> Tensor:
    """Independent keys for a stage, a restart or a step."""
    return _mix(keys ^ (text_key(salt) if isinstance(salt, str) else (salt + 1) * _SECOND))


def skip(keys: Tensor, draws: Tensor) -> Tensor:
    """The same streams, further on by so many draws."""
    return keys + draws * _STRIDE


def uniform(keys: Tensor, *shape: int) -> Tensor:
    """Draws in (0, 1), of shape `(len(keys), *shape)`."""
    counter = torch.arange(1, math.prod(shape) + 1, device=keys.device)
    bits = _shift(_mix(keys[:, None] + counter * _STRIDE), 64 - _BITS)
    return ((bits.float() + 0.5) / 2**_BITS).reshape(len(keys), *shape)


def normal(keys: Tensor, *shape: int) -> Tensor:
    return math.sqrt(2) * torch.erfinv(2 * uniform(keys, *shape) - 1)


def signs(draws: Tensor) -> Tensor:
    """Uniform draws as coin flips of plus or minus one."""
    return (draws - 0.5).sign()


def _mix(state: Tensor) -> Tensor:
    state = (state ^ _shift(state, 30)) * _FIRST
    state = (state ^ _shift(state, 27)) * _SECOND
    return state ^ _shift(state, 31)


def _shift(state: Tensor, bits: int) -> Tensor:
    """A logical right shift; torch's own keeps the sign."""
    return (state >> bits) & (2 ** (64 - bits) - 1)
