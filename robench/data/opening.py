"""From what the user gives as data to an ImageSet for one model."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from robench.data.arrays import array_source
from robench.data.decode import Decoding
from robench.data.image_set import ImageSet
from robench.data.labels import WHOLE_NUMBER, LabelMap, named_classes
from robench.data.sample import open_sample
from robench.data.selection import limited, subset_rows
from robench.data.source import DataSettings, Source, photo_name
from robench.data.torch_sets import torch_source
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError, first_line
from robench.spec.pixels import Preprocessing
from robench.spec.plugins import resolve
from robench.spec.presets import config_file, preset
from robench.spec.validation import checked, declared

RULES: dict[str, Any] = {
    "limit": declared({"type": "int", "ge": 1, "nullable": True}),
    "first_label": declared({"type": "int", "ge": 0}),
    "white_level": declared({"type": "float", "gt": 0, "lt": 2**64, "nullable": True}),
    "layout": Literal["auto", "nchw", "nhwc"],
    "args": dict[str, Any] | None,
    "logits": Literal["all", "subset"],
    **dict.fromkeys(("shuffle", "skip_corrupt", "upright"), declared({"type": "bool"})),
}


@dataclass(frozen=True)
class HeldData:
    settings: DataSettings
    source: Source | None  # None for the sample, which depends on the model
    selected: bool = False  # whether the subset and the limit are applied already


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RobenchError(
            f"Cannot read {error.filename or 'the data'}: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from error


@_reading()
def hold_data(data: Any, seed: int) -> HeldData:
    """Read `data` once for several calls of `open_images`, which takes the result as its data."""
    if isinstance(data, HeldData):
        return data
    if not isinstance(data, str | Path | Mapping):
        name = "tensors" if _is_pair(data) else "dataset"
        return _in_memory(data, preset("dataset", "factory") | {"name": name}, seed)
    settings = checked_data_settings(data)
    if settings["name"] == "factory":
        return _in_memory(_call_factory(settings), settings, seed)
    reader = settings["spec"].get("reader")
    return HeldData(settings, reader and resolve_name(reader)(settings))


@_reading()
def open_images(
    data: Any, preprocessing: Preprocessing, classes: Classes | None, seed: int
) -> ImageSet:
    """`data` is a name, a mapping of settings, (images, labels), a Dataset or a DataLoader."""
    held = hold_data(data, seed)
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
    targets, target_names = None, np.full(len(ids), "")
    if source.targets is not None:
        targets, target_names = to_model(source.targets[rows], ids)

    taken = source.take([rows[at] for at in chosen])
    decoding, first = Decoding.of(settings), taken.fetch(0)
    # All that changes an image's pixels or its verdict must change its hash too.
    scope = str(logits and np.unique(names).tolist())
    guess = preprocessing.channels if preprocessing.channels_guessed else None
    if isinstance(first, np.ndarray) and guess not in (None, first.shape[2]):
        preprocessing, scope = replace(preprocessing, channels=None), f"{scope} as given"
    if source.cropped and preprocessing.size:
        preprocessing = replace(preprocessing, resize=preprocessing.size, crop=None)
    start, hashes = hashlib.sha256(scope.encode()).digest(), []
    encoded = isinstance(first, Path | bytes) and decoding != Decoding()
    for position, (at, digest) in enumerate(zip(chosen, taken.digests, strict=True)):
        mark = decoding.effect_on(taken.fetch(position)) if encoded else ""
        text = f"{names[at]}\0{target_names[at]}{mark}".encode(errors="replace")
        hashes.append(hashlib.sha256(start + digest + text).hexdigest()[:16])
    ids, photos = [ids[at] for at in chosen], Counter(map(photo_name, source.ids))
    return ImageSet(
        ids=ids,
        key_names=[name if photos[name := photo_name(id_)] == 1 else id_ for id_ in ids],
        labels=labels[chosen],
        targets=None if targets is None else targets[chosen],
        hashes=hashes,
        classes=classes or own,
        logits=logits,
        description=_description(settings | {"name": source.title or settings["name"]}),
        note=source.note,
        preprocessing=preprocessing,
        decoding=decoding,
        skip_corrupt=settings["skip_corrupt"],
        fetch=taken.fetch,
    )


def own_classes(held: HeldData) -> Classes | None:
    """What the data set calls its classes, if it names them, for a model that has none yet."""
    if held.settings["classes"] is not None:
        return named_classes(held.settings["classes"])
    if not held.source or held.source.classes:
        return held.source.classes if held.source else None
    names = sorted({str(label).strip() for label in np.unique(held.source.labels)})
    return None if any(map(WHOLE_NUMBER.fullmatch, names)) else Classes.of(names)


def checked_data_settings(data: str | Path | Mapping[str, Any]) -> DataSettings:
    given = dict(data) if isinstance(data, Mapping) else {"name": str(data)}
    if "name" not in given or Path(str(given["name"])).parent.name:
        raise RobenchError(
            "Data needs the name of its layout beside its path, such as "
            '{"name": "folder", "path": "photos/val"}.'
        )
    settings = preset("dataset", given["name"], given)
    settings["spec"] = config_file(f"dataset/{given['name']}").get("spec", {})
    for key in RULES.keys() & settings:
        settings[key] = checked(f"dataset.{key}", settings[key], RULES[key])
    if settings["name"] == "sample" and settings["path"] is not None:
        raise RobenchError(
            "dataset.path needs the layout too: add dataset=folder, csv, parquet, arrays or "
            "the name of a standard set."
        )
    if settings["split"] not in (splits := [*settings["spec"].get("splits", [settings["split"]])]):
        remedy = f"Set dataset.split to {' or '.join(splits)}" if splits[1:] else "Leave it out"
        raise RobenchError(f"dataset={given['name']} has no split '{settings['split']}'. {remedy}.")
    return settings


def _call_factory(settings: DataSettings) -> Any:
    factory, arguments = settings["factory"], settings["args"] or {}
    if not (isinstance(factory, str) or callable(factory)):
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
            arrays = dict(zip(("images", "labels", "targets"), data, strict=False))
            return HeldData(settings, array_source(**arrays, white=settings["white_level"]))
        data = list(zip_longest(*data))  # a list of images, whose sizes may differ
    if isinstance(data, torch.Tensor | np.ndarray):
        raise RobenchError("The images have no labels. Give the pair (images, labels).")
    return HeldData(settings, *torch_source(data, settings, seed))


def _description(settings: DataSettings) -> dict[str, Any]:
    origin = settings["path"] or settings.get("factory")
    path, home = Path(_text(origin)).expanduser().resolve(), Path.home().resolve()
    parts = path.relative_to(home if path.is_relative_to(home) else path.anchor).parts
    found = {"source": "".join(parts[-1:]), "place": "/".join(parts[-3:])}
    facts = settings | (found if origin else dict.fromkeys(found))
    facts.pop("spec", None)
    return json.loads(json.dumps(facts, default=_text, skipkeys=True))


def _text(value: object) -> str:
    """The same in every process, which an object's address would not be."""
    if isinstance(value, str | Path):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)
