"""The same answers as other libraries' code, run side by side."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from toys import card, convnet, evaluate, grid, reference_data

import robench
from robench.data import open_images
from robench.models import load_model
from robench.threats.norms import NORMS


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("name", ["FGSM", "BIM", "MIFGSM"])
def test_callables_give_torchattacks_pixels(name, targeted):
    torchattacks = pytest.importorskip("torchattacks")
    model, x, y = convnet(dtype=torch.float64)
    arguments = {"eps": 4 / 255} | ({} if name == "FGSM" else {"alpha": 1 / 255, "steps": 7})
    theirs, targets = getattr(torchattacks, name)(model, **arguments), (y + 3) % 10
    if targeted:
        theirs.set_mode_targeted_by_label(quiet=True)
    options = {"target": targets} if targeted else {}
    ours = getattr(robench, name)(model, **arguments, **options)(x, y)
    same = (ours - theirs(x, targets if targeted else y)).abs() < 1e-9
    # Momentum adds gradients of equal length, so the losses' common direction is all that counts.
    assert same.double().mean() > 0.999


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_fmn_median_is_adv_libs(shared, norm, monkeypatch):
    monkeypatch.setitem(sys.modules, "visdom", Mock())  # adv-lib imports it for plots only
    attacks = pytest.importorskip("adv_lib.attacks")
    name = "cifar10_resnet4b_at"
    model, data = load_model(card(shared, name)), reference_data(shared, name, 200)
    images = open_images(data, model.preprocessing, None, 0)
    x, y = images.read(range(200)).pixels / 255, torch.from_numpy(images.labels)
    order, first_step = (float("inf"), 10) if norm == "linf" else (2, 1)
    found = attacks.fmn(model.module, x, y, order, False, 100, first_step)
    theirs = NORMS[norm].size(found - x).numpy()
    plain, default = (
        grid(evaluate(card(shared, name), data, attack, 0.01, norm=norm), "distance")[:, 0]
        for attack in ({"name": "fmn", "targets": 0}, "fmn")
    )
    right = plain > 0
    assert np.median(plain[right]) == pytest.approx(np.median(theirs[right]), rel=0.02)
    assert np.median(default[right]) <= np.median(plain[right])
