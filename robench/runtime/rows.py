"""Rows: named tensors that share their first dimension, one row for each job.

Each function here also takes named tuples of tensors and of rows.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Rows = dict[str, Tensor]
Table = TypeVar("Table")


def mapped(function: Callable[..., Any], first: Table, *others: Table) -> Table:
    """`function` of each column, across tables that have the same ones."""
    tables: Any = (first, *others)
    if isinstance(first, dict):
        return {name: function(*[one[name] for one in tables]) for name in first}  # type: ignore
    if isinstance(first, tuple):
        return type(first)(*[mapped(function, *parts) for parts in zip(*tables, strict=True)])
    return function(*tables)


def count(rows: Any) -> int:
    while not isinstance(rows, Tensor):
        rows = next(iter(rows.values() if isinstance(rows, dict) else rows))
    return len(rows)


def take(rows: Table, which: Tensor | slice) -> Table:
    """The rows at an index, mask or slice."""
    if isinstance(which, Tensor) and which.dtype == torch.bool:
        which = which.nonzero()[:, 0]

    def chosen(column: Tensor) -> Tensor:
        large = isinstance(which, Tensor) and column.ndim == 4 and column.device == which.device
        return column.index_select(0, which) if large else column[which]  # type: ignore[arg-type]

    return mapped(chosen, rows)


def join(parts: Sequence[Table]) -> Table:
    return parts[0] if len(parts) == 1 else mapped(lambda *columns: torch.cat(columns), *parts)


def batches(rows: Table, size: int) -> Iterator[Table]:
    return (take(rows, slice(start, start + size)) for start in range(0, count(rows), size))


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def choose(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where` with one condition for each row."""
    if chosen is otherwise:
        return chosen
    return torch.where(per_row(condition, chosen), chosen, otherwise)


class Queue(Generic[Table]):
    """Rows waiting for their turn, first in and first out."""

    def __init__(self, parts: Sequence[Table] = ()) -> None:
        self.parts = deque(parts)
        self._length = sum(map(count, parts))

    def __len__(self) -> int:
        return self._length

    def push(self, rows: Table, first: bool = False) -> None:
        (self.parts.appendleft if first else self.parts.append)(rows)
        self._length += count(rows)

    def pop(self, most: int) -> Table:
        parts = []
        while most and self.parts:
            part = self.parts.popleft()
            if count(part) > most:
                self.parts.appendleft(take(part, slice(most, None)))
                part = take(part, slice(most))
            parts.append(part)
            most -= count(part)
            self._length -= count(part)
        return join(parts)
