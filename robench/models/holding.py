"""Using a user's module for a while, and handing it back as it was."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

HALF = (torch.float16, torch.bfloat16)


@contextmanager
def held(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Eval mode and frozen weights. Modes, `requires_grad`, `.grad` and buffers are restored."""
    modules = list(modules)
    with ExitStack() as stack:
        for part in {part: None for module in modules for part in module.modules()}:
            if hasattr(part, "training"):
                stack.callback(setattr, part, "training", part.training)
            for name, buffer in part.named_buffers(recurse=False):
                stack.callback(_restore_buffer, part, name, buffer, buffer.detach().clone())
            for weight in part.parameters(recurse=False):
                stack.callback(_restore_weight, weight, weight.requires_grad, weight.grad)
                weight.requires_grad, weight.grad = False, None
        for module in modules:
            set_eval(module)
        yield


def set_eval(module: nn.Module) -> None:
    """An exported module refuses, as its mode is fixed. Those around it still take it."""
    try:
        module.eval()
    except NotImplementedError:
        module.training = False
        for child in module.children():
            set_eval(child)


def precision_of(module: nn.Module) -> torch.dtype:
    return (
        torch.float64 if any(t.dtype == torch.float64 for t in _tensors(module)) else torch.float32
    )


def placed(module: nn.Module, device: torch.device) -> nn.Module:
    """`module` itself if it is on `device` at full precision, and otherwise a copy that is."""
    if not any(t.dtype in HALF or t.device != device or t.is_inference() for t in _tensors(module)):
        return module
    with torch.inference_mode(False):
        # Through the memo, the copy takes these for its plain attributes.
        loose = (t for part in module.modules() for t in _loose(list(vars(part).values())))
        memo = {id(t): _widened(t.detach().to(device, copy=True)) for t in loose}
        return copy.deepcopy(module, memo).to(device)._apply(_widened)


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    return chain(module.parameters(), module.buffers())


def _loose(value: object) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):
        yield from chain.from_iterable(map(_loose, value))
    elif isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        yield value


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALF else tensor


def _restore_buffer(owner: nn.Module, name: str, buffer: Tensor, before: Tensor) -> None:
    if getattr(owner, name) is not buffer:
        setattr(owner, name, buffer)
    # Not `copy_`: observers resize theirs, and it would spoil a backward pass that is pending.
    if buffer.layout == torch.strided and not buffer.is_inference() and not buffer.equal(before):
        buffer.data = before


def _restore_weight(weight: nn.Parameter, requires_grad: bool, grad: Tensor | None) -> None:
    with torch.inference_mode(weight.is_inference()):
        weight.requires_grad, weight.grad = requires_grad, grad
