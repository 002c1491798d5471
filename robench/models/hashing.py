"""Hashes of a network's tensors and code."""

import functools
import hashlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robench.spec.plugins import source_hash

_BOOKKEEPING = set(vars(nn.Module())) - {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks"}
_MAX_DEPTH = 4


def weights_hash(network: nn.Module) -> str:
    """Of the state dict and of buffers left out of it, whatever their device and layout."""
    return _tensors_hash(sorted((dict(network.named_buffers()) | network.state_dict()).items()))


def code_hash(network: nn.Module) -> list[object]:
    """The layers' names and classes, and the source of those classes."""
    layers = [(name, type(layer)) for name, layer in network.named_modules()]
    classes = {base for _, kind in layers for base in kind.__mro__}
    # TorchScript and fx keep their code in the instance.
    generated = (torch.jit.ScriptModule, torch.fx.GraphModule)
    return [
        [(name, kind.__name__) for name, kind in layers],
        sorted(map(source_hash, classes)),
        [getattr(one, "code", None) for one in network.modules() if isinstance(one, generated)],
    ]


def layer_settings(network: nn.Module) -> list[object]:
    """What else sets a live module's behaviour: strides, temperatures, hooks, stored functions."""
    return [
        {name: _describe(value) for name, value in vars(layer).items() if name not in _BOOKKEEPING}
        for layer in network.modules()
        if "_orig_mod" not in dict(layer.named_children())  # torch.compile's wrapper holds caches
    ]


def _tensors_hash(tensors: Iterable[tuple[str, object]]) -> str:
    hasher = hashlib.sha256()
    for name, tensor in tensors:
        if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor):
            dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
            hasher.update(f"{name} {dense.dtype} {tuple(dense.shape)}".encode())
            hasher.update(dense.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:16]


def _describe(value: Any, depth: int = _MAX_DEPTH) -> object:
    """JSON for a value, free of memory addresses and of the order in which hooks were numbered."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Tensor):
        return _tensors_hash([("", value)])
    if isinstance(value, np.ndarray | np.generic):
        return _describe(value.tolist(), depth)
    if inspect.ismodule(value):
        return value.__name__
    if not depth:
        return type(value).__name__
    if isinstance(value, nn.Module):
        return [weights_hash(value), code_hash(value)]
    parts: Iterable[object]
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return [_describe(part, depth - 1) for part in parts]
    if isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif inspect.isfunction(value):
        parts = [value.__defaults__, inspect.getclosurevars(value).nonlocals]
    elif inspect.isroutine(value) or inspect.isclass(value):
        parts = []
    else:
        parts = [getattr(value, "__dict__", None)]
    return [source_hash(value), *(_describe(part, depth - 1) for part in parts)]
