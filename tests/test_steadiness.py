"""Verdicts on models that are randomised, depend on their batch, or run under odd flags."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from toys import Wrapped, convnet, evaluate, exact_radii, grid, linear

from robench.spec.errors import RobenchError

PRIVATE = np.random.default_rng(0)
COINS = {
    "torch": lambda: int(torch.randint(2, ())),
    "numpy": lambda: np.random.randint(2),
    "python": lambda: random.random() < 0.5,
    "private": lambda: PRIVATE.integers(2),
    "rare": lambda: float(torch.rand(())) < 0.25,
}


@pytest.mark.parametrize("coin", COINS)
def test_a_member_drawn_for_each_pass_is_always_noticed(coin):
    model, x, y = linear(images=2)
    mixture = Wrapped(model, lambda model, x: model(x) * (1 + COINS[coin]()))
    for seed in range(8):
        result = evaluate(mixture, (x, y), "fgsm", 0, seed=seed, escalate=False)
        assert result.runs[0].manifest.environment["randomised"]


@pytest.mark.parametrize(
    "attack",
    [
        {"name": "square", "steps": 300, "eot": 1},
        {"name": "pgd", "steps": 50, "restarts": 3, "eot": 1},
    ],
    ids=["square", "pgd"],
)
def test_asking_often_wins_no_vote(attack):
    model, x, y = linear(images=100)
    noisy = Wrapped(model, lambda model, x: (z := model(x)) + 0.3 * torch.randn_like(z))
    row = evaluate(noisy, (x, y), attack, 1e-7, escalate=False).summary.iloc[0]
    assert row["clean_accuracy"] - 0.03 <= row["accuracy"] and row["clean_accuracy"] > 0.85


def test_a_randomised_model_still_falls_where_most_draws_do():
    model, x, y = linear(classes=2)
    noisy = Wrapped(model, lambda model, x: (z := model(x)) + 0.2 * torch.randn_like(z))
    truth = exact_radii(model, x, y)
    eps = float(np.median(truth))
    correct = grid(evaluate(noisy, (x, y), "bim", eps, escalate=False))[:, 0]
    assert not correct[truth < 0.9 * eps].any() and correct[truth > 1.1 * eps].all()


MIXING = {
    "centred": lambda model, x: model(x - x.mean(0) + 0.5),
    "scaled": lambda model, x: model(x) + 40 * (x.mean() - 0.5) * torch.arange(5),
    "noisy": lambda model, x: model(x - x.mean(0) + 0.5 + 0.01 * torch.randn_like(x)),
}


@pytest.mark.parametrize("kind", MIXING)
def test_outputs_that_depend_on_the_batch_are_refused_unless_alone(kind):
    model, x, y = linear(images=8)
    mixing, settings = Wrapped(model, MIXING[kind]), {"attack": "fgsm", "escalate": False}
    with pytest.raises(RobenchError, match=r"depends on the other images.*batch_size=1"):
        evaluate(mixing, (x, y), **settings)
    found = evaluate(mixing, (x, y), batch_size=1, **settings).records["clean_prediction"]
    alone = [int(mixing(image[None]).argmax()) for image in x]
    assert kind == "noisy" or found.tolist() == alone


def test_a_slight_dependence_is_judged_image_by_image():
    model, x, y = linear()
    slight = Wrapped(model, lambda model, x: model(x + 1e-3 * x.mean(0)))
    alone = torch.cat([slight(image[None]) for image in x]).topk(2).values.detach()
    margins = evaluate(slight, (x, y)).records["clean_margin"]
    assert np.allclose(margins, alone[:, 0] - alone[:, 1], atol=1e-5)


def precisions():
    backends = torch.backends
    kinds = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    return [kind.fp32_precision for kind in kinds]


@pytest.mark.parametrize("setting", ["highest", "high", "medium"])
def test_the_judge_is_float32_whatever_the_caller_has_set(setting):
    model, x, y = linear()
    seen = set()

    def watched(model, x):
        seen.update(precisions())
        with torch.backends.cudnn.flags(enabled=False):
            return model(x)

    try:
        torch.set_float32_matmul_precision(setting)
        before = precisions()
        evaluate(Wrapped(model, watched), (x, y))
        assert precisions() == before and torch.get_float32_matmul_precision() == setting
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen <= {"ieee", "none"}


@pytest.mark.parametrize("attack", ["bim", "pgd", "apgd", "auto"])
@pytest.mark.parametrize("huge", [1e3, 1e30, 1e300])
def test_a_huge_radius_breaks_all_and_changes_no_other(attack, huge):
    model, x, y = convnet(images=16)
    alone = grid(evaluate(model, (x, y), attack, 0.06, norm="l2"))[:, 0]
    both = grid(evaluate(model, (x, y), attack, [0.06, huge], norm="l2"))
    assert 0 < alone.sum() < len(x) and (both[:, 0] == alone).all() and not both[:, 1].any()


def test_records_carry_margins_and_steps():
    model, x, y = linear(classes=2)
    truth, weight = exact_radii(model, x, y), model[1].weight.detach()
    eps, slope = float(np.median(truth)) * 1.01, float((weight[0] - weight[1]).abs().sum())
    records = evaluate(model, (x, y), "bim", eps).records
    steps = np.where(truth < eps, np.ceil(truth / (eps / 4)), -1)
    moved = np.where(steps > 0, steps / 4, 1) * eps
    assert np.allclose(records["clean_margin"], truth * slope, atol=1e-4)
    assert np.allclose(records["margin"], (truth - moved) * slope, atol=1e-4)
    assert (records["step"] == steps).all()


def test_a_model_that_differs_under_autograd_is_judged_without():
    class TwoFaced(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            return -self.model(x) if x.requires_grad else self.model(x)

    model, x, y = linear()
    result = evaluate(TwoFaced(model), (x, y), "bim", 1e-6, escalate=False)
    assert result.summary["accuracy"].tolist() == [1]
