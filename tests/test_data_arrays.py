"""Arrays, the standard sets, the sample, settings, and the user's own Dataset."""

import gzip
import json
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

from robench.data import array_files, hold_data, open_images, read_pixels
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing
from robench.spec.presets import preset, preset_names

NHWC = np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8)
BYTES = torch.from_numpy(NHWC).permute(0, 3, 1, 2)
FLOATS = BYTES / 255
LABELS = np.arange(12) % 5
DATASET = TensorDataset(FLOATS, torch.from_numpy(LABELS))
PLAIN = Preprocessing()


def opened(data, preprocessing=PLAIN, classes=None, seed=0):
    return open_images(data, preprocessing, classes, seed)


def pixels_of(images):
    return images.read(range(len(images))).pixels


def assert_clean(images, expected=BYTES, rows=slice(None)):
    assert images.labels.dtype == np.int64
    assert images.labels.tolist() == LABELS[rows].tolist()
    torch.testing.assert_close(pixels_of(images), expected[rows], rtol=0, atol=0)


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.npz", **settings):
        if name.endswith(".npz"):
            np.savez_compressed(tmp_path / name, **content)
        else:
            torch.save(content, tmp_path / name)
        return {"name": "arrays", "path": tmp_path / name, **settings}

    return save


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.npz", {"images": NHWC, "labels": LABELS}, BYTES),
        ("a.npz", {"X": BYTES, "Y": np.eye(5)[LABELS]}, BYTES),
        ("a.npz", {"x_train": NHWC[:2], "x_test": NHWC, "y_test": LABELS[:, None]}, BYTES),
        ("a.npz", {"data": NHWC.astype(np.int64), "targets": LABELS.astype(float)}, BYTES),
        ("a.npz", {"arr_0": NHWC / 255, "arr_1": LABELS}, BYTES.double() / 255),
        ("a.npz", {"images": NHWC[..., 0], "labels": LABELS}, BYTES[:, :1]),
        ("a.pt", {"images": FLOATS, "labels": LABELS.tolist()}, FLOATS),
        ("a.pt", (FLOATS.bfloat16(), torch.tensor(LABELS)), FLOATS.bfloat16().float()),
    ],
)
def test_array_files(saved, name, content, expected):
    images = opened(saved(content, name))
    assert_clean(images, expected)
    assert (images.ids, images.targets) == ([str(row) for row in range(12)], None)


@pytest.mark.parametrize(
    ("dtype", "factor", "white"),
    [("u2", 257, None), (">u2", 257, None), ("u2", 16, 4080), ("i2", 16, 4080), ("f4", 1, 255)],
)
def test_deep_arrays_are_scaled_by_their_white_level(saved, dtype, factor, white):
    deep = (NHWC.astype(int) * factor).astype(dtype)
    assert_clean(opened(saved({"x": deep, "y": LABELS}, white_level=white)), FLOATS)
    if dtype[0] != ">":
        items = list(zip(deep, LABELS, strict=True))
        factory = {"name": "factory", "factory": lambda: items, "white_level": white}
        assert_clean(opened(factory), FLOATS)
    with pytest.raises(RobenchError, match=r"outside \[0,100\].*white_level"):
        opened(saved({"x": deep, "y": LABELS}, white_level=100))


def test_sixteen_bit_arrays_of_eight_bit_values_stay_as_they_are():
    assert_clean(opened((NHWC.astype(np.uint16), LABELS)))
    assert_clean(opened((torch.from_numpy(NHWC.astype(np.uint16) * 257), LABELS)), FLOATS)


def test_npy_files_apart_or_in_a_folder(tmp_path):
    np.save(tmp_path / "x.npy", NHWC)
    np.save(tmp_path / "y.npy", LABELS)
    assert_clean(opened({"name": "arrays", "path": tmp_path}))
    settings = {"name": "arrays", "path": tmp_path / "x.npy"}
    assert_clean(opened(settings | {"labels": tmp_path / "y.npy"}))
    assert torch.equal(read_pixels(tmp_path / "x.npy"), BYTES)
    with pytest.raises(RobenchError, match=r"no labels.*dataset\.labels"):
        opened(settings)


