"""Parquet files in Hugging Face's layout: encoded images in a struct column."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robench.data.files import is_hidden, stamp
from robench.data.folder import SPLITS
from robench.data.labels import label_vector
from robench.data.source import DataSettings, Source, Taken, existing_path
from robench.data.spool import Spool
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError, first_line
from robench.spec.table import find_column

COLUMNS = {
    "image": ("image", "img", "jpg", "png"),
    "label": ("label", "labels", "fine_label", "class", "cls"),
    "target": ("target", "target_class", "target_label"),
}
ROWS_IN_MEMORY = 64


def open_parquet(settings: DataSettings) -> Source:
    files = _files(settings)
    with _opened(files[0]) as first:
        schema = first.schema_arrow
    image, label, target = (_column(files[0], schema, what, settings) for what in COLUMNS)
    kind = schema.field(image).type
    fields = [field.name for field in kind] if pa.types.is_struct(kind) else []
    if "bytes" not in fields and kind not in (pa.binary(), pa.large_binary()):
        raise RobenchError(
            f"Column '{image}' of {files[0]} holds {kind}, not encoded images. Set "
            "dataset.image_column to a binary column, or to a struct with the field bytes."
        )
    labels = _labels(files, label)
    if not len(labels):
        raise RobenchError(f"{files[0]} has no rows. Check dataset.path and dataset.split.")
    names: list[Any] = _values(files, f"{image}.path").to_pylist() if "path" in fields else [None]
    stamps = tuple((file, stamp(file)) for file in files)
    return Source(
        _ids(names) if all(names) else list(map(str, range(len(labels)))),
        labels,
        lambda rows: _take(stamps, image, tuple(rows)),
        _labels(files, target) if target else None,
        _classes(schema, label),
    )


def _files(settings: DataSettings) -> list[Path]:
    path = existing_path(settings, wanted="a Parquet file, or a folder of them")
    if path.is_file():
        return [path]
    found = {file: file.relative_to(path) for file in sorted(path.rglob("*.parquet"))}
    words = {
        file: set(re.split(r"[/.-]", name.as_posix())) | set(re.split(r"[\W_]", name.as_posix()))
        for file, name in found.items()
        if not any(map(is_hidden, name.parts))
    }
    if not words:
        raise RobenchError(f"{path} holds no .parquet files. Check dataset.path.")
    split, splits = settings["split"], sorted(SPLITS & set().union(*words.values()))
    files = [file for file in words if split is None or str(split) in words[file]]
    if not files or (split is None and len(splits) > 1):
        raise RobenchError(
            f"{path} holds the splits {', '.join(splits) or '(none)'}. Set dataset.split to "
            "one of them, or dataset.path to a file."
        )
    return files


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # A buffer size makes it stream, where a row group would otherwise be read whole.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise RobenchError(
            f"Cannot read {path} as Parquet ({first_line(error)}). Check that it is whole, "
            "and not a Git LFS pointer."
        ) from error


def _column(path: Path, schema: pa.Schema, what: str, settings: DataSettings) -> str:
    chosen = settings[f"{what}_column"]
    at = find_column(schema.names, COLUMNS[what] if chosen is None else [str(chosen)])
    if at is None and (what != "target" or chosen is not None):
        raise RobenchError(
            f"{path} has no column '{chosen or what}'. Set dataset.{what}_column to one of: "
            f"{', '.join(schema.names)}."
        )
    return "" if at is None else schema.names[at]


def _values(files: list[Path], column: str) -> pa.ChunkedArray:
    chunks: list[pa.Array] = []
    for path in files:
        with _opened(path) as file:
            table = file.read([column]).flatten()
        if not table.num_columns or (chunks and table[0].type != chunks[0].type):
            raise RobenchError(
                f"{path} has no column '{column}' like that of {files[0].name}. "
                "Keep only files of one data set in the folder."
            )
        chunks += table[0].chunks
    return pa.chunked_array(chunks, table[0].type)


def _labels(files: list[Path], column: str) -> np.ndarray:
    values = _values(files, column).to_pylist()
    if None in values:
        raise RobenchError(
            f"Row {values.index(None)} of {files[0]} has no {column}. Choose a labelled split."
        )
    if values and isinstance(values[0], list) and len({*map(len, values)}) > 1:
        raise RobenchError(f"Column '{column}' holds lists. Give one class for each image.")
    return label_vector(np.array(values), f"values of column '{column}'")


def _ids(paths: list[str]) -> list[str]:
    names = [PureWindowsPath(path).name for path in paths]  # splits at either slash
    if len(set(names)) == len(names):
        return names
    return [f"{row}/{name}" for row, name in enumerate(names)]


def _classes(schema: pa.Schema, label: str) -> Classes | None:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return Classes.of(features[label]["names"])
    except (KeyError, TypeError, ValueError):
        return None


@lru_cache(maxsize=1)
def _take(files: tuple[tuple[Path, object], ...], column: str, rows: tuple[int, ...]) -> Taken:
    """One pass copies the chosen images out, so that no later read touches a row group."""
    ordered, spool, start = sorted(rows), Spool(), 0
    for path, _ in files:
        with _opened(path) as file:
            for group in range(file.num_row_groups):
                end = start + file.metadata.row_group(group).num_rows
                wanted = ordered[bisect_left(ordered, start) : bisect_left(ordered, end)]
                for image in _images(file, group, column, np.array(wanted) - start):
                    spool.append(_content(image, path))
                start = end
    slots = np.searchsorted(ordered, rows).tolist()
    return Taken([spool.digests[slot] for slot in slots], lambda at: spool[slots[at]])


def _images(file: pq.ParquetFile, group: int, column: str, rows: np.ndarray) -> Iterator[object]:
    batches = file.iter_batches(ROWS_IN_MEMORY, [group], [column], use_threads=False)
    while len(rows):
        values = next(batches)[0]
        yield from values.take(rows[rows < len(values)]).to_pylist()
        rows = rows[rows >= len(values)] - len(values)


def _content(image: object, table: Path) -> bytes:
    """Empty where there is none, which decoding reports as a corrupt image."""
    if not isinstance(image, dict):
        return image if isinstance(image, bytes) else b""
    if image["bytes"] is None and image.get("path") and (table.parent / image["path"]).is_file():
        return (table.parent / image["path"]).read_bytes()
    return image["bytes"] or b""
