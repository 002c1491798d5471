"""Attacks that look for the closest adversarial point, with gradients or by labels alone."""

import itertools
import sys
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from exact import distances, saturated, sizes
from toys import Wrapped, card, convnet, evaluate, grid, reference_data

import robench
from robench import torchattacks
from robench.attacks import apgd_l1, cgba, cw, ddn, deepfool, fab, fmn, rays, sigma_zero, sparse
from robench.data import open_images
from robench.engine import loop, steps
from robench.models import load_model
from robench.search.model import Search
from robench.spec.attack import attack_specs
from robench.spec.errors import RobenchError
from robench.threats.norms import NORMS

FINDERS = [
    (name, norm)
    for name, one in attack_specs().items()
    if one.finds_distances
    for norm in one.norms
]
LABEL_ONLY = [("rays", "linf"), ("cgba", "l2")]


@pytest.mark.parametrize(("name", "norm"), FINDERS)
@pytest.mark.parametrize("classes", [2, 10])
def test_distances_are_the_linear_models_own(name, norm, classes):
    model, x, y = saturated(classes, 16)
    attack = {"name": name} | ({"steps": 200} if name == "sigma_zero" else {})
    found = grid(evaluate(model, (x, y), attack, 1, norm=norm), "distance")[:, 0]
    ratios = found / distances(model, x, y, norm)
    assert ratios.min() > 0.9999 and np.median(ratios) < 1.02 and np.isfinite(ratios).all()
    if name not in ("sigma_zero", "cw"):
        assert ratios.max() < 1.02


@pytest.mark.parametrize("name", ["deepfool", "ddn", "cw"])
def test_callables_return_the_closest_break_and_reach_targets(name):
    model, x, y = saturated(5, 8)
    options = {"searches": 9} if name == "cw" else {}
    attack = getattr(robench, attack_specs()[name].callable)(model, **options)
    found = attack(x, y)
    assert (model(found).argmax(1) != y).all()
    assert np.median(sizes(found - x, "l2").numpy() / distances(model, x, y, "l2")) < 1.02
    assert torch.equal(model(attack(x, y, (y + 2) % 5)).argmax(1), (y + 2) % 5)


def test_the_callable_searches_for_its_constant_unless_it_stands_in_for_torchattacks():
    model = saturated(2, 1)[0]
    own, theirs = robench.CW(model), torchattacks.CW(model)
    assert (own.c, own.searches, theirs.c, theirs.searches, theirs.steps) == (None, 9, 1, 1, 50)


def test_kappa_is_the_lead_of_the_wrong_class():
    model, x, y = saturated(2, 8)
    logits = model(robench.CW(model, kappa=3, searches=9)(x, y))
    lead = logits[range(8), 1 - y] - logits[range(8), y]
    assert lead.min() >= 3 and lead.median() < 3.2


@pytest.mark.full
@pytest.mark.parametrize(("name", "norm"), LABEL_ONLY)
def test_labels_alone_lead_to_the_exact_distance(name, norm):
    model, x, y = saturated(2, 6)
    truth = distances(model, x, y, norm)
    radii = [truth.min() / 2, 2 * truth.max()]
    labels = Wrapped(model, lambda model, x: torch.eye(2)[model(x).argmax(1)])
    scored, blind = (
        evaluate(one, (x, y), {"name": name, "steps": 1300}, radii, norm=norm, escalate=False)
        for one in (model, labels)
    )
    ratios = grid(blind, "distance")[:, 1] / truth
    assert ratios.min() > 0.9999 and np.median(ratios) < 1.02
    assert np.array_equal(grid(scored, "step"), grid(blind, "step"))
    assert np.allclose(grid(scored, "distance"), grid(blind, "distance"), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(("name", "norm"), [*LABEL_ONLY, ("square", "linf")])
def test_step_is_the_number_of_queries_that_each_radius_took(name, norm):
    model, x, y = saturated(2, 1)
    radii = distances(model, x, y, norm)[0] * np.array([0.5, 2.5, 4, 8])

    def run(queries, eps):
        return evaluate(model, (x, y), {"name": name, "steps": queries}, eps, norm=norm).records

    fell = run(200, radii)["step"].tolist()
    assert fell[0] == -1 and min(fell[1:]) >= 1
    if name != "square":  # whose run at one radius is not its run at another
        assert fell[1] > fell[3]
        for queries, eps in zip(fell[1:], radii[1:], strict=True):
            assert run(200, eps)["step"][0] == queries
            assert not run(queries, eps)["correct"][0]
            assert queries < 3 or run(queries - 2, eps)["correct"][0]


@pytest.mark.parametrize(("name", "norm"), LABEL_ONLY)
def test_labels_do_not_lead_to_a_target(name, norm):
    model, x, y = saturated(5, 2)
    with pytest.raises(RobenchError, match=r"cannot aim at a target.*attack=square"):
        evaluate(model, (x, y), name, 0.1, norm=norm, target="random")


@pytest.mark.parametrize(
    ("kind", "norm"),
    [
        *itertools.product((sparse.Accumulating, sparse.PixelSearch), ("l1", "l0")),
        *[(partial(fmn.Fmn, first_step=1), norm) for norm in ("l1", "l0")],
        *[(apgd_l1.SparseApgd, "l1"), (fab.Fab, "l1"), (rays.Rays, "linf")],
        *[(kind, "l0") for kind in (sparse.Narrowing, sigma_zero.SigmaZero)],
        *[(kind, "l2") for kind in (cw.CarliniWagner, ddn.Ddn, deepfool.DeepFool, cgba.Cgba)],
    ],
)
def test_no_step_reads_a_value_or_changes_the_shape_of_its_state(kind, norm):
    """Meta tensors have no values, so this fails wherever a CUDA graph would."""
    numbers = torch.zeros(4, dtype=torch.int64, device="meta")
    jobs = {"image": numbers, "label": numbers, "key": numbers, "eps": numbers.float()}
    search, images = Search(convnet()[0].to("meta"), ""), torch.empty(4, 3, 12, 12, device="meta")
    task = steps.Task(kind(norm=NORMS[norm], steps=20), search, lambda _: images)
    before = steps.started(task, loop.numbered(jobs))
    after = steps.advanced(task, 1, before)
    layouts = [{key: (v.shape, v.dtype) for key, v in one.own.items()} for one in (before, after)]
    assert layouts[0] == layouts[1]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("deepfool", "df", {}),
        ("ddn", "ddn", {"levels": None}),
        ("cw", "carlini_wagner_l2", {"max_iterations": 100}),
    ],
)
def test_distances_are_adv_libs_or_less(shared, name, theirs, options, monkeypatch):
    monkeypatch.setitem(sys.modules, "visdom", Mock())  # adv-lib imports it for plots only
    attacks = pytest.importorskip("adv_lib.attacks")
    model = load_model(card(shared, "cifar10_resnet4b_at"))
    images = open_images(reference_data(shared, "cifar10", 40), model.preprocessing, None, 0)
    x, y = images.read(range(40)).pixels / 255, torch.from_numpy(images.labels)
    ours = grid(evaluate(model.module, (x, y), name, 1, norm="l2"), "distance")[:, 0]
    x, y = x[ours > 0], y[ours > 0]
    found = getattr(attacks, theirs)(model.module, x, y, **options).detach()
    assert np.median(ours[ours > 0] / sizes(found - x, "l2").numpy()) < 1.02
