"""ImageNet in class folders, or flat with Kaggle's or the devkit's labels."""

import io
import re
import tarfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from robench.data.files import listing, take_files
from robench.data.folder import class_folders
from robench.data.listed import read_label_file
from robench.data.source import DataSettings, Source, existing_folder, existing_path, photo_name
from robench.spec.classes import imagenet_classes
from robench.spec.errors import RobenchError, first_line
from robench.spec.table import read_text

KAGGLE_COLUMNS = {"path": ("ImageId",), "label": ("PredictionString",)}
DEVKIT = "ILSVRC2012_devkit_t12"
GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
DEVKIT_FILES = (GROUND_TRUTH, "meta.mat")
LABEL_FILES = (
    "LOC_val_solution.csv",
    f"{DEVKIT}/data/{GROUND_TRUTH}",
    f"data/{GROUND_TRUTH}",
    GROUND_TRUTH,
    f"{DEVKIT}.tar.gz",
)
KAGGLE_DEPTH = 4  # folders between its label file and its images


def open_imagenet(settings: DataSettings) -> Source:
    root = existing_folder(settings, "the folder that holds val/; ImageNet is not downloaded")
    split = settings["split"]
    places = (split, f"ILSVRC/Data/CLS-LOC/{split}", f"ILSVRC2012_img_{split}")
    folder = next((root / place for place in places if (root / place).is_dir()), root)
    images = listing(folder)[1]
    if not images:
        return replace(class_folders(folder), classes=imagenet_classes())
    path = _label_file(settings, folder)
    labels = _kaggle(path, images) if path.suffix.lower() == ".csv" else _devkit(path, images)
    if None in labels:
        raise RobenchError(
            f"{path} has no label for {images[labels.index(None)]}. Give the labels of this split."
        )
    take = partial(take_files, [folder / name for name in images])
    return Source(images, np.array(labels), take, classes=imagenet_classes())


def _label_file(settings: DataSettings, folder: Path) -> Path:
    if settings["labels"] is None:
        places = [folder, *folder.absolute().parents[:KAGGLE_DEPTH]]
    else:
        places = [existing_path(settings, "labels")]
        if places[0].is_file():
            return places[0]
    for path in (place / name for place in places for name in LABEL_FILES):
        if path.is_file():
            return path
    raise RobenchError(
        f"The images in {folder} are in no class folders, so they need a label file. Set "
        f"dataset.labels to Kaggle's LOC_val_solution.csv, or to the devkit's {GROUND_TRUTH}."
    )


def _kaggle(path: Path, images: list[str]) -> list[str | None]:
    rows = zip(*read_label_file(path, KAGGLE_COLUMNS)[1].values(), strict=True)
    labels = {photo_name(name).casefold(): boxes.split()[0] for name, boxes in rows}
    return [labels.get(photo_name(name).casefold()) for name in images]


def _devkit(path: Path, images: list[str]) -> list[str | None]:
    """Line N labels image N, counting from 1 in the class order of meta.mat."""
    text, meta = _devkit_archive(path) if path.suffix == ".gz" else (read_text(path), None)
    entries = text.split()
    if any(map(str.isdecimal, entries)):
        wordnet_ids = _devkit_classes(path, meta)
        if stray := [entry for entry in entries if entry not in wordnet_ids]:
            raise RobenchError(
                f"{path} holds '{stray[0]}', which is no class number of the devkit. "
                "For a list of file names and labels use dataset=csv."
            )
        entries = [wordnet_ids[entry] for entry in entries]
    labels = dict(enumerate(entries, 1))
    numbers = [re.search(r"val_(\d{8})", name, re.IGNORECASE) for name in images]
    return [labels.get(int(number[1])) if number else None for number in numbers]


def _devkit_archive(path: Path) -> tuple[str, bytes]:
    try:
        with tarfile.open(path) as archive:
            members = (archive.extractfile(f"{DEVKIT}/data/{name}") for name in DEVKIT_FILES)
            text, meta = (member.read() for member in members if member)
        return text.decode(), meta
    except (tarfile.TarError, EOFError, KeyError, ValueError) as error:
        raise RobenchError(
            f"{path} is not the whole devkit ({first_line(error)}). Download it again."
        ) from error


def _devkit_classes(path: Path, meta: bytes | None) -> dict[str, str]:
    from scipy.io import loadmat

    try:
        content = meta or path.with_name("meta.mat").read_bytes()
        synsets = loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
        return {str(int(one["ILSVRC2012_ID"])): str(one["WNID"]) for one in synsets}
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise RobenchError(
            f"{path.name} counts from 1 in the devkit's own class order, which only its meta.mat "
            f"tells ({first_line(error)}). Put meta.mat beside it, or use LOC_val_solution.csv."
        ) from error
