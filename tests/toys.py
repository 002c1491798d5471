"""Models whose true robustness is known, and the reference checkpoints' data."""

import json
from fractions import Fraction

import numpy as np
import torch
from torch import nn

import robench
from robench.spec.attack import attack_settings

CONVNET_EPS = {"linf": 0.004, "l2": 0.06, "l1": 0.5, "l0": 1}


def evaluate(*args, **kwargs):
    return robench.evaluate(*args, **{"progress": False, "device": "cpu"} | kwargs)


def with_few_steps(name, most):
    return {"name": name} | (
        {"steps": most} if attack_settings(name).get("steps", 0) > most else {}
    )


def linear(classes=5, shape=(3, 6, 6), images=40, dtype=torch.float32, seed=0):
    """A linear model, and images that it gets right, far from the edges of the pixel range."""
    generator = torch.Generator().manual_seed(seed)
    layer = nn.Linear(int(np.prod(shape)), classes)
    with torch.no_grad():
        layer.weight.copy_(torch.randn(layer.weight.shape, generator=generator))
        layer.bias.copy_(-layer.weight.sum(1) / 2)
    model = nn.Sequential(nn.Flatten(), layer).to(dtype).eval()
    x = torch.randint(90, 166, (images, *shape), generator=generator).to(dtype) / 255
    return model, x, model(x).argmax(1)


def exact_radii(model, x, y, norm="linf"):
    """Each image's margin over the dual norm of the weight difference, at the nearest class."""
    with torch.no_grad():
        logits, weight = model(x), model[1].weight
        margins = logits.gather(1, y[:, None]) - logits
        dual = (weight[y][:, None] - weight).norm(p=1 if norm == "linf" else 2, dim=2)
        return (margins / dual).nan_to_num(torch.inf).amin(1).numpy()


def convnet(classes=10, shape=(3, 12, 12), images=48, dtype=torch.float32, seed=0):
    """A random network with batch norm, and images with its own predictions as labels."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = nn.Sequential(
            *(nn.Conv2d(shape[0], 8, 3, padding=1), nn.BatchNorm2d(8, momentum=1), nn.ReLU()),
            *(nn.Dropout(0.5), nn.AdaptiveAvgPool2d(3), nn.Flatten()),
            *(nn.Linear(72, classes), nn.BatchNorm1d(classes, momentum=1)),
        ).to(dtype)
        x = torch.randint(0, 256, (max(images, 32), *shape)).to(dtype) / 255
        with torch.no_grad():
            model(x)
            return model.eval(), x[:images], model(x[:images]).argmax(1)


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.zeros_like(gradient)


TWINS = {
    "scaled": lambda model, x: 1000 * model(x),
    "softmax": lambda model, x: model(x).softmax(1),
    "rounded": lambda model, x: model((x * 255).round() / 255),
    "zeroed": lambda model, x: model(_NoBackward.apply(x)),
    "noisy": lambda model, x: model(x + 0.01 * torch.randn_like(x)),
}


class Wrapped(nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, x):
        return self.function(self.model, x)


def twin(model, kind):
    return Wrapped(model, TWINS[kind]).eval()


def reference(shared, name):
    return json.loads((shared / "models" / "reference.json").read_text())[name]


def reference_data(shared, name, limit=1000):
    first = {"limit": limit, "shuffle": False}
    if name.startswith("mnist"):
        return {"name": "mnist", "path": shared / "data" / "mnist"} | first
    return {"name": "arrays", "path": shared / "data" / "cifar10_test_first1000.npz"} | first


def card(shared, name):
    return shared / "models" / f"{name}.yaml"


def radius(text):
    return float(Fraction(text))


def bits(text):
    return np.array([digit == "1" for digit in text])


def grid(result, column="correct"):
    """Images by radii, for a result with one run."""
    return result.records[column].to_numpy().reshape(-1, result.records["eps"].nunique())


def failed_checks(result):
    checks = [check for run in result.runs for check in run.manifest.checks]
    return {check.name for check in checks if check.status == "fail"}
