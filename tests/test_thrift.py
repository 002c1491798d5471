"""Cheaper float32 arithmetic gives the model's own logits and gradients."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import robench
from robench.search import winograd
from robench.search.backward import with_cheaper_backward
from robench.search.choice import Probe
from robench.search.model import Search
from robench.search.thrift import thrifty


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (7, 7), (6, 13), (40, 9)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_winograd_is_a_convolution(shape, layout):
    torch.manual_seed(0)
    x = torch.randn(11, 5, *shape).contiguous(memory_format=layout).requires_grad_()
    weight, bias = torch.randn(3, 5, 3, 3), torch.randn(3)
    ours = winograd.convolve(x, winograd.transformed(weight), bias).relu_()
    truth = functional.conv2d(x, weight, bias, padding=1).relu_()
    assert torch.allclose(ours, truth, atol=1e-3)
    pull = torch.randn(truth.shape) * (truth > 0.01)
    gradients = [torch.autograd.grad(one, x, pull)[0] for one in (ours, truth)]
    assert torch.allclose(*gradients, atol=1e-3)


class Between(nn.Module):
    """Does something between a convolution and its batch norm."""

    def __init__(self, kind, **conv):
        super().__init__()
        self.kind, self.conv = kind, nn.Conv2d(**conv)
        self.norms = nn.ModuleList(nn.BatchNorm2d(conv["out_channels"]) for _ in range(2))
        for norm in self.norms:
            norm.weight.data.normal_()
            norm.running_var.uniform_(0.5, 2)

    def forward(self, images):
        x = images * 2
        y = self.conv(x)
        if self.kind == "result changed":
            y.mul_(y.detach().sign())
        z = self.norms[0](y)
        if self.kind == "result used again":
            z = z + y + self.norms[1](y)
        if self.kind == "kernel shared":
            z = z * self.norms[1](self.conv(x.flip(3)))
        return z.tanh().flatten(1)


@pytest.mark.parametrize("kind", ["plain", "result changed", "result used again", "kernel shared"])
@pytest.mark.parametrize(
    "conv",
    [
        (3, 8, 3, 2, 1, 1, 1),
        (3, 8, 4, 4, 0, 1, 1),
        (128, 128, 3, 1, 1, 1, 1),
        (6, 6, 3, 2, 2, 2, 3),
    ],
)
def test_the_cheaper_backward_keeps_the_logits_and_the_gradient(kind, conv):
    torch.manual_seed(0)
    names = "in_channels out_channels kernel_size stride padding dilation groups"
    model = Between(kind, **dict(zip(names.split(), conv, strict=True))).eval()
    cheaper = with_cheaper_backward(model.requires_grad_(False))
    for _ in range(2):
        x = torch.randn(4, conv[0], 11, 12, requires_grad=True)
        ours, truth = cheaper(x), model(x)
        assert torch.equal(ours, truth)
        pull = torch.randn_like(truth)
        gradients = [torch.autograd.grad(one, x, pull)[0] for one in (ours, truth)]
        assert torch.allclose(*gradients, atol=1e-3)


def transformer(pool):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    options = {"num_classes": 10, "embed_dim": 16, "depth": 2, "num_heads": 2}
    return timm.models.VisionTransformer(8, 4, global_pool=pool, **options).eval()


def wide():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 128, 1), nn.BatchNorm2d(128), nn.ReLU(), nn.Conv2d(128, 128, 3, 1, 1)]
    model = nn.Sequential(*layers, nn.Tanh(), nn.Flatten(), nn.Linear(128 * 64, 10))
    model(torch.rand(8, 3, 8, 8))
    return model.eval()


def test_only_tokens_that_nothing_reads_are_skipped():
    def made_thrifty(model):
        plain = Search(model.requires_grad_(False), "")
        return thrifty(plain, Probe(plain, torch.rand(4, 3, 8, 8), torch.arange(4), {}))

    found = made_thrifty(transformer("token"))
    assert len(found.model.first_token) == 4 and found.tolerance < 1e-5
    assert made_thrifty(transformer("avg")) is None


@pytest.mark.parametrize("kind", ["wide", "transformer"])
def test_a_loop_stays_exact_while_the_model_changes(kind, monkeypatch):
    model = wide() if kind == "wide" else transformer("token")
    x, y = torch.rand(16, 3, 8, 8), torch.arange(16) % 10
    attack, used, convolve = robench.FGSM(model), [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *args: used.append(1) or convolve(*args))
    for call in range(6):
        for weight in model.parameters():
            weight.data.add_(0.05 * torch.randn_like(weight))
        if call == 5:
            model.global_pool = "avg"
        point = x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(functional.cross_entropy(model(point), y), point)
        expected = (x + 8 / 255 * gradient.sign()).clamp(0, 1)
        assert torch.isclose(attack(x, y), expected).float().mean() > 0.995
    assert bool(used) == (kind == "wide")
