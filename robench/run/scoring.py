"""Judges adversarial images that were made elsewhere."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch
from torch import Tensor

from robench.attacks.base import OpenSweep, Plan, Stage
from robench.attacks.given import Given
from robench.data import read_photo, read_pixels
from robench.data.threads import map_in_threads
from robench.engine.model_on_data import ModelOnData
from robench.run.execution import Execution, executing
from robench.run.export import png_name, radius_folder
from robench.run.job import Job
from robench.runtime.rows import Rows
from robench.spec.errors import RobenchError, first_line
from robench.spec.pixels import Preprocessing
from robench.spec.settings import Settings
from robench.store import digest
from robench.threats.norms import NORMS, Norm, as_float

Reader = Callable[[str], Tensor]  # from an image's id to its CxHxW pixels


def run_scoring(
    model: Any, data: Any, given: Any, settings: Settings, out: str | Path | None, progress: bool
) -> Execution:
    settings = replace(settings, transfer=False, export=None, escalate=False)
    if isinstance(given, str | Path) and (export := _export_in(Path(given).expanduser())):
        settings = _with_exported_threat(settings, export)
        sources = {eps: export / radius_folder(eps) for eps in settings.radii}
    elif len(settings.radii) == 1:
        sources = {settings.radii[0]: given}
    else:
        raise RobenchError("Give the one radius that these images were made for, as in eps=8.")
    with executing(model, data, settings, out, progress) as execution:
        execution.jobs += [_job(execution, pair, sources) for pair in execution.models]
        execution.complete(execution.jobs)
    return execution


def _with_exported_threat(settings: Settings, export: Path) -> Settings:
    try:
        threat = json.loads((export / "export.json").read_bytes())
        fields = {key: threat[key] for key in ("norm", "target", "seed")}
        return replace(settings, radii=tuple(threat["eps"]), **fields)
    except (ValueError, KeyError, TypeError) as error:
        raise RobenchError(f"{export}/export.json is damaged ({first_line(error)}).") from error


def _export_in(folder: Path) -> Path | None:
    patterns = ("export.json", "*/export.json", "export/*/export.json")
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if len(found) > 1:
        raise RobenchError(f"{folder} holds {len(found)} exports. Name one, such as {found[0]}.")
    return found[0] if found else None


def _job(execution: Execution, pair: ModelOnData, sources: dict[float, Any]) -> Job:
    opened = {eps: _open(source, pair) for eps, source in sources.items()}
    images = digest([content for _, content in opened.values()])
    attack = {"name": "score", "early_stop": False, "images_hash": images}
    readers = {eps: read for eps, (read, _) in opened.items()}
    stage = Stage(partial(_submit, readers, NORMS[execution.settings.norm]))
    plan = Plan((stage,), passes=2, monotone=False, requires_gradient=False, exact=True)
    return Job(execution.stored_run(pair, attack), attack, lambda _: plan)


def _submit(readers: dict[float, Reader], norm: Norm, sweep: OpenSweep, jobs: Rows) -> None:
    pairs = list(zip(jobs["image"].tolist(), jobs["eps"].tolist(), strict=True))
    images = [readers[eps](sweep.ids[image]) for image, eps in pairs]
    for (image, _), pixels in zip(pairs, images, strict=True):
        if pixels.shape != sweep.shape:
            raise RobenchError(
                f"The adversarial image for {sweep.ids[image]} has shape {tuple(pixels.shape)}, "
                f"and the clean one {tuple(sweep.shape)}. Make it after the resize and crop."
            )
    sweep.run(Given(norm=norm), jobs | {"start": as_float(torch.stack(images))}, "score")


def _open(source: Any, pair: ModelOnData) -> tuple[Reader, str]:
    """A reader, and a hash of all that it can read."""
    if isinstance(source, str | Path) and (folder := Path(source).expanduser()).is_dir():
        return _open_folder(folder, pair)
    pixels = read_pixels(source) if isinstance(source, str | Path) else torch.as_tensor(source)
    pixels = pixels.detach().cpu().contiguous()
    ids = pair.images.ids
    # Under a seeded sample, rows could follow the data's order or the sample's.
    sampled = pair.images.description["limit"] and pair.images.description["shuffle"]
    if len(pixels) != len(ids) or sampled:
        raise RobenchError(
            f"There are {len(pixels)} adversarial images for {len(ids)} clean ones. Give one for "
            "each, in the data's order. For the first N, set dataset.limit=N dataset.shuffle=false."
        )
    row = {image_id: at for at, image_id in enumerate(ids)}
    return lambda image_id: pixels[row[image_id]], hashlib.sha256(pixels.numpy().data).hexdigest()


def _open_folder(folder: Path, pair: ModelOnData) -> tuple[Reader, str]:
    paths = sorted(p for p in folder.rglob("*") if p.is_file() and not p.name.startswith("."))
    rows: dict[str, tuple[Path, int]] = {}
    files: dict[str, set[Path]] = {}
    for path in paths:
        if path.suffix == ".npz":
            rows |= {image_id: (path, at) for at, image_id in enumerate(_stored_ids(path))}
        for name in (path.name, unquote(path.stem), path.relative_to(folder).with_suffix("")):
            files.setdefault(Path(name).as_posix(), set()).add(path)

    def file_of(image_id: str) -> Path:
        bare = Path(image_id).with_suffix("")
        for name in (png_name(image_id), image_id, bare.as_posix(), bare.name):
            if len(files.get(name, ())) == 1:
                return next(iter(files[name]))
        raise RobenchError(
            f"{folder} has no single file for image {image_id}, such as {bare.name}.png. "
            "Choose the same images as the attack did, with dataset.limit or dataset.subset."
        )

    ids = pair.images.ids
    places = {image_id: rows.get(image_id) or (file_of(image_id), 0) for image_id in ids}
    as_saved = Preprocessing(channels=pair.images.read([0]).pixels.shape[1])
    read_archive = lru_cache(maxsize=2)(read_pixels)

    def read(image_id: str) -> Tensor:
        path, row = places[image_id]
        return (read_archive(path) if image_id in rows else read_photo(path, as_saved))[row]

    used = sorted({path for path, _ in places.values()})
    return read, digest(map_in_threads(lambda p: hashlib.sha256(p.read_bytes()).hexdigest(), used))


def _stored_ids(path: Path) -> list[str]:
    try:
        with np.load(path) as archive:
            return archive["image_ids"].tolist()
    except Exception as error:
        raise RobenchError(
            f"{path} is not an export's archive ({first_line(error)}). Name the file itself."
        ) from error
