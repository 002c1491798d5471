import csv
import functools
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from robench.models import Pipeline, architectures, load_model
from robench.spec.classes import imagenet_classes
from robench.spec.errors import RobenchError

LOGITS, FEATURES = torch.arange(6.0).view(2, 3), torch.ones(2, 7)


def pixels(model, images):
    arrays = np.stack([model.preprocessing(image) for image in images])
    return torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module")
def photos(shared):
    folder = shared / "data" / "nips2017"
    rows = list(csv.DictReader((folder / "images.csv").read_text().splitlines()))[:50]
    return [Image.open(folder / "images" / f"{row['ImageId']}.jpg").convert("RGB") for row in rows]


@pytest.fixture
def picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (240, 333, 3), np.uint8))


@pytest.mark.parametrize(
    "output",
    [
        LOGITS,
        (LOGITS, FEATURES),
        [torch.ones(2, 4, 5, 5), LOGITS],
        {"features": FEATURES, "logits": LOGITS},
        {"out": LOGITS, "loss": torch.tensor(1.0)},
        SimpleNamespace(logits=LOGITS),
    ],
)
def test_output_forms(output):
    assert Pipeline(nn.Identity()).logits(output) is LOGITS


def test_the_class_count_tells_logits_from_features():
    assert Pipeline(nn.Identity(), class_count=3).logits((FEATURES, LOGITS)) is LOGITS


@pytest.mark.parametrize("output", [None, {"a": FEATURES, "b": LOGITS}, LOGITS.numpy()])
def test_unclear_outputs_are_refused(output):
    with pytest.raises(RobenchError, match="Cannot tell the logits"):
        Pipeline(nn.Identity()).logits(output)


def test_background_class():
    wide = torch.arange(1001.0)[None]
    assert torch.equal(Pipeline(nn.Identity())(wide), wide[:, 1:])
    assert torch.equal(Pipeline(nn.Identity(), class_count=1001)(wide), wide)


def test_a_users_module_is_neither_copied_nor_changed():
    net = nn.Sequential(nn.Conv2d(1, 2, 4), nn.BatchNorm2d(2).eval(), nn.Flatten()).double()
    model = load_model(net, "mine")
    assert model.module.network is net and (model.name, model.preprocessing.channels) == ("mine", 1)
    assert [layer.training for layer in net] == [True, False, True]
    assert all(p.requires_grad and p.dtype == torch.float64 for p in net.parameters())
    x = torch.rand(2, 1, 4, 4, dtype=torch.float64)
    assert torch.equal(model.module(x), net(x))


def test_a_modules_hash_follows_its_behaviour():
    net = nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU())
    hashes = [load_model(net).hash]
    assert load_model(net.eval().to(memory_format=torch.channels_last)).hash == hashes[0]
    for change in (
        lambda: net[0].weight.data.mul_(2),
        lambda: setattr(net[0], "stride", (2, 2)),
        lambda: net.add_module("1", nn.GELU()),
        lambda: setattr(net, "after", lambda x: x * 2),
        lambda: setattr(net, "after", lambda x: x * 3),
        lambda: setattr(net, "mean", torch.ones(3)),
        lambda: net.register_buffer("std", torch.ones(3), persistent=False),
        lambda: net.register_forward_hook(lambda *arguments: None),
    ):
        change()
        hashes.append(load_model(net).hash)
    assert len(set(hashes)) == len(hashes)


def test_traced_modules_differ_by_their_code():
    class Squash(nn.Module):
        def forward(self, x):
            return squash(x)

    hashes = set()
    for squash in (torch.tanh, torch.sin):  # noqa: B007
        hashes.add(load_model(torch.fx.symbolic_trace(Squash())).hash)
    assert len(hashes) == 2


def test_a_compiled_module_keeps_its_hash_after_use():
    net = torch.compile(nn.Linear(2, 2), backend="eager")
    before = load_model(net).hash
    net(torch.ones(1, 2))
    assert load_model(net).hash == before


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("resnet81", "Did you mean 'resnet18'"),
        ("best.pth", "Write a card"),
        ("gone.yaml", "no file"),
        ("timm/resnet18.a1_ink", "Did you mean 'resnet18.a1_in1k'"),
        ("torchvision/squeezenet11", "Did you mean 'squeezenet1_1'"),
        ("torchvision/resnet50.V3", "IMAGENET1K_V2"),
        (3, "not a model"),
    ],
)
def test_unknown_sources(source, cause):
    with pytest.raises(RobenchError, match=cause):
        load_model(source)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(RobenchError, match="pip install transformers"):
        load_model("hf/microsoft/resnet-50")


