"""Whose records are these? Each result in a used folder must be that of a fresh one."""

import importlib
import json
import os
import random
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from toys import Wrapped, convnet, evaluate, exact_radii, linear

from robench.cli import run
from robench.report import load_runs
from robench.spec.attack import attack_specs

VERDICT = ["image_id", "eps", "clean_prediction", "correct"]
EPS = 0.004
HIDDEN = {}


def same(one, other):
    return one.records[VERDICT].equals(other.records[VERDICT])


def files(out):
    return set(out.glob("records/*/*.parquet"))


def by_closure(network):
    class Wrapper(nn.Module):
        def forward(self, x):
            return network(x)

    return Wrapper()


class ByGlobal(nn.Module):
    def __init__(self, network):
        super().__init__()
        HIDDEN[self] = network

    def forward(self, x):
        return HIDDEN[self](x)


def packed(network):
    return torch.ao.quantization.quantize_dynamic(network, {nn.Linear})


def only_on_the_data(network):
    """All alike on anything but the data, which is far from black and white."""
    return by_closure(lambda x: network(x) * (x.amin((1, 2, 3)) > 0.34)[:, None])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("hide", [by_closure, ByGlobal, packed, only_on_the_data])
@pytest.mark.parametrize("calls", [1, 2])
def test_networks_that_look_alike_keep_their_own_records(hide, calls, tmp_path):
    (first, x, y), (second, _, _) = linear(images=12), linear(seed=1)
    models = {"a": hide(first), "b": hide(second)}
    settings = {"data": (x, y), "attack": {"name": "square", "steps": 3}, "preflight": False}
    settings |= {"escalate": False}
    for asked in [models] if calls == 1 else [{name: models[name]} for name in models]:
        evaluate(asked, out=tmp_path, **settings)
    shown = {one.manifest.model["name"]: one for one in load_runs([tmp_path])}
    assert not same(shown["a"], shown["b"])
    assert all(same(shown[name], evaluate(models[name], **settings)) for name in models)


