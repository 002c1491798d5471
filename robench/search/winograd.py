"""3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

oneDNN's float32 convolution is direct, and already at the CPU's peak. Moving the tiles costs more
than this saves unless the layer is wide. The result is within about 3e-6 of the direct one.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

FEWEST_CHANNELS = 128
FEWEST_TILES = 16  # in a batch; fewer do not repay reading the larger kernel
TILE_PASSES_THAT_REPAY_A_KERNEL = 128
MOST_PADDING = 1.35  # of the area; 7x7 and 14x14 pass

# Interpolation at 0, 1, -1, 2, -2 and infinity, along one side of a tile.
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # over 24
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def _both_sides(side: list[list[int]], divisor: int = 1) -> Tensor:
    matrix = torch.tensor(side, dtype=torch.float64, device="cpu") / divisor
    return torch.kron(matrix, matrix).float()


INPUT, KERNEL, OUTPUT = _both_sides(_INPUT), _both_sides(_KERNEL, 24), _both_sides(_OUTPUT)


def is_wide(weight: Tensor) -> bool:
    return weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= FEWEST_CHANNELS


def pays(x: Tensor, passes: int) -> bool:
    """For so many passes of such a batch, before the weights change."""
    down, across = _tiles(x)
    enough = len(x) * down * across >= max(FEWEST_TILES, TILE_PASSES_THAT_REPAY_A_KERNEL / passes)
    return enough and 16 * down * across <= MOST_PADDING * x.shape[2] * x.shape[3]


def transformed(weight: Tensor) -> Tensor:
    """A matrix from input to output channels for each of a tile's 36 points."""
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (KERNEL @ taps).view(36, *weight.shape[:2]).mT


def convolve(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """With stride, padding, dilation and groups of one."""
    return _Convolve.apply(x, kernel, bias)


def _tiles(x: Tensor) -> tuple[int, int]:
    return -(-x.shape[2] // 4), -(-x.shape[3] // 4)


def _parts(x: Tensor) -> list[slice]:
    """As many tiles as channels: more fall out of the cache, and fewer wait for the kernel."""
    down, across = _tiles(x)
    size = x.shape[1] // (down * across) or 1
    return [slice(start, start + size) for start in range(0, len(x), size)]


def _empty(like: Tensor, channels: int, height: int, width: int) -> Tensor:
    shape = (len(like), channels, height, width)
    return torch.empty(shape, dtype=like.dtype, device="cpu", memory_format=torch.channels_last)


def _by_tile(pixels: Tensor) -> Tensor:
    """A view of whole tiles: image, down, across, row in the tile, column in it, and channel."""
    return pixels.unflatten(3, (-1, 4)).unflatten(2, (-1, 4)).permute(0, 2, 4, 3, 5, 1)


def _through(first: Tensor, kernel: Tensor, last: Tensor, tiles: Tensor) -> Tensor:
    """Each tile to its 36 points, those through the kernel, and back to pixels.

    A small product for each tile is shared among threads better than one long product is.
    """
    tiles = tiles.reshape(-1, first.shape[1], tiles.shape[-1])
    points = torch.bmm(first.expand(len(tiles), -1, -1), tiles)
    products = torch.bmm(points.transpose(0, 1), kernel)
    return torch.bmm(last.expand(len(tiles), -1, -1), products.transpose(0, 1))


def _cropped(pixels: Tensor, like: Tensor) -> Tensor:
    if pixels.shape[2:] == like.shape[2:]:
        return pixels
    inside = pixels[..., : like.shape[2], : like.shape[3]]
    return inside.clone(memory_format=torch.channels_last)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        ctx.kernel, (down, across) = kernel, _tiles(x)
        result = _empty(x, kernel.shape[2], 4 * down, 4 * across)
        margins = (0, 0, 1, 4 * across + 1 - x.shape[3], 1, 4 * down + 1 - x.shape[2])
        for part in _parts(x):
            padded = functional.pad(x[part].permute(0, 2, 3, 1), margins)
            tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 1, 2, 4, 5, 3)
            outputs = _by_tile(result[part])
            sums = _through(INPUT, kernel, OUTPUT, tiles).view(outputs.shape)
            torch.add(sums, 0 if bias is None else bias, out=outputs)
        return _cropped(result, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return input_gradient(ctx.kernel, gradient), None, None


def input_gradient(kernel: Tensor, gradient: Tensor) -> Tensor:
    """The same steps, transposed and in reverse."""
    (down, across), (height, width) = _tiles(gradient), gradient.shape[2:]
    whole, margins = gradient, (0, 4 * across - width, 0, 4 * down - height)
    whole = functional.pad(whole, margins) if any(margins) else whole
    whole = whole.contiguous(memory_format=torch.channels_last)
    result = _empty(gradient, kernel.shape[1], height, width)
    for part in _parts(gradient):
        tiles = _through(OUTPUT.T, kernel.mT, INPUT.T, _by_tile(whole[part]))
        tiles = tiles.view(-1, down, across, 6, 6, kernel.shape[1])
        # Each tile reaches two pixels into the next.
        padded = _empty(whole[part], kernel.shape[1], 4 * down + 4, 4 * across + 4)
        sums = _by_tile(padded)
        padded[:, :, -4:-2], padded[..., -4:-2] = 0, 0
        sums[:, :-1, :-1] = tiles[..., :4, :4, :]
        sums[:, 1:, :-1, :2].add_(tiles[..., 4:, :4, :])
        sums[:, :-1, 1:, :, :2].add_(tiles[..., :4, 4:, :])
        sums[:, 1:, 1:, :2, :2].add_(tiles[..., 4:, 4:, :])
        result[part] = padded[..., 1 : height + 1, 1 : width + 1]
    return result
