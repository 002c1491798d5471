"""Scripts and attack objects that were written for torchattacks, AutoAttack and foolbox."""

import copy
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from toys import convnet, evaluate, exact_radii, grid, linear

import robench
from robench import RobenchError
from robench import torchattacks as ours
from robench.attacks import autoattack
from robench.data import open_images
from robench.models import load_model
from robench.spec.arguments import signatures

theirs = pytest.importorskip("torchattacks")
SHARED_NAMES = [name for name in signatures() if hasattr(theirs, name)]
RADII = [2 / 255, 4 / 255, 8 / 255]


def both_ways(script, model, x, y):
    """What the script's `main` returns as it is, and with robench in its import line."""
    text = (Path(__file__).parent / "peer_scripts" / f"{script}.py").read_text()
    moved = text.replace("\nimport torchattacks", "\nimport robench as torchattacks")
    moved = re.sub(r"from (torchattacks|pyautoattack) import", "from robench import", moved)
    assert sum(a != b for a, b in zip(text.splitlines(), moved.splitlines(), strict=True)) == 1
    for source in (text, moved):
        exec(source, names := {})
        torch.manual_seed(0)
        yield names["main"](copy.deepcopy(model), x, y)


@pytest.mark.parametrize("script", ["targeted", "normalised"])
def test_a_script_gives_the_same_pixels(script):
    for before, after in zip(*both_ways(script, *convnet(dtype=torch.float64)), strict=True):
        assert ((before - after).abs() < 1e-6).double().mean() > 0.999


def test_trades_trains_alike():
    sample = open_images("sample", load_model("fashion_standard").preprocessing, None, 0)
    x, y = sample.read(range(300)).pixels / 255, torch.tensor(sample.labels[:300])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten())
    model.append(nn.Linear(392, 10))
    (losses, accuracy), (our_losses, our_accuracy) = both_ways("trades", model, x, y)
    assert torch.allclose(losses, our_losses, rtol=0.05) and losses[-1] < 0.8 * losses[0]
    assert accuracy > 0.3 and abs(accuracy - our_accuracy) < 0.05


def test_the_standard_evaluation_breaks_the_same_images():
    pytest.importorskip("pyautoattack")
    model, x, y = linear(classes=10)
    for (_, before), (adversarial, after) in zip(*both_ways("standard", model, x, y), strict=True):
        assert 0 < (before == y).sum() < len(y) and (before == y).equal(after == y)
        assert after.equal(model(adversarial).argmax(1))
        assert adversarial[after == y].equal(x[after == y])


def test_the_original_autoattacks_own_idioms(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(autoattack, "ITERATIONS", 10)
    monkeypatch.setattr(autoattack, "QUERIES", 10)
    model, x, y = linear()
    holds = torch.tensor(exact_radii(model, x, y) > 0.01)
    adversary = robench.AutoAttack(model.forward, norm="Linf", eps=0.01, log_path=tmp_path / "log")
    assert adversary.attacks() == [{"name": "autoattack"}]
    assert (model(adversary.run_standard_evaluation(x, y, bs=8)).argmax(1) == y).equal(holds)
    line = f"robust accuracy: {holds.double().mean():.2%}"
    assert line in capsys.readouterr().out and line in (tmp_path / "log").read_text()
    adversary = robench.AutoAttack(model, eps=0.01, version="rand", verbose=False)
    adversary.apgd.n_iter = 3
    found = adversary.run_standard_evaluation_individual(x, y, return_labels=True)
    assert list(found) == ["apgd-ce", "apgd-dlr"] and not capsys.readouterr().out
    assert all(one["eot"] == 20 and one["steps"] == 3 for one in adversary.attacks())
    assert all((labels == y)[holds].all() for _, labels in found.values())


@pytest.mark.parametrize("name", SHARED_NAMES)
def test_each_class_takes_the_same_arguments_in_the_same_order(name):
    model, (_, *parameters) = (
        linear()[0],
        inspect.signature(getattr(theirs, name)).parameters.values(),
    )
    defaults = {one.name: one.default for one in parameters}
    assert list(signatures()[name].takes.items()) == list(defaults.items())
    attack = getattr(ours, name)(model)
    assert {key: getattr(attack, key) for key in defaults} == defaults
    attack = getattr(robench, name)(model, *defaults.values())
    assert {key: getattr(attack, key) for key in defaults} == defaults


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(set(SHARED_NAMES) - {"AutoAttack"}))
def test_each_class_is_about_as_strong(name):
    model, x, y = linear(classes=10, images=400)
    options = {"Square": {"n_queries": 100}, "PGDL2": {"eps": 0.05, "alpha": 0.01}}.get(name, {})
    if "eps" in signatures()[name].takes:
        options = {"eps": 1.5 / 255} | options
    left = []
    for library in (theirs, ours):
        torch.manual_seed(0)
        found = getattr(library, name)(model, **options)(x, y)
        left.append(int((model(found).argmax(1) == y).sum()))
    assert left[1] <= left[0] + 20


