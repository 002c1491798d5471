"""A row's state, and each way in which it changes. Nothing here reads a value from the device."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from robench.attacks.base import Attack, Seen
from robench.engine.judge import Answer
from robench.runtime.rows import Rows, choose, mapped, take
from robench.search.model import Search
from robench.threats.goal import NO_CLASS, goal_gap, is_success, predictions
from robench.threats.norms import total, within

UNJUDGED = -2
SAFETY = 3  # tolerances past the boundary, for a point that the judge is sure to confirm
USUAL_YIELD = 0.85  # the share of a short step's linear gain that comes true


class Phase(IntEnum):
    SEARCHING = 0  # takes steps
    CLOSING = 1  # has taken them all, and its last point needs a look
    PROPOSED = 2  # waits for the judge, and goes on if rejected
    FINAL = 3  # waits for the judge's last word
    BROKEN = 4
    SURVIVED = 5


class Progress(NamedTuple):
    """The engine's own account of each row."""

    number: Tensor  # its place among the jobs
    phase: Tensor
    age: Tensor  # steps taken
    proposal: Tensor  # the point for the judge
    proposal_age: Tensor
    sure: Tensor  # the search saw the proposal well past the boundary
    prediction: Tensor  # the judge's, on the proposal
    margin: Tensor  # the least gap to the goal so far
    top_loss: Tensor
    last_gap: Tensor  # before the last step,
    promise: Tensor  # and the gain that its gradient promised
    flagged: Tensor  # met values that were not finite
    flat: Tensor  # has yet to meet a gradient
    forward: Tensor
    backward: Tensor
    fell: Tensor  # for each of the job's `radii`, if any: the first age with a break inside it


class Batch(NamedTuple):
    job: Rows  # fixed: image, clean, label, eps and key, and perhaps target, rival or start
    progress: Progress
    own: Rows  # the attack's state, with its `point`

    @property
    def rows(self) -> Rows:
        """As the attack sees them."""
        return self.job | {"age": self.progress.age} | self.own

    def changed(self, **progress: Tensor) -> "Batch":
        return self._replace(progress=self.progress._replace(**progress))


@dataclass(frozen=True)
class Task:
    """An attack on some images of a chunk."""

    attack: Attack
    search: Search
    images: Callable[[Tensor], Tensor]  # clean pixels by `image`
    early_stop: bool = True
    keep_last: bool = False  # whether the points of unbroken rows are wanted too
    opening: Rows | None = None  # the gradient at every clean image, if known

    @property
    def judges_too(self) -> bool:
        """Whether a pass of the search is a pass of the judge, and need not be run again."""
        return self.search.is_judge and self.attack.shows_its_point

    def seen(self, rows: Rows, answer: Rows) -> Seen:
        logits = answer["logits"]
        rounding = 64 * torch.finfo(logits.dtype).eps * logits.amax(1).abs().clamp_min(1)
        gap, doubt = goal_gap(logits, rows), SAFETY * self.search.tolerance + rounding
        return Seen(answer["loss"], answer.get("gradient", gap[:0]), gap, doubt)


def started(task: Task, jobs: Rows) -> Batch:
    """New rows, which have taken their first step if its gradient is known."""
    attack, job = task.attack, jobs | {"clean": task.images(jobs["image"])}
    number, zero, far = job.pop("number"), torch.zeros_like(job["image"]), job["eps"] + torch.inf
    own = attack.init(job | {"age": zero})
    progress = Progress(
        number=number,
        phase=_onward(task, zero),
        age=zero,
        proposal=own["point"],
        proposal_age=zero,
        sure=zero > 0,
        prediction=zero + UNJUDGED,
        margin=far,
        top_loss=-far,
        last_gap=far,
        promise=far,
        flagged=zero > 0,
        flat=(zero > 0) | (attack.needs_gradient and attack.steps > 0),
        forward=zero,
        backward=zero,
        fell=torch.full_like(job.get("radii", zero[:, None][:, :0]), -1, dtype=zero.dtype),
    )
    batch = Batch(job, progress, own)
    return _stepped(task, batch, take(task.opening, job["image"])) if task.opening else batch


