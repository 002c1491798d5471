"""The images that an attack hands on, for export, transfer and callers who want them."""

import numpy as np
import torch
from torch import Tensor

from robench.attacks.base import Plan
from robench.attacks.given import OnGreyLevels
from robench.engine.loop import extent
from robench.engine.steps import Task
from robench.engine.sweep import Sweep
from robench.engine.verdicts import Verdicts
from robench.runtime.rows import Rows, batches, join, take
from robench.threats.goal import goal_gap
from robench.threats.losses import cross_entropy
from robench.threats.norms import Norm

REPAIR_STEPS = 60


def _jobs(sweep: Sweep, eps: float) -> Rows:
    return {"image": sweep.everyone, "eps": torch.full((len(sweep.ids),), eps, dtype=torch.float64)}


def adversarial_images(sweep: Sweep, plan: Plan, eps: float, stage: str) -> Tensor:
    """Last iterates, since first hits are marginal. Cascades have none, and give their hits."""
    images, jobs, last = sweep.chunk.images(sweep.everyone), _jobs(sweep, eps), sweep.last
    assert last is not None
    if plan.single is None:
        return _with_hits(sweep, images, jobs, ~sweep.standing(jobs))
    unfinished = torch.tensor([(image, eps) not in last for image in range(len(images))])
    task = Task(plan.single, sweep.engine.search, sweep.chunk.images, early_stop=False)
    sweep.execute(task, take(jobs, unfinished), stage)
    return torch.stack([last.pop((image, eps)) for image in range(len(images))])


def for_export(
    sweep: Sweep, norm: Norm, images: Tensor, eps: float, eight_bit: bool, stage: str
) -> Tensor:
    """`images`, changed where needed so that each of the run's breaks is among them."""
    jobs, clean = _jobs(sweep, eps), sweep.chunk.images(sweep.everyone)
    radius = jobs["eps"].to(clean)
    unneeded = torch.from_numpy(sweep.grid.reaches_goal(slice(None), sweep.grid.clean_predictions))
    images = images.clone()
    images[unneeded] = clean[unneeded]
    saved = norm.to_grey_levels(images, clean, radius) if eight_bit else images
    verdicts = judged(sweep, norm, saved, eps)
    sweep.grid.note(verdicts, stage)
    held = torch.from_numpy(sweep.grid.reaches_goal(slice(None), verdicts.prediction))
    lost = ~sweep.standing(jobs) & ~held
    starts = _with_hits(sweep, images, jobs, lost) if sweep.early_stop else images
    if not eight_bit:
        return starts
    repair = OnGreyLevels(norm=norm, steps=REPAIR_STEPS, loss=cross_entropy)
    task = Task(repair, sweep.engine.exact, sweep.chunk.images)
    repairs = take(jobs, lost) | {"start": starts[lost]}
    for job, point in sweep.execute(task, repairs, stage)[1].items():
        saved[repairs["image"][job]] = point
    return saved


def judged(sweep: Sweep, norm: Norm, images: Tensor, eps: float) -> Verdicts:
    """The verdicts of `sweep`'s judge on one image for each of its clean ones."""
    jobs, engine, parts = _jobs(sweep, eps), sweep.engine, []
    for rows in batches(sweep.prepared(jobs, "") | {"point": images}, engine.batch_size):
        logits, prediction, passes = engine.judge.answer(rows["point"], rows["label"], sweep.goal)
        found = {"prediction": prediction, "margin": goal_gap(logits, rows), "passes": passes}
        parts.append(found | extent(rows["point"], sweep.chunk.images(rows["image"]), norm))
    sweep.require_valid(join(parts), jobs, norm)
    known = {name: column.cpu().numpy() for name, column in (join(parts) | jobs).items()}
    sweep.spend(known["image"], known["passes"], 0)
    known["step"] = np.full(len(images), -1)
    return Verdicts(*(known[name] for name in Verdicts._fields))


def _with_hits(sweep: Sweep, images: Tensor, jobs: Rows, which: Tensor) -> Tensor:
    images = images.clone()
    for image in np.intersect1d(jobs["image"][which].numpy(), list(sweep.closest)).astype(int):
        images[image] = sweep.closest[image]
    return images
