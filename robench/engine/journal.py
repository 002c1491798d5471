"""The state of a chunk in progress, so that a kill loses under a minute however long it takes.

A plan's next run follows from the outcomes of those before it. So the journal need only hold the
outcomes, and the queues of the run under way: on resume, the plan replays up to there for free.
"""

import hashlib
import io
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robench.engine.loop import Loop, Outcome, Points
from robench.engine.steps import Batch, Progress, Task
from robench.runtime.rows import Rows, mapped
from robench.store import write_atomically

SECONDS_BETWEEN_WRITES = 45.0
State = dict[str, list[Any]]  # as from `Loop.state`


def run_key(task: Task, jobs: Rows, salt: str) -> str:
    search = task.search.name.removesuffix(", compiled")
    traits = [type(task.attack).__name__, task.attack.steps, task.early_stop, task.keep_last]
    hasher = hashlib.sha256(repr([salt, search, *traits, *jobs]).encode())
    for column in jobs.values():
        hasher.update(column.cpu().contiguous().numpy().data)
    return hasher.hexdigest()


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder, self._written, self._runs = folder, time.monotonic(), 0
        self._unwritten: dict[str, State] = {}
        self._stored: dict[str, State] = {}
        # The run under way comes first, as a later file may have its end.
        for path in sorted(folder.glob("[!.]*.pt"), reverse=True):
            kinds: Any = [Batch, Progress, Outcome, Points]
            with suppress(Exception), torch.serialization.safe_globals(kinds):  # then it is redone
                self._stored |= torch.load(path, weights_only=True)

    def complete(self, loop: Loop, key: str, device: torch.device) -> None:
        self._runs += 1
        key = f"{self._runs}/{key}"
        if state := self._stored.pop(key, None):
            loop.restore(_moved(state, device))
        replayed = not loop
        while loop:
            loop.turn()
            if time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
                self._write({key: loop.state()})
        if not replayed:
            self._unwritten[key] = loop.state()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, under_way: dict[str, State]) -> None:
        for name, runs in ((f"done-{uuid.uuid4().hex}", self._unwritten), ("under-way", under_way)):
            if runs:
                content, host = io.BytesIO(), torch.device("cpu")
                torch.save({key: _moved(state, host) for key, state in runs.items()}, content)
                write_atomically(self._folder / f"{name}.pt", content.getvalue())
        self._unwritten, self._written = {}, time.monotonic()


def _moved(state: State, device: torch.device) -> State:
    def move(column: Tensor) -> Tensor:
        return column.to(device, copy=True)  # a view would be saved with all that it is part of

    return {name: [mapped(move, part) for part in parts] for name, parts in state.items()}
