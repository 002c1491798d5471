"""The small standard sets. torchvision downloads them, and is imported only for that.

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
from robench.data.folder import class_folders
from robench.data.source import DataSettings, Source, existing_folder
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError, first_line
from robench.spec.presets import config_file

DOWNLOADS = "~/.cache/robench"


def declared_classes(name: str) -> Classes:
    synonyms = tuple(config_file(f"dataset/{name}")["spec"]["classes"])
    return Classes(tuple(text.split(",")[0] for text in synonyms), synonyms=synonyms)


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
    from torchvision import datasets

    try:
        getattr(datasets, spec["torchvision"])(str(root), download=True)
    except Exception as error:
        raise RobenchError(
            f"{root} does not hold {settings['name']}, and the download failed "
            f"({first_line(error).rstrip(':')}). Set dataset.path to a folder with "
            f"{places[0]}/{names[0]}."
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
        raise RobenchError(
            f"{path} is damaged ({first_line(error)}). Delete it and download it again."
        ) from error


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
