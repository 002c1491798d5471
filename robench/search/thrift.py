"""Less arithmetic for the same function, on a CPU that is at its float32 peak.

A model's own calls are intercepted, so this needs no copy and no tracing. Wide 3x3 convolutions
use Winograd's method. A batch norm that was not folded becomes a product, whose backward pass is
cheaper. Layers whose output is read only at the first token, as in a transformer's last block,
compute that token alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robench.runtime.device import ModelFn, out_of_memory
from robench.search import winograd
from robench.search.choice import Probe
from robench.search.model import Search

ONES = (1, (1, 1), [1, 1])


@dataclass(eq=False)
class Thrifty:
    """A model function, which must be told when the weights have changed."""

    model: ModelFn
    first_token: frozenset[int] = frozenset()  # by their place among the calls over tokens
    kernels: dict[Tensor, Tensor] = field(default_factory=dict)
    passes: int = 1 << 30
    reads: set[bool] = field(default_factory=set)  # whether each backward pass read other tokens

    @property
    def proven(self) -> bool:
        """Whether the gradients since `renew` show that no skipped token was read."""
        return not self.first_token or self.reads == {False}

    def note_gradient(self, gradient: Tensor) -> None:
        self.reads.add(bool(gradient[..., 1:, :].count_nonzero()))

    def renew(self, passes: int) -> None:
        """For weights that will last so many passes."""
        self.kernels, self.passes, self.reads = {}, passes, set()

    def __call__(self, images: Tensor) -> Tensor:
        with _Intercepting(self):
            return self.model(images)


class _Intercepting(TorchFunctionMode):
    def __init__(self, owner: Thrifty, watch: Callable[[Tensor], object] | None = None) -> None:
        super().__init__()
        self.owner, self.watch, self.calls, self.savings = owner, watch, 0, 0
        self.tokens = 1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.conv2d and not kwargs and is_plain(args):
            self.savings += 1
            if winograd.pays(args[0], self.owner.passes):
                return self._convolved(*args[:3])
        elif func is functional.batch_norm and is_fixed(args, kwargs):
            self.savings += 1
            return _scaled_and_shifted(*args, **kwargs)
        elif args and _treats_tokens_apart(func, args, kwargs):
            self.calls += 1
            if self.calls in self.owner.first_token:
                return self._at_first_token(func, args, kwargs)
            if self.watch:
                self.watch(result := func(*args, **kwargs))
                return result
        return func(*args, **kwargs)

    def _at_first_token(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        first = func(args[0][..., :1, :], *args[1:], **kwargs)
        self.tokens = max(self.tokens, args[0].shape[-2])
        last = self.calls == max(self.owner.first_token)
        if func is functional.linear and not last:
            return first  # the residual sum broadcasts it
        spread = first.expand(*first.shape[:-2], self.tokens, -1)
        if last and spread.requires_grad:
            spread.register_hook(self.owner.note_gradient)
        return spread

    def _convolved(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if weight not in self.owner.kernels:
            self.owner.kernels[weight] = winograd.transformed(weight)
        return winograd.convolve(x, self.owner.kernels[weight], bias)


def is_plain(args: Any) -> bool:
    """As `nn.Conv2d` calls it, with a wide 3x3 weight that lasts."""
    if len(args) != 7 or not isinstance(args[1], nn.Parameter) or args[1].requires_grad:
        return False
    single = args[0].ndim == 4 and args[0].dtype == args[1].dtype == torch.float32
    return single and all(one in ONES for one in args[3:]) and winograd.is_wide(args[1])


def is_fixed(args: Any, kwargs: dict[str, Any]) -> bool:
    """As a batch norm in eval mode hands its arguments on."""
    if len(args) != 3 or kwargs.get("training") is not False:
        return False
    tensors = [*args, kwargs.get("weight"), kwargs.get("bias")]
    single = all(one is not None and one.dtype == torch.float32 for one in tensors)
    return single and args[0].ndim == 4


def _scaled_and_shifted(x: Tensor, mean: Tensor, variance: Tensor, **layer: Any) -> Tensor:
    scale = layer["weight"] * (variance + layer["eps"]).rsqrt()
    return torch.addcmul((layer["bias"] - mean * scale)[:, None, None], x, scale[:, None, None])


def _treats_tokens_apart(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if func is functional.scaled_dot_product_attention:
        return len(args) == 3 and kwargs.get("attn_mask") is None and not kwargs.get("is_causal")
    return func is functional.linear and args[0].ndim == 3


def thrifty(search: Search, probe: Probe) -> Search | None:
    """`search` with whatever applies to it and agrees with the model. None if nothing does."""
    outputs: list[Tensor] = []
    survey = _Intercepting(Thrifty(search.model), outputs.append)
    try:
        with torch.enable_grad():
            with survey:
                logits = search.model(probe.rows["point"][:2].detach().requires_grad_())
            first_token = _read_at_first_token(logits, outputs)
    except Exception as error:  # users' code may not bear interception
        if out_of_memory(error):
            raise
        return None
    draft = replace(search, name=f"thrifty {search.name}", is_judge=False)
    for tokens in dict.fromkeys([first_token, frozenset[int]()]):
        model = Thrifty(search.model, tokens)
        if (tokens or survey.savings) and (found := probe.verified(draft, lambda m=model: m)):  # type: ignore[misc]
            return found
    return None


def _read_at_first_token(logits: Tensor, outputs: list[Tensor]) -> frozenset[int]:
    places = [at for at, one in enumerate(outputs, 1) if one.requires_grad and one.shape[-2] > 1]
    if not places:
        return frozenset()
    watched = [outputs[at - 1] for at in places]
    gradients = torch.autograd.grad(logits[:, 0].sum(), watched, materialize_grads=True)
    return frozenset(
        at
        for at, gradient in zip(places, gradients, strict=True)
        if gradient[..., 0, :].any() and not gradient[..., 1:, :].any()
    )
