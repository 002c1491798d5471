"""Corruptions: the published layouts against a plain loop, generated ones, and their report."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
import toys
from PIL import Image
from statsmodels.stats.proportion import proportion_confint
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import robench
from robench.cli import run
from robench.data import generated
from robench.report.corruptions import mean_corruption_error
from robench.run import corruptions as running
from robench.spec.classes import imagenet_classes
from robench.spec.corruptions import ALEXNET_ERRORS, COMMON, EXTRA, Corruption
from robench.store import Store

SIZE = 20
SEVERITIES = range(1, 6)


def noisy(images, strength, seed):
    change = np.random.default_rng(seed).normal(0, strength, images.shape)
    return (images + change).clip(0, 255).astype(np.uint8)


def as_bytes(x):
    return (x * 255).round().byte().permute(0, 2, 3, 1).numpy()


def write_cifar(folder, names, classes=10):
    model, x, y = toys.linear(classes=classes, shape=(3, 8, 8), images=SIZE, dtype=torch.float32)
    folder.mkdir(exist_ok=True)
    np.save(folder / "labels.npy", np.tile(y, 5).astype(np.uint8))
    for seed, name in enumerate(names):
        levels = [noisy(as_bytes(x), 4 * level, [seed, level]) for level in SEVERITIES]
        np.save(folder / f"{name}.npy", np.concatenate(levels))
    return model


def plain_cifar(model, folder, name):
    x = torch.from_numpy(np.load(folder / f"{name}.npy")).permute(0, 3, 1, 2) / 255
    right = model(x).argmax(1).numpy() == np.load(folder / "labels.npy")
    return right.reshape(5, -1).mean(1).tolist()


def corruptions(model, data, *cells, **settings):
    return robench.corruptions(model, data, *cells, progress=False, **settings)


@pytest.fixture
def cifar(tmp_path):
    model = write_cifar(tmp_path / "CIFAR-10-C", ["fog", "snow", "spatter"])
    return model, {"name": "cifar10c", "path": tmp_path}, tmp_path / "CIFAR-10-C"


@contextmanager
def counted_images(monkeypatch, stop_after=None):
    seen, answer = [], running._Scorer._answer

    def counting(scorer, chunk):
        if len(seen) == stop_after:
            raise KeyboardInterrupt
        seen.append(len(chunk.ids))
        return answer(scorer, chunk)

    with monkeypatch.context() as patch:
        patch.setattr(running._Scorer, "_answer", counting)
        yield seen


@pytest.mark.parametrize(("name", "classes"), [("cifar10c", 10), ("cifar100c", 100)])
def test_cifar_equals_a_plain_loop(tmp_path, name, classes):
    names = COMMON if classes == 10 else COMMON[:2]
    model = write_cifar(tmp_path, [*names, "saturate"], classes)
    result = corruptions(model, {"name": name, "path": tmp_path})
    expected = [one for name in names for one in plain_cifar(model, tmp_path, name)]
    cells, mean = result.summary, result.means.iloc[0]
    assert cells["accuracy"].tolist() == expected and len(set(expected)) > 3
    assert cells["corruption"].tolist() == np.repeat(names, 5).tolist()
    intervals = proportion_confint(cells["accuracy"] * SIZE, SIZE, method="wilson")
    np.testing.assert_allclose(cells[["ci_low", "ci_high"]].T, intervals, atol=1e-12)
    assert mean["accuracy"] == pytest.approx(np.mean(expected)) and np.isnan(mean["mce"])
    assert mean["complete"] == (classes == 10) == ("Missing" not in repr(result))
    assert "not the published" not in repr(result)


def test_imagenet_equals_a_plain_loop_and_is_not_cropped_again(tmp_path):
    model, x, y = toys.linear(classes=1000, shape=(3, 14, 14), images=6, dtype=torch.float32)
    wnids, expected = imagenet_classes().wordnet_ids, []
    for seed, name in enumerate(["blur/zoom_blur", "fog"]):
        for level in SEVERITIES:
            folder = tmp_path / "ImageNet-C" / name / str(level)
            for at, image in enumerate(noisy(as_bytes(x), 3 * level, [seed, level])):
                (folder / wnids[y[at]]).mkdir(parents=True, exist_ok=True)
                file = folder / wnids[y[at]] / f"ILSVRC2012_val_{at:08}.JPEG"
                Image.fromarray(image).save(file, "JPEG", quality=98, subsampling=0)
            files = ImageFolder(folder, ToTensor())
            right = [wnids[model(one[None]).argmax()] == files.classes[k] for one, k in files]
            expected.append(np.mean(right))
    (tmp_path / "net.py").write_text(
        "import toys\ndef net(): return toys.linear(classes=1000, shape=(3, 14, 14))[0]"
    )
    card = {
        "factory": f"{tmp_path}/net.py:net",
        "resize": 16,
        "crop": 14,
        "mean": None,
        "std": None,
        "weights": None,
    }
    data = {"name": "imagenetc", "path": tmp_path}
    result = corruptions(card, data)
    assert result.summary["accuracy"].tolist() == expected and len(set(expected)) > 2
    errors = 1 - np.reshape(expected, (2, 5)).mean(1)
    assert result.means["mce"][0] == pytest.approx((errors / [0.798360, 0.819324]).mean())
    assert "mCE" in repr(result) and "Not found in dataset.path: gaussian_noise" in result.notes[0]
    (tmp_path / "ids.txt").write_text(f"{wnids[y[2]]}/ILSVRC2012_val_00000002.JPEG")
    listed = corruptions(card, data | {"subset": tmp_path / "ids.txt"}, "fog", 5)
    assert listed.summary["n"].tolist() == [1]


def test_the_mce_of_a_worked_example():
    def cells(errors):
        rows = [(name, 10**6, round(10**6 * (1 - e))) for name in errors for e in errors[name]]
        return pd.DataFrame(rows, columns=["corruption", "n", "right"])

    alexnet = {name: [error] * 5 for name, error in ALEXNET_ERRORS.items()}
    assert mean_corruption_error(cells(alexnet)) == pytest.approx(1)
    # 0.60 / 0.886428 = 0.676874 and 0.30 / 0.564592 = 0.531357. Fog lacks four severities.
    errors = {
        "gaussian_noise": [0.4, 0.5, 0.6, 0.7, 0.8],
        "brightness": [0.2, 0.25, 0.3, 0.35, 0.4],
    }
    assert mean_corruption_error(cells(errors | {"fog": [0.9]})) == pytest.approx(0.604116, 1e-5)


def test_a_limit_takes_the_same_images_of_every_set_and_extras_stay_out_of_the_mean(cifar):
    model, data, folder = cifar
    result = corruptions(model, data | {"limit": 7, "shuffle": False}, ["fog", "spatter"], [2, 5])
    for name, cells in result.summary.groupby("corruption"):
        x = torch.from_numpy(np.load(folder / f"{name}.npy")).permute(0, 3, 1, 2) / 255
        right = (model(x).argmax(1).numpy() == np.load(folder / "labels.npy")).reshape(5, -1)
        assert cells["accuracy"].tolist() == right[[1, 4], :7].mean(1).tolist()
    assert result.means["accuracy"][0] == pytest.approx(result.summary["accuracy"][:2].mean())


def test_it_resumes_and_redoes_only_what_changed(cifar, tmp_path, monkeypatch):
    (model, data, folder), out = cifar, tmp_path / "out"
    with counted_images(monkeypatch, stop_after=4), pytest.raises(KeyboardInterrupt):
        corruptions(model, data, out=out)
    for expected in (6 * SIZE, 0):
        with counted_images(monkeypatch) as seen:
            corruptions(model, data, out=out)
        assert sum(seen) == expected
    images = np.load(folder / "snow.npy")
    images[-3:] = 0
    np.save(folder / "snow.npy", images)
    with counted_images(monkeypatch) as seen:
        corruptions(model, data, out=out)
    assert seen == [3]
    expected = plain_cifar(model, folder, "snow") + plain_cifar(model, folder, "fog")
    assert pd.read_csv(out / "corruptions.csv")["accuracy"].tolist() == expected


def test_copies_of_a_set_share_a_table_and_other_files_get_their_own(cifar, tmp_path):
    (model, data, folder), out = cifar, tmp_path / "out"
    copy = shutil.copytree(folder, tmp_path / "copy")
    corruptions(model, data, "fog", 1, out=out)
    corruptions(model, data | {"path": copy}, "snow", 1, out=out)
    assert pd.read_csv(out / "corruptions_mean.csv")["sets"].tolist() == [2]
    shutil.copy(copy / "spatter.npy", copy / "fog.npy")
    corruptions(model, data | {"path": copy}, "fog", 1, out=out)
    assert pd.read_csv(out / "corruptions_mean.csv")["sets"].tolist() == [1, 2]


def test_a_model_that_changes_only_on_the_data_gets_no_old_record(cifar, tmp_path):
    (model, data, _), out, flipped = cifar, tmp_path / "out", []

    class Hidden(nn.Module):
        """The identity's probe images span the whole range, and these do not."""

        def __init__(self):
            super().__init__()
            self.model, self.read = model, flipped.__len__

        def forward(self, x):
            dull = x.flatten(1).std(1, keepdim=True) < 0.12
            return self.model(x) * torch.where(dull, 1 - 2 * self.read(), 1)

    before = corruptions(Hidden(), data, "fog", 1, out=out).summary["accuracy"][0]
    flipped.append(True)
    after = corruptions(Hidden(), data, "fog", 1, out=out, preflight=False)
    assert before > 0.5 and after.summary["accuracy"][0] == 0