def advanced(task: Task, steps: int, batch: Batch) -> Batch:
    """Several steps. A row that should stop holds still meanwhile."""
    attack, search = task.attack, task.search
    ask = search.differentiate if attack.needs_gradient else search.look
    for step in range(steps):
        after = _stepped(task, batch, ask(attack, batch.rows))
        if step:
            moving = batch.progress.phase == Phase.SEARCHING
            after = mapped(lambda new, old, moving=moving: choose(moving, new, old), after, batch)
        batch = after
    passes = steps * search.draws
    return _charged(batch, passes * search.forwards, passes * attack.needs_gradient)


def looked_ahead(task: Task, queries: int, batch: Batch) -> Batch:
    """Several queries of each row in one pass, on the guess that all but the last will fail.

    The row takes them up to the first that matters, so it goes the way that it would have gone.
    """
    attack, progress = task.attack, batch.progress
    row = torch.arange(len(progress.age), device=progress.age.device)
    ahead = torch.arange(queries, device=row.device).repeat(len(row))
    rows = take(batch.rows, row.repeat_interleave(queries))
    lowest = torch.full_like(rows["best_loss"], -torch.inf)
    failed = Seen(lowest, lowest[:0], -lowest, lowest)
    guessed = attack.step(rows | {"age": rows["age"] + ahead - 1}, failed)["point"]
    rows |= {"age": rows["age"] + ahead, "point": choose(ahead > 0, guessed, rows["point"])}
    answer = task.search.look(attack, rows)

    gap = goal_gap(answer["logits"], rows)
    matters = (answer["loss"] > rows["best_loss"]) | ~answer["finite"]
    matters |= ~(gap > task.search.tolerance) & task.early_stop
    matters |= (ahead == queries - 1) | (rows["age"] == attack.steps - 1)
    passed = matters.view(-1, queries).cumsum(1) == 0
    taken = row * queries + passed.sum(1)
    told = passed & task.early_stop & task.search.faithful
    least = gap.view(-1, queries).where(told, torch.inf).amin(1)
    batch = batch._replace(own=batch.own | {"point": rows["point"][taken]})
    batch = batch.changed(age=rows["age"][taken], margin=progress.margin.fmin(least))
    return _charged(_stepped(task, batch, take(answer, taken)), queries * task.search.forwards, 0)


def closed(task: Task, batch: Batch) -> Batch:
    """The last point needs no gradient, and the judge only if it may be a break."""
    attack, search, rows = task.attack, task.search, batch.rows
    final = torch.full_like(batch.progress.phase, Phase.FINAL)
    if not task.early_stop or attack.minimal or not attack.steps:
        sure = attack.claims_a_break(rows)
        return batch.changed(
            phase=final, proposal=rows["point"], proposal_age=rows["age"], sure=sure
        )
    answer = search.look(attack, rows)
    batch, near = _noted(task, batch, answer, task.seen(rows, answer))
    # Missing a target does not make the prediction right, nor does a mean over draws.
    near = near | ("target" in rows or search.draws > 1)
    batch = batch.changed(phase=torch.where(near, final, Phase.SURVIVED))
    if search.is_judge:
        return judged(task, batch.changed(phase=final), _as_judge(answer, rows))
    return _charged(batch, search.draws * search.forwards, 0)


def judged(task: Task, batch: Batch, answer: Answer) -> Batch:
    """Take in the judge's answer on each row's proposal."""
    job, progress = batch.job, batch.progress
    broken = is_success(answer.prediction, job["label"], job.get("target"))
    last = progress.phase == Phase.FINAL
    # The search has climbed its own rounding errors. The sweep will try a plainer one.
    misled = progress.sure & ~broken & ((last & task.attack.minimal) | task.search.rounded)
    onward = torch.where(last | misled, Phase.SURVIVED, _onward(task, progress.age))
    gap = goal_gap(answer.logits, job).to(progress.margin)
    return batch.changed(
        phase=torch.where(broken, Phase.BROKEN, onward),
        prediction=answer.prediction,
        margin=torch.where(broken, gap, progress.margin.fmin(gap)),
        flagged=progress.flagged | misled | (answer.prediction == NO_CLASS),
        forward=progress.forward + answer.passes,
    )


