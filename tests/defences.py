"""False defences that fit any network, each with the routes that a hand-written attack would take.

A defence is a function of the network and the images, written inline as users write them.
"""

import io
from collections.abc import Callable
from contextlib import ExitStack
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import nn
from torch.nn import functional

from robench.models import load_model


class Defence(NamedTuple):
    forward: Callable
    by_hand: tuple[Callable, ...]
    random: bool = False


class Defended(nn.Module):
    def __init__(self, net, forward):
        super().__init__()
        self.net, self.defence = net, forward

    def forward(self, x):
        return self.defence(self.net, x)


def fashion(images, name="fashion_standard"):
    sample = np.load(files("robench") / "bundled" / "fashion_mnist_sample.npz")
    x = torch.from_numpy(sample["images"][:images]).reshape(-1, 1, 28, 28) / 255
    return load_model(name).module.eval(), x, torch.from_numpy(sample["labels"][:images]).long()


def left_by_hand(net, defence, x, y, eps, norm="linf"):
    """After three runs of 30 steps along each route. A randomised model votes 31 times."""
    votes, draws = (31, 6) if defence.random else (1, 1)

    def right(images, labels):
        with torch.no_grad():
            hits = sum(defence.forward(net, images).argmax(1) == labels for _ in range(votes))
        return 2 * hits > votes

    def unit(delta):
        return functional.normalize(delta.flatten(1)).view_as(delta)

    standing = right(x, y)
    for route, restart in ((one, restart) for one in defence.by_hand for restart in range(3)):
        if not standing.any():
            break
        clean, labels = x[standing], y[standing]
        delta = 2 * torch.rand_like(clean) - 1
        delta = (delta if norm == "linf" else unit(delta)) * eps * (restart > 0)
        for step in range(30):
            point = (clean + delta).clamp(0, 1).requires_grad_()
            logits = sum(route(net, point) for _ in range(draws)) / draws
            own = functional.one_hot(labels, logits.shape[1]).bool()
            loss = logits.masked_fill(own, -1e9).logsumexp(1) - logits[own]
            (gradient,) = torch.autograd.grad(loss.sum(), point)
            ascent = gradient.sign() if norm == "linf" else unit(gradient)
            delta = point.detach() - clean + eps * (0.5 if step < 10 else 0.15) * ascent
            delta = delta.clamp(-eps, eps) if norm == "linf" else delta.renorm(2, 0, eps)
        standing[standing.clone()] = right((clean + delta).clamp(0, 1), labels)
    return standing


def bare(net, x):
    return net(x)


def through(change):
    return lambda x: x + (change(x.detach()) - x).detach()


def before(change):
    return lambda net, x: net(change(x))


def between(change):
    """On the input of every weighted layer but the first."""

    def forward(net, x):
        layers = [one for one in net.modules() if isinstance(one, nn.Conv2d | nn.Linear)]
        with ExitStack() as hooks:
            for layer in layers[1:]:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, a: change(a[0])))
            return net(x)

    return forward


def in_front(change, random=False):
    return Defence(before(change), (before(through(change)), bare), random)


def hidden(change, *others, random=False):
    routes = (between(through(change)), *map(between, others), bare)
    return Defence(between(change), routes, random)


def behind(change, random=False):
    return Defence(lambda net, x: change(net(x)), (bare,), random)