def test_the_command_writes_its_files_and_joins_the_main_table(tmp_path, capsys):
    sample = np.load(robench.data.sample.FASHION_SAMPLE)
    images = sample["images"][:32].reshape(32, 28, 28, 1)
    np.save(tmp_path / "fog.npy", np.concatenate([noisy(images, 9 * s, s) for s in SEVERITIES]))
    np.save(tmp_path / "labels.npy", np.tile(sample["labels"][:32], 5))
    common = ["model=fashion_standard", f"out={tmp_path / 'out'}"]
    data = ["dataset=cifar10c", f"dataset.path={tmp_path}", "dataset.classes=[0,1,2,3,4,5,6,7,8,9]"]
    assert run(["corruptions", *common, *data, "corruption=fog,snow"]) == 0
    assert "Not found in dataset.path: snow" in capsys.readouterr().out
    cells = pd.read_csv(tmp_path / "out/corruptions.csv")
    assert list(cells)[:5] == ["model", "corruption", "severity", "n", "accuracy"]
    assert run([*common, "attack=fgsm", "eps=2", "dataset.limit=32"]) == 0
    for name in ("table.tex", "corruptions.tex"):
        assert f"{100 * cells['accuracy'].mean():.1f}" in (tmp_path / "out" / name).read_text()
    assert (tmp_path / "out/corruptions.pdf").read_bytes().startswith(b"%PDF")
    assert len({one.model["hash"] for one in Store(tmp_path / "out").manifests()}) == 1


