"""Units, norms, losses and random draws."""

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from toys import Wrapped, convnet, evaluate, exact_radii, grid, linear

import robench
from robench.attacks.minimal import move_to_plane
from robench.runtime import noise
from robench.spec.errors import RobenchError
from robench.spec.radii import radius_labels, typed_radii
from robench.threats.losses import LOSSES
from robench.threats.norms import NORMS, within

DENSE = [name for name, norm in NORMS.items() if not norm.sparse]


@pytest.mark.parametrize(
    ("typed", "norm", "scale", "radii"),
    [
        (8, "linf", None, [8 / 255]),
        ("8/255", "linf", None, [8 / 255]),
        ("5,1,2,2", "linf", None, [1 / 255, 2 / 255, 5 / 255]),
        ([0, 0.5, 1], "linf", None, [0, 0.5 / 255, 1 / 255]),
        ("0.5/255", "linf", None, [0.5 / 255]),
        (0.3, "linf", 1, [0.3]),
        (0.031, "linf", 1, [0.031]),
        ([0.5, 3], "l2", None, [0.5, 3]),
    ],
)
def test_typed_radii(typed, norm, scale, radii):
    assert list(typed_radii(typed, norm, scale)) == radii


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ([0, 0.3], r"0.3/255.*eps_scale=1"),
        (-1, "negative"),
        ("eight", "not a number"),
        ("1/0", "not a number"),
        (float("nan"), "not a number"),
        (300, "above 1"),
        ([], "between 1 and"),
        (list(range(1, 300)), "between 1 and 256"),
    ],
)
def test_bad_radii(typed, said):
    with pytest.raises(RobenchError, match=said):
        typed_radii(typed, "linf")


def test_near_radii_stay_apart_in_records_and_labels():
    model, x, y = linear()
    summary = evaluate(model, (x, y), "fgsm", [0.031, 8 / 255]).summary
    assert summary["eps"].tolist() == [0.031, 8 / 255] and set(summary["norm"]) == {"linf"}
    assert radius_labels([0.031, 8 / 255], "linf") == ["7.905/255", "8/255"]
    assert radius_labels([0.2], "linf") == ["0.2"]


def test_api_refuses_grey_levels_and_normalised_images():
    model, x, y = linear()
    with pytest.raises(RobenchError, match="8/255"):
        evaluate(model, (x, y), eps=8)
    for call in (lambda z: evaluate(model, (z, y)), lambda z: robench.BIM(model)(z, y)):
        with pytest.raises(RobenchError, match=r"-1\.17"):
            call((x - 0.5) / 0.125)


def test_first_layer_sees_normalised_pixels_unchanged():
    from robench.models import Pipeline

    model, x, y = linear(images=4)
    seen = []
    spy = Wrapped(model, lambda model, x: (seen.append(x.detach().clone()), model(x))[1])
    evaluate(Pipeline(spy, [0.5], [0.25]), (x, y), "fgsm", 0)
    assert torch.equal(seen[-1], (x - 0.5) / 0.25)


@pytest.mark.parametrize("levels", [0.5, 1, 8, 76.5])
def test_every_grey_level_passes_the_ball_check_and_no_more(levels):
    clean, eps = (torch.arange(256) / 255).view(-1, 1), torch.full((256,), levels / 255)
    for sign in (1, -1):
        size = NORMS["linf"].size
        assert within(size(clean + sign * eps[:, None] - clean), eps).all()
        assert not within(size(clean + sign * (eps[:, None] + 1e-4) - clean), eps).any()


def test_l2_projection_passes_the_ball_check_on_large_images():
    generator = torch.Generator().manual_seed(0)
    clean = torch.rand(6, 3, 384, 384, generator=generator) / 2 + 0.25
    eps, norm = torch.tensor([1e-4, 0.01, 0.5, 3, 10, 50]), NORMS["l2"]
    for delta in (torch.randn(clean.shape, generator=generator), torch.ones_like(clean)):
        assert within(norm.size(norm.project(clean + delta, clean, eps) - clean), eps).all()


@pytest.mark.parametrize("norm", DENSE)
@pytest.mark.parametrize("steps", [1, 2, 10])
@pytest.mark.parametrize("eps", [1e-3, 0.2])
def test_default_schedule_reaches_the_boundary(norm, steps, eps):
    model, x, y = linear(classes=2)
    adversarial = robench.BIM(model, eps, steps=steps, norm=norm)(x, y)
    assert torch.allclose(NORMS[norm].size(adversarial - x), torch.tensor(eps), rtol=2e-3)


