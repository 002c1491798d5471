import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from robench.models import architectures, load_model
from robench.models.card_text import MAX_CARD_BYTES
from robench.spec.classes import imagenet_classes
from robench.spec.errors import RobenchError
from robench.spec.plugins import resolve

PIXELS = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LAYERS = """\
def activation():
    from torch import nn
    return nn.ReLU()
"""
NET = """\
import torch
from torch import nn
from card_layers import activation

def build(act=None, slope=0):
    return nn.Sequential(nn.Conv2d(3, 3, 8), act or activation(), nn.Flatten())

def smooth():
    return build(nn.Softplus())

def trained():
    net = build()
    net.load_state_dict(torch.load(__file__.replace("net.py", "files/w.pt")))
    return net

def nothing():
    pass
"""
CARD = {
    "factory": "net.py:build",
    "weights": "files/w.pt",
    "mean": "[0.5, 0.4, 0.3]",
    "std": "[0.2, 0.25, 0.5]",
    "classes": "[cat, dog, eel]",
}


def text(without=None, **settings):
    return "".join(f"{k}: {v}\n" for k, v in (CARD | settings).items() if k != without)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "project"
    (folder / "files").mkdir(parents=True)
    (folder / "net.py").write_text(NET)
    (folder / "card_layers.py").write_text(LAYERS)
    torch.save(resolve("net.py:build", folder)().state_dict(), folder / "files" / "w.pt")
    return folder


@pytest.fixture
def load(folder):
    def load(content=None):
        content = text() if content is None else content
        (folder / "pets.yaml").write_bytes(content.encode() if type(content) is str else content)
        return load_model(folder / "pets.yaml")

    return load


def test_a_card_gives_a_frozen_model_that_normalises_once(load):
    model = load(text(resize=10, crop="[8, 8]", interpolation="Bicubic", expected_accuracy="91.5%"))
    seen = []
    model.module.network[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.module(PIXELS)
    mean, std = torch.tensor([[0.5, 0.4, 0.3], [0.2, 0.25, 0.5]]).view(2, 3, 1, 1)
    assert torch.equal(seen[0], (PIXELS - mean) / std)
    assert not any(layer.training for layer in model.module.modules())
    assert not any(parameter.requires_grad for parameter in model.module.parameters())
    assert (model.name, model.expected_accuracy) == ("pets", 0.915)
    assert str(model.preprocessing) == "short side resized to 10 (bicubic), centre crop of 8x8"
    assert json.loads(json.dumps(model.card))["weights"] == "files/w.pt"


def test_loading_leaves_the_global_generators_alone(load):
    def draws(load):
        torch.manual_seed(5), np.random.seed(5), random.seed(5)
        load()
        return torch.rand(1).item(), np.random.rand(), random.random()

    assert draws(load) == draws(lambda: None)


def test_inline_cards_and_modules_in_the_working_folder(load, folder, monkeypatch):
    monkeypatch.chdir(folder)
    shutil.copy("net.py", "card_net.py")
    card = load().card | {"factory": "card_net:build"}
    assert load_model(card).hash == load().hash
    assert [load_model(card).name, load_model(card | {"name": "mine"}).name] == ["w", "mine"]


def test_one_mean_serves_all_channels(load):
    assert load(text(mean=0.5, std="64/255")).preprocessing.channels == 3


def test_class_names_stay_as_typed(load, folder):
    assert load(text(classes="[no, 010, 1.10]")).classes.names == ("no", "010", "1.10")
    (folder / "names.txt").write_text("cat\ndog\neel\n")
    assert load(text(classes="names.txt")).hash == load().hash


def test_a_background_name_is_dropped_like_its_logit(load, folder):
    (folder / "names.txt").write_text("\n".join(["background", *imagenet_classes().wordnet_ids]))
    model = load(text(classes="names.txt"))
    assert model.classes == imagenet_classes()
    assert model.module.logits(torch.zeros(1, 1001)).shape == (1, 1000)


def test_reject_names_a_logit_and_is_part_of_the_hash(load):
    by_name, by_number = load(text(reject="eel")), load(text(reject=2))
    assert by_name.reject == by_number.reject == 2 and by_name.hash == by_number.hash != load().hash
    unlisted = load(text(classes="[cat, dog]", reject=2))
    assert (unlisted.reject, unlisted.classes.names) == (2, ("cat", "dog", "reject"))
    assert load(text(without="classes", reject=0)).reject == 0 and load().reject is None


def test_a_factory_may_load_its_own_weights(load):
    assert load(text(factory="net.py:trained", weights="null")).weights_hash == load().weights_hash


@pytest.mark.parametrize(
    "content",
    [
        text().encode("utf-8-sig"),
        text().encode("utf-16"),
        text().replace("\n", "  \r\n\r\n"),
        text(weights=r".\files\w.pt", factory=r".\net.py:build"),
        text().replace("factory", "Factory").replace("mean", "MEAN"),
        "# Our model\n" + text(mean="[5e-1, 102/255, '0.3']"),
    ],
)
def test_cards_as_people_save_them(load, content):
    assert load(content).hash == load().hash


def bomb(item):
    lines = [f"a{n}: &a{n} {item.format(', '.join([f'*a{n - 1}'] * 9))}" for n in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *lines])


