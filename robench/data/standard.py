"""The small standard sets. torchvision downloads them, and is imported only for that."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robench.data.arrays import array_source
from robench.data.folder import class_folders
from robench.data.idx import read_idx
from robench.data.source import DataSettings, Source, existing_folder
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError, first_line

DOWNLOADS = "~/.cache/robench"


def _with_synonyms(*synonyms: str) -> Classes:
    return Classes(tuple(text.split(",")[0] for text in synonyms), synonyms=synonyms)


DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
MNIST_CLASSES = _with_synonyms(*(f"{n}, {word}, {n} - {word}" for n, word in enumerate(DIGITS)))
FASHION_CLASSES = _with_synonyms(
    *("T-shirt/top, T-shirt, tshirt, top", "Trouser, trousers", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot, boot"),
)
CIFAR10_CLASSES = _with_synonyms(
    *("airplane, plane, aeroplane", "automobile, car", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)


def open_mnist(settings: DataSettings) -> Source:
    return _open_idx(settings, "MNIST", MNIST_CLASSES)


def open_fashion_mnist(settings: DataSettings) -> Source:
    return _open_idx(settings, "FashionMNIST", FASHION_CLASSES)


def open_cifar10(settings: DataSettings) -> Source:
    train = [f"data_batch_{number}" for number in range(1, 6)]
    names = train if settings["split"] == "train" else ["test_batch"]
    folder = _fetch(settings, "CIFAR10", ["cifar-10-batches-py", ""], names[-1:])
    batches = [_unpickle(folder / name, "data", "labels") for name in names]
    images, labels = map(np.concatenate, zip(*batches, strict=True))
    return replace(array_source(images.reshape(-1, 3, 32, 32), labels), classes=CIFAR10_CLASSES)


def open_cifar100(settings: DataSettings) -> Source:
    split = settings["split"]
    folder = _fetch(settings, "CIFAR100", ["cifar-100-python", ""], [split])
    images, labels = _unpickle(folder / split, "data", "fine_labels")
    (names,) = _unpickle(folder / "meta", "fine_label_names")
    return replace(array_source(images.reshape(-1, 3, 32, 32), labels), classes=Classes.of(names))


def open_imagenette(settings: DataSettings) -> Source:
    split = settings["split"]
    places = ["imagenette2", "imagenette2-320", "imagenette2-160", ""]
    return class_folders(_fetch(settings, "Imagenette", places, [split], Path.is_dir) / split)


def _open_idx(settings: DataSettings, loader: str, classes: Classes) -> Source:
    prefix = "train" if settings["split"] == "train" else "t10k"
    names = [f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"]
    places = [f"{loader}/raw", "raw", ""]
    folder = _fetch(settings, loader, places, names, lambda path: _or_gzipped(path).is_file())
    images, labels = (read_idx(_or_gzipped(folder / name)) for name in names)
    return replace(array_source(images, labels), classes=classes)


def _or_gzipped(path: Path) -> Path:
    return path if path.is_file() else path.with_suffix(".gz")


def _fetch(
    settings: DataSettings,
    loader: str,
    places: list[str],
    names: list[str],
    present: Callable[[Path], bool] = Path.is_file,
) -> Path:
    """The first of `places` that holds `names`. A download lands in the first place."""
    root = Path(str(settings["path"] or DOWNLOADS)).expanduser()
    if root.exists():
        existing_folder(settings | {"path": root}, "a folder")
    for place in places:
        if all(present(root / place / name) for name in names):
            return root / place
    from torchvision import datasets

    try:
        getattr(datasets, loader)(str(root), download=True)
    except Exception as error:
        raise RobenchError(
            f"{root} does not hold {settings['name']}, and the download failed "
            f"({first_line(error).rstrip(':')}). Set dataset.path to a folder with "
            f"{places[0]}/{names[0]}."
        ) from error
    return root / places[0]


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR ships as pickles. This one builds arrays and nothing else, so no code runs."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core")
        if (module, name) == ("numpy.core.multiarray", "_reconstruct"):
            return np.empty(0).__reduce__()[0]  # wherever this NumPy keeps it
        if (module, name) in (("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def _unpickle(path: Path, *keys: str) -> list[np.ndarray]:
    try:
        with path.open("rb") as file:
            content = _ArrayUnpickler(file, encoding="latin1").load()
        return [np.asarray(content[key]) for key in keys]
    except Exception as error:  # a damaged pickle can raise anything
        raise RobenchError(
            f"{path} is not a CIFAR file ({first_line(error)}). Delete its folder and "
            "download it again."
        ) from error
