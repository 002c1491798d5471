"""Images listed in a label file: any CSV, and the NIPS 2017 set."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np

from robench.data.files import is_image, listing, take_files
from robench.data.source import DataSettings, Source, existing_path
from robench.spec import table
from robench.spec.classes import imagenet_classes
from robench.spec.errors import RobenchError

COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image_path", "image", "image_id", "id"),
    "label": ("label", "class", "true_label", "class_name", "class_id", "wnid", "category"),
    "target": ("target", "target_class", "target_label"),
}
NIPS_COLUMNS = {"path": ("ImageId",), "label": ("TrueLabel",), "target": ("TargetClass",)}
NIPS_FILES = ("images.csv", "dev_dataset.csv")

Spellings = Callable[[Path], dict[str, list[str]]]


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
    file = next((one for one in (path, *map(path.joinpath, NIPS_FILES)) if one.is_file()), None)
    if not file:
        raise RobenchError(f"{path} has no images.csv. Give the folder with it and images/.")
    images = file.parent / "images"
    source = listed_images(file, NIPS_COLUMNS, images if images.is_dir() else file.parent)
    return replace(source, classes=imagenet_classes())


def read_label_file(file: Path, wanted: table.Wanted) -> tuple[list[int], dict[str, list[str]]]:
    """Line numbers and columns. The first two wanted ones, image and label, must be there."""
    return table.read_columns(file, table.find_table(file, wanted, 2) or _bare(file, wanted), 2)


def _bare(file: Path, wanted: table.Wanted) -> table.Table:
    """Lines of `image label` or `image,label,target`. Wider ones, as with boxes, have no target."""
    for delimiter in table.DELIMITERS + " ":
        rows = table.split_rows(file, delimiter)
        line, cells = next(rows, (0, []))
        wide = len(cells) > len(wanted)
        split_name = wide and delimiter == " " and any(map(str.isalpha, "".join(cells[2:])))
        if len(cells) > 1 and is_image(cells[0]) and not split_name:
            positions = dict(zip(wanted, range(2 if wide else len(cells)), strict=False))
            return table.Table(["column"] * len(cells), positions, chain([(line, cells)], rows))
    image, label, *_ = (names[0] for names in wanted.values())
    raise RobenchError(
        f"{file} has no header with the columns '{image}' and '{label}'; it starts with "
        f"'{' '.join(cells)[:80]}'. Name the columns so or, with dataset=csv, set "
        "dataset.path_column and dataset.label_column."
    )


def listed_images(file: Path, wanted: table.Wanted, root: Path) -> Source:
    numbers, columns = read_label_file(file, wanted)
    names = [name.replace("\\", "/") for name in columns["path"]]
    lines: dict[Path, int] = {}
    spellings = cache(_spellings)
    for name, line in zip(names, numbers, strict=True):
        if not (matches := _on_disk(root / name, spellings)):
            raise RobenchError(
                f"{file}, line {line}: there is no image {root / name}. Correct the line or, with "
                "dataset=csv, set dataset.root to the folder that the paths start from."
            )
        path, *others = matches
        if others:
            raise RobenchError(
                f"{file}, line {line}: '{name}' could be {path} or {others[0]}. "
                "Write the file's name in full."
            )
        if lines.setdefault(path, line) != line:
            raise RobenchError(
                f"{file} lists {name} twice, on lines {lines[path]} and {line}. Delete one."
            )
    targets = np.array(columns["target"]) if "target" in columns else None
    return Source(_ids(names), np.array(columns["label"]), partial(take_files, [*lines]), targets)


def _on_disk(path: Path, spellings: Spellings, ending: str = "") -> list[Path]:
    """What `path` may mean, where its folders or its name are spelt otherwise on disk."""
    there = os.path.isdir(path.parent) or path.parent == path  # noqa: PTH112
    matches: list[Path] = []
    for folder in [path.parent] if there else _on_disk(path.parent, spellings, "/"):
        found = spellings(folder)
        names = found.get(path.name + ending) or found.get(table.folded(path.name) + ending, [])
        matches += map(folder.joinpath, names)
    # Path's own tests raise on overlong names.
    return matches or [path] * os.path.isfile(path)  # noqa: PTH113


def _spellings(folder: Path) -> dict[str, list[str]]:
    """A folder's images by name, also folded and without the extension, and its `subfolders/`."""
    folders, images = listing(folder) if os.path.isdir(folder) else ([], [])  # noqa: PTH112
    found: dict[str, list[str]] = {}
    for name in folders:
        found.setdefault(f"{table.folded(name)}/", []).append(name)
    for name in images:
        for spelling in (table.folded(name), table.folded(name).rpartition(".")[0]):
            found.setdefault(spelling, []).append(name)
    return found | {name: [name] for name in images}


def _ids(names: list[str]) -> list[str]:
    """Absolute paths lose their common start, so that ids survive a move."""
    paths = [Path(name) for name in names]
    folders = {path.parent for path in paths if path.is_absolute()}
    start = os.path.commonpath(list(folders)) if folders else ""
    return [(path.relative_to(start) if path.is_absolute() else path).as_posix() for path in paths]
