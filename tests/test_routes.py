"""`auto` finds the attack that one would write by hand for a false defence."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from defences import DEFENCES, Defence, Defended, bare, behind, fashion, in_front, left_by_hand
from torch import nn
from torch.nn import functional
from toys import Wrapped, convnet, evaluate, exact_radii, failed_checks, grid, linear

import robench
from robench.attacks import autoattack
from robench.diagnostics.masking import GRADIENT_TEST
from robench.search.routes import candidate_routes

THREATS = {"linf": 16 / 255, "l2": 1.2}
EDGES = (torch.arange(15) + 0.5) / 15


def sawtooth(logits):
    """Keeps the class, but the margin rises wherever the true one falls."""
    margin = -logits.topk(2).values.diff()[:, 0]
    shown = (margin / 2).floor() * 2 + 2 - margin % 2 + 1e-3
    return logits + functional.one_hot(logits.argmax(1), 10) * (shown - margin)[:, None]


def counter_step(net, x):
    with torch.enable_grad():
        point = x.detach().requires_grad_()
        logits = net(point)
        (gradient,) = torch.autograd.grad(functional.cross_entropy(logits, logits.argmax(1)), point)
    return net(x - 0.05 * gradient.sign())


def thermometer(x):
    return (x[..., None] > EDGES).float().mean(-1)


ALL = DEFENCES | {
    "ripple": in_front(lambda x: x + 2e-3 * torch.sin(5000 * x)),
    "steep_stairs": in_front(lambda x: torch.sigmoid(3000 * (x[..., None] - EDGES)).mean(-1)),
    "nan_at_black": in_front(lambda x: x.sqrt() ** 2),
    "decoy_branch": Defence(
        lambda net, x: net(thermometer(x)) + 1e-3 * net(x.flip(3)), in_front(thermometer).by_hand
    ),
    "sawtooth": behind(sawtooth),
    "confident": behind(lambda z: z + 50 * functional.one_hot(z.argmax(1), 10)),
    "counter_step": Defence(counter_step, (bare,)),
    "image_by_image": in_front(lambda x: torch.stack([(one * 15).round() / 15 for one in x])),
}
del ALL["pruned_at_random"]  # it takes a minute, and is left to scripts/unmasking.py
QUICK = {
    *("k_winners", "colour_jpeg", "mirrored_backward", "majority", "noisy_bits", "served"),
    *("ripple", "nan_at_black", "decoy_branch", "sawtooth", "counter_step", "image_by_image"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in ALL]
)
def test_auto_is_within_one_image_of_an_attack_by_hand(name):
    net, x, y = fashion(16)
    norm = "linf" if len(name) % 3 else "l2"
    torch.manual_seed(0)
    by_hand = left_by_hand(net, ALL[name], x, y, THREATS[norm], norm).sum()
    model = Defended(net, ALL[name].forward)
    result = evaluate(model, (x, y), "auto", THREATS[norm], norm=norm, preflight=False)
    assert grid(result).sum() <= by_hand + 1 and not failed_checks(result)
    assert ALL[name].random or result.records.filter(like="_passes").sum().sum() < 15_000


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("target", [None, "runner_up"])
def test_routes_reach_a_linear_model_s_exact_answer(norm, target):
    model, x, y = linear(classes=5 if target is None else 2, images=12, dtype=torch.float64)
    radii = exact_radii(model, x, y, norm)
    eps = float(sorted(radii)[5] + sorted(radii)[6]) / 2

    def opaque(model, x):
        logits = model(torch.from_numpy(x.detach().numpy()))
        return functional.one_hot(logits.argmax(1), logits.shape[1]).double()

    result = evaluate(Wrapped(model, opaque), (x, y), "auto", eps, norm=norm, target=target)
    assert (grid(result)[:, 0] == (radii > eps)).all()
    assert "in front of the network and after the logits" in result.runs[0].manifest.masking[0]


@pytest.mark.parametrize(("norm", "eps"), [("l1", 10.0), ("l0", 10)])
def test_sparse_norms_take_routes_too(norm, eps):
    net, x, y = fashion(8)
    model = Defended(net, ALL["served"].forward)
    honest, masked = (evaluate(one, (x, y), "auto", eps, norm=norm) for one in (net, model))
    assert grid(masked).sum() <= grid(honest).sum() + 1 < len(x) and not failed_checks(masked)


def test_a_code_that_spreads_each_pixel_over_channels_has_a_route():
    net, x, y = fashion(12)
    merge = nn.Conv2d(15, 1, 1, bias=False)
    nn.init.constant_(merge.weight, 1 / 15)
    model = Wrapped(
        nn.Sequential(merge, net), lambda net, x: net((x > EDGES[:, None, None]).float())
    )
    by_hand = left_by_hand(net, in_front(thermometer), x, y, THREATS["linf"]).sum()
    result = evaluate(model, (x, y), "auto", THREATS["linf"])
    assert grid(result).sum() <= by_hand + 1 and not failed_checks(result)


def test_steps_wider_than_eps_do_not_cost_a_route_its_trust():
    net, x, y = fashion(8)
    model = Defended(net, in_front(lambda x: (x * 7).round() / 7).forward)
    result = evaluate(model, (x, y), "auto", 1 / 255)
    assert grid(result).any() and not failed_checks(result)


def test_verdicts_along_routes_do_not_depend_on_the_batch_size():
    model, x, y = convnet(images=10, dtype=torch.float64)
    masked = Wrapped(model, lambda model, x: model((x * 255).round() / 255).softmax(1))
    first, second = (evaluate(masked, (x, y), "auto", 0.01, batch_size=n).records for n in (3, 10))
    columns = ["correct", "stage", "forward_passes", "backward_passes"]
    assert first[columns].equals(second[columns]) and first["stage"].str.contains("via").any()


class _Sealed(nn.Module):
    """Its arithmetic is out of torch's sight, as in a model of another framework."""

    def __init__(self, model, labels_only):
        super().__init__()
        self.weight, self.bias = (one.detach().numpy() for one in model[1].parameters())
        self.labels_only = labels_only

    def forward(self, x):
        logits = torch.from_numpy(x.detach().flatten(1).numpy() @ self.weight.T + self.bias)
        return functional.one_hot(logits.argmax(1), 5).float() if self.labels_only else logits


