"""From what the user gives as data to an ImageSet for one model."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from robench.data import standard
from robench.data.array_files import open_arrays
from robench.data.arrays import array_source
from robench.data.folder import open_folder
from robench.data.image_set import ImageSet
from robench.data.imagenet import open_imagenet
from robench.data.labels import LabelMap, named_classes
from robench.data.listed import open_csv, open_nips2017
from robench.data.parquet import open_parquet
from robench.data.sample import open_sample
from robench.data.selection import limited, subset_rows
from robench.data.source import DataSettings, Source
from robench.data.torch_sets import torch_source
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError, first_line, unknown
from robench.spec.pixels import Preprocessing
from robench.spec.plugins import resolve
from robench.spec.presets import preset

LAYOUTS: dict[str, Callable[[DataSettings], Source]] = {
    "arrays": open_arrays,
    "cifar10": standard.open_cifar10,
    "cifar100": standard.open_cifar100,
    "csv": open_csv,
    "fashion_mnist": standard.open_fashion_mnist,
    "folder": open_folder,
    "imagenet": open_imagenet,
    "imagenette": standard.open_imagenette,
    "mnist": standard.open_mnist,
    "nips2017": open_nips2017,
    "parquet": open_parquet,
}
LOGITS = ("all", "subset")


@dataclass(frozen=True)
class HeldData:
    settings: DataSettings
    source: Source | None  # None for the sample, which depends on the model
    selected: bool = False  # whether the subset and the limit are applied already


def hold_data(data: Any, seed: int) -> HeldData:
    """Read `data` once for several calls of `open_images`, which takes the result as its data."""
    if isinstance(data, HeldData):
        return data
    try:
        if not isinstance(data, str | Path | Mapping):
            settings = preset("dataset", "factory") | {
                "name": "tensors" if _is_pair(data) else "dataset"
            }
            return _in_memory(data, settings, seed)
        settings = _settings(data)
        if settings["name"] == "factory":
            return _in_memory(_call_factory(settings), settings, seed)
        return HeldData(
            settings, None if settings["name"] == "sample" else LAYOUTS[settings["name"]](settings)
        )
    except OSError as error:
        raise _unreadable(error) from error


def open_images(
    data: Any, preprocessing: Preprocessing, classes: Classes | None, seed: int
) -> ImageSet:
    """`data` is a name, a mapping of settings, (images, labels), a Dataset or a DataLoader."""
    held = hold_data(data, seed)
    try:
        return _image_set(held, preprocessing, classes, seed)
    except OSError as error:
        raise _unreadable(error) from error


def _image_set(
    held: HeldData, preprocessing: Preprocessing, classes: Classes | None, seed: int
) -> ImageSet:
    settings, source = held.settings, held.source or open_sample(preprocessing, classes)
    choice = settings | {"subset": None, "limit": None} if held.selected else settings
    rows = subset_rows(source.ids, source.labels, choice)
    ids = [source.ids[row] for row in rows]
    chosen = limited(ids, choice, seed)

    # Labels are mapped before the limit, so that it hides no mistake and changes no class.
    own = source.classes if settings["classes"] is None else named_classes(settings["classes"])
    to_model = LabelMap(own, classes, settings["first_label"])
    labels, names = to_model(source.labels[rows], ids)
    logits = np.unique(labels).tolist() if settings["logits"] == "subset" else None
    # Scoring over other logits changes verdicts, so it must change the hashes too.
    scope = hashlib.sha256(str(logits and np.unique(names).tolist()).encode()).digest()
    targets, target_names = None, np.full(len(ids), "")
    if source.targets is not None:
        targets, target_names = to_model(source.targets[rows], ids)

    taken = source.take([rows[at] for at in chosen])
    texts = [f"{names[at]}\0{target_names[at]}".encode(errors="replace") for at in chosen]
    return ImageSet(
        ids=[ids[at] for at in chosen],
        labels=labels[chosen],
        targets=None if targets is None else targets[chosen],
        hashes=[
            hashlib.sha256(scope + digest + text).hexdigest()[:16]
            for digest, text in zip(taken.digests, texts, strict=True)
        ],
        classes=classes or own,
        logits=logits,
        description=_description(settings | {"name": source.title or settings["name"]}),
        note=source.note,
        preprocessing=preprocessing,
        skip_corrupt=settings["skip_corrupt"],
        fetch=taken.fetch,
    )


def _settings(data: str | Path | Mapping[str, Any]) -> DataSettings:
    given = dict(data) if isinstance(data, Mapping) else {"name": str(data)}
    if "name" not in given or Path(str(given["name"])).parent.name:
        raise RobenchError(
            "Data needs the name of its layout beside its path, such as "
            '{"name": "folder", "path": "photos/val"}.'
        )
    settings = preset("dataset", given["name"], given)
    for key, least in (("limit", 1), ("first_label", 0)):
        value = settings[key]
        if key == "limit" and value is None:
            continue
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise RobenchError(f"dataset.{key}={value} must be a whole number, {least} or more.")
        settings[key] = int(value)
    for key in ("shuffle", "skip_corrupt"):
        if not isinstance(settings[key], bool):
            raise RobenchError(f"dataset.{key}={settings[key]} must be true or false.")
    if settings["logits"] not in LOGITS:
        raise unknown("dataset.logits", settings["logits"], LOGITS)
    if settings["name"] == "sample" and settings["path"] is not None:
        raise RobenchError(
            "dataset.path needs the layout too: add dataset=folder, csv, parquet, arrays or "
            "the name of a standard set."
        )
    if settings["name"] in ("sample", "csv", "nips2017"):
        only = preset("dataset", settings["name"])["split"]
        if settings["split"] != only:
            raise RobenchError(
                f"dataset={settings['name']} has one split. Leave dataset.split out."
            )
    return settings


def _call_factory(settings: DataSettings) -> Any:
    factory, arguments = settings["factory"], settings["args"] or {}
    if not (isinstance(factory, str) or callable(factory)) or not isinstance(arguments, Mapping):
        raise RobenchError(
            "dataset=factory needs dataset.factory=file.py:name or module:name, a function or "
            "class that returns a Dataset. dataset.args is a mapping of its keyword arguments."
        )
    function = resolve(factory) if isinstance(factory, str) else factory
    passed = {key: settings[key] for key in ("path", "split") if settings[key] is not None}
    try:
        return function(**passed, **arguments)
    except Exception as error:
        raise RobenchError(
            f"dataset.factory={_text(factory)} raised {first_line(error)}. It is called with "
            "dataset.args, and with path and split where those are set."
        ) from error


def _is_pair(data: Any) -> bool:
    """Whether this is (images, labels) or (images, labels, targets), not a list of items."""
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        return False
    if isinstance(data[0], list | tuple):
        return all(isinstance(one, Image.Image) or getattr(one, "ndim", 0) > 2 for one in data[0])
    return isinstance(data[0], torch.Tensor | np.ndarray)


def _in_memory(data: Any, settings: DataSettings, seed: int) -> HeldData:
    if _is_pair(data):
        if not isinstance(data[0], list | tuple):
            return HeldData(settings, array_source(*data))
        data = list(zip_longest(*data))  # a list of images, whose sizes may differ
    if isinstance(data, torch.Tensor | np.ndarray):
        raise RobenchError("The images have no labels. Give the pair (images, labels).")
    return HeldData(settings, *torch_source(data, settings, seed))


def _description(settings: DataSettings) -> dict[str, Any]:
    origin = settings["path"] or settings.get("factory")
    source = origin and Path(_text(origin)).expanduser().resolve().name
    return json.loads(json.dumps(settings | {"source": source}, default=_text, skipkeys=True))


def _text(value: object) -> str:
    """The same in every process, which an object's address would not be."""
    if isinstance(value, str | Path):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)


def _unreadable(error: OSError) -> RobenchError:
    return RobenchError(
        f"Cannot read {error.filename or 'the data'}: {error.strerror or error}. "
        "Check the path and its permissions."
    )
