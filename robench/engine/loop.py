"""Runs jobs through one attack, in a batch that is refilled as rows finish.

A row moves between three queues. It is `searching` while it takes steps, `closing` when its last
point still needs a look, and `judging` when the search proposes a point. A proposal that the judge
rejects goes back to the search, with its state as it was.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from robench.attacks.base import Attack, Seen
from robench.engine.judge import NO_CLASS, Judge
from robench.runtime.rows import Queue, Rows, batches, choose, count, join, take
from robench.search.graphs import Graphs
from robench.search.model import Search
from robench.threats.losses import goal_gap
from robench.threats.norms import within

UNJUDGED = -2
OUTCOME = ("job", "prediction", "distance", "top_loss", "flagged", "forward", "backward")
SAFETY = 3  # tolerances past the boundary, for a point that the judge is sure to confirm


@dataclass
class Engine:
    judge: Judge
    search: Search
    exact: Search  # at full precision, for rows that `search` fails on
    batch_size: int
    interval: int = 1  # steps between two reads of the device
    graphs: Graphs | None = None


@dataclass(frozen=True)
class Task:
    """An attack on some images of a chunk."""

    attack: Attack
    search: Search
    images: Callable[[Tensor], Tensor]  # clean pixels by `image`
    early_stop: bool = True
    keep_last: bool = False  # whether the points of unbroken rows are wanted too
    opening: Rows | None = None  # the gradient at every clean image, if known

    def start(self, jobs: Rows) -> Rows:
        rows = jobs | {"clean": self.images(jobs["image"]), "age": torch.zeros_like(jobs["image"])}
        return rows | self.attack.init(rows)

    def seen(self, rows: Rows, answer: Rows) -> Seen:
        logits = answer["logits"]
        rounding = 64 * torch.finfo(logits.dtype).eps * logits.amax(1).abs().clamp_min(1)
        gap, doubt = goal_gap(logits, rows), SAFETY * self.search.tolerance + rounding
        return Seen(answer["loss"], answer.get("gradient", gap[:0]), gap, doubt)


@dataclass
class Outcome:
    """`jobs` has the columns in `OUTCOME`, in job order, on the host."""

    jobs: Rows
    points: dict[int, Tensor]  # by job: the successes, or with `keep_last` all


def run(engine: Engine, task: Task, jobs: Rows) -> Outcome:
    """Jobs are rows of `image`, `eps`, `key` and `label`, and perhaps `target` or `rival`."""
    return _Run(engine, task).finish(jobs)


def _noted(task: Task, rows: Rows, answer: Rows, seen: Seen) -> Rows:
    """What the search's answer at `point` changes in a row, apart from the attack's step."""
    proposed = ~(seen.gap > task.search.tolerance) & task.early_stop
    if task.attack.minimal:
        proposed &= within(task.attack.norm.size(rows["point"] - rows["clean"]), rows["eps"])
    return {
        "proposal": rows["point"],
        "proposed": proposed,
        "sure": seen.adversarial,
        "top_loss": rows["top_loss"].fmax(answer["loss"]),
        "flagged": rows["flagged"] | ~answer["finite"],
        "flat": rows["flat"] & ~answer.get("steep", ~rows["flat"]),
    }


def _stepped(task: Task, rows: Rows, answer: Rows) -> Rows:
    seen = task.seen(rows, answer)
    return (
        _noted(task, rows, answer, seen) | {"age": rows["age"] + 1} | task.attack.step(rows, seen)
    )


def admitted(task: Task, jobs: Rows) -> Rows:
    """New rows, which have taken their first step if its gradient is known."""
    rows = task.start(jobs)
    no = torch.zeros_like(rows["age"], dtype=torch.bool)
    rows |= {
        "proposal": rows["point"],
        "proposed": no,
        "sure": no,
        "closed": no,
        "flagged": no,
        "flat": no | (task.attack.needs_gradient and task.attack.steps > 0),
        "top_loss": rows["eps"] - torch.inf,
        "prediction": rows["age"] + UNJUDGED,
        "distance": rows["eps"] + torch.inf,
        "forward": rows["age"],
        "backward": rows["age"],
    }
    if task.opening:
        rows |= _stepped(task, rows, take(task.opening, rows["image"]))
    return rows


def advance(task: Task, steps: int, rows: Rows) -> Rows:
    """Several steps with no read of the device. A row that should stop holds still meanwhile."""
    attack, search = task.attack, task.search
    for step in range(steps):
        ask = search.differentiate if attack.needs_gradient else search.look
        changes = _stepped(task, rows, ask(attack, rows))
        if step:
            held = rows["proposed"] | (rows["age"] >= attack.steps)
            changes = {name: choose(held, rows[name], new) for name, new in changes.items()}
        rows = rows | changes
    passes = steps * search.draws
    return rows | {
        "forward": rows["forward"] + passes * search.forwards,
        "backward": rows["backward"] + passes * attack.needs_gradient,
    }


class _Run:
    def __init__(self, engine: Engine, task: Task) -> None:
        self.engine, self.task = engine, task
        self.searching, self.closing, self.judging = Queue(), Queue(), Queue()
        self.done: list[Rows] = []
        self.points: dict[int, Tensor] = {}

    def finish(self, jobs: Rows) -> Outcome:
        size = self.engine.batch_size
        fresh = Queue()
        fresh.push(jobs | {"job": torch.arange(count(jobs), device=jobs["image"].device)})
        while fresh or self.searching or self.closing or self.judging:
            # Wait for a full batch in each queue, for as long as there are rows to come.
            if len(self.judging) >= size or (self.judging and not fresh):
                self._judge(self.judging.pop(size))
            elif len(self.closing) >= size or not (fresh or self.searching):
                self._close(self.closing.pop(size))
            elif len(self.searching) >= size or not fresh:
                self._search(self.searching.pop(size))
            else:
                self._route(admitted(self.task, fresh.pop(size)))
        done = join(self.done)
        done = take(done, done["job"].argsort())
        return Outcome({name: column.cpu() for name, column in done.items()}, self.points)

    def _search(self, rows: Rows) -> None:
        engine, task = self.engine, self.task
        steps = partial(advance, task, engine.interval)
        if engine.graphs:
            rows = engine.graphs.run((task.attack, task.search, task.early_stop), steps, rows)
        else:
            rows = steps(rows)
        self._route(rows, first=True)

    def _close(self, rows: Rows) -> None:
        """The last point needs no gradient, and the judge only if it may be a break."""
        task, yes = self.task, ~rows["closed"]
        if task.early_stop and not task.attack.minimal and task.attack.steps:
            answer = task.search.look(task.attack, rows)
            rows = rows | _noted(task, rows, answer, task.seen(rows, answer))
            rows["forward"] = rows["forward"] + task.search.draws * task.search.forwards
            if "target" in rows:  # missing the target does not make it right
                rows["proposed"] = yes
        else:
            rows = rows | {"proposal": rows["point"], "proposed": yes}
        self._route(rows | {"closed": yes})

    def _judge(self, rows: Rows) -> None:
        judge, attack = self.engine.judge, self.task.attack
        rows = rows | judge.verdicts(rows["proposal"], rows, attack.norm, not attack.minimal)
        rows["forward"] = rows["forward"] + judge.draws
        # The search has climbed its own rounding errors. The sweep will try a plainer one.
        last_word = rows["closed"] & attack.minimal
        misled = rows["sure"] & ~_reached(rows) & (last_word | self.task.search.rounded)
        rows["flagged"] = rows["flagged"] | misled | (rows["prediction"] == NO_CLASS)
        rows["closed"] = rows["closed"] | misled | _reached(rows)
        self._route(rows | {"proposed": torch.zeros_like(rows["proposed"])})

    def _route(self, rows: Rows, first: bool = False) -> None:
        spent = rows["age"] >= self.task.attack.steps
        lanes = torch.where(rows["proposed"], 3, torch.where(rows["closed"], 2, spent.long()))
        lanes = lanes.cpu()
        searching = partial(self.searching.push, first=first)
        destinations = (searching, self.closing.push, self._retire, self.judging.push)
        taken = lanes.unique().tolist()
        for lane in taken:
            which = (lanes == lane).nonzero()[:, 0].to(spent.device)
            destinations[lane](take(rows, which) if len(taken) > 1 else rows)

    def _retire(self, rows: Rows) -> None:
        rows = rows | {"flagged": rows["flagged"] | rows["flat"]}
        self.done.append({name: rows[name] for name in OUTCOME})
        kept = {"job": rows["job"], "point": rows["proposal"]}
        kept = kept if self.task.keep_last else take(kept, _reached(rows))
        self.points.update(zip(kept["job"].tolist(), kept["point"], strict=True))


def _reached(rows: Rows) -> Tensor:
    if "target" in rows:
        return rows["prediction"] == rows["target"]
    return (rows["prediction"] != rows["label"]) & (rows["prediction"] != UNJUDGED)


def first_answers(engine: Engine, task: Task, jobs: Rows, of: Callable[[Rows, Rows], Rows]) -> Rows:
    """`of(rows, answer)` for the gradient at each job's first point."""
    started = map(task.start, batches(jobs, engine.batch_size))
    return join([of(rows, task.search.differentiate(task.attack, rows)) for rows in started])
