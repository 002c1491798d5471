"""Arrays in .npy, .npz and .pt files. Large ones are mapped, and none is unpickled."""

import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robench.data.arrays import array_source, as_array
from robench.data.files import stamp
from robench.data.source import DataSettings, Source, existing_path
from robench.spec.errors import RobenchError, first_line
from robench.spec.table import find_column

SUFFIXES = (".npy", ".npz", ".pt", ".pth")
KEYS = {
    "images": ("images", "x", "image", "imgs", "data", "inputs", "pixels", "x_adv", "adv", "arr_0"),
    "labels": ("labels", "y", "label", "arr_1"),
    "targets": ("targets", "target", "target_labels", "y_target", "arr_2"),
}
LOAD_WHOLE_BELOW = 2**26  # bytes

Arrays = dict[str, Callable[[], Any]]  # each is read only when it is wanted


def open_arrays(settings: DataSettings) -> Source:
    path = existing_path(settings, wanted="an .npz or .pt file with images and labels")
    arrays = _arrays_in(path)
    keys = {what: _key(path, arrays, what, settings) for what in KEYS}
    if not keys["labels"] and settings["labels"] is None:  # torchvision calls its labels targets
        keys["labels"], keys["targets"] = keys["targets"], None
    found = {what: _read(path, arrays[key]) for what, key in keys.items() if key}
    if settings["labels"] is not None:
        found["labels"] = read_array(existing_path(settings, "labels"), "labels")
    for what, other in (("images", ""), ("labels", ", or give their file as dataset.labels")):
        if what not in found:
            raise RobenchError(
                f"Found no {what} in {path}, which holds {_contents(arrays)}. "
                f"Set dataset.{what}_key{other}."
            )
    return array_source(**found, layout=settings["layout"], white=settings["white_level"])


def read_array(path: Path, what: str) -> np.ndarray:
    """A file's only array, or the one that is named as `what` usually is."""
    arrays = _arrays_in(path)
    key = next(iter(arrays)) if len(arrays) == 1 else _named(arrays, KEYS[what])
    if not key:
        raise RobenchError(f"{path} holds {_contents(arrays)}. Name the {what} '{what}'.")
    return as_array(_read(path, arrays[key]), what)


def _key(path: Path, arrays: Arrays, what: str, settings: DataSettings) -> str | None:
    chosen, split = settings[f"{what}_key"], settings["split"]
    if chosen is not None:
        if str(chosen) not in arrays:
            raise RobenchError(
                f"dataset.{what}_key={chosen} is not in {path}, which holds {_contents(arrays)}."
            )
        return str(chosen)
    words, part = KEYS[what], split or "test"
    names = [*(f"{word}{part}" for word in words), *(f"{part}{word}" for word in words)]
    return _named(arrays, names if split else [*words, *names])


def _named(arrays: Arrays, names: Sequence[str]) -> str | None:
    at = find_column(list(arrays), names)
    return None if at is None else list(arrays)[at]


def _contents(arrays: Arrays) -> str:
    return "one unnamed array" if list(arrays) == ["arr_0"] else ", ".join(arrays) or "no arrays"


def _arrays_in(path: Path) -> Arrays:
    if path.is_dir():
        return {file.stem: partial(_map_npy, file) for file in sorted(path.glob("*.npy"))}
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise RobenchError(f"{path} is not an array file. Give one of {', '.join(SUFFIXES)}.")
    if suffix == ".npy":
        return {"arr_0": partial(_map_npy, path)}
    return _read(path, partial(_npz_arrays if suffix == ".npz" else _torch_arrays, path))


def _read(path: Path, reader: Callable[[], Any]) -> Any:
    try:
        return reader()
    except Exception as error:  # NumPy and PyTorch raise many kinds on a damaged file
        if isinstance(error, pickle.UnpicklingError) or "object" in str(error).lower():
            raise RobenchError(
                f"{path} is damaged or holds pickled Python objects, which could run code. "
                "Save the images and labels as plain arrays or tensors."
            ) from error
        raise RobenchError(
            f"Cannot read {path} ({first_line(error)}). Check that it is a whole "
            f"{path.suffix or '.npy'} file."
        ) from error


def _map_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def _npz_arrays(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return {n.removesuffix(".npy"): partial(_npz_member, path, stamp(path), n) for n in names}


@lru_cache(maxsize=3)
def _npz_member(path: Path, _stamp: tuple[int, ...], name: str) -> np.ndarray:
    with zipfile.ZipFile(path) as archive, archive.open(name) as member:
        if archive.getinfo(name).file_size < LOAD_WHOLE_BELOW:
            return np.lib.format.read_array(member, allow_pickle=False)
        # NumPy cannot map a member of an archive. The map outlives the unpacked file's name.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with (unpacked := Path(folder, "array.npy")).open("wb") as file:
                shutil.copyfileobj(member, file)
            return _map_npy(unpacked)


def _torch_arrays(path: Path) -> Arrays:
    content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    if not isinstance(content, dict):
        parts = content if isinstance(content, tuple | list) and len(content) <= 3 else [content]
        content = {f"arr_{index}": part for index, part in enumerate(parts)}
    return {str(key): partial(content.get, key) for key in content}
