"""Frozen copies of a model, from the fastest to the plainest. Any of them may fail or be wrong."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robench.models import Pipeline
from robench.runtime.device import ModelFn
from robench.search.rewrites import rewrite_graph
from robench.search.stem import MOST_COLOURS, speed_up_stems


class _ViewsMayCopy(TorchFunctionMode):
    """`view` fails on channels-last activations, where `reshape` means the same."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (Tensor.reshape if func is Tensor.view else func)(*args, **kwargs or {})


def candidates(model: nn.Module, dtype: torch.dtype) -> Iterator[tuple[str, Callable[[], ModelFn]]]:
    """Names and builders."""
    has_norms = any(isinstance(layer, nn.BatchNorm2d | nn.MaxPool2d) for layer in model.modules())
    for fold, stems in [(True, True)] * has_norms + [(False, True), (False, False)]:
        for reshaping in (False, True):
            yield (
                "folded copy" if fold else "copy",
                partial(_copy, model, dtype, fold, stems, reshaping),
            )
    if dtype != torch.float32:
        yield "autocast", partial(_autocast, model, dtype)


def _copy(
    model: nn.Module, dtype: torch.dtype, fold: bool, stems: bool, reshaping: bool
) -> ModelFn:
    frozen = copy.deepcopy(model).requires_grad_(False)
    if fold:
        pipeline = next(part for part in frozen.modules() if isinstance(part, Pipeline))
        pipeline.network = rewrite_graph(pipeline.network)
    if stems:
        speed_up_stems(frozen)
    _convert(frozen, dtype)

    def run(images: Tensor) -> Tensor:
        if not reshaping:
            return frozen(images)
        with _ViewsMayCopy():
            return frozen(images)

    return run


def _convert(model: nn.Module, dtype: torch.dtype) -> None:
    """Half precision from the first weighted layer up to the last.

    Pixels and logits are where rounding hurts most: bfloat16 cannot hold a quarter of a grey
    level, nor tell a logit of 10 from 10.03.
    """
    weighted = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    head = weighted[-1] if weighted and isinstance(weighted[-1], nn.Linear) else None
    for layer in model.modules():
        if layer is head or isinstance(layer, nn.BatchNorm2d):
            continue
        for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
            per_colour = tensor.numel() <= MOST_COLOURS and layer not in weighted
            if tensor.is_floating_point() and not per_colour:
                tensor.data = tensor.data.to(dtype)
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    for layer in weighted:
        layer.register_forward_pre_hook(_match_weights)


def _match_weights(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    dtype = layer.weight.dtype
    return inputs if inputs[0].dtype == dtype else (inputs[0].to(dtype), *inputs[1:])  # type: ignore


def _autocast(model: nn.Module, dtype: torch.dtype) -> ModelFn:
    def run(images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, dtype, cache_enabled=False):
            return model(images)

    return run