@pytest.mark.parametrize("norm", DENSE)
@pytest.mark.parametrize("attack", ["fgsm", "bim", "pgd", "mifgsm", "apgd", "fab", "auto"])
def test_two_class_curve_is_the_exact_one(attack, norm):
    model, x, y = linear(classes=2, images=100)
    truth = exact_radii(model, x, y, norm)
    radii = np.quantile(truth, [0.1, 0.3, 0.5, 0.9])
    attack = {"name": "pgd", "steps": 60} if attack == "pgd" else attack
    correct = grid(evaluate(model, (x, y), attack, radii, norm=norm, precision="fp32"))
    clear = np.abs(truth[:, None] / radii - 1) > (0.06 if attack == "fab" else 1e-3)
    assert (correct == (truth[:, None] > radii))[clear].all()


@pytest.mark.parametrize("norm", DENSE)
@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_auto_finds_the_exact_curve(classes, norm):
    model, x, y = linear(classes, images=60)
    truth = exact_radii(model, x, y, norm)
    radii = np.quantile(truth, np.linspace(0.05, 0.95, 12))
    correct = grid(evaluate(model, (x, y), "auto", radii, norm=norm))
    assert (correct == (truth[:, None] > radii))[np.abs(truth[:, None] / radii - 1) > 0.01].all()


@pytest.mark.parametrize("norm", DENSE)
@pytest.mark.parametrize("classes", [2, 10])
def test_fmn_finds_the_exact_radius(classes, norm):
    model, x, y = linear(classes, images=100)
    result = evaluate(model, (x, y), "fmn", [0.001, 0.002], norm=norm)
    truth = exact_radii(model, x, y, norm)
    assert np.allclose(grid(result, "distance"), truth[:, None], rtol=0.01, atol=5e-6)
    assert result.summary["median_distance"][0] == pytest.approx(np.median(truth), rel=0.01)


def test_l2_step_ignores_the_scale_of_the_loss():
    model, x, y = convnet()

    def attacked(scale):
        def loss(logits, labels):
            return scale * torch.nn.functional.cross_entropy(logits, labels, reduction="none")

        return robench.BIM(model, 0.5, steps=3, norm="l2", loss=loss)(x, y)

    assert torch.allclose(attacked(1), attacked(1e-20), atol=1e-5)


@pytest.mark.parametrize("name", ["ce", "mse"])
def test_stable_losses_point_where_the_textbook_ones_do(name):
    logits = torch.randn(50, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    logits, labels = (3 * logits).requires_grad_(), torch.arange(50) % 7
    errors = logits.softmax(1) - torch.eye(7)[labels]
    textbook = {"ce": -logits.log_softmax(1)[range(50), labels], "mse": errors.square().sum(1)}
    ours, theirs = (
        torch.autograd.grad(loss.sum(), logits)[0]
        for loss in (LOSSES[name](logits, {"label": labels}), textbook[name])
    )
    assert torch.cosine_similarity(ours, theirs, eps=1e-30).min() > 1 - 1e-8


def test_one_nan_stays_alone_and_is_never_right():
    model, x, y = convnet(images=12)
    marked = x.clone()
    marked[3] = 1
    broken = Wrapped(model, lambda m, x: m(x) / (x.amin((1, 2, 3)) < 0.9)[:, None] * 1)
    broken = Wrapped(broken, lambda m, x: m(x).nan_to_num(posinf=torch.nan, neginf=torch.nan))
    healthy = evaluate(model, (x, y), "bim", 1 / 255, precision="fp32").records
    records = evaluate(
        broken, (marked, y), "bim", 1 / 255, precision="fp32", escalate=False
    ).records
    assert records["flagged"].tolist() == [at == 3 for at in range(12)]
    assert not records["correct"][3] and records["clean_prediction"][3] == -1
    assert records["correct"].drop(3).equals(healthy["correct"].drop(3))


def test_move_to_plane_solves_the_linear_programme():
    generator = torch.Generator().manual_seed(1)
    start = torch.rand(10, 30, generator=generator, dtype=torch.float64)
    slope = torch.randn(10, 30, generator=generator, dtype=torch.float64)
    height = torch.linspace(-6, 6, 10, dtype=torch.float64)
    sizes = NORMS["linf"].size(move_to_plane(NORMS["linf"], start, height, slope))
    bound = np.block([[np.eye(30), -np.ones((30, 1))], [-np.eye(30), -np.ones((30, 1))]])
    for point, normal, level, size in zip(start.numpy(), slope.numpy(), height, sizes, strict=True):
        box = [*zip(-point, 1 - point, strict=True), (0, None)]
        best = optimize.linprog([0] * 30 + [1], bound, [0] * 60, [[*normal, 0]], [-level], box)
        assert size.item() == pytest.approx(best.fun, rel=1e-4)


def test_draws_are_uniform_independent_and_keyed():
    keys = noise.image_keys(0, map(str, range(200)))
    draws = noise.uniform(keys, 500).numpy()
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    assert stats.kstest(noise.normal(keys, 500).numpy().ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(draws) - np.eye(200)).max() < 0.25
    assert np.array_equal(noise.uniform(keys[7:8], 500)[0], draws[7])
    assert noise.image_keys(0, ["a"]) != noise.image_keys(1, ["a"])
