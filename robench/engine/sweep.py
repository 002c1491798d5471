"""Which image to try next, at which radius, under which stage.

A break holds at every larger radius, and a survival at every smaller one. Failed runs are the
expensive ones, so each image starts where its gradient says it will just break, and walks on.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robench.attacks.base import Attack, Plan, Seen, Stage
from robench.engine.chunk import Chunk
from robench.engine.journal import Journal, run_key
from robench.engine.loop import Engine, Loop, Outcome, first_answers
from robench.engine.steps import UNJUDGED, Task
from robench.engine.verdicts import VerdictGrid, Verdicts
from robench.runtime import noise
from robench.runtime.rows import Rows, batches, count, join, mapped, take
from robench.spec.errors import RobenchError
from robench.threats.goal import NO_CLASS, goal_gap, predictions
from robench.threats.losses import divergence
from robench.threats.norms import Norm, within

AIM_HIGH = 1.1  # a needless break costs less than a needless failure
FIRST_STRIDE = 1.02  # squared after each run, so that a dense sweep takes few of them


class Sweep:
    """One chunk at all radii. It is the `OpenSweep` in which a plan's stages run."""

    def __init__(
        self,
        engine: Engine,
        chunk: Chunk,
        radii: tuple[float, ...],
        target: str | int = "none",
        early_stop: bool = True,
        keep_last: bool = False,
        guide: Attack | None = None,
    ) -> None:
        """Given the plan's first `guide`, one pass may give its gradient and the clean verdict."""
        self.engine, self.chunk, self.early_stop = engine, chunk, early_stop
        self.device, self.ids, self.labels = chunk.pixels.device, chunk.ids, chunk.labels
        self.shape = chunk.pixels.shape[1:]
        self.everyone = torch.arange(len(chunk.labels))
        self.goal = replace(engine.search.goal, target=target)
        self.closest: dict[int, Tensor] = {}  # each image's closest confirmed success
        # With `keep_last`, the outputs of runs that went to their end, by image and radius.
        self.last: dict[tuple[int, float], Tensor] | None = {} if keep_last else None
        self.journal: Journal | None = None
        self.after_each_run: Callable[[], object] = int
        self._opening: tuple[Attack, Rows] | None = None  # a guide's answer at each clean image

        rows = {"image": self.everyone, "label": self.labels, "key": chunk.keys}
        rows |= (
            {"target": chunk.targets} if target == "dataset" and chunk.targets is not None else {}
        )
        read = guide and (guide.starts_clean or (early_stop and len(radii) > 1))
        logits, predicted, passes = self._clean(rows, guide if read else None)
        rows = self.goal.aimed(rows, logits)
        self.targets, self.logits = rows.get("target"), self.goal.scores(logits, self.labels)
        targets = None if self.targets is None else self.targets.numpy()
        margins = goal_gap(logits, {"label": self.labels}), goal_gap(self.logits, rows)
        clean = predicted.numpy(), margins[0].numpy(), margins[1].numpy()
        self.grid = VerdictGrid(np.array(radii), self.labels.numpy(), targets, *clean, early_stop)
        self.spend(self.everyone.numpy(), passes.numpy(), bool(self._opening))

    def _clean(self, rows: Rows, guide: Attack | None) -> tuple[Tensor, ...]:
        """The judge's logits, predictions and passes on the clean images."""
        engine, images = self.engine, self.chunk.images
        parts = batches(self._on_device(rows), engine.batch_size)
        if not (engine.opener and guide and guide.shows_its_point):
            answer = join([engine.judge.answer(images(p["image"]), p["label"]) for p in parts])
            return tuple(column.cpu() for column in answer)
        aimed = replace(
            guide, loss=lambda z, rows: guide.loss(z, self.goal.aimed(rows, z.detach()))
        )
        answers = [
            engine.opener.differentiate(aimed, p | {"point": images(p["image"])}) for p in parts
        ]
        self._opening = guide, join(answers)
        logits = self._opening[1]["logits"].cpu()
        return logits, predictions(logits), torch.ones_like(self.labels)

    def complete(self, plan: Plan) -> VerdictGrid:
        for position, stage in enumerate(plan.stages):
            self._walk(stage, plan.monotone and self.early_stop, guided=position == 0)
        if plan.whole_curve:
            self.grid.distance[:] = self.grid.closest_distance[:, None]
        if len(plan.stages) > 1:  # the steps of different attacks do not add up
            self.grid.step[:] = -1
        return self.grid

    def _walk(self, stage: Stage, monotone: bool, guided: bool) -> None:
        grid, radii = self.grid, self.grid.radii
        tried = grid.settled.copy()
        aim = np.full(len(tried), np.inf if monotone and not stage.minimal else 0.0)
        waiting = (~tried & ~grid.success & ~grid.unasked).sum(1)
        guide = stage.guide
        shared = guide and waiting.max() > 1 and (monotone or guide.starts_clean)
        if guided and guide and (shared or self._opening):
            estimate = self._open(guide, np.flatnonzero(waiting))
            aim = AIM_HIGH * estimate if monotone else aim
        stride = FIRST_STRIDE
        while (untried := ~tried & ~grid.success & ~grid.unasked).any():
            image = np.flatnonzero(untried.any(1))
            above = untried[image] & (radii >= aim[image, None])
            largest = len(radii) - 1 - untried[image, ::-1].argmax(1)
            column = np.where(above.any(1), above.argmax(1), largest)
            jobs = {"image": torch.from_numpy(image), "eps": torch.from_numpy(radii[column])}
            stage.run(self, jobs)
            tried[image, slice(None) if stage.minimal else column] = True
            if monotone and not stage.minimal:
                tried = grid.implied_survivals(tried)
                rise = np.where(grid.correct[image, column], stride, 1)
                aim[image] = radii[column] * np.where(grid.success[image, column], 1 / stride, rise)
                stride = min(stride**2, 1.3)
        self._opening = None

    def _open(self, attack: Attack, image: np.ndarray) -> np.ndarray:
        """Each image's linear estimate of its robust radius. The gradient is kept for step one."""
        if not self._opening:
            jobs = {"image": torch.from_numpy(image), "eps": torch.zeros(len(image))}
            answers = self._first_answers(attack, jobs, lambda rows, answer: answer)
            slot = torch.searchsorted(jobs["image"], self.everyone).clamp_max(len(image) - 1)
            self._opening = attack, take(answers, slot.to(self.device))
        answers = self._opening[1]
        aims = self.prepared({"image": self.everyone, "eps": torch.zeros(len(self.ids))}, "")
        radius = goal_gap(answers["logits"], aims) / attack.norm.dual(answers["gradient"])
        self._opening = self._opening if attack.starts_clean else None
        return radius.nan_to_num(0, 0, 0).cpu().double().numpy()

    def run(
        self, attack: Attack, jobs: Rows, stage: str, restart: int = 0, exact: bool = False
    ) -> Tensor:
        search = self.engine.exact if exact else self.engine.search
        task = Task(attack, search, self.chunk.images, self.early_stop)
        if self._opening and self._opening[0] is attack and "rival" not in jobs and not exact:
            task = replace(task, opening=self._opening[1])
        return self.execute(task, jobs, stage, restart)[0]

    def execute(
        self, task: Task, jobs: Rows, stage: str, restart: int = 0
    ) -> tuple[Tensor, dict[int, Tensor]]:
        """Run and record. Returns each job's highest loss, and the points kept, by job."""
        if not count(jobs):
            return torch.zeros(0), {}
        grid = self.grid
        task = replace(task, keep_last=self.last is not None and not task.early_stop)
        done, points = self.finished(task, jobs, f"{stage}/{restart}")
        self.require_valid(done.extent, jobs, task.attack.norm, bounded=not task.attack.minimal)
        image, eps = jobs["image"].numpy(), jobs["eps"].numpy()
        self.spend(image, done.forward.numpy(), done.backward.numpy())

        before = restart * task.attack.steps + (not task.attack.needs_gradient)  # queries: from 1
        step, standing = done.age + before, ~grid.success[image]
        step = step if task.early_stop and "rival" not in jobs else torch.full_like(step, -1)
        found = (done.prediction, done.extent["distance"], done.margin, step)
        verdicts = Verdicts(image, eps, *(column.numpy() for column in found))
        judged = np.flatnonzero(done.prediction != UNJUDGED)
        for job in judged[grid.note(take(verdicts, judged), stage)]:  # type: ignore[arg-type]
            self.closest[image[job]] = points[job]
        grid.note_margins(verdicts)
        if done.fell.shape[1] and task.early_stop and "rival" not in jobs:
            job, radius = np.nonzero(standing & grid.success[image] & (done.fell >= 0).numpy())
            grid.step[image[job], radius] = done.fell.numpy()[job, radius] + before
        if task.keep_last and self.last is not None:
            self.last |= {(image[job], eps[job]): point for job, point in points.items()}

        loss, faulty = done.top_loss, done.flagged
        if task.search.rounded:  # overflow or underflow must not pass for robustness
            again = faulty & self.standing(jobs)
            plainer = replace(task, search=self.engine.exact, opening=None)
            loss[again] = self.execute(plainer, take(jobs, again), stage, restart)[0].to(loss)
            faulty = done.prediction == NO_CLASS
        cells = slice(None) if task.attack.minimal else grid.column(eps[faulty.numpy()])
        grid.flagged[image[faulty.numpy()], cells] = True
        self.after_each_run()
        return loss, points

    def finished(self, task: Task, jobs: Rows, salt: str) -> tuple[Outcome, dict[int, Tensor]]:
        rows = self.prepared(jobs, salt, task.attack)
        # A larger ball holds no more images, and steps of its size would lose all precision.
        rows["eps"] = rows["eps"].clamp_max(task.attack.norm.diameter(self.chunk.pixels))
        if task.attack.minimal and not task.attack.needs_gradient:  # it passes each radius in turn
            rows["radii"] = rows["eps"].new_tensor(self.grid.radii).repeat(count(rows), 1)
        loop = Loop(self.engine, task, rows)
        if self.journal:
            self.journal.complete(loop, run_key(task, jobs, salt), self.device)
        while loop:
            loop.turn()
        return loop.result()

    def require_valid(self, extent: Rows, jobs: Rows, norm: Norm, bounded: bool = True) -> None:
        """Each job's image must be in [0,1] and in its ball."""
        distance, low, high = (extent[name].cpu() for name in ("distance", "low", "high"))
        in_range = (low >= 0) & (high <= 1)
        valid = in_range & within(distance, jobs["eps"].to(distance)) if bounded else in_range
        for at in (~valid).nonzero()[:1, 0]:
            fault = f"has pixels from {low[at]:.6g} to {high[at]:.6g}, outside [0,1]"
            if in_range[at]:
                fault = (
                    f"is at {norm.name} distance {distance[at]:.6g}, past eps={jobs['eps'][at]:.6g}"
                )
            raise RobenchError(
                f"The adversarial image for {self.ids[jobs['image'][at]]} {fault}. Keep the attack "
                "inside the ball and [0,1], or check eps and norm."
            )

    def measure(
        self, attack: Attack, jobs: Rows, rivals: Tensor, of: Callable[[Rows, Iterator[Seen]], Rows]
    ) -> Rows:
        search, values = self.engine.search, []
        task, passes = Task(attack, search, self.chunk.images), search.draws * rivals.shape[1]
        forward = 1 if search.draws == 1 else passes
        self.spend(jobs["image"].numpy(), forward * search.forwards, passes)
        every = self.prepared(jobs, "opening", attack) | {"rivals": rivals.to(self.device)}
        for rows in batches(every, self.engine.batch_size):
            clean = self.chunk.images(rows["image"])
            rows |= {"clean": clean, "point": clean}
            answers = search.against_each(attack, rows, rows["rivals"])
            values.append(of(rows, map(partial(task.seen, rows), answers)))
        return mapped(Tensor.cpu, join(values))

    def standing(self, jobs: Rows) -> Tensor:
        cells = jobs["image"].numpy(), self.grid.column(jobs["eps"].numpy())
        return torch.from_numpy(~self.grid.success[cells])

    def closest_class(self, jobs: Rows) -> Tensor:
        return torch.from_numpy(self.grid.closest_class[jobs["image"].numpy()])

    def prepared(self, jobs: Rows, salt: str, attack: Attack | None = None) -> Rows:
        """Jobs as the engine takes them."""
        image = jobs["image"]
        rows = {
            "image": image,
            "eps": jobs["eps"].to(self.chunk.dtype),
            "label": self.labels[image],
        }
        rows["key"] = noise.derive(self.chunk.keys[image], salt)
        if attack and attack.loss is divergence:
            rows["clean_logits"] = self.logits[image]
        if "start" in jobs:
            rows["start"] = jobs["start"].to(self.chunk.dtype)
        if self.targets is not None:
            rows["target"] = self.targets[image]
        elif "rival" in jobs:
            rows |= {"rival": jobs["rival"], "key": noise.derive(rows["key"], jobs["rival"])}
        return self._on_device(rows)

    def _on_device(self, rows: Rows) -> Rows:
        return {name: column.to(self.device) for name, column in rows.items()}

    def spend(
        self, image: np.ndarray, forward: np.ndarray | int, backward: np.ndarray | int
    ) -> None:
        np.add.at(self.grid.forward, image, forward)
        np.add.at(self.grid.backward, image, backward)

    def _first_answers(self, attack: Attack, jobs: Rows, of: Callable[[Rows, Rows], Rows]) -> Rows:
        search = self.engine.search
        self.spend(jobs["image"].numpy(), search.draws * search.forwards, search.draws)
        task = Task(attack, search, self.chunk.images)
        return first_answers(self.engine, task, self.prepared(jobs, "opening", attack), of)
