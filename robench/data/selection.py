"""Which images of a data set take part."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from robench.data.source import DataSettings, existing_path, photo_name
from robench.spec.errors import RobenchError
from robench.spec.table import folded, read_text


def limited(ids: Sequence[str], settings: DataSettings, seed: int) -> list[int]:
    """Positions in `ids`. A larger limit starts with the images of a smaller one."""
    positions = list(range(len(ids)))
    if settings["limit"] is not None and settings["shuffle"]:
        positions.sort(
            key=lambda at: hashlib.sha256(f"{seed}/{ids[at]}".encode(errors="replace")).digest()
        )
    return positions[: settings["limit"]]


def subset_rows(ids: list[str], labels: np.ndarray, settings: DataSettings) -> list[int]:
    """The rows that dataset.subset lists, in its order, by id, file name or class folder."""
    if settings["subset"] is None:
        return list(range(len(ids)))
    path = existing_path(settings, "subset")
    rows = {id_: row for row, id_ in enumerate(ids)}
    by_stem, by_class = defaultdict(list), defaultdict(list)
    for row, id_ in enumerate(ids):
        by_stem[_stem(id_)].append(row)
    for row, label in enumerate(labels.tolist()):
        by_class[folded(label) if isinstance(label, str) else label].append(row)
    chosen = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        entry = line.strip(' \t",;').replace("\\", "/")
        if entry in rows:
            chosen.append(rows[entry])
        elif folded(entry) in by_class:
            chosen += by_class[folded(entry)]
        elif entry and not entry.startswith("#"):
            chosen.append(_only(by_stem[_stem(entry)], entry, path, number, ids))
    if not chosen:
        raise RobenchError(f"{path} lists no images. Give one id on each line, such as {ids[0]}.")
    return list(dict.fromkeys(chosen))


def _stem(id_: str) -> str:
    return folded(photo_name(id_))


def _folder(id_: str) -> str:
    return folded(PurePosixPath(id_).parent.name)


def _only(rows: list[int], entry: str, path: Path, line: int, ids: list[str]) -> int:
    # An entry with a folder must not take an image of the same name from another folder.
    folder = _folder(entry)
    rows = [row for row in rows if not folder or _folder(ids[row]) in ("", folder)]
    if len(rows) != 1:
        raise RobenchError(
            f"{path}, line {line}: '{entry}' matches {len(rows) or 'no'} images of this split. "
            f"Give one id on each line, such as {ids[rows[0] if rows else 0]}."
        )
    return rows[0]