def test_a_callable_becomes_its_settings():
    model, x, y = convnet()
    attack = robench.PGD(convnet(seed=1)[0], 8 / 255, 2 / 255, 10)
    expected = evaluate(model, (x, y), "pgd", RADII).records
    assert evaluate(model, (x, y), attack, RADII).records.equals(expected)
    attack = robench.PGDL2(model, eps=0.2, alpha=0.1)
    attack.set_mode_targeted_least_likely(quiet=True)
    (run,) = evaluate(model, (x, y), attack).runs
    assert (run.manifest.norm, run.manifest.target) == ("l2", "least_likely")
    assert run.manifest.attack["relative_step"] == 0.5 and set(run.records["eps"]) == {0.2}
    assert evaluate(model, (x, y), robench.TPGD(model)).summary["accuracy"][0] < 1


def test_torchattacks_is_swept_on_the_evaluated_model():
    model, x, y = convnet(dtype=torch.float64)
    other = convnet(seed=1, dtype=torch.float64)[0].train()
    attack = theirs.BIM(other, 8 / 255, 2 / 255, 10)
    own = evaluate(model, (x, y), {"name": "bim", "early_stop": False}, RADII)
    result = evaluate(model.train(), (x, y), attack, RADII)
    assert (grid(result) == grid(own)).all() and 0 < grid(own).mean() < 1
    assert result.runs[0].manifest.attack["name"] == "torchattacks.BIM"
    assert attack.model is other and attack.eps == 8 / 255 and other.training


@pytest.mark.parametrize("target", [None, "runner_up"])
def test_foreign_attacks_find_a_linear_models_radii(target):
    foolbox = pytest.importorskip("foolbox")
    model, x, y = linear(classes=2)
    attacks = {
        "linf": [foolbox.attacks.LinfPGD(rel_stepsize=0.5, steps=8), theirs.PGD(model, steps=9)],
        "l2": [foolbox.attacks.L2BasicIterativeAttack(), theirs.PGDL2(model, random_start=False)],
    }
    if not target:
        attacks["l2"] += [theirs.DeepFool(model, overshoot=1e-3)]
        attacks["linf"] += [theirs.MultiAttack([theirs.FGSM(model), theirs.BIM(model)])]
    for norm, some in attacks.items():
        truth = exact_radii(model, x, y, norm)
        radii = np.quantile(truth, [0.25, 0.5]).tolist()
        for attack in some:
            result = evaluate(model, (x, y), attack, radii, target=target)
            assert result.runs[0].manifest.norm == norm
            assert (grid(result) == (truth[:, None] > radii)).mean() > 0.97


def test_two_settings_of_a_foreign_attack_keep_their_own_records(tmp_path, monkeypatch):
    model, x, y = convnet()

    def accuracy(steps):
        attack = theirs.BIM(model, 8 / 255, 1 / 255, steps)
        return evaluate(model, (x, y), attack, out=tmp_path).summary["accuracy"].item()

    monkeypatch.setattr("robench.api.evaluation.refresh_report", lambda *_: None)
    weak = accuracy(1)
    assert accuracy(10) < weak == accuracy(1)
    assert len(list((tmp_path / "records").iterdir())) == 2


@pytest.mark.parametrize("library", [theirs, ours])
def test_what_evaluate_cannot_take_over_is_refused(library):
    model, x, y = linear()
    by_label, normalising = library.PGD(model), library.PGD(model)
    by_label.set_mode_targeted_by_label(quiet=True)
    normalising.set_normalization_used([0.5] * 3, [0.2] * 3)
    for attack, settings, cause in (
        (by_label, {}, "own targets"),
        (normalising, {}, "Move the normalisation"),
        (library.PGDL2(model), {"norm": "linf"}, "in l2"),
        ([library.PGDL2(model), library.PGD(model)], {}, "differ in their norm"),
        (library.PGD, {}, "an object"),
    ):
        with pytest.raises(RobenchError, match=cause):
            evaluate(model, (x, y), attack, **settings)


def test_the_docs_examples_run():
    text = (Path(__file__).parents[1] / "docs" / "moving.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names := {})
    assert len(names["result"].summary) == 2