@pytest.mark.parametrize(
    ("build", "parameters", "names"),
    [
        (architectures.resnet18, 11_173_962, "bn1 layer2.0.shortcut.1 layer4.1.conv2 linear"),
        (architectures.preact_resnet18, 11_172_170, "layer2.0.shortcut.0 layer1.0.bn1 bn linear"),
        (
            architectures.wide_resnet,
            36_479_194,
            "block1.layer.0.convShortcut block3.layer.3.bn2 fc",
        ),
        (
            functools.partial(architectures.wide_resnet, 34, sub_block1=True),
            48_262_586,
            "sub_block1.layer.4.conv2 bn1",
        ),
        (
            architectures.deepmind_wide_resnet,
            36_479_194,
            "init_conv layer.1.block.0.shortcut layer.2.block.3.batchnorm_1 batchnorm logits",
        ),
    ],
)
def test_architectures_have_the_usual_size_and_names(build, parameters, names):
    with torch.device("meta"):
        net = build().eval()
        assert net(torch.empty(2, 3, 32, 32)).shape == (2, 10)
    assert sum(parameter.numel() for parameter in net.parameters()) == parameters
    assert {f"{name}.weight" for name in names.split()} <= net.state_dict().keys()


def test_wide_resnet_computes_what_another_implementation_does(shared):
    theirs = load_model(shared / "models" / "cifar10_wrn16_1_trades.yaml").module.network
    ours = architectures.wide_resnet(16, 1, activation="SiLU").eval()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    x = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize(
    ("card", "correct"), [("cifar10_resnet4b_at", 771), ("cifar10_wrn16_1_trades", 720)]
)
@pytest.mark.full
def test_reference_cards_reach_their_clean_accuracy(shared, card, correct):
    data = np.load(shared / "data" / "cifar10_test_first1000.npz")
    model = load_model(shared / "models" / f"{card}.yaml")
    x = torch.from_numpy(data["images"]).permute(0, 3, 1, 2).contiguous() / 255
    assert abs((model.module(x).argmax(1).numpy() == data["labels"]).sum() - correct) <= 1


def test_every_reference_card_loads(shared):
    cards = sorted((shared / "models").glob("*.yaml"))
    assert len({load_model(card).hash for card in cards}) == len(cards) > 0


def test_torchvision_model_from_its_cache(tmp_path, monkeypatch, picture):
    from torchvision import models

    weights, net = models.SqueezeNet1_1_Weights.DEFAULT, models.squeezenet1_1().eval()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(net.state_dict(), tmp_path / "hub" / "checkpoints" / weights.url.split("/")[-1])
    model = load_model("squeezenet")
    expected = net(weights.transforms()(picture)[None])
    torch.testing.assert_close(model.module(pixels(model, [picture])), expected)
    assert model.classes == imagenet_classes()


def test_timm_model_with_its_own_preprocessing(hub, picture):
    import timm

    model, net = load_model("resnet18"), timm.create_model("resnet18.a1_in1k", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    expected = net.eval()(transform(picture)[None])
    torch.testing.assert_close(model.module(pixels(model, [picture])), expected, atol=1e-4, rtol=0)
    typed = load_model("timm/resnet18.a1_in1k")
    assert (typed.name, typed.hash) == ("timm/resnet18.a1_in1k", model.hash)


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
@pytest.mark.full
def test_transformers_models_predict_as_its_pipeline_does(hub, photos, name):
    transformers = pytest.importorskip("transformers")
    model = load_model(f"hf/{name}")
    ours = model.module(pixels(model, photos)).argmax(1).tolist()
    pipeline = transformers.pipeline("image-classification", name, device="cpu")
    theirs = [best["label"] for (best,) in pipeline(photos, top_k=1, batch_size=10)]
    assert [pipeline.model.config.id2label[index] for index in ours] == theirs
    assert model.classes == imagenet_classes()


@pytest.mark.parametrize(
    ("kind", "processor", "cause"),
    [
        ("ResNetModel", "ViTImageProcessor", "no trained classifier head"),
        ("ResNetForImageClassification", "MobileViTImageProcessor", "more than a resize"),
    ],
)
def test_transformers_models_that_would_be_misread(tmp_path, kind, processor, cause):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    getattr(transformers, kind)(config).save_pretrained(tmp_path)
    getattr(transformers, processor)().save_pretrained(tmp_path)
    with pytest.raises(RobenchError, match=cause):
        load_model(f"hf/{tmp_path}")
