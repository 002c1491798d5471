"""Nothing that goes wrong may read as robustness."""

import pytest
import torch
from toys import (
    TWINS,
    Wrapped,
    card,
    convnet,
    evaluate,
    failed_checks,
    grid,
    linear,
    reference_data,
    twin,
)  # fmt: skip

import robench
from robench.diagnostics.masking import GRADIENT_TEST
from robench.models import load_model
from robench.spec.errors import RobenchError

WEAK = "cifar10_resnet4b_at"
EXPECTED_FLAG = {
    "scaled": "saturated softmax",
    "softmax": "softmax output",
    "rounded": "zero or NaN gradients",
    "zeroed": "zero or NaN gradients",
    "noisy": "randomness",
}


@pytest.fixture(scope="module")
def weak(shared):
    return load_model(card(shared, WEAK)).module


def failures(checks):
    return {check.name for found in checks.values() for check in found if check.status == "fail"}


@pytest.mark.full
@pytest.mark.parametrize("kind", TWINS)
def test_twins_are_flagged_unasked_and_fail_the_checklist(shared, weak, kind):
    data = reference_data(shared, WEAK, 48)
    result = evaluate(twin(weak, kind), data, "bim", escalate=False)
    assert failed_checks(result) - {GRADIENT_TEST} == {EXPECTED_FLAG[kind]}
    assert "unreliable" in repr(result).lower()
    small = reference_data(shared, WEAK, 12)
    assert EXPECTED_FLAG[kind] in failures(robench.check(twin(weak, kind), small, device="cpu"))


@pytest.mark.full
@pytest.mark.parametrize("kind", ["scaled", "softmax", "rounded", "zeroed"])
def test_auto_sees_through_deterministic_twins(shared, weak, kind):
    data = reference_data(shared, WEAK, 100)
    base, masked = (evaluate(one, data, "auto").summary for one in (weak, twin(weak, kind)))
    assert masked["accuracy"][0] <= base["accuracy"][0] + 0.01


def test_auto_needs_no_gradient_at_all():
    model, x, y = linear(images=12)
    opaque = Wrapped(model, lambda model, x: model(torch.from_numpy(x.numpy())))
    with pytest.raises(RobenchError, match=r"No gradient flows.*surrogate"):
        evaluate(opaque, (x, y), "bim")
    records = evaluate(opaque, (x, y), "auto", 0.06).records
    assert not records["correct"].any() and set(records["stage"]) == {"descent via straight"}


def test_surrogate_supplies_gradients_and_the_model_judges(tmp_path):
    model, x, y = linear()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Opaque(nn.Flatten):\n"
        "    def forward(self, x): return super().forward(x.detach())\n"
        "def opaque(): return nn.Sequential(Opaque(), nn.Linear(108, 5))\n"
        "def smooth(): return nn.Sequential(nn.Flatten(), nn.Linear(108, 5))\n"
    )
    (tmp_path / "card.yaml").write_text(
        "{factory: net.py:opaque, weights: weights.pt, mean: null, std: null,"
        " surrogate: {factory: net.py:smooth}}"
    )
    helped = evaluate(tmp_path / "card.yaml", (x, y), "bim", [0.005, 0.02])
    assert (
        grid(helped) == grid(evaluate(model, (x, y), "bim", [0.005, 0.02], precision="fp32"))
    ).all()
    assert not failed_checks(helped)


def test_randomised_model_gets_averaged_gradients_and_fresh_votes():
    model, x, y = linear(classes=2, images=100)
    noisy = Wrapped(model, lambda model, x: model(x) + 0.3 * torch.randn(len(x), 2))
    result = evaluate(noisy, (x, y), "fgsm", 0.005, escalate=False)
    assert result.summary["backward_passes"][0] % 8 == 0 and "randomness" in failed_checks(result)
    assert (grid(result) != grid(evaluate(model, (x, y), "fgsm", 0.005))).mean() < 0.08
    assert result.records.equals(evaluate(noisy, (x, y), "fgsm", 0.005, escalate=False).records)
    fewer = evaluate(noisy, (x, y), {"name": "fgsm", "eot": 2}, 0.005, escalate=False)
    assert fewer.summary["backward_passes"][0] * 4 == result.summary["backward_passes"][0]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("scale", [1e3, 1e6])
def test_a_very_confident_model_falls_at_any_precision(precision, scale):
    model, x, y = convnet()
    confident = Wrapped(model, lambda model, x: scale * model(x))
    plain = evaluate(model, (x, y), {"name": "bim", "loss": "margin"}, 0.004, precision="fp32")
    result = evaluate(confident, (x, y), "bim", 0.004, precision=precision, escalate=False)
    assert grid(result).sum() <= grid(plain).sum() + 1 < len(x)


def test_too_few_steps_fail_the_checks():
    model, x, y = linear(images=200)
    short = {"name": "bim", "steps": 2, "step_size": 0.002}
    assert "doubled steps" in failures(robench.check(model, (x, y), short, 0.02, device="cpu"))
    assert failed_checks(evaluate(model, (x, y), short, 0.02)) == {"steps reach eps"}


@pytest.mark.parametrize(
    ("attack", "said"),
    [
        (lambda model, x, y, eps: (x + eps + 1e-4).clamp(0, 1), "past eps"),
        (lambda model, x, y, eps: x - 1, r"outside \[0,1\]"),
        (lambda model, x, y, eps: x * torch.nan, r"outside \[0,1\]"),
        (lambda model, x, y, eps: x.mul_(0.5), "past eps"),
        (lambda model, x, y, eps: 1 / 0, "ZeroDivisionError"),
        (lambda model, x, y, eps: None, "must return one tensor"),
    ],
)
def test_an_attack_that_cheats_or_crashes_stops_the_run(attack, said):
    model, x, y = convnet()
    model.train()
    with pytest.raises(RobenchError, match=said):
        evaluate(model, (x, y), attack, 0.01)
    assert model.training and all(weight.requires_grad for weight in model.parameters())


@pytest.mark.full
def test_overfitted_model_is_caught(shared):
    name = "cifar10_wrn16_1_fgsm"
    model, data = card(shared, name), reference_data(shared, name, 64)
    for eps in ([1 / 255, 2 / 255, 4 / 255, 8 / 255], 8 / 255):
        result = evaluate(model, data, "fgsm", eps)
        assert "unreliable" in repr(result).lower() and result.summary["accuracy"].iloc[-1] == 0
    assert "accuracy rises with eps" in failures(robench.check(model, data, device="cpu"))


@pytest.mark.full
def test_honest_model_passes_the_checklist(shared):
    name = "cifar10_wrn16_2_pgd"
    checks = robench.check(card(shared, name), reference_data(shared, name, 64), device="cpu")
    assert {check.status for check in checks[name]} == {"pass"} and len(checks[name]) == 10
