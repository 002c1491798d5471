"""A folder for each class, named by WordNet id, class name or number."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from robench.data.files import listing, take_files
from robench.data.source import DataSettings, Source, existing_folder
from robench.spec.classes import imagenet_classes
from robench.spec.errors import RobenchError

SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def open_folder(settings: DataSettings) -> Source:
    root = existing_folder(settings, "a folder that holds a folder for each class")
    if settings["split"] is not None:
        root = root / str(settings["split"])
        if not root.is_dir():
            raise RobenchError(f"There is no folder {root}. Check dataset.split.")
    return class_folders(root)


def class_folders(root: Path) -> Source:
    folders, loose = listing(root)
    if folders and SPLITS.issuperset(name.lower() for name in folders):
        raise RobenchError(
            f"{root} holds splits, not classes. Set dataset.split to {' or '.join(folders)}."
        )
    if loose:
        raise RobenchError(
            f"{root / loose[0]} is in no class folder, so it has no label. Move it into one, or "
            "list the labels in a file and use dataset=csv."
        )
    if all(map(str.isdecimal, folders)):
        folders.sort(key=int)
    ids = [id_ for folder in folders for id_ in _images_below(root, folder)]
    if not ids:
        raise RobenchError(f"{root} has no images. Give a folder with a folder for each class.")
    labels = np.array([id_.partition("/")[0] for id_ in ids])
    classes = imagenet_classes() if tuple(folders) == imagenet_classes().wordnet_ids else None
    return Source(ids, labels, partial(take_files, [root / id_ for id_ in ids]), classes=classes)


def _images_below(root: Path, folder: str) -> Iterator[str]:
    inner, images = listing(root / folder)
    yield from (f"{folder}/{name}" for name in images)
    for name in inner:
        yield from _images_below(root, f"{folder}/{name}")
