"""What is counted, and the work that counting it takes."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from toys import Wrapped, convnet, evaluate, exact_radii, grid, linear

import robench
from robench.engine.verdicts import VerdictGrid
from robench.spec.errors import RobenchError


def test_accuracy_counts_all_images_and_eps_zero_is_clean():
    model, x, y = convnet(images=40)
    y[:4] = (y[:4] + 1) % 10
    summary = evaluate(model, (x, y), "pgd", [0, 0.2]).summary
    assert summary[["n", "clean_accuracy", "accuracy"]].values.tolist() == [
        [40, 0.9, 0.9],
        [40, 0.9, 0],
    ]


def test_worst_case_of_attacks_that_break_disjoint_halves(tmp_path):
    model, x, y = linear(classes=2)

    def only(label):
        def attack(model, images, labels, eps):
            broken = robench.FGSM(model, eps)(images, labels)
            return torch.where((labels == label).view(-1, 1, 1, 1), broken, images)

        attack.__name__ = f"only_{label}"
        return attack

    result = evaluate(model, (x, y), [only(0), only(1)], 0.3, out=tmp_path)
    assert result.summary["accuracy"].sum() == pytest.approx(1)
    assert pd.read_csv(tmp_path / "table.csv")["accuracy"].min() == 0


def test_only_the_target_counts_and_any_wrong_class_costs_accuracy():
    model, x, y = linear(classes=10, images=100)
    result = evaluate(model, (x, y), "bim", 0.02, target=3)
    records, summary = result.records, result.summary.iloc[0]
    assert records["success"].equals(records["prediction"] == 3)
    assert (~records["success"] & ~records["correct"]).any()
    assert summary["targeted_success"] == records["success"][y.numpy() != 3].mean()
    assert f"{(y == 3).sum()}" in repr(result) and "left out" in repr(result)


def test_no_eligible_image_gives_no_rate():
    model, x, y = linear()
    result = evaluate(model, (x[y == 1], y[y == 1]), "bim", 0.1, target=1)
    assert result.summary["targeted_success"].isna().all() and "n/a" in repr(result)


def test_random_targets_avoid_the_label_and_agree_everywhere():
    model, x, y = linear(images=200)
    models = {"a": model, "b": Wrapped(model, lambda model, x: 2 * model(x))}
    first, second = (
        evaluate(models, (x, y), "fgsm", [0.01, 0.1], target="random", batch_size=size).records
        for size in (7, 64)
    )
    assert (first["target"] != first["label"]).all() and first["target"].equals(second["target"])
    assert (first.groupby("image_id")["target"].nunique() == 1).all()
    assert set((first["target"] - first["label"]) % 5) == {1, 2, 3, 4}


@pytest.mark.parametrize(("rule", "rank"), [("runner_up", -2), ("least_likely", 0)])
def test_targets_by_rank(rule, rank):
    model, x, y = linear()
    records = evaluate(model, (x, y), "auto", 0.2, target=rule).records
    assert records["target"].tolist() == model(x).argsort(1)[:, rank].tolist()
    assert records["success"].all()


def test_fgsm_takes_one_gradient_for_the_whole_sweep():
    model, x, y = convnet()
    summary = evaluate(model, (x, y), "fgsm", np.arange(1, 9) / 255).summary
    assert set(summary["backward_passes"]) == {len(x)}
    assert set(summary["forward_passes"]) == {len(x) * (1 + 8)}


def test_passes_are_those_that_the_model_makes():
    class Counted(Wrapped):
        images = 0

        def forward(self, x):
            Counted.images += len(x)
            return self.model(x)

    model, x, y = convnet(images=200, dtype=torch.float64)
    extras = []
    for size in (100, 200):  # the share of the preflight and the checks is the same for both
        Counted.images = 0
        result = evaluate(Counted(model, None), (x[:size], y[:size]), "pgd", [0.002, 0.01])
        extras.append(Counted.images - result.summary["forward_passes"][0])
    assert extras[0] == extras[1] < 250


@pytest.mark.parametrize("radii", [5, 64])
def test_a_sweep_costs_about_one_failed_run_for_each_image(radii):
    model, x, y = linear(classes=2, images=200)
    eps = np.quantile(exact_radii(model, x, y), np.linspace(0.05, 0.95, radii))
    eps = np.unique(eps.clip(eps.max() / 16))  # no survival speaks for a smaller radius than that
    shared = evaluate(model, (x, y), "bim", eps, precision="fp32")
    apart = evaluate(model, (x, y), {"name": "bim", "early_stop": False}, eps, precision="fp32")
    assert np.array_equal(grid(shared), grid(apart))
    assert shared.summary["backward_passes"][0] < 200 * (14 if radii == 5 else 30)


def test_a_survival_does_not_speak_for_a_far_smaller_radius():
    yes = np.zeros(1, int)
    cells = VerdictGrid(np.array([1.0, 2, 32, 64]), yes, None, yes, yes + 1.0, yes + 1.0, True)
    implied = cells.implied_survivals(np.array([[False, False, True, False]]))
    assert implied.tolist() == [[False, True, True, False]]


def test_every_form_of_data_gives_the_same_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x, y = convnet()
    forms = [(x, y), TensorDataset(x, y), DataLoader(TensorDataset(x, y), 5, shuffle=True)]
    first, *others = (evaluate(model, form, "pgd", [0.002, 0.01]) for form in forms)
    assert all(other.summary["accuracy"].equals(first.summary["accuracy"]) for other in others)
    assert first.plot().axes and not list(tmp_path.iterdir())
    first.save("saved")
    assert pd.read_csv("saved/summary.csv")["accuracy"].tolist() == pytest.approx(
        first.summary["accuracy"].tolist()
    )


def test_scoring_over_a_subset_of_the_logits(tmp_path):
    model, x, y = linear(classes=10, images=200)
    keep = (y == 2) | (y == 7)
    np.savez(tmp_path / "two.npz", images=x[keep].numpy(), labels=y[keep].numpy())
    data = {"name": "arrays", "path": tmp_path / "two.npz", "logits": "subset"}
    evaluate(model, data, "bim", 0.2, out=tmp_path)
    records = evaluate(model, data, "bim", [0.2, 0.3], out=tmp_path).records
    assert (records["prediction"] == 9 - records["label"]).all()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"attack": "bin"}, "Did you mean 'bim'"),
        ({"attack": {"name": "bim", "steps": 0}}, "attack.steps=0"),
        ({"attack": {"name": "bim", "loss": "xent"}}, "attack.loss"),
        ({"steps": 3}, "belongs to the attack"),
        ({"nrom": "l2"}, "Did you mean 'norm'"),
        ({"target": 99}, "no target 99"),
        ({"target": "dog"}, "no class names"),
        ({"target": "dataset"}, "needs data with targets"),
        ({"device": "cuda:99"}, "no GPU 99"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"export": "png"}, "out="),
        ({"transfer": True}, "two models"),
    ],
)
def test_bad_settings_name_their_cause(settings, said):
    model, x, y = linear()
    with pytest.raises(RobenchError, match=said):
        evaluate(model, (x, y), **settings)