def _as_judge(answer: Rows, rows: Rows) -> Answer:
    return Answer(answer["logits"], predictions(answer["logits"]), torch.ones_like(rows["age"]))


def _onward(task: Task, age: Tensor) -> Tensor:
    return torch.where(age < task.attack.steps, Phase.SEARCHING, Phase.CLOSING)


def _charged(batch: Batch, forward: int, backward: int) -> Batch:
    progress = batch.progress
    return batch.changed(forward=progress.forward + forward, backward=progress.backward + backward)


def _noted(task: Task, batch: Batch, answer: Rows, seen: Seen) -> tuple[Batch, Tensor]:
    """Take in the search's answer at `point`. Also returns which points may be breaks."""
    attack, progress, point = task.attack, batch.progress, batch.own["point"]
    counts = torch.full_like(progress.sure, task.early_stop)
    if attack.minimal:
        size = attack.norm.size(point - batch.job["clean"])
        counts = counts & within(size, batch.job["eps"])
        if "radii" in batch.job:
            inside = within(size[:, None], batch.job["radii"]) & (seen.gap < 0)[:, None]
            first = inside & (progress.fell < 0)
            batch = batch.changed(fell=torch.where(first, progress.age[:, None], progress.fell))
    near = counts & ~(seen.gap > task.search.tolerance)
    told = counts & ~near & task.search.faithful
    return batch.changed(
        proposal=point,
        proposal_age=progress.age,
        sure=seen.adversarial,
        margin=torch.where(told, progress.margin.fmin(seen.gap), progress.margin),
        top_loss=progress.top_loss.fmax(answer["loss"]),
        flagged=progress.flagged | ~answer["finite"],
        flat=progress.flat & ~answer["steep"] if "steep" in answer else progress.flat,
    ), near


def _stepped(task: Task, batch: Batch, answer: Rows) -> Batch:
    attack, rows = task.attack, batch.rows
    seen = task.seen(rows, answer)
    batch, near = _noted(task, batch, answer, seen)
    state = attack.step(rows, seen)
    age = rows["age"] + attack.steps_taken(state)
    phase = torch.where(near, Phase.PROPOSED, _onward(task, age))
    batch = batch._replace(own=batch.own | state).changed(age=age, phase=phase)
    if task.judges_too:
        predicted = predictions(answer["logits"])
        broken = near & is_success(predicted, rows["label"], rows.get("target"))
        batch = batch.changed(
            phase=torch.where(broken, Phase.BROKEN, _onward(task, age)),
            prediction=torch.where(broken, predicted, batch.progress.prediction),
            margin=torch.where(broken, seen.gap, batch.progress.margin),
        )
    return _forecast(task, batch, seen) if attack.forecasts and task.early_stop else batch


def _forecast(task: Task, batch: Batch, seen: Seen) -> Batch:
    """Send a point that should break straight to the judge, which saves it a gradient."""
    progress, point = batch.progress, batch.own["point"]
    promise = total(seen.gradient * (point - progress.proposal))
    kept = ((progress.last_gap - seen.gap) / progress.promise).nan_to_num(USUAL_YIELD).clamp(0, 1)
    kept = (kept * USUAL_YIELD).sqrt()  # half this row's last step, and half experience
    # Beside a half-precision search the judge is dear, so it takes more to go to it.
    due = (kept * promise > seen.gap * (1 + task.search.rounded)) & (
        progress.phase <= Phase.CLOSING
    )
    ahead = torch.where(progress.phase == Phase.CLOSING, Phase.FINAL, Phase.PROPOSED)
    return batch.changed(
        phase=torch.where(due, ahead, progress.phase),
        proposal=choose(due, point, progress.proposal),
        proposal_age=torch.where(due, progress.age, progress.proposal_age),
        sure=progress.sure & ~due,
        last_gap=seen.gap,
        promise=promise,
    )
