"""Rows: named tensors that share their first dimension, one row for each job."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

Rows = dict[str, Tensor]


def count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def take(rows: Rows, which: Tensor | slice) -> Rows:
    """The rows at an index, mask or slice."""
    if isinstance(which, Tensor) and which.dtype == torch.bool:
        which = which.nonzero()[:, 0]
    return {name: column[which] for name, column in rows.items()}


def join(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def batches(rows: Rows, size: int) -> Iterator[Rows]:
    return (take(rows, slice(start, start + size)) for start in range(0, count(rows), size))


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def choose(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where` with one condition for each row."""
    return torch.where(per_row(condition, chosen), chosen, otherwise)


class Queue:
    """Rows waiting for their turn, first in and first out."""

    def __init__(self) -> None:
        self._parts: deque[Rows] = deque()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def push(self, rows: Rows, first: bool = False) -> None:
        if count(rows):
            (self._parts.appendleft if first else self._parts.append)(rows)
            self._length += count(rows)

    def pop(self, most: int) -> Rows:
        parts = []
        while most and self._parts:
            part = self._parts.popleft()
            if count(part) > most:
                self._parts.appendleft(take(part, slice(most, None)))
                part = take(part, slice(most))
            parts.append(part)
            most -= count(part)
            self._length -= count(part)
        return join(parts)
