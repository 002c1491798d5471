"""The unmodified model's forward pass, operator by operator, with a gradient of our own.

The model handles tensors that need no gradient, as it does before the judge. Each that depends on
the image has a shadow: the same memory, in our graph. So `detach`, `no_grad`, hooks and custom
backward passes, which act on the model's tensors, hide nothing.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robench.runtime.device import ModelFn

# Weighted layers and their like. They are smooth, so the stream is cut there.
LAYERS = frozenset(
    {"conv1d", "conv2d", "conv3d", "convolution", "conv_transpose2d", "linear", "addmm", "einsum"}
    | {"matmul", "__matmul__", "mm", "bmm", "batch_norm", "group_norm", "layer_norm"}
    | {"instance_norm", "multi_head_attention_forward", "scaled_dot_product_attention"}
)
_ALIASES = frozenset({"detach", "detach_", "data"})
_TENSOR_PROPERTIES = frozenset({"data", "T", "mT"})
_BOOKKEEPING = frozenset({"size", "dim", "numel", "__len__", "__set__", "requires_grad_"})
_WRITERS = frozenset({"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"})

Line = tuple[str, int, int]  # a file, a function's first line, and a place in its code


class Site(NamedTuple):
    """Where a tensor is first used. It is the same in every pass, at any batch size."""

    layer: str  # the last weighted layer before it; "" in front of them all
    operator: str
    line: Line
    position: int


class Stream(TorchFunctionMode):
    """One pass. Subclasses `meet` each float tensor as it is first used."""

    def __init__(self, layer_names: Mapping[int, str]) -> None:
        super().__init__()
        self.layer_names, self.layer = layer_names, ""
        # By `id`, with the tensor itself, so that no other takes its id.
        self._met: dict[int, Tensor] = {}
        self._shadows: dict[int, tuple[Tensor, Tensor]] = {}

    def run(self, model: ModelFn, images: Tensor) -> Tensor:
        """The output's shadow, which leads back to `images`."""
        given = self._real(images.clone())
        # Code that was never meant for a backward pass may overwrite what that needs.
        unchecked = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda kept: kept)
        with torch.enable_grad(), unchecked:
            self._offer([given], "input", ("", 0, 0))
            with torch.no_grad(), self:
                output = model(given)
            self._offer([output], "output", ("", 0, 0))
        output, self._met, self._shadows = self.shadow(output), {}, {}
        return output

    def meet(self, site: Site, tensor: Tensor) -> None:
        pass

    def made(self, tensor: Tensor, operator: str, operands: list[Tensor]) -> None:
        pass

    def shadow(self, tensor: Tensor) -> Tensor:
        return self._shadows.get(id(tensor), (tensor, tensor))[1]

    def set_shadow(self, tensor: Tensor, shadow: Tensor) -> None:
        self._shadows[id(tensor)] = tensor, shadow

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").partition(".")[0]
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name not in _TENSOR_PROPERTIES:
                return func(*args)
        if name in _BOOKKEEPING:
            return func(*args, **kwargs)
        tensors = _tensors((*args, *kwargs.values()))
        operands = [one for one in tensors if not isinstance(one, nn.Parameter)]
        if not operands or any(one.requires_grad for one in operands):  # the model's own graph
            return func(*args, **kwargs)
        line, self._own_grad_mode = _caller(), torch.is_grad_enabled()
        if not torch.is_inference_mode_enabled():
            with torch.set_grad_enabled(True):
                return self._applied(func, name, line, args, kwargs, tensors)
        with torch.inference_mode(False):
            return self._applied(func, name, line, args, kwargs, tensors)

    def _applied(
        self, func: Any, name: str, line: Line, args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> Any:
        operands = [one for one in tensors if not isinstance(one, nn.Parameter)]
        self._offer(operands[:1] if name in LAYERS else operands, name, line)
        if name in LAYERS:
            names = (self.layer_names.get(id(one)) for one in tensors)
            self.layer = next(filter(None, names), self.layer or name)
        writes = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
        result = self._computed(func, name, args, kwargs, operands, writes)
        for one in operands[:1] if writes else _tensors([result]):
            self._met.pop(id(one), None)
            self.made(one, name, operands)
        return result

    def _offer(self, tensors: list[Tensor], operator: str, line: Line) -> None:
        for position, tensor in enumerate(tensors):
            if id(tensor) not in self._met and tensor.is_floating_point():
                self._met[id(tensor)] = tensor
                self.meet(Site(self.layer, operator, line, position), tensor)

    def _computed(
        self, func: Callable[..., Any], name: str, args: Any, kwargs: Any, operands: list[Tensor],
        writes: bool,
    ) -> Any:  # fmt: skip
        if not any(id(one) in self._shadows for one in operands):
            return self._as_written(func, args, kwargs)
        if writes and id(operands[0]) not in self._shadows:
            self.set_shadow(operands[0], operands[0].detach())
        owners = {id(self.shadow(one)): one for one in operands}
        if name in _ALIASES:
            return args[0] if writes else self._real(self.shadow(args[0]))
        named = {key: _swapped(value, self.shadow) for key, value in kwargs.items()}
        try:
            result = func(*_swapped(args, self.shadow), **named)
        except (RuntimeError, TypeError):  # such as `numpy`, which has no use for a shadow
            return self._as_written(func, args, kwargs)
        return _swapped(result, lambda t: owners[id(t)] if id(t) in owners else self._real(t))

    def _as_written(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with torch.set_grad_enabled(self._own_grad_mode):
            return func(*args, **kwargs)

    def _real(self, shadow: Tensor) -> Tensor:
        """What the model gets in its place."""
        real = shadow.detach()
        if shadow.grad_fn is not None and "NotImplemented" not in shadow.grad_fn.name():
            self.set_shadow(real, shadow)
        return real


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, slope: Tensor | float, value: list[Tensor]) -> Tensor:
        ctx.slope, ctx.shape = slope, source.shape
        return value[0].clone() if value[0].is_inference() else value[0].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return (gradient * ctx.slope).sum_to_size(ctx.shape), None, None


def tied(value: Tensor, source: Tensor, slope: Tensor | float = 1.0) -> Tensor:
    """`value`, in its own memory, with the gradient of `slope * source`."""
    return _Tie.apply(source, slope, [value])


def layer_names(model: nn.Module) -> dict[int, str]:
    """By the `id` of their weights."""
    named = (*model.named_parameters(), *model.named_buffers())
    return {id(weight): name.rpartition(".")[0] or name for name, weight in named}


def _tensors(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _swapped(value: Any, swap: Callable[[Tensor], Tensor]) -> Any:
    """torch's own walk of a tree would take longer than a small model does."""
    if isinstance(value, list | tuple) and _tensors(value):
        return type(value)([_swapped(item, swap) for item in value])
    return swap(value) if isinstance(value, Tensor) else value


def _caller() -> Line:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("torch."):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti
