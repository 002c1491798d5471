"""Overrides of a card, patterns of weights files, and tags."""

import gc
import json
import shlex
from pathlib import Path

import pytest
import torch
from torch import nn

import robench
from robench.cli import run
from robench.models import load_model, load_models, loading, patterns
from robench.models.fashion import fashion_robust, fashion_standard
from robench.models.holding import placed
from robench.report import load_runs
from robench.spec.errors import RobenchError

PATTERN = "runs/{method}/seed{seed}.pt"
LINEAR = {"factory": "torch.nn:Linear", "args": {"in_features": 2, "out_features": 3}}
LINEAR |= {"mean": None, "std": None}
DATA = {"name": "sample", "limit": 24}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    card = {"factory": "robench.models.fashion:fashion_cnn", "weights": "gone.pt"}
    card |= {"mean": 0.5, "std": 0.25, "tags": {"net": "cnn"}}
    Path("cards").mkdir()
    Path("cards/ours.yaml").write_text(json.dumps(card))


@pytest.fixture
def trained():
    for method, build in (("plain", fashion_standard), ("pgd", fashion_robust)):
        for seed in (2, 10):
            net = build()
            net[-1].bias.data += seed
            save(f"runs/{method}/seed{seed}.pt", net)


def save(path, net=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save((net or nn.Linear(2, 3)).state_dict(), path)


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        (
            "epoch={epoch}-step={step}.ckpt",
            {
                "epoch=9-step=100.ckpt": {"epoch": 9, "step": 100},
                "epoch=10-step=110.ckpt": {"epoch": 10, "step": 110},
            },
        ),
        ("e{epoch:03d}-*.pt", {"e007-loss=0.3.pt": {"epoch": 7}, "elast-x.pt": {"epoch": "last"}}),
        ("{method}_{seed}.pt", {"pgd_at_0.pt": {"method": "pgd_at", "seed": 0}}),
        ("{seed}_{method}.pt", {"0_pgd_at.pt": {"seed": 0, "method": "pgd_at"}}),
        (
            "[é] (1)/lr{lr}.pt",
            {"[é] (1)/lr1e-3.pt": {"lr": 0.001}, "[é] (1)/lr0.1.pt": {"lr": 0.1}},
        ),
        (r".\{a}\{a}.pt", {"nan/nan.pt": {"a": "nan"}, "x/y.pt": None}),
        ("{name}.pt", {"a.pt": {"name": "a"}, "._a.pt": None, "deeper/a.pt": None}),
    ],
)
def test_fields_become_tags_in_their_order(pattern, files):
    for file in files:
        save(file)
    wanted = [(file, tags) for file, tags in files.items() if tags]
    for start in ("", f"{Path.cwd()}/"):
        models = load_models(LINEAR | {"weights": start + pattern})
        assert repr([(one.place, one.tags) for one in models]) == repr(wanted)
        assert {one.name for one in models} == {"Linear"}


def test_a_pattern_in_a_card_starts_at_the_card_and_an_override_where_the_command_runs():
    Path("cards/many.yaml").write_text(json.dumps(LINEAR | {"weights": "{seed}.pt"}))
    save("cards/0.pt"), save("1.pt"), save("{seed}x.pt")
    assert load_model("cards/many.yaml").tags == {"seed": 0}
    assert load_model({"card": "cards/many.yaml", "weights": "1.pt"}).place == "1.pt"
    assert load_model({"card": "cards/many.yaml", "weights": "{seed}x.pt"}).tags == {}


def test_overrides_keep_the_other_arguments_and_make_another_model():
    save("cards/w.pt", nn.Linear(2, 3))
    Path("cards/one.yaml").write_text(json.dumps(LINEAR | {"weights": "w.pt", "tags": {"a": 1}}))
    changes = [{}, {"args": {"bias": True}}, {"crop": 4}, {"tags": {"b": "x"}}]
    models = load_models([{"card": "cards/one.yaml"} | change for change in changes])
    assert len({one.origin for one in models}) == 4
    assert models[0].origin == load_model("cards/one.yaml").origin
    assert (models[2].preprocessing.crop, models[3].tags) == (4, {"a": 1, "b": "x"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weights": "runs/{seed}.pt"}, "No file matches .*runs"),
        ({"weights": "{seed}.pt"}, "with 0.pt: .*do not fit"),
        ({"weights": "{seed}.pt", "tags": {"a": [1]}}, "number or text"),
        ({"weights": "{seed}.pt", "tags": {"a": float("nan")}}, "number or text"),
        ({"wieghts": "0.pt"}, "Did you mean 'weights'|no file"),
        ({"weights": "*"}, "over 1 files"),
    ],
)
def test_mistakes(change, cause, monkeypatch):
    monkeypatch.setattr(patterns, "MAX_MATCHES", 1)
    save("0.pt"), save("other")
    with pytest.raises(RobenchError, match=cause):
        load_models({"card": "cards/ours.yaml"} | change)