@pytest.mark.parametrize("labels_only", [False, True])
def test_without_a_route_auto_falls_back_in_full_and_stays_marked(labels_only, monkeypatch):
    monkeypatch.setattr(autoattack, "QUERIES", 600)
    model, x, y = linear(images=8)
    radii = exact_radii(model, x, y)
    eps = float(sorted(radii)[5])
    result = evaluate(_Sealed(model, labels_only), (x, y), "auto", eps)
    records = result.records
    assert not records["correct"][radii < eps / 2].any() and records["correct"][radii > eps].all()
    assert (records["forward_passes"][records["correct"]] >= 2 * 600).all()
    assert GRADIENT_TEST in failed_checks(result) and "unreliable" in repr(result)


def test_a_head_that_only_seems_to_decide_is_not_trusted(monkeypatch):
    monkeypatch.setattr(autoattack, "QUERIES", 100)
    model, x, y = linear(images=4)
    gallery, labels = x.flatten(1).numpy(), y.numpy()

    def nearest(model, x):
        model(x)
        distances = ((x.detach().flatten(1).numpy()[:, None] - gallery) ** 2).sum(2)
        return functional.one_hot(torch.from_numpy(labels[distances.argmin(1)]), 5).float()

    result = evaluate(Wrapped(model, nearest), (x, y), "auto", 0.03)
    assert result.records["flagged"].all() and "unreliable" in repr(result)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_gradient_in_doubt_gets_all_of_autoattack():
    model, x, y = linear(images=3, classes=3)
    sealed = torch.jit.trace(Wrapped(model, lambda m, x: m(x + 1e-4 * torch.sin(1e5 * x))), x)
    eps = float(exact_radii(model, x, y).min()) / 2
    ours, theirs = (
        evaluate(sealed, (x, y), name, eps, escalate=False) for name in ("auto", "autoattack")
    )
    for column in ("forward_passes", "backward_passes"):
        assert (ours.records[column] >= theirs.records[column]).all()
    assert GRADIENT_TEST in failed_checks(ours)


@pytest.mark.parametrize("tail", [lambda z: z, lambda z: 3 * z + 1, lambda z: z.log_softmax(1)])
def test_an_honest_network_has_one_route_which_is_its_own_gradient(tail):
    network, x, _ = convnet(images=8)
    model = Wrapped(network.requires_grad_(False), lambda model, x: tail(model(x)))
    offset = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).sign() / 64
    (route,) = candidate_routes(model, [x], (offset, offset / 16), model(x))
    x.requires_grad_()
    found, expected = (torch.autograd.grad(one(x)[:, 0].sum(), x)[0] for one in (route, model))
    assert route.name == "operators" and torch.equal(found, expected)


def test_a_label_that_hides_its_draws_is_put_to_a_vote():
    net, x, y = fashion(4)
    (run,) = evaluate(Defended(net, ALL["drawn_label"].forward), (x, y), "auto", 0).runs
    assert run.manifest.environment["randomised"]


def test_the_callable_takes_routes_and_returns_confirmed_breaks():
    net, x, y = fashion(8)
    model = Defended(net, ALL["served"].forward)
    images = robench.Auto(model, eps=0.15)(x, y)
    assert (images - x).abs().max() <= 0.15 + 1e-6 and (model(images).argmax(1) != y).all()


SIMULATED = """
from defences import DEFENCES, Defended, fashion
from simulated_device import simulated_cuda
import robench
with simulated_cuda():
    for name in ("rounded_activations", "colour_jpeg", "majority"):
        net, x, y = fashion(6)
        model = Defended(net, DEFENCES[name].forward)
        run = robench.evaluate(model, (x, y), "auto", 0.15, device="cuda", progress=False).runs[0]
        assert "routes" not in run.manifest.environment["refused"], run.manifest.environment
        assert not run.records["correct"].any() and run.records["stage"].str.contains("via").any()
"""


@pytest.mark.full
@pytest.mark.skipif(torch.cuda.is_available() or not torch.version.cuda, reason="simulates a GPU")
def test_routes_run_on_a_simulated_gpu(shared):
    paths = [str(Path(__file__).parent), str(shared / "cases")]
    code = f"import sys; sys.path += {paths!r}\n{SIMULATED}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