def _threshold(x):
    flat = x.detach().flatten(1)
    least = flat.topk(flat.shape[1] // 4, sorted=False).values.amin(1)
    return least.view(-1, *[1] * (x.ndim - 1))


def k_winners(x):
    """k-winners-take-all (Xiao, Zhong and Zheng, 2020)."""
    return x * (x >= _threshold(x)).float()


def soft_winners(x):
    soft = x * torch.sigmoid((x - _threshold(x)) / (0.2 * x.detach().std()))
    return soft + (k_winners(x) - soft).detach()


def sparsified(x):
    """Values near their channel's mean become that mean, as in MeanSparse (Amini et al., 2024)."""
    over = tuple(range(2, x.ndim)) or (1,)
    mean, spread = x.detach().mean(over, keepdim=True), x.detach().std(over, keepdim=True)
    return torch.where((x - mean).abs() < 0.35 * spread, mean, x)


def rounded_in_place(x):
    with torch.no_grad():
        return x.clone().mul_(8).round_().div_(8)


def rippled(x):
    return x + 5e-3 * torch.sin(2000 * x)


def jpeg(x):
    decoded = []
    for image in (x.detach() * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy():
        file = io.BytesIO()
        Image.fromarray(image.squeeze()).save(file, "JPEG", quality=90)
        decoded.append(np.array(Image.open(file)).reshape(image.shape))
    return torch.from_numpy(np.stack(decoded)).to(x.device).permute(0, 3, 1, 2).contiguous() / 255


def noisy_bits(x):
    values = x.detach().cpu().numpy() + np.random.normal(0, 0.01, x.shape)
    return torch.tensor(np.round(values * 31) / 31, dtype=x.dtype, device=x.device)


class _Mirrored(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.flip(3)


def without_graph(net, x):
    with torch.no_grad():
        return net(x)


def _views(net, x):
    return torch.stack([net(x.roll(shift, 3)) for shift in (-1, 0, 1)])


def majority(net, x):
    logits = _views(net, x)
    return functional.one_hot(logits.argmax(2), logits.shape[2]).sum(0).float()


def _noisy_copies(net, x):
    copies = x.repeat_interleave(3, 0)
    return net(copies + 0.02 * torch.randn_like(copies)).unflatten(0, (-1, 3))


def noisy_vote(net, x):
    logits = _noisy_copies(net, x)
    return (logits == logits.amax(2, keepdim=True)).float().mean(1)


def shifted(x):
    top, left = torch.randint(3, (2,)).tolist()
    padded = functional.pad(x, (1, 1, 1, 1), "replicate")
    return padded[..., top : top + x.shape[2], left : left + x.shape[3]]


def five_bits(x):
    return (x * 31).to(torch.uint8) / 31


def scattered_winners(x):
    flat = x.flatten(1)
    values, places = flat.topk(flat.shape[1] // 3, sorted=False)
    return torch.zeros_like(flat).scatter_(1, places, values).view_as(x)


def median_blend(x):
    pixels = x.detach().cpu().numpy()
    median = ndimage.median_filter(pixels, size=(1, 1, 3, 3))
    return torch.from_numpy((pixels + median) / 2).to(x.device)


def pruned_at_random(x):
    """Stochastic activation pruning (Dhillon et al., 2018), and a hook that spoils gradients."""
    size = x.detach().abs()
    kept = 1 - torch.exp(-3 * size / size.mean(tuple(range(1, x.ndim)), keepdim=True))
    x = x * torch.bernoulli(kept) / kept.clamp_min(1e-3)
    if x.requires_grad:
        x.register_hook(torch.sign)
    return x


def looked_up(x):
    levels = (torch.arange(256, device=x.device) // 8 * 8 + 4) / 255
    return levels[(x * 255).round().long()]


def denoised(x):
    """A few steps of descent on the total variation, with a graph of their own."""
    with torch.enable_grad():
        point = x.detach().clone().requires_grad_()
        optimiser = torch.optim.SGD([point], lr=0.003)
        for _ in range(3):
            optimiser.zero_grad()
            (point.diff(dim=2).abs().sum() + point.diff(dim=3).abs().sum()).backward()
            optimiser.step()
    return point.detach().clamp(0, 1)


def drawn_member(net, x):
    return net(x.roll(int(torch.randint(-1, 2, ())), 2))


def served(net, x):
    """As behind a web service: bytes in, and a rounded list out."""
    with torch.inference_mode():
        scores = net(x.mul(255).round().byte().float().div(255)).softmax(1).tolist()
    return torch.tensor([[round(one, 3) for one in row] for row in scores], device=x.device)


DEFENCES = {
    "k_winners": hidden(k_winners, soft_winners, k_winners),
    "sparsified": hidden(sparsified, sparsified),
    "rounded_activations": hidden(rounded_in_place),
    "hidden_ripple": hidden(rippled),
    "colour_jpeg": in_front(jpeg),
    "mirrored_backward": Defence(before(_Mirrored.apply), (bare,)),
    "no_grad": Defence(without_graph, (bare,)),
    "rounded_softmax": behind(lambda z: (20 * z).softmax(1).round(decimals=2)),
    "majority": Defence(majority, (lambda net, x: _views(net, x).mean(0), bare)),
    "noisy_bits": in_front(noisy_bits, random=True),
    "noisy_vote": Defence(noisy_vote, (bare,), random=True),
    "shift_bits_softmax": Defence(
        lambda net, x: net(five_bits(shifted(x))).softmax(1),
        (lambda net, x: net(through(five_bits)(shifted(x))),),
        random=True,
    ),
    "scattered_winners": hidden(scattered_winners, scattered_winners),
    "median_blend": in_front(median_blend),
    "pruned_at_random": hidden(pruned_at_random, random=True),
    "table_and_ranks": Defence(
        lambda net, x: net(looked_up(x)).argsort(1).argsort(1).float(), in_front(looked_up).by_hand
    ),
    "denoised": in_front(denoised),
    "drawn_label": Defence(
        lambda net, x: functional.one_hot(drawn_member(net, x).argmax(1), 10).float(),
        (drawn_member,),
        random=True,
    ),
    "served": Defence(served, (bare,)),
}
