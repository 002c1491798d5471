"""What every attack owes its caller, in every norm."""

import copy

import numpy as np
import pytest
import torch
from exact import distances, sizes
from toys import Wrapped, convnet, evaluate, grid, linear

import robench
from robench.attacks import autoattack, cascade, sparse
from robench.spec.attack import attack_specs

CALLABLES = {
    name: getattr(robench, one.callable) for name, one in attack_specs().items() if one.callable
}
STEPS = {"apgd": 12, "square": 40, "fab": 8, "fmn": 12, "sigma_zero": 12, "deepfool": 6, "ddn": 8}
SHORT = {name: {"steps": steps} for name, steps in (STEPS | {"rays": 40, "cgba": 50}).items()}
SHORT["cw"] = {"steps": 12, "searches": 2, "lr": 0.05}
EPS = {"linf": 8 / 255, "l2": 0.3, "l1": 4, "l0": 16}
SHORT["fab"]["targets"] = 3
REAL = ["distance", "margin"]
UNTARGETED = ("rays", "cgba")

pytestmark = pytest.mark.parametrize(
    ("name", "norm"), [(name, norm) for name in CALLABLES for norm in attack_specs()[name].norms]
)


@pytest.fixture(autouse=True)
def short_cascades(monkeypatch):
    """The contract does not depend on the budgets, and the full ones take seconds each."""
    monkeypatch.setattr(autoattack, "ITERATIONS", 6)
    monkeypatch.setattr(autoattack, "QUERIES", 20)
    monkeypatch.setattr(cascade, "QUERIES", ((10, 0.5), (30, 0.4)))
    monkeypatch.setattr(cascade, "LONG_ROUNDS", cascade.LONG_ROUNDS[:1])
    monkeypatch.setattr(cascade, "AVERAGED_ROUNDS", cascade.AVERAGED_ROUNDS[:1])
    monkeypatch.setattr(sparse, "ROUNDS", sparse.ROUNDS[:2])
    monkeypatch.setattr(sparse, "SECOND_OPINION", sparse.SECOND_OPINION._replace(steps=12))
    monkeypatch.setattr(sparse, "QUERIES", sparse.QUERIES[:1])


def settings(name):
    return {"name": name} | SHORT.get(name, {})


@pytest.mark.parametrize(
    ("classes", "shape", "images"),
    [(2, (1, 28, 28), 5), (3, (3, 17, 31), 1), (4, (3, 2, 3), 5), (12, (3, 8, 8), 9)],
)
def test_stays_in_the_ball_and_range(name, norm, classes, shape, images):
    model, x, y = convnet(classes, shape, images)
    x[0] = x[0].round()  # pixels at both ends of the range
    attack = CALLABLES[name](model, eps=EPS[norm], norm=norm, batch_size=4, **SHORT.get(name, {}))
    for target in (None,) if name in UNTARGETED else (None, "random"):
        adversarial = attack(x, y, target)
        assert adversarial.shape == x.shape and not adversarial.requires_grad
        assert adversarial.min() >= 0 and adversarial.max() <= 1
        assert (sizes(adversarial - x, norm) <= EPS[norm] + 1e-6).all()


def test_never_breaks_what_cannot_be_broken(name, norm):
    model, x, y = linear(images=20)
    truth = distances(model, x, y, norm)
    radii = np.array([0, truth.min() / 2, np.median(truth), 4 * truth.max()])
    radii = np.unique({"linf": radii.clip(max=1), "l0": radii.round()}.get(norm, radii))
    correct = grid(evaluate(model, (x, y), settings(name), radii, norm=norm, precision="fp32"))
    assert correct[truth[:, None] > np.array(radii) * 1.0001].all()
    assert correct[:, -1].mean() < 0.5


def test_handles_no_survivors_and_no_gradient(name, norm):
    model, x, y = convnet(images=5)
    wrong = evaluate(model, (x, (y + 1) % 10), settings(name), EPS[norm], norm=norm)
    assert wrong.summary["accuracy"].tolist() == [0]
    flat = Wrapped(model, lambda model, x: 0 * model(x) + torch.arange(10))
    data = x, torch.full_like(y, 9)
    result = evaluate(flat, data, settings(name), EPS[norm], norm=norm, escalate=False)
    assert result.summary["accuracy"].tolist() == [1]
    assert "zero or NaN gradients" in result.summary["failed_checks"][0]


def test_leaves_the_model_and_the_globals_alone(name, norm):
    model, x, y = convnet(images=6)
    expected = evaluate(model, (x, y), settings(name), EPS[norm], norm=norm).records
    model.train()
    model[1].eval()
    model[0].bias.requires_grad_(False)
    before, generator, pixels = copy.deepcopy(model), torch.get_rng_state(), x.clone()
    result = evaluate(model, (x, y), settings(name), EPS[norm], norm=norm)
    assert result.records.equals(expected)
    assert [one.training for one in model.modules()] == [one.training for one in before.modules()]
    for own, old in zip(model.parameters(), before.parameters(), strict=True):
        assert own.requires_grad == old.requires_grad and own.grad is None
    for key, value in before.state_dict().items():
        assert torch.equal(model.state_dict()[key], value)
        assert model.state_dict()[key].stride() == value.stride()
    assert torch.equal(torch.get_rng_state(), generator) and torch.equal(x, pixels)
    assert torch.is_grad_enabled()


def test_gives_the_same_records_at_any_batch_size(name, norm):
    model, x, y = convnet(images=6, dtype=torch.float64)
    radii = [EPS[norm] / 16, EPS[norm] / 4]
    first, *others = (
        evaluate(model, (x, y), settings(name), radii, norm=norm, batch_size=size).records
        for size in (1, 4, 6)
    )
    for other in others:
        assert first.drop(columns=REAL).equals(other.drop(columns=REAL))
        assert np.allclose(first[REAL], other[REAL], equal_nan=True)
