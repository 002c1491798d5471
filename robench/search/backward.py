"""The model's own forward pass, bit for bit, with a cheaper way back to the input."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robench.runtime.device import ModelFn
from robench.search import stem, winograd
from robench.search.thrift import is_fixed, is_plain


class _Rerouting(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[Tensor, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (functional.conv2d, functional.batch_norm) and _only_first_varies(args, kwargs):
            transposed = self._transposed(func, args, kwargs)
            if transposed:
                return stem.Rerouted.apply(
                    args[0], lambda x: func(x, *args[1:], **kwargs), transposed
                )
        return func(*args, **kwargs)

    def _transposed(self, func: Any, args: Any, kwargs: dict[str, Any]) -> ModelFn | None:
        if func is functional.batch_norm:
            if not is_fixed(args, kwargs):
                return None
            return partial(
                torch.mul,
                other=(kwargs["weight"] * (args[2] + kwargs["eps"]).rsqrt())[:, None, None],
            )
        if len(args) != 7:
            return None
        x, weight, _, stride, padding, dilation, groups = args
        if is_plain(args) and winograd.pays(x, passes=1 << 30):
            if weight not in self.kernels:
                self.kernels[weight] = winograd.transformed(weight)
            return partial(winograd.input_gradient, self.kernels[weight])
        if stem.suits(weight, stride, padding, dilation, groups):
            kernel = stem.blocked_kernel(weight, stride[0])
            return partial(stem.input_gradient, kernel, stride[0], padding, x.shape, x.dtype)
        return None


def _only_first_varies(args: Any, kwargs: dict[str, Any]) -> bool:
    varies = [getattr(one, "requires_grad", False) for one in (*args, *kwargs.values())]
    return bool(args) and varies[0] and not any(varies[1:])


def with_cheaper_backward(model: ModelFn) -> ModelFn:
    rerouting = _Rerouting()

    def run(images: Tensor) -> Tensor:
        with rerouting:
            return model(images)

    return run
