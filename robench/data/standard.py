"""The small standard sets. torchvision downloads those it has, and is imported only for that.

A config's `spec` names each split's files, the `places` where they may lie, and the classes.
"""

import gzip
import pickle
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robench.data.arrays import array_source
from robench.data.files import listing
from robench.data.folder import class_folders
from robench.data.listed import COLUMNS, listed_images
from robench.data.source import DataSettings, Source, existing_folder
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError, first_line
from robench.spec.presets import config_file
from robench.spec.table import read_text

DOWNLOADS = "~/.cache/robench"
GTSRB_COLUMNS = {"path": ("Filename",), "label": ("ClassId",)}


def declared_classes(name: str) -> Classes:
    """Each class's names with commas between them, or another set that has the same classes."""
    if isinstance(given := config_file(f"dataset/{name}")["spec"]["classes"], str):
        return declared_classes(given)
    return Classes(tuple(text.split(",")[0] for text in given), synonyms=tuple(given))


def open_idx(settings: DataSettings) -> Source:
    images, labels = map(read_idx, _files(settings))
    return replace(array_source(images, labels), classes=declared_classes(settings["name"]))


def open_cifar(settings: DataSettings) -> Source:
    files, fine = _files(settings), settings["name"] == "cifar100"
    batches = [_unpickle(file, "data", "fine_labels" if fine else "labels") for file in files]
    images, labels = map(np.concatenate, zip(*batches, strict=True))
    names = _unpickle(files[0].with_name("meta"), "fine_label_names") if fine else []
    classes = Classes.of(*names) if fine else declared_classes("cifar10")
    return replace(array_source(images.reshape(-1, 3, 32, 32), labels), classes=classes)


def open_imagenette(settings: DataSettings) -> Source:
    return class_folders(*_files(settings))


def open_svhn(settings: DataSettings) -> Source:
    from scipy.io import loadmat

    (path,) = _files(settings)
    try:
        content = loadmat(path, variable_names=("X", "y"))
        images, labels = content["X"].transpose(3, 0, 1, 2), content["y"] % 10  # 0 is written 10
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise _damaged(path, error) from error
    return replace(array_source(images, labels), classes=declared_classes("svhn"))


def open_gtsrb(settings: DataSettings) -> Source:
    folder, *table = _files(settings)
    source = listed_images(table[0], GTSRB_COLUMNS, folder) if table else class_folders(folder)
    return replace(source, classes=declared_classes("gtsrb"))


def open_tiny_imagenet(settings: DataSettings) -> Source:
    existing_folder(settings, "the folder tiny-imagenet-200, which is not downloaded")
    folder, wordnet_ids = _files(settings)
    table, images = folder / "val_annotations.txt", folder / "images"
    inner, flat = listing(images) if images.is_dir() else ([], [])
    if flat:
        source = listed_images(table, COLUMNS, images)
    else:  # many sort val/ into class folders, in images/ or beside it
        source = class_folders(images if inner else folder)
    return replace(source, classes=Classes.of(sorted(read_text(wordnet_ids).split())))


def _files(settings: DataSettings) -> list[Path]:
    """The split's files, gzipped or not, from the first place that has all. Else downloaded."""
    root, spec = Path(str(settings["path"] or DOWNLOADS)).expanduser(), settings["spec"]
    names, places = spec["splits"][settings["split"]], spec["places"]
    if root.exists():
        existing_folder(settings | {"path": root}, "a folder")

    def found(place: str) -> list[Path]:
        paths = (root / place / name for name in names)
        return [path if path.exists() else path.with_suffix(".gz") for path in paths]

    if files := next((one for one in map(found, places) if all(map(Path.exists, one))), None):
        return files
    remedy = f"Set dataset.path to a folder with {' and '.join(names)}."
    if "torchvision" not in spec:
        raise RobenchError(f"{root} does not hold {settings['name']}. {remedy}")
    from torchvision import datasets

    options = {"split": settings["split"]} if spec.get("download_by_split") else {}
    try:
        getattr(datasets, spec["torchvision"])(str(root), download=True, **options)
    except Exception as error:
        raise RobenchError(
            f"{root} does not hold {settings['name']}, and the download failed "
            f"({first_line(error).rstrip(':')}). {remedy}"
        ) from error
    return found(places[0])


def read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not content.startswith(b"\0\0\x08"):  # unsigned bytes
            raise ValueError("no idx header")
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, struct.error, zlib.error) as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> RobenchError:
    return RobenchError(f"{path} is damaged ({first_line(error)}). Delete it and download it anew.")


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
        raise _damaged(path, error) from error
