"""Agreement with torchattacks' and AutoAttack's stored verdicts, and with real photos."""

import pytest
import torch
from toys import bits, card, evaluate, grid, radius, reference, reference_data

from robench.cli import run

SMOOTH = [
    "cifar10_wrn16_2_pgd",
    "cifar10_wrn16_1_trades",
    "cifar10_wrn16_1_l2",
    "cifar10_resnet4b_at",
]
SATURATED = "cifar10_resnet20_standard"
MODELS = [*SMOOTH, "cifar10_wrn16_1_fgsm", SATURATED, "mnist_fgsm_at", "mnist_pgd_at"]
EXACT_ARITHMETIC = {"fgsm": 428, "bim": 172}
SMALL = ("cifar10_resnet4b_at", "mnist_pgd_at")
SLOW = pytest.mark.full(minutes=2)
BY_COST = [name if name in SMALL else pytest.param(name, marks=SLOW) for name in MODELS]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]


def sweep(shared, name, attack, chosen=slice(None), **settings):
    stored = dict(list(reference(shared, name)[attack["name"]].items())[chosen])
    radii = [radius(text) for text in stored]
    data = reference_data(shared, name)
    result = evaluate(card(shared, name), data, attack, radii, escalate=False, **settings)
    return list(zip(grid(result).T, map(bits, stored.values()), strict=True))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attack", ["fgsm", "bim"])
@pytest.mark.parametrize("name", BY_COST)
def test_textbook_mode_agrees_image_by_image(shared, name, attack, device, request):
    textbook = {"name": attack, "early_stop": False}
    quick = attack == "bim" and device == "cpu" and not request.config.getoption("--full")
    chosen = slice(1) if name == SATURATED else slice(-1 if quick else 0, None)
    pairs = sweep(shared, name, textbook, chosen, precision="fp32", device=device)
    if name == SATURATED:
        assert abs(pairs[0][0].sum() - EXACT_ARITHMETIC[attack]) <= 3
    else:
        assert min((ours == theirs).sum() for ours, theirs in pairs) >= 995


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attack", ["fgsm", "bim"])
@pytest.mark.parametrize("name", BY_COST)
def test_fast_path_is_no_weaker(shared, name, attack, device):
    pairs = sweep(shared, name, {"name": attack}, device=device)
    assert max(ours.sum() - theirs.sum() for ours, theirs in pairs) <= 3


@pytest.mark.full(minutes=9)
@pytest.mark.parametrize("device", DEVICES)
def test_auto_matches_autoattack_for_a_fraction_of_its_passes(shared, device):
    excess = {}
    for name in MODELS:
        stored = reference(shared, name)["autoattack"]
        threat = {"eps": radius(stored["eps"]), "norm": stored["norm"], "device": device}
        result = evaluate(card(shared, name), reference_data(shared, name), "auto", **threat)
        excess[name] = grid(result).sum() - bits(stored["robust"]).sum()
        passes = result.summary[["forward_passes", "backward_passes"]].iloc[0].sum()
        saving = (stored["forward_passes"] + stored["backward_passes"]) / passes
        assert saving >= (75 if name in SMOOTH else 3), name
        assert (result.records["stage"] == "").equals(result.records["correct"])
    assert max(excess.values()) <= 2 and sum(excess.values()) <= 0, excess


@pytest.mark.full
def test_auto_sweep_costs_at_most_twice_one_radius(shared):
    name = "cifar10_wrn16_1_trades"
    one, five = (
        evaluate(card(shared, name), reference_data(shared, name, 300), "auto", eps).summary
        for eps in ([8 / 255], [levels / 255 for levels in (1, 2, 4, 5, 8)])
    )
    cost = [s["forward_passes"][0] + s["backward_passes"][0] for s in (one, five)]
    assert cost[1] <= 2 * cost[0] and abs(five["accuracy"][4] - one["accuracy"][0]) < 0.005


@pytest.mark.full
@pytest.mark.parametrize("name", ["cifar10_resnet4b_at", "mnist_pgd_at"])
def test_autoattack_agrees_on_a_subset(shared, name):
    stored, data = reference(shared, name)["autoattack"], reference_data(shared, name, 40)
    result = evaluate(card(shared, name), data, "autoattack", radius(stored["eps"]))
    assert (grid(result)[:, 0] != bits(stored["robust"])[:40]).sum() <= 1


@SLOW
@pytest.mark.parametrize("device", DEVICES)
def test_real_photos(shared, hub, device):
    model, data = "timm/resnet18.a1_in1k", {"name": "nips2017", "path": shared / "data/nips2017"}
    assert abs(grid(evaluate(model, data, "bim", 0, device=device)).sum() - 444) <= 2
    assert grid(evaluate(model, data | {"limit": 100}, "bim", 1 / 255, device=device)).sum() <= 2
    attack = {"name": "bim", "steps": 25, "step_size": 0.2 / 255}
    aimed = evaluate(model, data | {"limit": 100}, attack, 5 / 255, target="dataset", device=device)
    assert aimed.summary["targeted_success"][0] >= 0.99


@pytest.mark.parametrize("model", ["resnet18", "squeezenet1_1"])
def test_show_turns_a_dog_into_a_shark(shared, hub, model, tmp_path, capsys):
    common = ["show", f"image={shared}/data/photos/golden_retriever.jpg", f"out={tmp_path}"]
    common += [] if model == "resnet18" else [f"model={card(shared, model)}"]
    assert run([*common, "attack=fgsm", "eps=1"]) == 0
    before, after = capsys.readouterr().out.split("After:")
    assert after.split("(")[0].strip() not in before
    assert "golden retriever" in before or model != "resnet18"
    aimed = ["eps=5", "attack.steps=25", "attack.step_size=0.2", "target=great white shark"]
    assert run([*common, "attack=bim", *aimed]) == 0
    assert "After:  great white shark" in capsys.readouterr().out
    assert (tmp_path / "example.png").stat().st_size > 10_000