@pytest.mark.full
def test_two_ranks_share_the_sets(cifar, tmp_path):
    model, _, folder = cifar
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "job.py").write_text(
        "import torch, robench\n"
        "model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 10))\n"
        "model.load_state_dict(torch.load('weights.pt'))\n"
        "data = {'name': 'cifar10c', 'path': '.'}\n"
        "assert len(robench.corruptions(model, data, out='out', sharded=True).summary) == 10\n"
    )
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [sys.executable, *launch, "--nproc-per-node=2", "job.py"], cwd=tmp_path, check=True
    )
    expected = plain_cifar(model, folder, "snow") + plain_cifar(model, folder, "fog")
    assert pd.read_csv(tmp_path / "out/corruptions.csv")["accuracy"].tolist() == expected
    assert len(list(tmp_path.glob("out/records/*/*.parquet"))) == 10


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda folder: (folder / "labels.npy").unlink(), {}, r"no labels\.npy"),
        (lambda folder: np.save(folder / "labels.npy", np.zeros(7)), {}, "100 images for 7 labels"),
        (lambda folder: (folder / "snow.npy").write_text("<html>"), {}, r"snow\.npy"),
        (shutil.rmtree, {}, "holds no corruptions"),
        (str, {"corruption": "frost"}, "lacks frost"),
        (str, {"corruption": "fogg"}, "Did you mean 'fog'"),
        (str, {"severity": 6}, "Unknown severity '6'"),
        (str, {"target": "random"}, "no target"),
        (lambda folder: np.save(folder / "labels.npy", np.arange(100) % 10), {}, "preflight=false"),
    ],
)
def test_mistakes_are_named(cifar, change, arguments, message):
    model, data, folder = cifar
    change(folder)
    with pytest.raises(robench.RobenchError, match=message):
        corruptions(model, data, **arguments)


