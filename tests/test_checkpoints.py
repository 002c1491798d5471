import argparse
import collections
import datetime
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file
from torch import nn

from robench.models import load_model
from robench.spec.errors import RobenchError

PIXELS = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    """Its layers' names hold the wrappers' prefixes, which must survive."""

    def __init__(self, classes=5):
        super().__init__()
        self.model = nn.Conv2d(3, 4, 3)
        self.submodule = nn.ModuleDict({"module": nn.BatchNorm2d(4)})
        self.head = nn.Linear(4, classes)

    def forward(self, x):
        return self.head(self.submodule["module"](self.model(x)).mean((2, 3)))


def wrapped():
    return nn.Sequential(collections.OrderedDict(model=Net()))


@pytest.fixture
def net():
    return Net().eval()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "epoch=9-step=100.ckpt"


def logits(file, **settings):
    card = {"factory": f"{__name__}:Net", "weights": file, "mean": None, "std": None}
    return load_model(card | settings).module(PIXELS)


def prefixed(prefix, net):
    return {prefix + name: value for name, value in net.state_dict().items()}


@pytest.mark.parametrize(
    "key", [None, "state_dict", "model", "net", "last", "best", "model_ema", "state_dict_ema", "x"]
)
@pytest.mark.parametrize("prefix", ["", "module.", "model.", "_orig_mod.", "module._orig_mod."])
def test_nesting_and_prefixes(net, file, key, prefix):
    state = prefixed(prefix, net)
    torch.save({key: state, "epoch": 3} if key else state, file)
    assert torch.equal(logits(file), net(PIXELS))


def test_network_with_a_wrapper_that_the_checkpoint_lacks(net, file):
    torch.save(prefixed("module.", net), file)
    assert torch.equal(logits(file, factory=f"{__name__}:wrapped"), net(PIXELS))


def test_safetensors_and_legacy_files_under_any_name(net, file):
    save_file(net.state_dict(), file)
    assert torch.equal(logits(file), net(PIXELS))
    torch.save(net.state_dict(), file, _use_new_zipfile_serialization=False)
    assert torch.equal(logits(file), net(PIXELS))


def test_other_precisions_become_float32(net, file):
    torch.save(net.half().state_dict(), file)
    assert torch.equal(logits(file), net.float()(PIXELS))


def test_checkpoints_from_before_batch_norm_counted_batches(net, file):
    torch.save({k: v for k, v in net.state_dict().items() if "tracked" not in k}, file)
    assert torch.equal(logits(file), net(PIXELS))


def test_averaged_model(net, file):
    torch.save(torch.optim.swa_utils.AveragedModel(net).state_dict(), file)
    assert torch.equal(logits(file), net(PIXELS))


def test_several_models_need_a_choice(net, file):
    other = Net().eval()
    torch.save({"last": other.state_dict(), "ema": {"best": net.state_dict()}}, file)
    with pytest.raises(RobenchError, match=r"several models: last, ema\.best.*weights_key"):
        logits(file)
    assert torch.equal(logits(file, weights_key="ema.best"), net(PIXELS))
    assert torch.equal(logits(file, weights_key="last"), other(PIXELS))
    with pytest.raises(RobenchError, match="Did you mean 'last'"):
        logits(file, weights_key="lsat")


def test_weights_key_selects_a_prefix(net, file):
    torch.save({"state_dict": prefixed("backbone.", net) | {"loss.weight": torch.ones(5)}}, file)
    with pytest.raises(RobenchError, match="prefix, give it as weights_key"):
        logits(file)
    assert torch.equal(logits(file, weights_key="state_dict.backbone"), net(PIXELS))


@pytest.mark.parametrize("zipped", [True, False])
def test_training_metadata_is_skipped(net, file, zipped):
    optimiser = torch.optim.Adam(net.parameters())
    net(PIXELS).sum().backward()
    optimiser.step()
    checkpoint = {
        "state_dict": net.state_dict(),
        "optimizer": optimiser.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimiser, [5]).state_dict(),
        "args": argparse.Namespace(lr=0.1, out=Path("runs"), device=torch.device("cpu")),
        "numpy": [np.float64(0.9), np.int64(3), np.eye(2), np.array(["a"]), np.random.get_state()],
        "metrics": {"loss": torch.tensor(0.3), "confusion": torch.eye(5)},
        "history": collections.defaultdict(list, loss=[1.0]),
        "config": OmegaConf.create({"lr": 0.1, "steps": [1, 2]}),
        "saved": datetime.datetime(2024, 1, 2),
        "version": torch.__version__,
    }
    torch.save(checkpoint, file, _use_new_zipfile_serialization=zipped)
    allowed = set(torch.serialization.get_safe_globals())
    assert torch.equal(logits(file), net(PIXELS))
    assert set(torch.serialization.get_safe_globals()) == allowed


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_runs_no_code_unless_allowed(net, file, tmp_path, zipped):
    marker = tmp_path / "created"
    checkpoint = {"state_dict": net.state_dict(), "extra": CreatesFile(marker)}
    torch.save(checkpoint, file, _use_new_zipfile_serialization=zipped)
    with pytest.raises(RobenchError, match="unsafe_pickle: true"):
        logits(file)
    assert not marker.exists()
    assert torch.equal(logits(file, unsafe_pickle=True), net(PIXELS))
    assert marker.exists()


def test_a_bare_pickle_runs_no_code(file, tmp_path):
    file.write_bytes(pickle.dumps(CreatesFile(tmp_path / "created")))
    with pytest.raises(RobenchError, match="not a checkpoint"):
        logits(file)
    assert not (tmp_path / "created").exists()


def test_a_whole_module_needs_the_full_unpickle(net, file):
    torch.save(net, file)
    with pytest.raises(RobenchError, match=r"more than weights \(.*Net\)"):
        logits(file)
    assert torch.equal(logits(file, unsafe_pickle=True), net(PIXELS))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><title>Virus scan warning</title>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "git lfs pull"),
        (b"Not Found", "not a checkpoint"),
    ],
)
def test_other_files_under_a_weights_name(file, content, cause):
    file.write_bytes(content)
    with pytest.raises(RobenchError, match=cause):
        logits(file)


@pytest.mark.parametrize("share", [0.002, 0.05, 0.2, 0.5, 0.99])
@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
def test_cut_off_files(net, file, form, share):
    if form == "safetensors":
        save_file(net.state_dict(), file)
    else:
        torch.save(net.state_dict(), file, _use_new_zipfile_serialization=form == "zip")
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    with pytest.raises(RobenchError, match="cut off"):
        logits(file)


def test_an_archive(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model.pt", "weights")
    with pytest.raises(RobenchError, match="Unpack it"):
        logits(file)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "head.bias"}, r"1 missing.*head\.bias"),
        (lambda s: s | {"aux.weight": torch.ones(2)}, r"1 left over \(aux\.weight\)"),
        (lambda s: Net(classes=7).state_dict(), r"head\.weight.*7, 4.*5, 4"),
        (lambda s: {"epoch": 3}, "no state dict"),
        (lambda s: torch.ones(3), "no state dict"),
    ],
)
def test_loading_is_strict(net, file, change, cause):
    torch.save(change(net.state_dict()), file)
    with pytest.raises(RobenchError, match=cause):
        logits(file)
