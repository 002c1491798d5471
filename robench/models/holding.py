"""Using a user's module for a while, and handing it back as it was."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain
from types import MethodType
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

HALF = (torch.float16, torch.bfloat16)
PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


@contextmanager
def held(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Eval mode and frozen weights. Modes, `requires_grad`, `.grad` and buffers are restored.

    Freezing is harmless: a `Pipeline` thaws the weights for a backward pass that needs them.
    """
    modules = list(modules)
    parts = {id(part): part for module in modules for part in module.modules()}.values()
    modes = [(part, part.training) for part in parts if hasattr(part, "training")]
    buffers = [
        (part, name, buffer, buffer.detach().clone())
        for part in parts
        for name, buffer in part._buffers.items()
        if buffer is not None and not is_lazy(buffer)
    ]
    weights = [w for part in parts for _, w in part._parameters.items() if w is not None]
    weights = [weight for weight in weights if not is_lazy(weight)]
    with weights_requiring_grad(weights, False), ExitStack() as stack:
        stack.callback(_restore, modes, buffers)
        for part in parts:
            for entries, name, plain in plain_parts(part):
                stack.callback(_put_back, entries, name, entries.get(name))
                entries[name] = plain
        for module in modules if any(training for _, training in modes) else ():
            set_eval(module)
        yield


@contextmanager
def weights_requiring_grad(weights: Iterable[Tensor], required: bool) -> Iterator[None]:
    """Gradients that pile up meanwhile are dropped."""
    before = [(w, w.requires_grad, w.grad) for w in weights if w.is_leaf and not w.is_inference()]
    try:
        for weight, _, _ in before:
            weight.requires_grad, weight.grad = required and weight.is_floating_point(), None
        yield
    finally:
        for weight, requires_grad, grad in before:
            weight.requires_grad, weight.grad = requires_grad, grad


def plain_parts(part: nn.Module) -> Iterator[tuple[dict[str, Any], str, object]]:
    """Where to put what, so that `part` runs unwrapped, uncompiled and outside inference mode.

    Compiling would start anew for each batch size and layout, and inference mode has no gradients.
    """
    for name, child in list(part._modules.items()):
        if child is not None and unwrapped(child) is not child:
            yield part._modules, name, unwrapped(child)
    if vars(part).get("_compiled_call_impl"):
        yield vars(part), "_compiled_call_impl", None
    for name, method in _undecorated(cast(Any, type(part))).items():
        if name not in vars(part):
            yield vars(part), name, MethodType(method, part)


def unwrapped(module: nn.Module) -> nn.Module:
    """Without torch.compile's wrapper, or one that would wait for other devices or ranks."""
    name = "module" if isinstance(module, PARALLEL) else "_orig_mod"
    return unwrapped(getattr(module, name)) if name in module._modules else module


def set_eval(module: nn.Module) -> None:
    """An exported module refuses, as its mode is fixed. Those around it still take it."""
    try:
        module.eval()
    except NotImplementedError:
        module.training = False
        for child in module.children():
            set_eval(child)


def precision_of(module: nn.Module) -> torch.dtype:
    double = any(tensor.dtype == torch.float64 for tensor in _tensors(module))
    return torch.float64 if double else torch.float32


def placed(module: nn.Module, device: torch.device) -> nn.Module:
    """`module` itself if it is on `device` at full precision, and otherwise a copy that is."""
    if isinstance(module, Shelved):
        module = module.fetch()
    half = any(tensor.dtype in HALF for tensor in _tensors(module))
    if not half and not any(t.device != device or t.is_inference() for t in _tensors(module)):
        return module
    with torch.inference_mode(False):
        # Through the memo, the copy takes these for what it has in plain attributes.
        loose = (t for part in module.modules() for t in _loose(vars(part)))
        memo: dict[int, Any] = {id(t): _widened(t.detach().to(device, copy=True)) for t in loose}
        memo |= {id(dtype): torch.float32 for dtype in HALF}
        module = copy.deepcopy(module, memo).to(device)._apply(_widened)
    for layer in module.modules() if half else ():
        if isinstance(layer, nn.modules.conv._ConvNd | nn.Linear):
            layer.register_forward_pre_hook(_undo_half)
    return module


class Shelved(nn.Module):
    """Stands in for a module that takes no memory until `placed` asks for it."""

    fetch: Callable[[], Any]


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    return (one for one in chain(module.parameters(), module.buffers()) if not is_lazy(one))


def _loose(value: object) -> Iterator[Tensor]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        yield from chain.from_iterable(map(_loose, items))
    elif isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        yield value


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALF else tensor


def _undo_half(layer: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """For code that says `x.half()`, as its weights were."""
    return tuple(x.to(layer.weight.dtype) if getattr(x, "dtype", 0) in HALF else x for x in inputs)


@lru_cache(1024)
def _undecorated(kind: type) -> dict[str, Callable[..., Any]]:
    """A class's methods under `@torch.compile` or `@torch.inference_mode()`, without those."""
    members = {name: one for base in kind.__mro__[::-1] for name, one in vars(base).items()}
    return {
        name: inspect.unwrap(method, stop=lambda inner: not _is_decorated(inner))
        for name, method in members.items()
        if _is_decorated(method)
    }


def _is_decorated(method: Any) -> bool:
    if not (inspect.isfunction(method) and hasattr(method, "__wrapped__")):
        return False
    names, cells = method.__code__.co_freevars, method.__closure__ or ()
    context = cells[names.index("ctx_factory")].cell_contents if "ctx_factory" in names else None
    inference = isinstance(getattr(context, "__self__", None), torch.inference_mode)
    return inference or hasattr(method, "get_compiler_config")


def _put_back(entries: dict[str, Any], name: str, before: object) -> None:
    entries[name] = before
    if before is None:
        del entries[name]


def _restore(
    modes: list[tuple[nn.Module, bool]], buffers: list[tuple[nn.Module, str, Tensor, Tensor]]
) -> None:
    for part, training in modes:
        if "training" in vars(part):  # a module's own setattr is slow
            vars(part)["training"] = training
        else:
            part.training = training
    for owner, name, buffer, _ in buffers:
        if owner._buffers[name] is not buffer:
            owner._buffers[name] = buffer
    kinds: dict[object, list[tuple[Tensor, Tensor]]] = {}
    for _, _, buffer, before in buffers:
        if buffer.layout == torch.strided and not buffer.is_inference():
            kinds.setdefault((before.device, before.dtype), []).append((buffer, before))
    for pairs in kinds.values():
        for buffer, before in [] if _same_on_a_gpu(pairs) else pairs:
            # Not `copy_`: observers resize theirs, and it would spoil a pending backward pass.
            if not buffer.equal(before):
                buffer.data = before


def _same_on_a_gpu(pairs: list[tuple[Tensor, Tensor]]) -> bool:
    """With one wait for the device, where a look at each buffer would take hundreds."""
    if not all(a.is_cuda and a.shape == b.shape and not a.is_quantized for a, b in pairs):
        return False
    now, before = (torch.cat([one.flatten() for one in side]) for side in zip(*pairs, strict=True))
    return now.equal(before)
