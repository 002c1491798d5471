"""Input gradients of networks whose backward pass works only as it does in training.

Reentrant checkpoints refuse `autograd.grad`, and reversible layers need their weights' gradients.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from robench.models.holding import weights_requiring_grad
from robench.runtime.device import out_of_memory

Function = Callable[[Tensor], Tensor]


def needs_own_backward(function: Function, network: nn.Module, x: Tensor, output: Tensor) -> bool:
    """Whether `autograd.grad` fails where `backward` works. `output` is `function(x)`."""
    if not _has_python_backward(output, x):
        return False
    as_trained = lambda x: through_backward(function, network, x)  # noqa: E731
    return not _differentiates(function, x) and _differentiates(as_trained, x)


def through_backward(function: Function, network: nn.Module, x: Tensor) -> Tensor:
    return _ThroughBackward.apply(x, function, list(network.parameters()))


class _ThroughBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, function: Function, weights: list[Tensor]) -> Tensor:
        context.x, context.weights = x.detach().requires_grad_(), weights
        with torch.enable_grad(), weights_requiring_grad(weights, True):
            context.output = function(context.x.clone())
        return context.output.detach()

    @staticmethod
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        context.x.grad = None
        # This is a whole backward pass, as checkpoints demand. But they also ask the one around it.
        valid, torch.autograd._is_checkpoint_valid = (
            torch.autograd._is_checkpoint_valid,
            lambda: True,
        )
        try:
            with weights_requiring_grad(context.weights, True):
                context.output.backward(pull, retain_graph=True)  # some attacks ask for several
        finally:
            torch.autograd._is_checkpoint_valid = valid
        return context.x.grad, None, None


def _has_python_backward(output: Tensor, x: Tensor) -> bool:
    seen, ahead = {None, x.grad_fn}, [output.grad_fn]
    while ahead:
        if (node := ahead.pop()) is not None and node not in seen:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                return True
            seen.add(node)
            ahead += [following for following, _ in node.next_functions]
    return False


def _differentiates(function: Function, x: Tensor) -> bool:
    x = x[:2].detach().requires_grad_()
    try:
        torch.autograd.grad(function(x.clone()).sum(), x)
    except Exception as error:
        if out_of_memory(error):
            raise
        return False
    return True
