"""A model that may abstain: a break is a point that it accepts and gets wrong."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from exact import distances
from scipy import optimize
from toys import Wrapped, evaluate, grid, linear

import robench
from robench.attacks import autoattack, cascade, sparse
from robench.spec.attack import attack_specs
from robench.spec.errors import RobenchError

ABSTAIN = 1  # among the classes, so that no code may take it to be the last
SHORT = {"square": 150, "rays": 150, "cgba": 300, "sigma_zero": 40, "fab": 20, "fmn": 40, "cw": 8}
EPS = {"linf": 0.12, "l2": 0.6, "l1": 1.5, "l0": 2}


@pytest.fixture(autouse=True)
def few_queries(monkeypatch):
    """On so few pixels random search keeps up with gradients, and would take its full budget."""
    monkeypatch.setattr(sparse, "QUERIES", sparse.QUERIES[:1])
    monkeypatch.setattr(cascade, "QUERIES", cascade.QUERIES[:2])
    monkeypatch.setattr(autoattack, "QUERIES", 20)
    monkeypatch.setattr(autoattack, "ITERATIONS", 10)


@cache
def detector():
    """Its fourth logit is a threshold, so it abstains on its way to most wrong classes."""
    model, x, _ = linear(4, (3, 3, 3), 24)
    with torch.no_grad():
        model[1].weight[ABSTAIN], model[1].bias[ABSTAIN] = 0, -torch.inf
        top, y = model(x).max(1)
        model[1].bias[ABSTAIN] = top.quantile(0.2)
    return model, x, y


def build(coarse=False):
    model = copy.deepcopy(detector()[0])
    return Wrapped(model, lambda model, x: model(x).round()) if coarse else model


@pytest.fixture
def card(tmp_path):
    lines = [f"factory: {__name__}:build", "weights: null", "mean: null", "std: null"]
    (tmp_path / "detector.yaml").write_text("\n".join([*lines, f"reject: {ABSTAIN}"]))
    return tmp_path / "detector.yaml"


@cache
def truth(norm):
    """By linear or quadratic programmes, in which a wrong class must beat two logits."""
    model, x, y = detector()
    weight, logits = model[1].weight.detach().double().numpy(), model(x).detach().double().numpy()

    def nearest(image, z, label, wrong):
        slopes, gaps = weight[wrong] - weight[[label, ABSTAIN]], z[[label, ABSTAIN]] - z[wrong]
        size, room = len(image), np.r_[1 - image, image]
        slopes, box = np.c_[slopes, -slopes], np.c_[0 * room, room]
        if norm == "l1":
            return optimize.linprog(np.ones(2 * size), -slopes, -gaps, bounds=box).fun
        if norm == "linf":
            rows = np.block(
                [[-slopes, np.zeros((2, 1))], [np.eye(2 * size), -np.ones((2 * size, 1))]]
            )
            cost, limits = np.r_[0 * room, 1], np.r_[-gaps, 0 * room]
            return optimize.linprog(cost, rows, limits, bounds=[*box, (0, 1)]).fun
        beats = optimize.LinearConstraint(slopes, gaps)
        best = optimize.minimize(
            lambda v: (v @ v, 2 * v), 0 * room, jac=True, bounds=box, constraints=beats, tol=1e-10
        )
        return best.fun**0.5

    return np.array(
        [
            min(nearest(image, z, label, wrong) for wrong in {0, 2, 3} - {label})
            * (z.argmax() == label)
            for image, z, label in zip(x.flatten(1).numpy(), logits, y.tolist(), strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("name", "norm"),
    [(name, one.norms[-1]) for name, one in attack_specs().items() if one.callable],
)
def test_no_break_is_a_rejection_and_clean_rejections_fail(card, name, norm, tmp_path):
    model, x, y = detector()
    attack = {"name": name} | ({"steps": SHORT[name]} if name in SHORT else {})
    options = {"norm": norm, "out": tmp_path / "out", "export": "npz", "gallery": False}
    records = evaluate(card, (x, y), attack, EPS[norm], **options).records
    (saved,) = tmp_path.glob("out/export/*/*/*.npz")
    answers = model(torch.from_numpy(np.load(saved)["images"])).argmax(1).numpy()
    refused = (model(x).argmax(1) == ABSTAIN).numpy()
    assert refused.any() and (records["stage"][refused] == "clean").all()
    broken = ~refused & ~records["correct"].to_numpy()
    assert broken.any()
    assert np.array_equal(broken, ~refused & (answers != ABSTAIN) & (answers != y.numpy()))


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_auto_goes_on_past_rejected_points_to_the_exact_curve(card, norm):
    (model, x, y), exact = detector(), truth(norm)
    assert (exact > 1.2 * distances(model, x, model(x).argmax(1), norm)).mean() > 0.25
    radii = np.quantile(exact[exact > 0], [0.2, 0.5, 0.8])
    correct = grid(evaluate(card, (x, y), "auto", radii, norm=norm))
    assert (correct == (exact[:, None] > radii))[np.abs(exact[:, None] / radii - 1) > 0.02].all()


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "norm"),
    [("fmn", "linf"), ("fmn", "l1"), *((name, "l2") for name in ("fmn", "deepfool", "ddn", "cw"))],
)
def test_distances_are_to_points_that_are_accepted_and_wrong(card, name, norm):
    (_, x, y), exact = detector(), truth(norm)
    found = grid(evaluate(card, (x, y), name, 1, norm=norm), "distance")[:, 0]
    assert (found[exact == 0] == 0).all()
    ratios = found[exact > 0] / exact[exact > 0]
    assert (
        ratios.min() > 0.999
        and np.median(ratios) < 1.02
        and ratios.max() < (1.15 if name == "fmn" else 1.3)
    )


@pytest.mark.parametrize("rule", ["random", "runner_up", "least_likely"])
def test_a_target_is_never_to_abstain(card, rule):
    model, x, y = detector()
    records = evaluate(card, (x, y), "bim", 0.3, target=rule).records
    assert set(records["target"]) == {0, 2, 3} and (records["target"] != y.numpy()).all()
    found = robench.BIM(card, 0.3, target=torch.tensor(records["target"]))(x, y)
    assert (model(found).argmax(1).numpy() == records["target"]).mean() > 0.9
    assert records["success"].mean() > 0.9


def test_abstaining_is_refused_as_a_target(card):
    _, x, y = detector()
    with pytest.raises(RobenchError, match="abstains"):
        evaluate(card, (x, y), "bim", 0.1, target=ABSTAIN)
    with pytest.raises(RobenchError, match="abstains"):
        robench.BIM(card, 0.1)(x, y, torch.full_like(y, ABSTAIN))


def test_a_tie_goes_as_the_model_decides(card):
    """Coarse logits tie, and then the first wins: class 0 over abstaining, and that over 2."""
    coarse, (_, x, y) = build(coarse=True), detector()
    found = robench.Square(
        {"card": card, "args": {"coarse": True}}, eps=0.1, steps=100, early_stop=True
    )(x, y)
    changed = (found != x).flatten(1).any(1)
    answers = coarse(found).argmax(1)[changed]
    assert changed.any() and (answers != ABSTAIN).all() and (answers != y[changed]).all()
