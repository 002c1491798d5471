"""A faster gradient for the first convolution.

With one or three channels, its backward pass leaves most of every vector unit idle. Over blocks of
stride x stride pixels it is an unstrided convolution with several times as many channels.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robench.runtime.device import ModelFn

MOST_COLOURS = 4
CHANNEL_MULTIPLE = 8  # what tensor cores and vector units work in


def suits(weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    if not (isinstance(stride, tuple) and isinstance(padding, tuple) and len(stride) == 2):
        return False
    plain = groups == 1 and dilation == (1, 1)
    return plain and weight.shape[1] <= MOST_COLOURS and stride[0] == stride[1] > 1


def blocked_kernel(weight: Tensor, stride: int) -> Tensor:
    high, wide = (-side % stride for side in weight.shape[2:])
    blocks = functional.pixel_unshuffle(
        functional.pad(weight.contiguous(), (0, wide, 0, high)), stride
    )
    blocks = functional.pad(blocks, (0, 0, 0, 0, 0, -blocks.shape[1] % CHANNEL_MULTIPLE))
    return blocks.transpose(0, 1).flip(2, 3).contiguous(memory_format=torch.channels_last)


def input_gradient(
    kernel: Tensor,
    stride: int,
    padding: Any,
    shape: torch.Size,
    dtype: torch.dtype,
    gradient: Tensor,
) -> Tensor:
    (_, colours, height, width), (top, left) = shape, padding
    blocks = functional.conv2d(gradient, kernel, padding=[side - 1 for side in kernel.shape[2:]])
    blocks = blocks[:, : colours * stride**2].unflatten(1, (colours, stride, stride))
    padded = blocks.permute(0, 1, 4, 2, 5, 3).to(dtype).flatten(4).flatten(2, 3)
    inside = padded[..., top : top + height, left : left + width]
    unreached = (0, width - inside.shape[3], 0, height - inside.shape[2])  # by any window
    return functional.pad(inside, unreached) if any(unreached) else inside


class Rerouted(torch.autograd.Function):
    """A linear `layer` of x, whose backward pass is `transposed`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: ModelFn, transposed: ModelFn) -> Tensor:
        ctx.transposed = transposed
        return layer(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return ctx.transposed(gradient), None, None


class _Stem(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv, self.kernel = conv, nn.Buffer(blocked_kernel(conv.weight, conv.stride[0]))

    def forward(self, x: Tensor) -> Tensor:
        if not x.requires_grad:
            return self.conv(x)
        layout = self.conv.stride[0], self.conv.padding, x.shape, x.dtype
        return Rerouted.apply(x, self.conv, partial(input_gradient, self.kernel, *layout))


def speed_up_stems(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, one in parent.named_children():
            if type(one) is not nn.Conv2d or one.padding_mode != "zeros":
                continue
            if suits(one.weight, one.stride, one.padding, one.dilation, one.groups):
                setattr(parent, name, _Stem(one))
