"""Cheaper ways to the same function. They change the network in place, so pass a copy."""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

_BATCH_NORM_ARGUMENTS = ("input", "running_mean", "running_var", "weight", "bias", "training")
_RELUS = (torch.relu, functional.relu, "relu")


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.Conv2d | nn.Linear) or super().is_leaf_module(module, name)


def rewrite_graph(network: nn.Module) -> nn.Module:
    """Raises if the network's code cannot be traced."""
    wrapped = nn.Sequential(network)  # so that optional arguments keep their defaults
    traced = fx.GraphModule(wrapped, _Tracer().trace(wrapped))
    _drop_assertions(traced)
    for rewrite in (_drop_identity, _fold_batch_norm, _pool_before_relu):
        for node in list(traced.graph.nodes):
            rewrite(traced, node)
    traced.recompile()
    return traced


def _layer(traced: fx.GraphModule, node: fx.Node) -> Any:
    return traced.get_submodule(str(node.target)) if node.op == "call_module" else None


def _bypass(node: fx.Node) -> None:
    node.replace_all_uses_with(node.all_input_nodes[0])
    node.graph.erase_node(node)


def _drop_assertions(traced: fx.GraphModule) -> None:
    """With the looks at shapes that only they read, which would keep a layer from being folded."""
    for node in reversed(traced.graph.nodes):
        if not node.users and node.target in (
            torch._assert,
            getattr,
            operator.eq,
            operator.getitem,
        ):
            traced.graph.erase_node(node)


def _drop_identity(traced: fx.GraphModule, node: fx.Node) -> None:
    layer = _layer(traced, node)
    if type(layer) in (nn.Identity, nn.Dropout) and not layer.training:
        _bypass(node)


def _fold_batch_norm(traced: fx.GraphModule, node: fx.Node) -> None:
    if not (affine := _scale_and_shift(traced, node)):
        return
    source = node.all_input_nodes[0]
    layer = _layer(traced, source)
    calls = traced.graph.find_nodes(op="call_module", target=source.target)
    if type(layer) is nn.Conv2d and len(source.users) == len(calls) == 1:
        scale, shift = affine
        layer.weight = nn.Parameter(layer.weight * scale.view(-1, 1, 1, 1), False)
        layer.bias = nn.Parameter(
            shift if layer.bias is None else shift + scale * layer.bias, False
        )
        _bypass(node)


def _scale_and_shift(traced: fx.GraphModule, node: fx.Node) -> tuple[Tensor, Tensor] | None:
    if type(norm := _layer(traced, node)) is nn.BatchNorm2d:
        values = {name: getattr(norm, name) for name in (*_BATCH_NORM_ARGUMENTS[1:], "eps")}
    elif node.target is functional.batch_norm:
        values = dict(zip(_BATCH_NORM_ARGUMENTS, node.args, strict=False)) | dict(node.kwargs)
        for name, value in list(values.items())[1:]:
            if isinstance(value, fx.Node):
                if value.op != "get_attr":
                    return None
                owner, _, attribute = str(value.target).rpartition(".")
                values[name] = getattr(traced.get_submodule(owner), attribute)
    else:
        return None
    if values["training"] or values["running_var"] is None:
        return None
    scale = (values["running_var"] + values["eps"]).rsqrt()
    scale = scale if values["weight"] is None else scale * values["weight"]
    shift = -values["running_mean"] * scale
    return scale, shift if values["bias"] is None else shift + values["bias"]


def _pool_before_relu(traced: fx.GraphModule, pool: fx.Node) -> None:
    """They commute, and after pooling there are a quarter as many values."""
    if type(_layer(traced, pool)) is not nn.MaxPool2d:
        return
    relu = pool.all_input_nodes[0]
    is_relu = type(_layer(traced, relu)) is nn.ReLU or relu.target in _RELUS
    if is_relu and len(relu.users) == len(relu.all_input_nodes[0].users) == 1:
        _bypass(relu)
        with traced.graph.inserting_after(pool):
            moved = traced.graph.call_function(torch.relu, (pool,))
        pool.replace_all_uses_with(moved, lambda user: user is not moved)