MISTAKES = [
    ("", "no settings"),
    ("Our model\n" + text(), "line 2.*title"),
    (text(name="café").encode("cp1252"), "Save it as UTF-8"),
    (text() + "mean: 0.1\n", "Line 6 sets 'mean' a second time"),
    (text(Mean=0.1), "key twice"),
    (text(wieghts="w.pt"), "Did you mean 'weights'"),
    (text(without="std"), "must state mean and std"),
    (text(without="factory"), "names no network"),
    (text(without="weights"), "names no weights"),
    (text(weights="null"), "random weights"),
    (text(weights="files/W.PT"), "Letter case counts"),
    (text(weights="files"), "is a folder"),
    (text(weights='"files\\new.pt"'), "without double quotes"),
    (text(mean="None"), "Give null"),
    (text(mean="null"), "both or neither"),
    (text(mean="[125.3, 123.0, 113.9]"), r"\[0,1\] scale"),
    (text(mean="[0,485, 0,456, 0,406]"), "decimal points"),
    (text(mean="[0.5; 0.4; 0.3]"), "a number for each channel"),
    (text(mean="[.nan, 0.4, 0.3]"), "a number for each channel"),
    (text(mean="[0.5, 0.4]"), "mean has 2 values"),
    (text(std=0), "above 0"),
    (text(reject="fox"), "Unknown class"),
    (text(reject=4), "no class 4"),
    (text(reject=-1), "a logit's number"),
    (text(without="classes", reject="eel"), "needs `classes`"),
    (text(channels=1), "channels is 1"),
    (text(crop="224x224"), "whole number"),
    (text(interpolation="cubic"), "Did you mean 'bicubic'"),
    (text(expected_accuracy=150), "fraction or a percentage"),
    (text(classes="[cat; dog; eel]"), "between commas"),
    (text(unsafe_pickle="'no'"), "true or false"),
    (text(args="[1]"), "keyword arguments"),
    (text(args="{depth: 3}"), "unexpected keyword argument 'depth'"),
    (text(args="!!python/object/apply:print [1]"), "not valid YAML"),
    (text(factory="net.py"), "file.py:name"),
    (text(factory="net.py:biuld"), "Did you mean 'build'"),
    (text(factory="gone.py:build"), "no file .*gone.py"),
    (text(factory="not_installed.nets:build"), "no module 'not_installed'"),
    (text(factory="net.py:nothing"), "Return an nn.Module"),
    (text(pretrained="timm/resnet18"), "Remove one"),
    (text(surrogate="pets.yaml"), "surrogate of its own"),
    (text(surrogate="{crop: 4}"), "crop cannot differ"),
    (text() + "#" * MAX_CARD_BYTES, "over the limit"),
    (bomb("[{}]"), "over the limit"),
    (bomb("{{<<: [{}]}}"), "over the limit|Unknown key"),
    ("args: &a [*a]", "over the limit"),
    ("args: " + "[" * 2000, "over the limit"),
]


@pytest.mark.parametrize(("content", "cause"), MISTAKES, ids=[cause for _, cause in MISTAKES])
def test_mistakes_name_the_card_and_the_cause(load, folder, content, cause):
    if "Letter case" in cause and (folder / "NET.PY").exists():
        pytest.skip("this file system ignores letter case")
    with pytest.raises(RobenchError, match=rf"pets\.yaml: .*({cause})"):
        load(content)


@pytest.mark.parametrize("line", ["raise SystemExit(2)", "def (", "1 / 0"])
def test_a_factory_file_that_fails_on_import(load, folder, line):
    (folder / "net.py").write_text(line)
    with pytest.raises(RobenchError, match=r"Importing net\.py failed"):
        load()


