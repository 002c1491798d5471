"""SVHN, GTSRB and Tiny-ImageNet in their published layouts, and every set's class names."""

import numpy as np
import pytest
import scipy.io
import torchvision
from PIL import Image
from test_data_files import IMAGENET, PIXELS, WNIDS, encoded, opened, pixels_of, write, write_images

from robench.data import hold_data, own_classes
from robench.data.standard import declared_classes
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError


def assert_as_torchvision(images, dataset):
    assert images.labels.tolist() == [label for _, label in dataset]
    np.testing.assert_array_equal(pixels_of(images), [image for image, _ in dataset])


def write_svhn(root, split):
    content = {"X": PIXELS.transpose(1, 2, 3, 0), "y": np.array([[10], [1], [9], [10]], np.uint8)}
    scipy.io.savemat(root / f"{split}_32x32.mat", content)


@pytest.mark.parametrize("split", ["test", "extra"])
def test_svhn_is_downloaded_by_split_and_calls_ten_zero(tmp_path, monkeypatch, split):
    svhn = torchvision.datasets.SVHN
    monkeypatch.setattr(svhn, "download", lambda self: write_svhn(tmp_path, self.split))
    monkeypatch.setattr(svhn, "_check_integrity", lambda self: True)
    images = opened("svhn", tmp_path, None, split=split)
    assert_as_torchvision(images, svhn(tmp_path, split))
    words = ["nine", "one", "zero"]
    assert opened("svhn", tmp_path, Classes.of(words), split=split).labels.tolist() == [2, 1, 0, 2]
    write(tmp_path / f"{split}_32x32.mat", "<html>")
    with pytest.raises(RobenchError, match=r"\.mat is damaged"):
        opened("svhn", tmp_path, split=split)


def test_gtsrb_equals_torchvisions(tmp_path):
    root, rows = tmp_path / "gtsrb", ["Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId"]
    for number, (image, label) in enumerate(zip(PIXELS, [16, 1, 42, 0], strict=True)):
        write(root / f"GTSRB/Final_Test/Images/{number:05}.ppm", encoded(image, "PPM"))
        write(root / f"GTSRB/Training/{number:05}/00000_00000.ppm", encoded(image, "PPM"))
        write(root / f"GTSRB/Training/{number:05}/GT-{number:05}.csv", rows[0])
        rows.append(f"{number:05}.ppm;8;6;1;1;7;5;{label}")
    write(root / "GT-final_test.csv", "\r\n".join(rows))
    for split, path in (("test", tmp_path), ("train", tmp_path), ("test", root)):
        images = opened("gtsrb", path, None, split=split)
        assert_as_torchvision(images, torchvision.datasets.GTSRB(tmp_path, split))
    assert (len(images.classes.names), images.classes.index("stop")) == (43, 14)


@pytest.mark.parametrize(
    "layout",
    [
        "val/images/{0}",
        "val/{1}/{0}",
        "val/images/{1}/{0}",
        "val/{1}/images/{0}",
        "train/{1}/images/{0}",
    ],
)
def test_tiny_imagenet_as_published_or_sorted(tmp_path, layout):
    root, labels = tmp_path / "tiny-imagenet-200", [1, 30, 207, 900]
    rows = [(f"val_{at}.JPEG", WNIDS[label]) for at, label in enumerate(labels)]
    write_images(root, [layout.format(*row) for row in rows])
    write(root / "val/val_annotations.txt", "".join(f"{a}\t{b}\t0\t32\t44\t62\n" for a, b in rows))
    order = write(root / "wnids.txt", "\n".join(WNIDS[label] for label in reversed(labels)))
    split = layout.partition("/")[0]
    images = opened("tiny_imagenet", tmp_path, None, split=split)
    assert (images.labels.tolist(), images.targets) == ([0, 1, 2, 3], None)
    np.testing.assert_array_equal(pixels_of(images), PIXELS)
    assert opened("tiny_imagenet", root, split=split).labels.tolist() == labels
    settings = {"name": "tiny_imagenet", "path": root, "split": split}
    assert own_classes(hold_data(settings, 0)).natural_names[2] == "golden retriever"
    assert own_classes(hold_data(settings | {"classes": order}, 0)).index(WNIDS[900]) == 0


def test_tiny_imagenet_is_not_downloaded(tmp_path):
    for path, message in ((None, r"needs dataset\.path"), (tmp_path, r"val and wnids\.txt")):
        with pytest.raises(RobenchError, match=message):
            opened("tiny_imagenet", path)


def test_natural_names_are_distinct_words():
    sets = ("mnist", "fashion_mnist", "cifar10", "svhn", "gtsrb")
    for classes in (IMAGENET, *map(declared_classes, sets)):
        assert len({name.casefold() for name in classes.natural_names}) == len(classes.names)
    assert Classes.of(["aquarium_fish"]).natural_names == ["aquarium fish"]


@pytest.mark.parametrize(
    ("layout", "folders", "names"),
    [
        ("imagenette", [WNIDS[0], WNIDS[217]], ["tench", "English springer"]),
        ("folder", ["cat", "sea_lion"], ["cat", "sea lion"]),
        ("folder", ["0", "1"], None),
    ],
)
def test_a_model_that_takes_the_sets_own_classes_fits_its_labels(tmp_path, layout, folders, names):
    for folder in folders:
        write(tmp_path / "val" / folder / "a.png", encoded(Image.new("RGB", (2, 2))))
    classes = own_classes(hold_data({"name": layout, "path": tmp_path, "split": "val"}, 0))
    assert (classes and classes.natural_names) == names
    assert opened(layout, tmp_path, classes, split="val").labels.tolist() == [0, 1]
