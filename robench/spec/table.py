"""Tables of labels or classes, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from robench.spec.errors import RobenchError, first_line

DELIMITERS = ";\t|,"  # the comma last, since names hold commas too
HEADER_WITHIN = 30  # rows that a title and notes may take up

# For each column that is wanted, the names it may go by, the best first.
Wanted = Mapping[str, Sequence[str]]
Row = tuple[int, list[str]]  # line number and cells


class Table(NamedTuple):
    header: list[str]
    positions: dict[str, int]  # of the wanted columns that it has
    rows: Iterator[Row]


def read_text(path: Path) -> str:
    remedy = "Save it as UTF-8 text; in Excel, as 'CSV UTF-8'."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RobenchError(f"{path} is not UTF-8 text. {remedy}") from error
    if "\0" in text:
        raise RobenchError(f"{path} is binary or UTF-16. {remedy}")
    return text


def folded(text: str) -> str:
    """Equal in any letter case, and whether accents are composed or, as on a Mac, decomposed."""
    return unicodedata.normalize("NFC", text.casefold())


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Letter case, spaces and punctuation in a column's name do not matter."""
    plain = [_plain(cell) for cell in header]
    for name in map(_plain, names):
        if plain.count(name) > 1:
            raise RobenchError(f"Two columns are named '{name}'. Rename or delete one.")
        if name in plain:
            return plain.index(name)
    return None


def split_rows(path: Path, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(read_text(path)), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise RobenchError(f"Cannot read {path} ({first_line(error)}). Check its quotes.") from None


def find_table(path: Path, wanted: Wanted, required: int) -> Table | None:
    """The table whose header has the first `required` of the wanted columns."""
    needed, tables = [{*map(_plain, names)} for names in wanted.values()][:required], []
    for delimiter in DELIMITERS:
        rows = split_rows(path, delimiter)
        for above, (_, header) in enumerate(islice(rows, HEADER_WITHIN)):
            # Below the first line, a heading that stands alone is a value.
            alone = above and sum(map(bool, header)) == 1
            if not alone and all(names & {*map(_plain, header)} for names in needed):
                positions: dict[str, int] = {}
                for column, names in wanted.items():
                    if (at := find_column(header, names)) not in (None, *positions.values()):
                        positions[column] = at or 0
                tables.append(Table(header, positions, rows))
                break
    return max(tables, key=lambda table: len(table.positions), default=None)


def read_columns(path: Path, table: Table, required: int) -> tuple[list[int], dict[str, list[str]]]:
    """Line numbers, and the cells by column. An optional column that is all empty is left out."""
    rows = [row for row in table.rows if row[1] != table.header]  # joined files repeat the header
    if not rows:
        raise RobenchError(f"{path} has no rows below its header. List one on each line.")
    width = max(at for at, cell in enumerate(table.header, 1) if cell)
    if line := next((line for line, cells in rows if any(cells[width:])), None):
        raise RobenchError(
            f"{path}, line {line}: more cells than the {width} columns. "
            "Put quotes around values that contain the separator."
        )
    columns = {}
    for rank, (name, at) in enumerate(table.positions.items()):
        values = ["".join(cells[at : at + 1]) for _, cells in rows]
        if all(values):
            columns[name] = values
        elif any(values) or rank < required:
            line, cells = rows[values.index("")]
            raise RobenchError(
                f"{path}, line {line}: '{' '.join(cells).strip()[:60]}' has no {name}. "
                "Fill it in, or delete the line."
            )
    return [line for line, _ in rows], columns


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))
