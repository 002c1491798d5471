"""Export, score and transfer."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from toys import card, convnet, evaluate, grid, reference_data

import robench
from robench.spec.errors import RobenchError

NAME = "cifar10_resnet4b_at"
VERDICT = ["image_id", "eps", "label", "target", "prediction", "correct", "success", "distance"]


def score(*args, **kwargs):
    return robench.score(*args, progress=False, device="cpu", **kwargs)


@pytest.mark.parametrize(
    ("export", "settings"),
    [
        ("png", {"attack": "bim", "eps": [1 / 255, 4 / 255]}),
        ("png", {"attack": "auto", "eps": [2 / 255, 8 / 255]}),
        ("png", {"attack": "fgsm", "eps": 2.5 / 255}),
        ("png", {"attack": "pgd", "eps": 8 / 255, "target": "random"}),
        ("png", {"attack": "pgd", "eps": 0.5, "norm": "l2"}),
        ("npz", {"attack": {"name": "fmn", "steps": 20}, "eps": [0.1, 0.5], "norm": "l2"}),
        ("npz", {"attack": "mifgsm", "eps": [2 / 255, 8 / 255]}),
    ],
)
def test_breaks_survive_export_and_score_reproduces_it(shared, tmp_path, export, settings):
    model, data = card(shared, NAME), reference_data(shared, NAME, 200)
    settings = settings | {"batch_size": 8 if settings["attack"] == "bim" else None}  # two chunks
    records = evaluate(model, data, export=export, out=tmp_path, **settings).records
    (path,) = tmp_path.glob("export/*/manifest.csv")
    manifest = pd.read_csv(path, dtype={"image_id": str})
    broken = records["success"] & (records["stage"] != "clean")
    assert broken.sum() > 10 and not (manifest["success"] & ~records["success"]).any()
    if settings["attack"] != "fgsm":  # its half grey level cannot be kept
        assert manifest["success"][broken].mean() >= 0.99
    scored = score(model, data, path.parent).records
    pd.testing.assert_frame_equal(scored[VERDICT], manifest[VERDICT], check_dtype=False)
    if export == "png":
        clean = np.load(data["path"])["images"].astype(int)
        order = np.inf if settings.get("norm", "linf") == "linf" else 2
        for row in manifest.itertuples():
            change = np.asarray(Image.open(path.parent / row.file)) - clean[int(row.image_id)]
            assert np.linalg.norm(change.ravel(), order) <= row.eps * 255 + 1e-3


def test_export_grows_with_a_resumed_run(tmp_path):
    model, x, y = convnet()
    evaluate(model, (x[:20], y[:20]), "bim", 1 / 255, export="png", out=tmp_path)
    evaluate(model, (x, y), "bim", [1 / 255, 2 / 255], export="png", out=tmp_path)
    (path,) = tmp_path.glob("export/*/manifest.csv")
    assert len(pd.read_csv(path)) == len(list(tmp_path.glob("export/*/*/*.png"))) == 2 * len(x)


def test_a_deleted_export_is_made_again(tmp_path):
    model, x, y = convnet()
    first = evaluate(model, (x, y), "pgd", 1 / 255, export="npz", out=tmp_path)
    shutil.rmtree(tmp_path / "export")
    again = evaluate(model, (x, y), "pgd", 1 / 255, export="npz", out=tmp_path)
    assert again.records.equals(first.records)
    assert np.array_equal(grid(score(model, (x, y), tmp_path)), grid(first))


def test_score_takes_tensors_arrays_and_folders(tmp_path):
    model, x, y = convnet()
    adversarial = robench.FGSM(model, 1 / 255)(x, y)
    pixels = (adversarial * 255).round().byte().permute(0, 2, 3, 1).numpy()
    np.save(tmp_path / "made.npy", pixels)
    (tmp_path / "files").mkdir()
    for at, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / "files" / f"{at}.png")
    expected = (model(adversarial).argmax(1) == y).numpy()
    for given in (adversarial, tmp_path / "made.npy", tmp_path / "files"):
        assert np.array_equal(grid(score(model, (x, y), given, 1 / 255))[:, 0], expected)
    (tmp_path / "files" / "7.png").unlink()
    for given, eps, said in [
        (tmp_path / "files", 1 / 255, "no single file for image 7"),
        (adversarial, 0.5 / 255, "past eps"),
        (adversarial[:5], 1 / 255, "5 adversarial images for 48"),
        (adversarial[..., :5], 1 / 255, "has shape"),
        (adversarial, [1 / 255, 2 / 255], "one radius"),
    ]:
        with pytest.raises(RobenchError, match=said):
            score(model, (x, y), given, eps)


@pytest.mark.full
def test_transfer_scores_last_iterates_on_every_model(shared, tmp_path):
    names = [NAME, "cifar10_wrn16_1_l2"]
    cards, data = [card(shared, name) for name in names], reference_data(shared, NAME, 64)
    evaluate(cards, data, "mifgsm", transfer=True, precision="fp32", out=tmp_path)
    matrix = pd.read_csv(tmp_path / "transfer.csv").set_index(["source", "model"])["accuracy"]
    with np.load(data["path"]) as file:
        x = torch.from_numpy(file["images"][:64]).permute(0, 3, 1, 2) / 255
        y = torch.from_numpy(file["labels"][:64]).long()
    for source in names:
        adversarial = robench.MIFGSM(card(shared, source), precision="fp32")(x, y)
        for name in names:
            expected = score(card(shared, name), data, adversarial).summary["accuracy"][0]
            assert matrix[source, name] == pytest.approx(expected)
    assert (tmp_path / "transfer.png").exists()


def test_models_of_different_sizes_share_one_pixel_space(shared, tmp_path):
    small = {
        "name": "small",
        "factory": "torchvision.models:squeezenet1_1",
        "weights": str(shared / "models/squeezenet1_1.safetensors"),
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
        "classes": "imagenet",
        "resize": 180,
        "crop": 160,
    }
    attack = {"name": "mifgsm", "steps": 3, "diversity": 0.5, "smoothing": 5}
    models = [small, card(shared, "squeezenet1_1")]
    evaluate(models, "sample", attack, transfer=True, out=tmp_path)
    assert len(pd.read_csv(tmp_path / "transfer.csv")) == 4
    assert "224x224" in (tmp_path / "report.html").read_text()
    assert "bilinear resize" in " ".join((tmp_path / "methods.tex").read_text().split())


def test_diversity_and_smoothing_change_the_gradient_as_described():
    model, x, y = convnet(shape=(3, 32, 32), images=200)
    plain = robench.FGSM(model)(x, y)
    changed = (robench.FGSM(model, diversity=0.5)(x, y) != plain).flatten(1).any(1)
    assert 0.35 < changed.float().mean() < 0.65
    x.requires_grad_()
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(model(x), y), x)
    bell = torch.exp(-(torch.linspace(-3, 3, 15) ** 2) / 2)
    kernel = torch.outer(bell, bell).expand(3, 1, 15, 15)
    blurred = torch.nn.functional.conv2d(gradient, kernel, padding=7, groups=3)
    expected = (x + 8 / 255 * blurred.sign()).clamp(0, 1)
    same = torch.isclose(robench.FGSM(model, smoothing=15)(x, y), expected)
    assert same.float().mean() > 0.999
