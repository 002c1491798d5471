import copy
import functools
import json
import linecache
import random
import shutil
import sys
from types import ModuleType

import pytest
import torch
from torch import nn

from robench.models import load_model, load_models
from robench.models.hashing import fingerprint

SCRIPT = (
    "from torch import nn\nSCALE = 2\nEPS = 1\nx = 0\ndef squash(x): return x.tanh()\n"
    "class Net(nn.Module):\n    def forward(self, x): return squash(x) * SCALE\n"
)
STEPS = 3


class Mine:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, model, x):
        return x * self.steps


def mine(model, x, steps=1):
    return x * steps


def closure(steps):
    return lambda model, x: x * steps


def with_default(count):
    def attack(model, x, steps=count):
        return x * steps

    return attack


def as_class(count):
    return type("Attack", (), {"steps": count, "__call__": Mine.__call__, "__module__": __name__})


def wrap(net):
    class Wrapper(nn.Module):
        def forward(self, x):
            return net(x)

    return Wrapper()


@pytest.mark.parametrize(
    "make",
    [
        Mine,
        closure,
        with_default,
        as_class,
        lambda steps: as_class(steps)(),
        lambda steps: functools.partial(mine, steps=steps),
        lambda steps: torch.no_grad()(closure(steps)),
    ],
)
def test_a_callables_state_is_readable(make):
    (source, state, complete), other = fingerprint(make(20)), fingerprint(make(1))
    assert complete and state == {"steps": 20} and other == (source, {"steps": 1}, True)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Mine(n).__call__,
        lambda n: Mine(Mine({"a": [n]})),
        lambda n: Mine(torch.full([500], n)),
        lambda n: Mine(torch.full([500], n).numpy()),
        lambda n: Mine(nn.Softplus(n)),
        lambda n: Mine({n: 0}),
        nn.Softplus,
        lambda n: Mine([float("nan"), float("inf")][n - 1]),
        lambda n: functools.partial(mine, n),
        lambda n: [lambda x: x + 1, lambda x: x + 2][n - 1],
    ],
)
def test_callables_that_differ_deep_inside(make):
    first = fingerprint(make(1))
    assert first == fingerprint(make(1)) != fingerprint(make(2))
    assert first[2] and "0x" not in json.dumps(first) and len(json.dumps(first)) < 400


def test_a_global_is_part_of_the_state():
    assert fingerprint(lambda x: [STEPS for _ in x])[1] == {"STEPS": 3}


@pytest.mark.parametrize("hidden", [random.Random(0), torch.Generator(), iter([1])])
def test_state_that_cannot_be_read_is_admitted(hidden):
    assert not fingerprint(Mine(hidden))[2]


@pytest.mark.parametrize("has_text", [True, False])
def test_in_a_script_only_the_code_in_use_counts(monkeypatch, has_text):
    def hashed(text):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        if has_text:  # as a notebook keeps its cells
            monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), ""))
        exec(compile(text, "<cell>", "exec"), vars(main))
        return load_model(main.Net()).hash

    assert hashed("\n" + SCRIPT.replace("= 1\nx = 0", "= 8\nx = 5")) == hashed(SCRIPT)
    for old, new in (("SCALE = 2", "SCALE = 3"), ("tanh", "sin"), ("* SCALE", "+ SCALE")):
        assert hashed(SCRIPT.replace(old, new)) != hashed(SCRIPT)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "hide",
    [
        wrap,
        lambda net: torch.ao.quantization.quantize_dynamic(net),
        lambda net: torch.jit.freeze(torch.jit.script(net.eval())),
    ],
)
def test_weights_outside_the_parameters_count(hide):
    one, other = (nn.Sequential(nn.Linear(4, 2)) for _ in "ab")
    first, again, second = (load_model(hide(net)) for net in (one, copy.deepcopy(one), other))
    assert first.hash == again.hash != second.hash and first.origin != second.origin


def test_origins_of_modules():
    net, other = nn.Linear(2, 2), nn.Linear(2, 2)
    before = load_model(net)
    assert before.origin == load_model(copy.deepcopy(net)).origin != load_model(other).origin
    net.weight.data += 1
    assert load_model(net).origin == before.origin and load_model(net).hash != before.hash
    assert load_model(net, "a").origin == load_model(other, "a").origin
    origins = {one.origin for n in (1, 2) for one in load_models({"a": net, "b": net}, {"n": n})}
    assert len(origins) == 4
    assert load_model(nn.Flatten()).origin == ""


def test_modules_that_look_alike_are_not_merged():
    net = nn.Linear(2, 2)
    assert len(load_models([net, net])) == len(load_models(["fashion_robust"] * 2)) == 1
    assert [one.origin for one in load_models([net, copy.deepcopy(net)])] == ["", ""]
    assert [one.origin for one in load_models([net, nn.Linear(2, 2)], {"n": 1})] == ["", ""]


def test_origins_of_cards(tmp_path, monkeypatch):
    def saved(path, **changes):
        (tmp_path / path).write_text(json.dumps(card | changes))
        return load_model(tmp_path / path)

    monkeypatch.chdir(tmp_path)
    card = {"factory": "torch.nn:Linear", "args": {"in_features": 2, "out_features": 2}}
    card |= {"weights": "best.pt", "mean": None, "std": None}
    (tmp_path / "seed0").mkdir()
    torch.save(nn.Linear(2, 2).state_dict(), "seed0/best.pt")
    shutil.copytree("seed0", "seed1")
    models = [saved(f"seed{n}/model.yaml") for n in (0, 1)]
    models += [saved("model.yaml", weights=f"seed{n}/best.pt") for n in (0, 1)]
    models += [load_model(card | {"weights": f"seed{n}/best.pt"}) for n in (0, 1)]
    assert len({one.origin for one in models}) == 6
    assert [one.place for one in models] == ["seed0/best.pt", "seed1/best.pt"] * 3
    torch.save(nn.Linear(2, 2).state_dict(), "seed0/best.pt")
    retrained = saved("seed0/model.yaml", mean=0.5, std=0.5)
    assert retrained.origin == models[0].origin and retrained.hash != models[0].hash
    monkeypatch.chdir("/")
    monkeypatch.setenv("HOME", str(tmp_path))
    again = load_model(tmp_path / "seed0/model.yaml")
    assert (again.origin, again.place) == (retrained.origin, "seed0/best.pt")