def test_a_surrogate_defaults_to_the_main_card(load, folder):
    model = load(text(surrogate="{factory: net.py:smooth}"))
    linear = model.module.network[0](model.module.normalise(PIXELS)).flatten(1)
    assert torch.equal(model.surrogate(PIXELS), torch.nn.functional.softplus(linear))
    assert torch.equal(model.module(PIXELS), linear.relu())
    (folder / "files" / "smooth.yaml").write_text("factory: ../net.py:smooth")
    assert load(text(surrogate="files/smooth.yaml")).hash == model.hash


def test_hash_follows_all_that_can_change_a_verdict(load, folder):
    changes = [
        {},
        {"args": "{slope: 1}"},
        {"mean": 0.5},
        {"std": 0.5},
        {"resize": 8},
        {"crop": 8},
        {"resize": 8, "interpolation": "nearest"},
        {"classes": "[dog, cat, eel]"},
        {"factory": "net.py:smooth"},
        {"surrogate": "{factory: net.py:smooth}"},
    ]
    hashes = [load(text(**change)).hash for change in changes]
    torch.save(resolve("net.py:build", folder)().state_dict(), folder / "files" / "w.pt")
    hashes.append(load().hash)
    for file in ("net.py", "card_layers.py"):
        (folder / file).write_text((folder / file).read_text() + "EDITED = True\n")
        hashes.append(load().hash)
    assert len(set(hashes)) == len(hashes)


@pytest.mark.full
def test_hash_survives_a_move_and_another_process_which_imports_no_hub(load, folder, tmp_path):
    expected = load(text(expected_accuracy=0.9)).hash
    moved = shutil.copytree(folder, tmp_path / "elsewhere")
    (moved / "renamed.yaml").write_text(text())
    (moved / "net.py").write_text(NET, newline="\r\n")
    script = (
        "import sys; import robench.spec.plugins; assert 'torch' not in sys.modules\n"
        "from robench.models import load_model; print(load_model(sys.argv[1]).hash)\n"
        "assert not {'timm', 'torchvision', 'transformers'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, moved / "renamed.yaml"]
    assert subprocess.check_output(command, text=True).strip() == expected


def test_modules_of_one_name_beside_two_cards_stay_apart(load, folder, tmp_path):
    first = load()
    other = shutil.copytree(folder, tmp_path / "other")
    (other / "card_layers.py").write_text(LAYERS.replace("ReLU", "Sigmoid"))
    second = load_model(other / "pets.yaml")
    assert [type(one.module.network[1]).__name__ for one in (first, second)] == ["ReLU", "Sigmoid"]
    assert load().hash == first.hash != second.hash


def test_an_edited_module_runs_afresh(load, folder):
    load()
    (folder / "card_layers.py").write_text(LAYERS.replace("ReLU", "Sigmoid"))
    assert isinstance(load().module.network[1], torch.nn.Sigmoid)


def doc_blocks():
    page = (Path(__file__).parents[1] / "docs" / "models.md").read_text()
    return re.findall(r"```\w+\n(?:# (\S+)\n)?(.*?)```", page, re.DOTALL)


@pytest.fixture
def documented(tmp_path, monkeypatch):
    """The files that the docs show, with the checkpoints and the package that they name."""
    monkeypatch.chdir(tmp_path)
    for name, content in doc_blocks():
        if name:
            Path(name).write_text(content)
    torch.save(resolve("net.py:build")(width=16).state_dict(), "pets.pt")
    states = {key: architectures.wide_resnet(16, 1).state_dict() for key in ("last", "best")}
    torch.save(states, "wrn_training.pt")
    Path("robustbench").mkdir()
    Path("robustbench/__init__.py").touch()
    Path("robustbench/utils.py").write_text(
        "import torch\nfrom net import build\n"
        "def load_model(model_name, dataset='cifar10', threat_model='Linf'):\n"
        "    net = build(16)\n    net.load_state_dict(torch.load('pets.pt'))\n    return net\n"
    )


@pytest.mark.parametrize("card", [name for name, _ in doc_blocks() if name.endswith(".yaml")])
def test_documented_cards(documented, card, request):
    if "pretrained" in Path(card).read_text():
        request.getfixturevalue("hub")
    model = load_model(card)
    logits = model.module(torch.rand(2, 3, *(model.preprocessing.size or (32, 32))))
    assert len(logits) == 2 and logits.isfinite().all()


def test_documented_python(documented):
    (code,) = [content for name, content in doc_blocks() if not name and "import" in content]
    scope = {}
    exec(code, scope)
    assert scope["inline"].name == "unnormalised"