NETWORK = """
import json, os, pathlib, torch
from settings_of_net import POWER

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(108, 5)

    def forward(self, x):
        from helper_of_net import shift
        side = json.loads((pathlib.Path(__file__).parent / "side.json").read_text())
        x = shift(x) ** (POWER * side * float(os.environ["NET_POWER"]))
        x = x.detach() + (x - x.detach()) * float(os.environ["NET_SLOPE"])
        return self.layer(x.flatten(1))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NET_POWER", "1")
    monkeypatch.setenv("NET_SLOPE", "1")
    model, x, y = linear()
    save_weights(tmp_path / "net.safetensors", model)
    np.savez(tmp_path / "test.npz", images=x.numpy(), labels=y.numpy())
    for name, text in {
        "net.py": NETWORK,
        "settings_of_net.py": "POWER = 1",
        "helper_of_net.py": "shift = lambda x: x",
        "side.json": "1",
        "net.yaml": "factory: net.py:Net\nweights: net.safetensors\nmean: null\nstd: null",
    }.items():
        (tmp_path / name).write_text(text)
    yield x, y
    forget_modules()


def forget_modules():
    """As a new process would."""
    for name in [n for n in sys.modules if n.endswith("_of_net") or "robench_plugin" in n]:
        del sys.modules[name]
    importlib.invalidate_caches()


def save_weights(path, model):
    save_file({f"layer.{key}": value for key, value in model[1].state_dict().items()}, path)


@pytest.mark.parametrize(
    ("where", "text"),
    [
        ("settings_of_net.py", "POWER = 1.2"),
        ("helper_of_net.py", "shift = lambda x: x.roll(1, 3)"),
        ("side.json", "0.8"),
        ("NET_POWER", "1.2"),
        ("NET_SLOPE", "0"),
    ],
)
def test_a_change_that_no_hash_sees_is_seen_in_the_behaviour(project, tmp_path, where, text):
    settings = {"data": project, "eps": 0.01, "preflight": False, "escalate": False}
    before = evaluate("net.yaml", out="out", **settings)
    os.environ.update({where: text}) if where.isupper() else (tmp_path / where).write_text(text)
    forget_modules()
    after = evaluate("net.yaml", out="out", **settings)
    assert same(after, evaluate("net.yaml", **settings)) and not same(after, before)
    (shown,) = load_runs(["out"])
    assert same(shown, after) and "have changed" in after.notes[0]


def test_new_weights_retire_a_whole_sweep_of_settings(project, tmp_path, capsys):
    common = "model=net.yaml dataset=arrays dataset.path=test.npz eps=2 preflight=false out=out"
    assert run(["-m", "attack.steps=5,10", *common.split()]) == 0
    assert len(load_runs(["out"])) == 2
    save_weights(tmp_path / "net.safetensors", linear(seed=1)[0])
    assert run(common.split()) == 0
    assert len(load_runs(["out"])) == 1 and "have changed" in capsys.readouterr().out


def climb(model, images, labels, eps, steps):
    point = images.clone()
    for _ in range(steps):
        loss = nn.functional.cross_entropy(model(point.requires_grad_()), labels)
        point = point + eps / 10 * torch.autograd.grad(loss, point)[0].sign()
        point = point.detach().clamp(images - eps, images + eps).clamp(0, 1)
    return point


class Mine:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, model, images, labels, eps):
        return climb(model, images, labels, eps, self.steps)


def closure(steps):
    return lambda model, images, labels, eps: climb(model, images, labels, eps, steps)


def from_the_environment(steps):
    os.environ["ROBENCH_TEST_STEPS"] = str(steps)
    return lambda *given: climb(
        *given, int(importlib.import_module("os").environ["ROBENCH_TEST_STEPS"])
    )


def for_one_model_only(steps):
    attack = from_the_environment(steps)
    return lambda model, *given: attack(model[0], *given)


def loss_from_the_environment(steps):
    os.environ["ROBENCH_TEST_STEPS"] = str(steps)

    def loss(logits, labels):
        sign = 1 if int(importlib.import_module("os").environ["ROBENCH_TEST_STEPS"]) > 1 else -1
        return sign * nn.functional.cross_entropy(logits, labels, reduction="none")

    return {"name": "bim", "loss": loss}


@pytest.mark.parametrize(
    "make", [Mine, closure, from_the_environment, for_one_model_only, loss_from_the_environment]
)
def test_own_attacks_that_differ_share_nothing(make, tmp_path):
    model, x, y = convnet()
    results = []
    for steps in (1, 20, 1):
        results.append(evaluate(model, (x, y), make(steps), EPS, out=tmp_path, escalate=False))
        assert same(results[-1], evaluate(model, (x, y), make(steps), EPS, escalate=False))
    assert not same(*results[:2])
    # The stronger one's breaks stay in the worst case.
    table = pd.read_csv(tmp_path / "table.csv")
    assert table["accuracy"].min() == pytest.approx(results[1].summary["accuracy"][0])


def test_an_own_attack_that_is_the_same_resumes(tmp_path):
    model, x, y = convnet()
    evaluate(model, (x, y), Mine(3), EPS, out=tmp_path)
    stored = files(tmp_path)
    evaluate(model, (x, y), Mine(3), EPS, out=tmp_path)
    assert files(tmp_path) == stored


def test_an_upgrade_of_an_attack_reaches_old_folders(tmp_path, monkeypatch):
    model, x, y = convnet()
    with monkeypatch.context() as old:
        old.setitem(attack_specs(), "bim", replace(attack_specs()["bim"], revision=0))
        old.setattr("robench.attacks.gradient.GradientAttack.step", lambda self, rows, seen: {})
        faulty = evaluate(model, (x, y), "bim", EPS, out=tmp_path, escalate=False)
    mended = evaluate(model, (x, y), "bim", EPS, out=tmp_path)
    assert same(mended, evaluate(model, (x, y), "bim", EPS)) and not same(mended, faulty)
    assert pd.read_csv(tmp_path / "summary.csv")["accuracy"].equals(mended.summary["accuracy"])


def test_exports_of_namesakes_both_stay(project, tmp_path):
    x, y = project
    for folder, images in (("a", x), ("b", x.flip(3))):
        (tmp_path / folder).mkdir()
        np.savez(tmp_path / folder / "test.npz", images=images[:4].numpy(), labels=y[:4].numpy())
        data = {"name": "arrays", "path": f"{folder}/test.npz"}
        evaluate("net.yaml", data, "fgsm", export="png", out="out")
    assert len(list(tmp_path.glob("out/export/*/*/*.png"))) == 8 and len(load_runs(["out"])) == 2


def test_a_cut_off_part_of_an_export_is_remade(project, tmp_path):
    settings = {"model": "net.yaml", "data": project, "export": "npz", "out": "out"}
    evaluate(**settings)
    (manifest,), (part,) = (
        list(tmp_path.glob(f"out/export/*/{one}")) for one in ("*.csv", ".parts/*")
    )
    expected = pd.read_csv(manifest).drop(columns="file")
    part.write_text(part.read_text()[:50])
    evaluate(**settings)
    assert pd.read_csv(manifest).drop(columns="file").equals(expected)


def test_one_rank_of_a_training_job_evaluates_alone(tmp_path, monkeypatch):
    for key, value in {"RANK": "0", "WORLD_SIZE": "4", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(key, value)
    model, x, y = linear()
    assert evaluate(model, (x, y), out=tmp_path).summary["n"].tolist() == [len(x)]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.full) for s in range(2, 8))]
)
def test_any_sequence_of_commands_gives_what_fresh_folders_do(seed, tmp_path, monkeypatch):
    """Two classes on a linear model: BIM and PGD are exact, whichever radii they start from."""
    monkeypatch.setattr("robench.api.evaluation.refresh_report", lambda *_: None)
    draw = random.Random(seed)
    network, x, y = linear(classes=2, images=24)
    median = float(np.median(exact_radii(network, x, y)))
    for name, images in (("a", x), ("b", x.flip(0) * 0.98)):
        (tmp_path / name).mkdir()
        np.savez(
            tmp_path / name / "test.npz", images=images.numpy(), labels=network(images).argmax(1)
        )
    choices = {
        "model": [
            {name: by_closure(Wrapped(network, f))}
            for name in "mn"
            for f in (lambda m, x: m(x), lambda m, x: m(x * 1.02))
        ],
        "attack": [
            "bim",
            "fgsm",
            {"name": "pgd", "steps": 8},
            {"name": "bim", "steps": 1, "step_size": median / 2},
            Mine(3),
            Mine(9),
        ],
        "path": [tmp_path / name / "test.npz" for name in "ab"],
        "limit": [None, 5, 12],
        "eps": [[median * share for share in shares] for shares in ([1], [0.5, 1], [0.7, 2], [2])],
    }
    asked, history = {key: draw.choice(values) for key, values in choices.items()}, {}
    for _ in range(12):
        asked |= {key: draw.choice(choices[key]) for key in draw.sample(sorted(choices), 2)}
        data = {"name": "arrays", "path": asked["path"], "limit": asked["limit"]}
        command = asked["model"], data, asked["attack"], asked["eps"]
        result = evaluate(*command, out=tmp_path / "out", escalate=False)
        assert same(result, evaluate(*command, escalate=False))

        ((name, model),) = asked["model"].items()
        history = {key: kept for key, kept in history.items() if key[0] != name or key[1] is model}
        history[name, model, len(history), json.dumps(asked, default=repr)] = result.runs[0]
        shown = load_runs([tmp_path / "out"])
        for (name, *_), earlier in history.items():
            own = [
                one.records
                for one in shown
                if one.manifest.model["name"] == name
                and one.manifest.attack == earlier.manifest.attack
            ]
            columns = ["image_hash", "eps", "correct"]
            assert len(
                earlier.records[columns].merge(pd.concat(own)[columns].drop_duplicates())
            ) == len(earlier.records)