def test_published_sets_are_not_attacked(cifar):
    with pytest.raises(robench.RobenchError, match="robench corruptions"):
        robench.evaluate(*cifar[:2])


def test_generating_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)
    with pytest.raises(robench.RobenchError, match="pip install imagecorruptions-imaug"):
        corruptions("fashion_standard", "sample")


@pytest.fixture
def library():
    return pytest.importorskip("imagecorruptions", reason="needs the extra `corruptions`")


def test_generated_sets_equal_the_librarys_and_say_that_they_are_generated(library, tmp_path):
    model, x, y = toys.linear(shape=(3, 32, 32), images=SIZE, dtype=torch.float32)
    result = corruptions(model, (x, y), ["pixelate", "contrast"], [1, 5], out=tmp_path)
    for cell in result.summary[1:].itertuples():
        made = [library.corrupt(one, cell.severity, cell.corruption) for one in as_bytes(x)]
        predicted = model(torch.from_numpy(np.stack(made)).permute(0, 3, 1, 2) / 255).argmax(1)
        assert cell.accuracy == (predicted == y).double().mean()
    assert result.summary.loc[0, ["corruption", "accuracy", "generated"]].tolist() == [
        "clean",
        1,
        1,
    ]
    for name in ("corruptions.tex", "corruptions.md", "report.html"):
        assert "not the published images" in (tmp_path / name).read_text()
    attacked = robench.evaluate(model, (x, y), "fgsm", 0.01, out=tmp_path, progress=False)
    assert not attacked.notes and len(pd.read_csv(tmp_path / "corruptions.csv")) == 5


def test_generated_draws_follow_the_image_and_the_seed_alone(library, tmp_path):
    def margins(out, limit, **settings):
        data, names = {"name": "sample", "limit": limit}, ["shot_noise", "impulse_noise"]
        running.run_corruptions(
            "fashion_standard",
            data | {"shuffle": False},
            [Corruption(name, 3) for name in names],
            robench.spec.settings.checked_settings(attack="fgsm", eps=0, **settings),
            tmp_path / out,
            progress=False,
        )
        store = Store(tmp_path / out)
        return np.array([store.run(one).records["margin"][:4] for one in store.manifests()[1:]])

    state, first = np.random.get_state()[1], margins("a", 4)
    np.testing.assert_allclose(margins("b", 9, batch_size=2), first, atol=1e-4)
    assert (margins("c", 4, seed=1) != first).all() and (np.random.get_state()[1] == state).all()


def test_spatter_without_a_drop_leaves_the_image(library):
    pixels = torch.full((12, 3, 8, 8), 128, dtype=torch.uint8)
    made = generated.corrupted(pixels, Corruption("spatter", 1), list(range(12)))
    assert made.min() >= 127


@pytest.mark.full
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 17, 45)])
def test_every_corruption_is_repeatable_at_any_size(library, shape):
    pixels = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    for name in COMMON + EXTRA:
        first, again = (generated.corrupted(pixels, Corruption(name, 5), [1, -2]) for _ in range(2))
        assert first.shape == pixels.shape and torch.equal(first, again), name
        unchanged = torch.equal(first, (pixels * 255).round().byte())
        assert unchanged == (name == "saturate" and shape[0] == 1), name
