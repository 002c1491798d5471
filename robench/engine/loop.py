"""Runs jobs through one attack, in batches that are refilled as rows finish."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from robench.engine import steps
from robench.engine.judge import Judge
from robench.engine.steps import Batch, Phase, Task
from robench.runtime.rows import Queue, Rows, batches, count, join, mapped, take
from robench.search.graphs import Graphs
from robench.search.model import Search
from robench.threats.norms import Norm

QUEUES = ("fresh", "searching", "closing", "judging")
STEPS_BETWEEN_READS = (4, 5, 3)  # under a graph, where a step is too short to hide a read
MOST_GUESSES = 16
STEPS_FOR_A_GUESS = 50  # early in a search, few queries fail


@dataclass
class Engine:
    judge: Judge
    search: Search
    exact: Search  # at full precision, for rows that `search` fails on
    batch_size: int
    graphs: Graphs | None = None
    opener: Search | None = None  # the judge with a gradient, where that saves a pass
    guessing: int = 0  # the square of the queries that a lone row should make at once


class Outcome(NamedTuple):
    """A row for each job, in the jobs' order."""

    number: Tensor
    prediction: Tensor
    margin: Tensor
    age: Tensor
    top_loss: Tensor
    flagged: Tensor
    forward: Tensor
    backward: Tensor
    fell: Tensor
    extent: Rows  # of the last proposal


class Points(NamedTuple):
    number: Tensor
    point: Tensor


def extent(points: Tensor, clean: Tensor, norm: Norm) -> Rows:
    """What it takes to check the ball and the pixel range."""
    low, high = points.amin((1, 2, 3)), points.amax((1, 2, 3))
    return {"distance": norm.size(points - clean), "low": low, "high": high}


class Loop:
    """Jobs are rows of `image`, `eps`, `key` and `label`, and perhaps `target` or `rival`."""

    def __init__(self, engine: Engine, task: Task, jobs: Rows) -> None:
        self.engine, self.task = engine, task
        self.fresh = Queue([numbered(jobs)])
        self.searching, self.closing, self.judging = (Queue[Batch]() for _ in range(3))
        self.done: list[Outcome] = []
        self.points: list[Points] = []  # the successes, or with `keep_last` all

    def __bool__(self) -> bool:
        return any((self.fresh, self.searching, self.closing, self.judging))

    def turn(self) -> None:
        """Work on one batch. Queues wait until they fill one, while there are rows to come."""
        size, task = self.engine.batch_size, self.task
        if len(self.judging) >= size or (self.judging and not self.fresh):
            self._judge(self.judging.pop(size))
        elif len(self.closing) >= size or not (self.fresh or self.searching):
            self._sort(steps.closed(task, self.closing.pop(size)))
        elif len(self.searching) >= size or not self.fresh:
            self._search(self.searching.pop(size))
        else:
            self._sort(steps.started(task, self.fresh.pop(size)))

    def state(self) -> dict[str, list[Any]]:
        """Between two turns, all that it takes to go on."""
        queues = {name: list(getattr(self, name).parts) for name in QUEUES}
        return queues | {"done": [join(self.done)] if self.done else [], "points": self.points}

    def restore(self, state: dict[str, list[Any]]) -> None:
        self.fresh, self.searching, self.closing, self.judging = (Queue(state[n]) for n in QUEUES)
        self.done, self.points = state["done"], state["points"]

    def result(self) -> tuple[Outcome, dict[int, Tensor]]:
        """On the host, with the points kept by job."""
        done = mapped(Tensor.cpu, join(self.done))
        numbers = torch.cat([one.number for one in self.points]).tolist() if self.points else []
        points = (point for one in self.points for point in one.point)
        return take(done, done.number.argsort()), dict(zip(numbers, points, strict=True))

    def _search(self, batch: Batch) -> None:
        graphs, task = self.engine.graphs, self.task
        if graphs and graphs.suit(count(batch)) and task.search.replayable:
            left = task.attack.steps - bool(task.opening)
            at_once = min(left, min(STEPS_BETWEEN_READS, key=lambda steps: -left % steps))
            advance = partial(steps.advanced, task, max(at_once, 1))
            batch = graphs.run((task.attack, task.search, task.early_stop, at_once), advance, batch)
        elif (queries := self._queries_at_once(count(batch))) > 1:
            batch = steps.looked_ahead(task, queries, batch)
        else:
            batch = steps.advanced(task, 1, batch)
        self._sort(batch, first=True)

    def _queries_at_once(self, rows: int) -> int:
        """A step of few rows is mostly overhead. The waste grows with the square of the guesses."""
        attack, engine = self.task.attack, self.engine
        if not attack.forgets_failures or self.task.search.draws > 1:
            return 1
        most = min(MOST_GUESSES, attack.steps // STEPS_FOR_A_GUESS, engine.batch_size // rows)
        return min(math.isqrt(engine.guessing // rows), most)

    def _judge(self, batch: Batch) -> None:
        points, last = batch.progress.proposal, batch.progress.phase == Phase.FINAL
        answer = self.engine.judge.answer(points, batch.job["label"], self.task.search.goal, last)
        self._sort(steps.judged(self.task, batch, answer))

    def _sort(self, batch: Batch, first: bool = False) -> None:
        """Hand each row on by its phase. This is the loop's only read of the device."""
        sizes = batch.progress.phase.cpu().bincount().tolist()
        if max(sizes) == count(batch):
            self._place(batch, Phase(len(sizes) - 1), first)
            return
        # Copies, not slices: each few rows that wait in a queue would hold on to a whole batch.
        for phase, rows in enumerate(batch.progress.phase.argsort(stable=True).split(sizes)):
            if len(rows):
                self._place(take(batch, rows), Phase(phase), first)

    def _place(self, batch: Batch, phase: Phase, first: bool) -> None:
        if phase is Phase.SEARCHING:
            self.searching.push(batch, first)
        elif phase is Phase.CLOSING:
            self.closing.push(batch)
        elif phase in (Phase.PROPOSED, Phase.FINAL):
            self.judging.push(batch)
        else:
            self._retire(batch, self.task.keep_last or phase is Phase.BROKEN)

    def _retire(self, batch: Batch, keep_points: bool) -> None:
        own = batch.progress
        reach = extent(own.proposal, batch.job["clean"], self.task.attack.norm)
        verdict = own.number, own.prediction, own.margin, own.proposal_age, own.top_loss
        self.done.append(
            Outcome(*verdict, own.flagged | own.flat, own.forward, own.backward, own.fell, reach)
        )
        if keep_points:  # a copy, or a view would hold on to its whole batch
            self.points.append(Points(own.number, own.proposal.clone()))


def numbered(jobs: Rows) -> Rows:
    return jobs | {"number": torch.arange(count(jobs), device=jobs["image"].device)}


def first_answers(engine: Engine, task: Task, jobs: Rows, of: Callable[[Rows, Rows], Rows]) -> Rows:
    """`of(rows, answer)` for the gradient at each job's first point."""
    parts = (steps.started(task, part).rows for part in batches(numbered(jobs), engine.batch_size))
    return join([of(rows, task.search.differentiate(task.attack, rows)) for rows in parts])