def test_a_large_npz_is_mapped(saved, monkeypatch):
    monkeypatch.setattr(array_files, "LOAD_WHOLE_BELOW", 0)
    settings = saved(
        {"a": NHWC, "b": LABELS, "targets": LABELS + 1}, images_key="a", labels_key="b"
    )
    monkeypatch.setattr(np.lib.format, "read_array", None)
    assert_clean(opened(settings))
    assert opened(settings).targets.tolist() == (LABELS + 1).tolist()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((FLOATS * 4 - 2, LABELS), r"from -2\.0 to 2\.0.*normalised"),
        ((FLOATS * 255, LABELS), r"to 255\.0.*Divide"),
        ((FLOATS.where(FLOATS < 1, torch.nan), LABELS), "NaN"),
        ((NHWC.astype(int) * 2, LABELS), "to 510"),
        ((FLOATS.flatten(1), LABELS), r"shape \(12, 144\)"),
        ((FLOATS[:0], LABELS[:0]), "at least one"),
        ((FLOATS, LABELS[:3]), "12 images but 3 labels"),
        ((FLOATS, LABELS / 2), r"0\.5, in row 1"),
        ((FLOATS, np.ones((12, 5)) / 5), "not one-hot"),
        ((FLOATS, LABELS - 1), "unlabelled"),
        ((FLOATS, None), "labels"),
        (FLOATS, "no labels"),
        (None, "Cannot read images from a NoneType"),
        (TensorDataset(FLOATS), "without both image and label"),
        (TensorDataset(FLOATS - 1, torch.tensor(LABELS)), "normalised"),
        (iter([]), "no images"),
        ("cifar", "Did you mean 'cifar10'"),
        ("photos/val", "name of its layout"),
        ("arrays", r"needs dataset\.path"),
        ("factory", r"needs dataset\.factory"),
        ({"name": "arrays", "path": "absent.npz"}, "does not exist"),
        ({"name": "mnist", "split": "val"}, "test or train"),
        ({"name": "sample", "limt": 3}, "Did you mean 'limit'"),
        ({"name": "sample", "limit": 0}, "limit=0.*greater than or equal to 1"),
        ({"name": "sample", "shuffle": "maybe"}, "shuffle=maybe.*boolean"),
        ({"name": "sample", "path": "photos"}, "dataset=folder"),
        ({"name": "factory", "factory": lambda: 1 / 0}, "ZeroDivisionError"),
        ("sample", "dataset=cifar10"),
    ],
)
def test_mistakes_are_named(data, message):
    with pytest.raises(RobenchError, match=message):
        opened(data)


def test_data_files_run_no_code(saved, tmp_path):
    trap = CreatesFile(tmp_path / "created")
    (tmp_path / "test_batch").write_bytes(pickle.dumps(trap))
    np.save(tmp_path / "a.npy", np.array([trap]))
    for settings in (
        saved({"images": np.array([trap]), "labels": [0]}),
        saved({"images": trap}, "a.pt"),
        {"name": "arrays", "path": tmp_path / "a.npy"},
        {"name": "cifar10", "path": tmp_path},
    ):
        with pytest.raises(RobenchError, match=r"could run code|would call"):
            opened(settings)
    assert not trap.path.exists()


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.pt", "a.h5"])
def test_a_damaged_array_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("<html>")
    with pytest.raises(RobenchError, match=name):
        opened({"name": "arrays", "path": tmp_path / name})


def test_cropped_arrays_are_not_cropped_again():
    assert_clean(opened((BYTES, LABELS), Preprocessing(10, (6, 8))))
    assert_clean(opened(DATASET, Preprocessing(10, (6, 8))), FLOATS)


def test_arrays_of_another_size_are_preprocessed_like_photos():
    preprocessing = Preprocessing(5, 4)
    expected = np.stack([preprocessing(Image.fromarray(image)) for image in NHWC])
    expected = torch.from_numpy(expected).permute(0, 3, 1, 2)
    assert_clean(opened((BYTES, LABELS), preprocessing), expected)
    floats = pixels_of(opened((FLOATS, LABELS), preprocessing))
    torch.testing.assert_close(floats, expected / 255, rtol=0, atol=1.1 / 255)


def test_arrays_take_the_models_channel_count():
    grey = BYTES[:, :1]
    assert_clean(opened((grey, LABELS), Preprocessing(channels=3)), grey.repeat(1, 3, 1, 1))
    assert_clean(opened((grey.repeat(1, 3, 1, 1), LABELS), Preprocessing(channels=1)), grey)
    with pytest.raises(RobenchError, match="2 channels and the model takes 3"):
        pixels_of(opened((BYTES[:, :2], LABELS), Preprocessing(channels=3)))