def test_the_command_and_the_api_give_each_checkpoint_its_own_result(trained):
    typed = ["model=cards/ours.yaml", f"model.weights={PATTERN}", "attack=fgsm", "eps=8"]
    assert run([*typed, "dataset.limit=24", "out=out"]) == 0
    model = {"card": "cards/ours.yaml", "weights": PATTERN}
    result = robench.evaluate(model, DATA, "fgsm", progress=False)
    stored = {one.manifest.model["place"]: one for one in load_runs(["out"])}
    assert len(stored) == len(result.runs) == 4
    for one in result.runs:
        entry = one.manifest.model
        assert entry["place"] == PATTERN.format(**entry["tags"]) and entry["tags"]["net"] == "cnn"
        alone = robench.evaluate(model | {"weights": entry["place"]}, DATA, "fgsm", progress=False)
        for other in (stored[entry["place"]], alone.runs[0]):
            assert other.records["prediction"].tolist() == one.records["prediction"].tolist()
        assert (
            entry["name"] == "ours"
            and entry["origin"] == stored[entry["place"]].manifest.model["origin"]
        )


def test_check_names_checkpoints_by_their_tags(trained):
    model = {"card": "cards/ours.yaml", "weights": "runs/pgd/seed{seed}.pt"}
    names = robench.check(model, DATA | {"limit": 4}, eps=0)
    assert len(names) > 1 and all(name.startswith("ours (seed=") for name in names)


@pytest.mark.full
def test_a_sweep_over_an_override_gives_commands_that_run(trained):
    typed = ["model=cards/ours.yaml", "model.weights=runs/pgd/seed2.pt", "model.std=0.25,0.3"]
    assert run(["-m", *typed, "attack=fgsm", "eps=8", "dataset.limit=8", "out=out"]) == 0
    runs = load_runs(["out"])
    assert sorted(one.manifest.variant for one in runs) == ["model.std=0.25", "model.std=0.3"]
    assert run(shlex.split(runs[0].manifest.command)[3:]) == 0 and len(load_runs(["out"])) == 2


@pytest.mark.full
def test_past_the_limit_only_the_model_in_use_is_in_memory(trained, monkeypatch):
    def alive():
        gc.collect()
        return sum(type(one) is nn.Flatten for one in gc.get_objects())

    model = {"card": "cards/ours.yaml", "weights": PATTERN}
    expected = robench.evaluate(model, DATA, "fgsm", progress=False).summary["accuracy"].tolist()
    monkeypatch.setattr(loading, "RESIDENT_BYTES", -1)
    before, seen = alive(), []

    def counting(model, images, labels, eps):
        seen.append(alive() - before)
        return images

    robench.evaluate(model, DATA | {"limit": 4}, counting, progress=False)
    assert 0 < max(seen) <= 2
    assert (
        robench.evaluate(model, DATA, "fgsm", progress=False).summary["accuracy"].tolist()
        == expected
    )
    first, *_ = load_models(model)
    save(first.place, fashion_standard())
    with pytest.raises(RobenchError, match="changed since the start"):
        placed(first.module, torch.device("cpu"))


@pytest.mark.full
def test_show_takes_a_runs_own_model_data_and_attack(trained, capsys):
    typed = ["model=cards/ours.yaml", f"model.weights={PATTERN}", "attack=fgsm,bim"]
    assert run([*typed, "attack.steps=3", "eps=4,64", "dataset.limit=6", "out=out"]) == 0
    records = load_runs(["out"])[0].records
    image, label = records[["image_id", "label"]].iloc[-1]
    capsys.readouterr()
    assert run(["show", "run=out", f"image={image}", "model=plain/seed10.pt", "attack=bim"]) == 0
    shown = capsys.readouterr().out
    assert (
        "method=plain seed=10, BIM-3, linf eps = 64/255" in shown and f"Image:  {image}," in shown
    )
    assert load_model("fashion_robust").classes.names[label] in shown.splitlines()[1]
    save("runs/plain/seed10.pt", fashion_standard())
    for wrong, cause in [
        ("model=plain/seed10.pt", "have changed"),
        ("model=our", "Did you mean 'ours'"),
        ("image=nothing", "Unknown image id"),
        ("run=cards", "no "),
    ]:
        assert run(["show", "run=out", wrong]) == 2 and cause in capsys.readouterr().err
