"""L1 and L0: their projections, their radii, their files and their cascade."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from exact import distances, saturated, sizes, to_plane
from PIL import Image
from scipy import optimize
from toys import Wrapped, evaluate, grid, linear, reference_data

from robench.attacks import sparse
from robench.attacks.minimal import move_to_plane
from robench.spec.errors import RobenchError
from robench.spec.radii import typed_radii
from robench.threats.norms import NORMS, within

L1, L0 = NORMS["l1"], NORMS["l0"]


@pytest.fixture
def few_queries(monkeypatch):
    """On so few pixels random search keeps up with gradients, and would take its full budget."""
    monkeypatch.setattr(sparse, "QUERIES", sparse.QUERIES[:1])


def cases(shape, scale=1.0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    clean = (torch.randint(-60, 316, shape, generator=generator).clamp(0, 255) / 255).to(dtype)
    return clean, clean + scale * torch.randn(shape, generator=generator, dtype=dtype)


@pytest.mark.parametrize("scale", [0.1, 1, 50])
def test_l1_projection_is_the_nearest_point_of_ball_and_box(scale):
    clean, wanted = cases((6, 3, 2, 3), scale)
    eps = torch.tensor([0.01, 0.3, 1, 2.5, 6, 100], dtype=torch.float64)
    found = (L1.project(wanted, clean, eps) - clean).flatten(1).numpy()
    for delta, x, goal, radius in zip(found, clean.flatten(1), wanted.flatten(1), eps, strict=True):
        # A point of a convex set is the nearest if no other lies further toward the wanted one.
        pull, room = (goal - x).numpy() - delta, np.r_[1 - x.numpy(), x.numpy()]
        best = optimize.linprog(
            np.r_[-pull, pull], [room * 0 + 1], [radius], bounds=np.c_[0 * room, room]
        )
        assert np.abs(delta).sum() <= radius + 1e-12
        assert pull @ delta == pytest.approx(-best.fun, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("pixels", [0, 1, 3, 6])
def test_l0_projection_is_the_best_of_all_choices_of_pixels(pixels):
    clean, wanted = cases((20, 3, 2, 3))
    masks = [torch.tensor(bits).view(2, 3) for bits in itertools.product((0, 1), repeat=6)]
    tried = [clean + (wanted.clamp(0, 1) - clean) * mask for mask in masks if mask.sum() <= pixels]
    least = torch.stack([sizes(one - wanted, "l2") for one in tried]).amin(0)
    found = L0.project(wanted, clean, torch.full((20,), pixels, dtype=torch.float64))
    assert (sizes(found - clean, "l0") <= pixels).all()
    assert torch.allclose(sizes(found - wanted, "l2"), least)


@pytest.mark.parametrize("norm", ["l1", "l0"])
@pytest.mark.parametrize("side", [8, 224])
def test_projections_and_their_grey_levels_pass_the_ball_check(norm, side):
    clean, wanted = cases((4, 3, side, side), dtype=torch.float32)
    eps = torch.tensor([1, 5, 12, 60.0])
    for goal in (wanted, clean + 0.5, clean + 0.01 * (wanted - clean).sign()):  # the last two tie
        point = NORMS[norm].project(goal, clean, eps)
        saved = NORMS[norm].to_grey_levels(point, clean, eps)
        assert torch.equal((saved * 255).round() / 255, saved)
        assert (saved - point).abs().max() <= 1.001 / 255
        for images in (point, saved):
            assert within(NORMS[norm].size(images - clean), eps).all()
            assert images.min() >= 0 and images.max() <= 1
        assert (sizes(saved - clean, norm) >= 0.9 * sizes(point - clean, norm)).all()


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_the_move_to_a_plane_is_the_shortest(norm):
    start, slope = cases((8, 3, 3, 3))
    rise = torch.linspace(0.2, 6, 8, dtype=torch.float64)
    move = move_to_plane(NORMS[norm], start, -rise, slope)
    truth = [
        to_plane(*one, norm) for one in zip(start.numpy(), slope.numpy(), rise.numpy(), strict=True)
    ]
    assert np.allclose(sizes(move, norm), truth)
    assert ((move * slope).sum((1, 2, 3)) >= rise - 1e-9).all()


def test_l0_counts_a_pixel_once_and_takes_whole_radii():
    delta = torch.zeros(1, 3, 4, 4)
    delta[0, :, 0, 0], delta[0, 2, 1, 1], delta[0, 0, 2, 2] = 1, -1 / 255, 6e-8
    assert L0.size(delta) == 2 and L0.diameter(delta) == 16
    assert typed_radii("10,1", "l0") == (1, 10) and typed_radii(0.5, "l1") == (0.5,)
    for radius in (1.5, "8/255"):
        with pytest.raises(RobenchError, match="whole numbers"):
            typed_radii(radius, "l0")


@pytest.mark.parametrize(
    ("attack", "norm", "suited"),
    [("bim", "l1", "fmn"), ("apgd", "l0", "sigma_zero"), ("cw", "linf", "pgd")],
)
def test_an_attack_that_does_not_suit_is_refused_with_one_that_does(attack, norm, suited):
    model, x, y = linear(images=2)
    with pytest.raises(RobenchError, match=f"does not suit norm={norm}.*{suited}"):
        evaluate(model, (x, y), attack, 1, norm=norm)


@pytest.mark.parametrize(("attack", "norm"), [("auto", "l1"), ("auto", "l0"), ("apgd", "l1")])
@pytest.mark.parametrize("classes", [2, 10])
def test_the_curve_is_the_exact_one(attack, norm, classes, few_queries):
    model, x, y = saturated(classes, 16)
    truth = distances(model, x, y, norm)
    radii = np.unique(truth) if norm == "l0" else np.quantile(truth, [0.3, 0.5, 0.9])
    attack = attack if attack == "auto" else {"name": attack, "targets": 9, "loss": "margin"}
    correct = grid(evaluate(model, (x, y), attack, radii, norm=norm))
    clear = (np.abs(truth[:, None] / radii - 1) > 0.02) | (norm == "l0")
    assert (correct == (truth[:, None] > radii))[clear].all()


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_auto_breaks_a_model_whose_gradient_hides_the_way(norm):
    """Only values that cross one half count, as in networks that are trained in Linf on digits."""
    model, x, _ = saturated(2, 8)
    stepped = Wrapped(model, lambda model, x: model((x > 0.5).float()) + 1e-3 * model(-x))
    y = stepped(x).argmax(1)
    eps = int(distances(model, (x > 0.5).float(), y, norm).max()) + 2
    assert not grid(evaluate(stepped, (x, y), "auto", eps, norm=norm)).any()


@pytest.mark.parametrize(("norm", "eps"), [("l1", 0.6), ("l0", 1)])
def test_png_files_hold_the_breaks(tmp_path, norm, eps, few_queries):
    model, x, y = saturated(10, 12)
    result = evaluate(model, (x, y), "auto", eps, norm=norm, out=tmp_path, export="png")
    (listed,) = tmp_path.glob("export/*/manifest.csv")
    files = [np.array(Image.open(listed.parent / file)) for file in pd.read_csv(listed)["file"]]
    saved = torch.tensor(np.stack(files)).permute(0, 3, 1, 2) / 255
    assert (sizes(saved - x, norm) <= eps + 1e-6).all()
    assert (model(saved).argmax(1) == y).tolist() == result.records["correct"].tolist()
    assert not result.records["correct"].all()


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "radii", "images", "certified", "attacked"),
    [
        ("mnist_mmr_universal", (1, 0.3, 0.1), 1000, 792, 876),
        ("cifar10_mmr_universal", (2, 0.1, 2 / 255), 1000, 354, 362),
    ],
)
def test_the_union_lies_between_the_published_bounds(
    shared, name, radii, images, certified, attacked
):
    model, data = shared / "published" / f"{name}.yaml", reference_data(shared, name, images)
    threats = zip(("l1", "l2", "linf"), radii, strict=True)
    left = [grid(evaluate(model, data, "auto", eps, norm=norm)) for norm, eps in threats]
    assert certified <= np.all(left, axis=0).sum() <= attacked
