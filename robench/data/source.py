"""What every layout is read into: ids and labels now, and images once some are chosen."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from robench.spec.classes import Classes
from robench.spec.errors import RobenchError

HUB_SUFFIX = re.compile(r"(?<=\d)_n\d{8}$")  # as in ILSVRC2012_val_00000293_n01440764

DataSettings = dict[str, Any]
# An image file, its content, a decoded photo, or an HWC array.
Raw = Path | bytes | Image.Image | np.ndarray


class Taken(NamedTuple):
    """The images of some rows, in the order of those rows."""

    digests: Sequence[bytes]
    fetch: Callable[[int], Raw]  # safe to call from several threads


@dataclass(frozen=True)
class Source:
    ids: list[str]
    labels: np.ndarray  # integers or text, as the files have them
    take: Callable[[Sequence[int]], Taken]
    targets: np.ndarray | None = None
    classes: Classes | None = None  # what the integers mean, where the set says so
    cropped: bool = False  # resized and cropped already, so never to be cropped again
    note: str = ""
    title: str = ""  # for reports, where the setting's name says too little


def photo_name(id_: str) -> str:
    """What names a photo in every layout: no folder, extension or the class that hubs append."""
    return HUB_SUFFIX.sub("", id_.rsplit("/", 1)[-1].rsplit(".", 1)[0])


def existing_path(settings: DataSettings, key: str = "path", wanted: str = "") -> Path:
    """The file or folder that a setting names."""
    if settings[key] is None:
        raise RobenchError(f"dataset={settings['name']} needs dataset.{key}: {wanted}.")
    return existing(settings[key], f"dataset.{key}=")


def existing(given: object, setting: str = "") -> Path:
    if not (path := Path(str(given)).expanduser()).exists():
        raise RobenchError(f"{setting}{path} does not exist. Relative paths start at {Path.cwd()}.")
    return path


def existing_folder(settings: DataSettings, wanted: str) -> Path:
    if not (path := existing_path(settings, wanted=wanted)).is_dir():
        raise RobenchError(
            f"{path} is a file, and dataset={settings['name']} takes {wanted}. "
            "Unpack an archive first; for other files use dataset=csv, parquet or arrays."
        )
    return path