@pytest.mark.parametrize(("given", "guess"), [(1, 3), (3, 1), (4, 3)])
def test_a_guess_at_the_channels_converts_photos_but_no_tensor(given, guess):
    pixels = FLOATS.repeat(1, 2, 1, 1)[:, :given]
    guessed = Preprocessing(channels=guess, channels_guessed=True)
    for data in ((pixels, LABELS), TensorDataset(pixels, torch.tensor(LABELS))):
        assert_clean(opened(data, guessed), pixels)
        assert opened(data, guessed).hashes != opened(data, Preprocessing(channels=guess)).hashes
    assert pixels_of(opened([(Image.fromarray(NHWC[0]), 0)], guessed)).shape[1] == guess


def test_a_limit_is_a_seeded_sample_that_grows(saved):
    settings = saved({"images": NHWC, "labels": LABELS})
    small, large = (opened(settings | {"limit": limit}) for limit in (4, 8))
    assert (large.ids[:4], large.hashes[:4]) == (small.ids, small.hashes)
    assert_clean(large, rows=[int(id_) for id_ in large.ids])
    assert opened(settings | {"limit": 4}, seed=1).ids != small.ids
    assert opened(settings | {"limit": 4, "shuffle": False}).ids == list("0123") != small.ids


def test_hashes_follow_pixels_labels_and_targets():
    def changed(*data):
        before = opened((FLOATS, LABELS, LABELS)).hashes
        return np.flatnonzero(np.array(opened(data).hashes) != before).tolist()

    pixels, other = FLOATS.clone(), LABELS.copy()
    pixels[3, 0, 0, 0], other[5] = 0.123, 4
    assert changed(pixels, LABELS, LABELS) == [3]
    assert changed(FLOATS, other, LABELS) == changed(FLOATS, LABELS, other) == [5]


def test_the_sample_fits_the_model():
    fashion = Classes.of(torchvision.datasets.FashionMNIST.classes)
    images = opened("sample", Preprocessing(channels=1), fashion)
    assert (pixels_of(images).shape, images.note) == ((1000, 1, 28, 28), "")
    assert images.labels[:5].tolist() == [9, 2, 1, 1, 6]
    photos = opened("sample", Preprocessing(256, 224), imagenet_classes())
    assert (pixels_of(photos).shape, photos.labels.tolist()) == ((3, 3, 224, 224), [285, 967, 872])
    assert "3 images" in photos.note and "dataset=imagenet" in photos.note


