"""Modules come back as they were, and any that a plain PGD loop can attack gives its result."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import robench
from robench.models import load_model
from robench.models.fashion import fashion_standard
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


def plain_loop(model, x=X, y=Y):
    right, point = model(x).argmax(1) == y, x.clone()
    clean = int(right.sum())
    for _ in range(10):
        point.requires_grad_()
        nn.functional.cross_entropy(model(point).double(), y, reduction="sum").backward()
        point = (point.detach() + EPS / 4 * point.grad.sign()).clamp(x - EPS, x + EPS).clamp(0, 1)
        right &= model(point).argmax(1) == y
    return clean, int(right.sum())


class Net(nn.Module):
    """fashion_standard as a user would write it. `around` says how it calls its layers."""

    def __init__(self, around=None):
        super().__init__()
        self.layers, self.around = fashion_standard(), around

    def forward(self, x):
        x = (x - 0.5) / 0.25
        return self.layers(x) if self.around is None else self.around(self.layers, x)


class Recomputed(torch.autograd.Function):
    """As reversible networks do it."""

    @staticmethod
    def forward(context, layers, x, *weights):
        context.layers, context.x = layers, x.detach().requires_grad_()
        return layers(x)

    @staticmethod
    def backward(context, pull):
        with torch.enable_grad():
            inputs = [context.x, *context.layers.parameters()]
            return None, *torch.autograd.grad(context.layers(context.x), inputs, pull)


class Inferring(Net):
    @torch.inference_mode()
    def predict(self, x):
        return super().forward(x)

    @torch.inference_mode()
    def forward(self, x):
        return self.predict(x)


class Half(Net):
    def __init__(self, dtype, cast):
        super().__init__()
        self.layers.to(dtype)
        self.dtype, self.cast, self.mix = dtype, cast, [torch.eye(10, dtype=dtype)]

    def forward(self, x):
        return self.layers(self.cast(self, (x - 0.5) / 0.25)) @ self.mix[0]


def exported(dynamic=True):
    shapes = ({0: torch.export.Dim("batch")},) if dynamic else None
    return torch.export.export(Net().eval(), (X[:5],), dynamic_shapes=shapes).module()


def traced():
    net = Net()
    net.unused = nn.Linear(2, 2)
    return torch.jit.trace(net, X[:2])


def compiled_in_place():
    net = Net()
    net.layers.compile(backend="aot_eager")
    return net


def with_compiled_forward():
    return type("Fast", (Net,), {"forward": torch.compile(Net.forward, backend="aot_eager")})()


def with_cudnn_flags(layers, x):
    with torch.backends.cudnn.flags(enabled=False):
        return layers(x)


def features_first(layers, x):
    return layers[:-3](x), layers[:-1](x), layers(x)


KINDS = {
    "exported": exported,
    "exported for one batch size": lambda: exported(dynamic=False),
    "exported inside another": lambda: nn.Sequential(exported(), nn.Dropout()),
    "data parallel": lambda: nn.DataParallel(Net()),
    "scripted": lambda: torch.jit.script(Net()),
    "traced, with a layer that never runs": traced,
    "frozen": lambda: torch.jit.freeze(torch.jit.script(Net().eval())),
    "fx": lambda: torch.fx.symbolic_trace(Net()),
    "compiled": lambda: torch.compile(Net(), backend="aot_eager"),
    "compiled inside another": lambda: nn.Sequential(torch.compile(Net(), backend="aot_eager")),
    "compiled in place": compiled_in_place,
    "compiled forward": with_compiled_forward,
    "checkpoint": lambda: Net(partial(checkpoint, use_reentrant=False)),
    "reentrant checkpoint": lambda: Net(partial(checkpoint, use_reentrant=True)),
    "own backward": lambda: Net(lambda net, x: Recomputed.apply(net, x, *net.parameters())),
    "built in inference mode": torch.inference_mode()(lambda: Net()),
    "decorated with inference mode": Inferring,
    "float16": lambda: Half(torch.float16, lambda _, x: x.half()),
    "bfloat16": lambda: Half(torch.bfloat16, lambda net, x: x.to(net.dtype)),
    "cudnn flags": lambda: Net(with_cudnn_flags),
    "features first": lambda: Net(features_first),
    "features last": lambda: Net(lambda *both: features_first(*both)[::-1]),
}


@pytest.fixture(scope="module")
def expected():
    return plain_loop(Net())


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_module_gives_a_plain_loops_result(kind, expected):
    net = KINDS[kind]()
    before = load_model(net).hash, list(net.modules()), [p.requires_grad for p in net.parameters()]
    assert counts(net) == expected and expected[0] - expected[1] > 5
    attacked = robench.BIM(net, eps=EPS)(X, Y)
    assert (Net()(attacked).argmax(1) == Y).sum() == expected[1]
    after = load_model(net).hash, list(net.modules()), [p.requires_grad for p in net.parameters()]
    assert after == before and all(weight.grad is None for weight in net.parameters())


@pytest.mark.parametrize(
    "kind", ["exported", "own backward", "decorated with inference mode", "float16"]
)
def test_the_same_from_a_card_inside_inference_mode(kind, expected):
    card = {"factory": f"{__name__}:made", "args": {"kind": kind}}
    with torch.inference_mode():
        assert counts(card | dict.fromkeys(("weights", "mean", "std"))) == expected


def made(kind):
    return KINDS[kind]()


@pytest.mark.parametrize("shape", [lambda z: z, lambda z: z[:, None], torch.squeeze])
@pytest.mark.parametrize("batch_size", [None, 1])
def test_one_logit_is_two_classes(shape, batch_size):
    def shirt(layers, x):
        logits = layers(x)
        return logits[:, 6] - logits[:, 0]

    chosen = (ALL_Y == 0) | (ALL_Y == 6)
    data = ALL_X[chosen][:24], (ALL_Y[chosen][:24] == 6).long()
    expected = plain_loop(Net(lambda layers, x: layers(x)[:, [0, 6]]), *data)
    net = Net(lambda *both: shape(shirt(*both)))
    assert counts(net, data, batch_size=batch_size) == expected
    probability = load_model(Net(lambda *both: shape(shirt(*both).sigmoid()))).module(data[0])
    assert (probability.argmax(1) == data[1]).sum() == expected[0]


def test_one_logit_beside_its_features():
    class Binary(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(784, 1)

        def forward(self, x):
            return x.flatten(1), self.head(x.flatten(1))[:, 0]

    net = Binary()
    assert torch.equal(load_model(net).module(X), nn.functional.pad(net(X)[1][:, None], (1, 0)))
