"""Modules come back as they were, and any that a plain PGD loop can attack gives its result."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import robench
from robench.models import load_model
from robench.models.holding import held
from robench.spec.presets import PACKAGE

pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLE = np.load(PACKAGE / "bundled" / "fashion_mnist_sample.npz")
ALL_X = torch.tensor(SAMPLE["images"]).reshape(-1, 1, 28, 28) / 255
ALL_Y = torch.tensor(SAMPLE["labels"]).long()
X, Y, EPS = ALL_X[:24], ALL_Y[:24], 8 / 255


def standard():
    return load_model("fashion_standard").module


def counts(model, data=(X, Y), eps=EPS, **settings):
    (row,) = robench.evaluate(model, data, eps=eps, progress=False, **settings).summary.itertuples()
    return round(row.clean_accuracy * row.n), round(row.accuracy * row.n)


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(2), nn.Linear(2, 2)
        for name in ("in_place", "through_data", "replaced", "resized"):
            self.register_buffer(name, torch.zeros(1))

    def forward(self, x):
        self.in_place += 1
        self.through_data.data += 1
        self.replaced = self.replaced + 1
        self.resized.resize_(3)
        return self.linear(self.norm(x))


def test_a_module_comes_back_as_it_was_even_after_an_error():
    net, x = Restless(), torch.rand(4, 2)
    net.linear.eval().bias.requires_grad = False
    net.linear(x).sum().backward()
    pending = net.norm(x).square().sum()
    before, buffers, grad = (
        copy.deepcopy(net.state_dict()),
        [*net.buffers()],
        net.linear.weight.grad,
    )
    with pytest.raises(KeyError), held([net, net.norm]):
        assert not any(part.training for part in net.modules())
        net(x.requires_grad_()).sum().backward()
        raise KeyError
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert all(one is other for one, other in zip(net.buffers(), buffers, strict=True))
    assert [part.training for part in net.modules()] == [True, True, False]
    assert [one.requires_grad for one in net.parameters()] == [True, True, True, False]
    assert net.linear.weight.grad is grad and net.norm.weight.grad is None
    pending.backward()


def test_quantisation_observers_are_restored():
    net = torch.ao.quantization.QuantWrapper(standard().network).train()
    net.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
    torch.ao.quantization.prepare_qat(net, inplace=True)
    before = copy.deepcopy(net.state_dict())
    with held([net]):
        net(X)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_grey_tensors_stay_grey_for_a_model_that_expands_them():
    class GreyIntoColour(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.rest = nn.Conv2d(3, 1, 1, bias=False), standard()
            nn.init.constant_(self.stem.weight, 1 / 3)

        def forward(self, x):
            return self.rest(self.stem(x.expand(-1, 3, -1, -1)))

    settings = {"eps": 0.5, "norm": "l2"}
    assert counts(GreyIntoColour(), **settings) == counts(standard(), **settings)