def test_opening_imports_no_model_library():
    code = (
        "import sys; from robench.data import open_images;"
        "from robench.spec.pixels import Preprocessing;"
        "open_images('sample', Preprocessing(channels=1), None, 0).read([0]);"
        "print([name for name in ('torchvision', 'timm', 'robench.models') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_preset_has_the_common_settings():
    for name in preset_names("dataset"):
        assert preset("dataset", name)["name"] == name
        assert set(preset("dataset", name)) >= set(preset("dataset", "sample")) - {"spec"}


def write_idx(folder):
    folder.mkdir(parents=True)
    for name, array in {"images-idx3": NHWC[..., 0], "labels-idx1": LABELS}.items():
        header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
        content = header + array.astype(np.uint8).tobytes()
        (folder / f"t10k-{name}-ubyte.gz").write_bytes(gzip.compress(content))


@pytest.mark.parametrize(
    ("name", "loader"), [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")]
)
def test_missing_files_are_downloaded_once(tmp_path, monkeypatch, name, loader):
    def offline(root, download):
        raise RuntimeError("no route")

    settings = {"name": name, "path": tmp_path}
    classes = Classes.of(getattr(torchvision.datasets, loader).classes)
    monkeypatch.setattr(torchvision.datasets, loader, offline)
    with pytest.raises(RobenchError, match=r"download failed.*no route.*dataset\.path"):
        opened(settings)
    monkeypatch.setattr(
        torchvision.datasets, loader, lambda root, download: write_idx(Path(root, loader, "raw"))
    )
    for _ in range(2):
        assert_clean(opened(settings, classes=classes), BYTES[:, :1])
    with pytest.raises(RobenchError, match="not among the model's"):
        opened(settings, classes=imagenet_classes())


def test_cifar_batches_map_by_name(tmp_path):
    pixels = torch.randint(256, (12, 3, 32, 32), dtype=torch.uint8)
    batch = {"data": pixels.flatten(1).numpy(), "labels": LABELS.tolist()}
    names = ["plane", "car", "bird", "cat", "deer"]
    files = {
        "cifar-10-batches-py/test_batch": batch,
        "cifar-100-python/test": batch | {"fine_labels": batch["labels"]},
        "cifar-100-python/meta": {"fine_label_names": names},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(pickle.dumps(content, protocol=2))
    for name in ("cifar10", "cifar100"):
        settings = {"name": name, "path": tmp_path}
        assert_clean(opened(settings), pixels)
        backwards = opened(settings, classes=Classes.of(names[::-1]))
        assert backwards.labels.tolist() == (4 - LABELS).tolist()


def test_the_reference_sets_open_as_they_are(shared):
    mnist = opened({"name": "mnist", "path": shared / "data/mnist"})
    assert (len(mnist), mnist.labels[:4].tolist()) == (10000, [7, 2, 1, 0])
    assert mnist.read([0]).pixels.shape == (1, 1, 28, 28)
    path = shared / "data/cifar10_test_first1000.npz"
    cifar = opened({"name": "arrays", "path": path})
    np.testing.assert_array_equal(pixels_of(cifar).permute(0, 2, 3, 1), np.load(path)["images"])
    assert cifar.description["source"] == path.name


def as_dict(items):
    return dict(zip(("image", "label"), default_collate(items), strict=True))


@pytest.mark.parametrize(
    "data",
    [
        DATASET,
        DataLoader(DATASET, batch_size=5, shuffle=True),
        DataLoader(DATASET, batch_size=None),
        DataLoader(DATASET, batch_size=5, shuffle=True, collate_fn=as_dict),
        [(image, label, "path.png") for image, label in DATASET],
        (list(FLOATS), LABELS),
        {"name": "factory", "factory": lambda size: DATASET, "args": {"size": 3}},
    ],
)
def test_datasets_and_loaders_give_rows_in_order(data):
    state = torch.get_rng_state()
    images = opened(data)
    assert_clean(images, FLOATS)
    assert (images.ids, images.targets) == ([str(row) for row in range(12)], None)
    assert json.loads(json.dumps(images.description)) == images.description
    assert torch.equal(torch.get_rng_state(), state)


def test_samplers_and_collate_functions_count():
    def inverted(items):
        images, labels = default_collate(items)
        return 1 - images, labels, labels + 1

    loader = DataLoader(DATASET, 2, sampler=SubsetRandomSampler([7, 1, 4]), collate_fn=inverted)
    images = opened(loader)
    assert_clean(images, 1 - FLOATS, [1, 4, 7])
    assert (images.ids, images.targets.tolist()) == (["1", "4", "7"], [2, 5, 3])
    assert len(opened(DataLoader(DATASET, 5, drop_last=True))) == 10


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (DATASET[row] for row in self.rows)


def test_iterable_sets_have_ids_that_ignore_their_order():
    forwards = opened(DataLoader(Stream(range(12)), batch_size=5))
    assert_clean(forwards, FLOATS)
    assert opened(Stream(range(11, -1, -1))).ids == forwards.ids[::-1]
    assert len(set(opened(Stream([0, 0])).ids)) == 2


def test_held_data_is_read_once_for_all_models():
    held = hold_data(iter(DataLoader(DATASET, batch_size=5)), 0)
    assert_clean(opened(held), FLOATS)
    assert pixels_of(opened(held, Preprocessing(crop=4))).shape == (12, 3, 4, 4)


def test_a_limit_reads_only_its_items():
    read = []

    class Counted(TensorDataset):
        def __getitem__(self, row):
            read.append(row)
            return DATASET[row]

    images = opened({"name": "factory", "factory": lambda: Counted(FLOATS), "limit": 3})
    assert_clean(images, FLOATS, read)
    assert len(read) == 3


def test_an_image_folders_own_numbering_is_undone(tmp_path):
    for name in ("2", "10"):
        (tmp_path / name).mkdir()
        Image.fromarray(NHWC[0]).save(tmp_path / name / "a.png")
    dataset = torchvision.datasets.ImageFolder(tmp_path)
    assert opened(dataset, classes=imagenet_classes()).labels.tolist() == [10, 2]
