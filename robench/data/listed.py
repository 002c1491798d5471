"""Images listed in a label file: any CSV, and the NIPS 2017 set."""

import os
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from robench.data.files import listing, take_files
from robench.data.source import DataSettings, Source, existing_path
from robench.data.table import Wanted, read_table
from robench.spec.classes import imagenet_classes
from robench.spec.errors import RobenchError

COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image_path", "image", "image_id", "id"),
    "label": ("label", "class", "true_label", "class_name", "class_id", "wnid", "category"),
    "target": ("target", "target_class", "target_label"),
}
NIPS_COLUMNS = {"path": ("ImageId",), "label": ("TrueLabel",), "target": ("TargetClass",)}
NIPS_FILES = ("images.csv", "dev_dataset.csv")


def open_csv(settings: DataSettings) -> Source:
    path = existing_path(settings, wanted="a CSV file with the columns path and label")
    if path.is_dir():
        raise RobenchError(
            f"{path} is a folder. Give the CSV file as dataset.path, or use dataset=folder."
        )
    root = path.parent if settings["root"] is None else existing_path(settings, "root")
    chosen = {column: settings[f"{column}_column"] for column in COLUMNS}
    wanted = {key: COLUMNS[key] if name is None else (str(name),) for key, name in chosen.items()}
    source = listed_images(path, wanted, root)
    if chosen["target"] is not None and source.targets is None:
        raise RobenchError(
            f"{path} has no targets in a column '{chosen['target']}'. Check dataset.target_column."
        )
    return source


def open_nips2017(settings: DataSettings) -> Source:
    path = existing_path(settings, wanted="the folder with images.csv and images/")
    table = next((one for one in (path, *map(path.joinpath, NIPS_FILES)) if one.is_file()), None)
    if not table:
        raise RobenchError(f"{path} has no images.csv. Give the folder with it and images/.")
    images = table.parent / "images"
    source = listed_images(table, NIPS_COLUMNS, images if images.is_dir() else table.parent)
    return replace(source, classes=imagenet_classes())


def listed_images(table: Path, wanted: Wanted, root: Path) -> Source:
    rows = read_table(table, wanted)
    names = [row["path"].replace("\\", "/") for _, row in rows]
    spellings = cache(_spellings)
    lines: dict[Path, int] = {}
    for name, (line, _) in zip(names, rows, strict=True):
        path = root / name
        found = spellings(path.parent)
        matches = found.get(path.name) or found.get(path.name.casefold(), [])
        if len(matches) > 1:
            raise RobenchError(
                f"{table}, line {line}: '{name}' could be {' or '.join(matches)}. "
                "Write the file's name in full."
            )
        if matches:
            path = path.with_name(matches[0])
        elif not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on overlong names)
            raise RobenchError(
                f"{table}, line {line}: there is no image {path}. Correct the line or, with "
                "dataset=csv, set dataset.root to the folder that the paths start from."
            )
        if lines.setdefault(path, line) != line:
            raise RobenchError(
                f"{table} lists {name} twice, on lines {lines[path]} and {line}. Delete one."
            )
    labels = np.array([row["label"] for _, row in rows])
    targets = np.array([row["target"] for _, row in rows]) if "target" in rows[0][1] else None
    return Source(_ids(names), labels, partial(take_files, list(lines)), targets)


def _spellings(folder: Path) -> dict[str, list[str]]:
    """A folder's images by name, in any letter case and without the extension too."""
    found: dict[str, list[str]] = {}
    images = listing(folder)[1] if os.path.isdir(folder) else []  # noqa: PTH112
    for name in images:
        for spelling in (name.casefold(), name.casefold().rpartition(".")[0]):
            found.setdefault(spelling, []).append(name)
    return found | {name: [name] for name in images}


def _ids(names: list[str]) -> list[str]:
    """Absolute paths lose their common start, so that ids survive a move."""
    paths = [Path(name) for name in names]
    folders = {path.parent for path in paths if path.is_absolute()}
    start = os.path.commonpath(list(folders)) if folders else ""
    return [(path.relative_to(start) if path.is_absolute() else path).as_posix() for path in paths]
