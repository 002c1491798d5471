"""A copy of a model's arithmetic without the parts that only hide its gradient.

Tracing to ATen operators leaves custom backward passes, hooks and `no_grad` behind. Rounding then
passes gradients straight through (Athalye et al., 2018), and a final softmax is dropped.
"""

from typing import Any

import torch
from torch import Tensor, fx

from robench.runtime.device import ModelFn

aten = torch.ops.aten
_ROUNDINGS = (aten.round, aten.floor, aten.ceil, aten.trunc, aten.sign)
_ROUNDINGS_IN_PLACE = (aten.round_, aten.floor_, aten.ceil_, aten.trunc_, aten.sign_)


def unmasked(model: ModelFn, image: Tensor) -> ModelFn:
    """Raises if the model branches on its input's values, or leaves torch."""
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch.enable_grad():
        traced = make_fx(lambda x: model(x.clone()))(image.clone().requires_grad_())
    for node in traced.graph.nodes:
        operator = getattr(node.target, "overloadpacket", None)
        if operator in (aten.detach, aten.detach_):
            node.target = aten.alias.default
        elif operator in _ROUNDINGS:
            node.target, node.args = _straight_through, (operator, *node.args)
        elif operator in _ROUNDINGS_IN_PLACE:
            plain = getattr(aten, operator.__name__.rstrip("_"))
            node.target, node.args = _straight_through_in_place, (plain, *node.args)
        elif operator is aten.floor_divide or node.kwargs.get("rounding_mode"):
            node.target, node.kwargs = _floor_divide, {}
        elif operator is aten._to_copy and node.kwargs.get("dtype") == torch.uint8:
            node.target, node.args, node.kwargs = _straight_through, (aten.trunc, *node.args), {}
    output = traced.graph.output_node()
    while getattr(_last(output).target, "overloadpacket", None) in (aten._softmax, aten.alias):
        output.args = (_last(_last(output)),)
    traced.graph.eliminate_dead_code(
        lambda node: node.is_impure() or "in_place" in str(node.target)
    )
    interpreter = fx.Interpreter(traced)
    # The trace has its batch size of one written into it.
    return torch.vmap(lambda one: interpreter.run(one[None])[0], randomness="different")


def _last(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]


def _straight_through(rounding: Any, x: Tensor, **options: Any) -> Tensor:
    return rounding(x.detach(), **options) + (x - x.detach())


def _straight_through_in_place(rounding: Any, x: Tensor, **options: Any) -> Tensor:
    return x.copy_(_straight_through(rounding, x, **options))


def _floor_divide(x: Tensor, divisor: Any) -> Tensor:
    return _straight_through(aten.floor, x / divisor) if x.is_floating_point() else x // divisor
