"""Label files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from robench.data.files import is_image
from robench.spec.errors import RobenchError, first_line

DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # rows that a title and notes may take up

# For each column that is wanted, the names it may go by, the best first.
Wanted = Mapping[str, Sequence[str]]
Row = tuple[int, list[str]]  # line number and cells


def read_text(path: Path) -> str:
    remedy = "Save it as UTF-8 text; in Excel, as 'CSV UTF-8'."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RobenchError(f"{path} is not UTF-8 text. {remedy}") from error
    if "\0" in text:
        raise RobenchError(f"{path} is binary or UTF-16. {remedy}")
    return text


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Letter case, spaces and punctuation in a column's name do not matter."""
    plain = [_plain(cell) for cell in header]
    for name in map(_plain, names):
        if plain.count(name) > 1:
            raise RobenchError(f"Two columns are named '{name}'. Rename or delete one.")
        if name in plain:
            return plain.index(name)
    return None


def read_table(path: Path, wanted: Wanted) -> list[tuple[int, dict[str, str]]]:
    """Line numbers and rows. The first two wanted columns, image and label, must be there."""
    text = read_text(path)
    try:
        width, columns, rows = _with_header(text, wanted) or _without_header(path, text, wanted)
    except csv.Error as error:
        raise RobenchError(f"Cannot read {path} ({first_line(error)}). Check its quotes.") from None
    if not rows:
        raise RobenchError(f"{path} has no rows below its header. List one image on each line.")
    # A column that is empty throughout, as an unused target column is, counts as absent.
    for name, at in list(columns.items())[2:]:
        if not any(any(cells[at : at + 1]) for _, cells in rows):
            del columns[name]
    for line, cells in rows:
        if any(cells[width:]):
            raise RobenchError(
                f"{path}, line {line}: more cells than the {width} columns. "
                "Put quotes around values that contain the separator."
            )
        for name, at in columns.items():
            if not any(cells[at : at + 1]):
                raise RobenchError(
                    f"{path}, line {line}: '{' '.join(cells).strip()[:60]}' has no {name}. "
                    "Fill it in, or delete the line."
                )
    return [(line, {name: cells[at] for name, at in columns.items()}) for line, cells in rows]


def _with_header(text: str, wanted: Wanted) -> tuple[int, dict[str, int], list[Row]] | None:
    for delimiter in DELIMITERS:
        rows = _rows(text, delimiter)
        for _, (_, header) in zip(range(HEADER_WITHIN), rows, strict=False):
            if not all(
                {*map(_plain, names)} & {*map(_plain, header)} for names in [*wanted.values()][:2]
            ):
                continue
            columns: dict[str, int] = {}
            for column, names in wanted.items():
                at = find_column(header, names)
                if at is not None and at not in columns.values():
                    columns[column] = at
            body = [row for row in rows if row[1] != header]  # joined files repeat the header
            return max(at for at, cell in enumerate(header, 1) if cell), columns, body
    return None


def _without_header(path: Path, text: str, wanted: Wanted) -> tuple[int, dict[str, int], list[Row]]:
    """Lines of `image label` or `image,label,target`, as in Caffe's lists."""
    for delimiter in DELIMITERS + " ":
        rows = _rows(text, delimiter)
        first = next(rows, None)
        if first and 2 <= len(first[1]) <= len(wanted) and is_image(first[1][0]):
            width = len(first[1])
            return width, dict(zip(wanted, range(width), strict=False)), [first, *rows]
    image, label = (names[0] for names in [*wanted.values()][:2])
    start = next((line[:80] for line in text.splitlines() if line.strip()), "")
    raise RobenchError(
        f"{path} has no header with the columns '{image}' and '{label}'; it starts with "
        f"'{start}'. Name the columns so or, with dataset=csv, set dataset.path_column and "
        "dataset.label_column."
    )


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield reader.line_num, stripped


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
