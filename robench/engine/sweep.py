"""Which image to try next, at which radius, under which stage.

A break holds at every larger radius, and a survival at every smaller one. Failed runs are the
expensive ones, so each image starts where its gradient says it will just break, and walks on.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robench.attacks.base import Attack, Plan, Seen, Stage
from robench.engine import loop
from robench.engine.judge import NO_CLASS, InvalidImage
from robench.engine.loop import UNJUDGED, Engine, Task
from robench.engine.verdicts import VerdictGrid, Verdicts
from robench.runtime import noise
from robench.runtime.rows import Rows, batches, count, take
from robench.spec.errors import RobenchError
from robench.threats.losses import goal_gap, others
from robench.threats.norms import as_float

AIM_HIGH = 1.1  # a needless break costs less than a needless failure
FIRST_STRIDE = 1.02  # squared after each run, so that a dense sweep takes few of them


@dataclass(frozen=True)
class Chunk:
    """Images on the device, with their labels and random keys on the host."""

    ids: list[str]
    pixels: Tensor  # uint8 where the source is
    labels: Tensor
    keys: Tensor
    targets: Tensor | None = None  # the data set's own
    dtype: torch.dtype = torch.float32

    def to(self, device: torch.device) -> "Chunk":
        return replace(self, pixels=self.pixels.to(device))

    def first(self, size: int) -> "Chunk":
        columns = (self.ids, self.pixels, self.labels, self.keys)
        return Chunk(*(column[:size] for column in columns), dtype=self.dtype)  # type: ignore

    def images(self, which: Tensor | slice) -> Tensor:
        return as_float(self.pixels[which], self.dtype)


def choose_targets(target: str | int, chunk: Chunk, logits: Tensor) -> Tensor | None:
    if isinstance(target, int):
        return torch.full_like(chunk.labels, target)
    if target == "random":
        draws = noise.uniform(noise.derive(noise.derive(chunk.keys, "target"), chunk.labels))
        offsets = (draws.double() * (logits.shape[1] - 1)).long() + 1
        return (chunk.labels + offsets) % logits.shape[1]
    if target in ("runner_up", "least_likely"):
        return others(logits if target == "runner_up" else -logits, chunk.labels).argmax(1)
    return chunk.targets if target == "dataset" else None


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
    ) -> None:
        self.engine, self.chunk, self.early_stop = engine, chunk, early_stop
        self.device, self.ids, self.labels = chunk.pixels.device, chunk.ids, chunk.labels
        self.shape = chunk.pixels.shape[1:]
        self.everyone = torch.arange(len(chunk.labels))
        answers = [
            engine.judge.answer(chunk.images(rows["image"]), rows["label"])
            for rows in batches(
                {"image": self.everyone.to(self.device), "label": self.labels.to(self.device)},
                engine.batch_size,
            )
        ]
        self.logits, predicted = (torch.cat(column).cpu() for column in zip(*answers, strict=True))
        if engine.search.rescaled:  # plans compare these with what the search finds
            parts = self.everyone.split(engine.batch_size)
            self.logits = torch.cat([engine.search.model(chunk.images(p)).cpu() for p in parts])
        self.targets = choose_targets(target, chunk, self.logits)
        targets = None if self.targets is None else self.targets.numpy()
        self.grid = VerdictGrid(
            np.array(radii), self.labels.numpy(), targets, predicted.numpy(), early_stop
        )
        self.grid.forward += engine.judge.draws + engine.search.rescaled
        self.closest: dict[int, Tensor] = {}  # each image's closest confirmed success
        # With `keep_last`, the outputs of runs that went to their end, by image and radius.
        self.last: dict[tuple[int, float], Tensor] | None = {} if keep_last else None
        self._opening: tuple[Attack, Rows] | None = None

    def complete(self, plan: Plan) -> VerdictGrid:
        for position, stage in enumerate(plan.stages):
            self._walk(stage, plan.monotone and self.early_stop, guided=position == 0)
        if plan.whole_curve:
            self.grid.distance[:] = self.grid.closest_distance[:, None]
        return self.grid

    def _walk(self, stage: Stage, monotone: bool, guided: bool) -> None:
        grid, radii = self.grid, self.grid.radii
        tried = grid.settled.copy()
        aim = np.full(len(tried), np.inf if monotone and not stage.minimal else 0.0)
        waiting = (~tried & ~grid.success).sum(1)
        guide = stage.guide
        if guided and guide and waiting.max() > 1 and (monotone or guide.starts_clean):
            estimate = self._open(guide, np.flatnonzero(waiting))
            aim = AIM_HIGH * estimate if monotone else aim
        stride = FIRST_STRIDE
        while (untried := ~tried & ~grid.success).any():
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

        def keep(rows: Rows, answer: Rows) -> Rows:
            radius = goal_gap(answer["logits"], rows) / attack.norm.dual(answer["gradient"])
            return (answer if attack.starts_clean else {}) | {"radius": radius}

        jobs = {"image": torch.from_numpy(image), "eps": torch.zeros(len(image))}
        answers = self._first_answers(attack, jobs, keep)
        estimate = np.zeros(len(self.labels))
        estimate[image] = answers.pop("radius").nan_to_num(0, 0, 0).cpu().numpy()
        if attack.starts_clean and answers["finite"].all():
            slot = torch.searchsorted(jobs["image"], self.everyone).clamp_max(len(image) - 1)
            self._opening = attack, take(answers, slot.to(self.device))
        return estimate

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
        try:
            outcome = loop.run(self.engine, task, self.prepared(jobs, f"{stage}/{restart}"))
        except InvalidImage as invalid:
            raise RobenchError(
                f"The adversarial image for {self.ids[invalid.image]} {invalid}. Keep the attack "
                "inside the ball and [0,1], or check eps and norm."
            ) from None
        done = {name: column.numpy() for name, column in outcome.jobs.items()}
        image, eps, points = jobs["image"].numpy(), jobs["eps"].numpy(), outcome.points
        self.spend(image, done["forward"], done["backward"])

        judged = np.flatnonzero(done["prediction"] != UNJUDGED)
        columns = (image, eps, done["prediction"], done["distance"])
        for job in judged[grid.note(Verdicts(*(column[judged] for column in columns)), stage)]:
            self.closest[image[job]] = points[job]
        if task.keep_last and self.last is not None:
            self.last |= {(image[job], eps[job]): point for job, point in points.items()}

        loss, faulty = outcome.jobs["top_loss"], outcome.jobs["flagged"]
        if task.search.rounded:  # overflow or underflow must not pass for robustness
            again = faulty & self.standing(jobs)
            plainer = replace(task, search=self.engine.exact, opening=None)
            loss[again] = self.execute(plainer, take(jobs, again), stage, restart)[0].to(loss)
            faulty = outcome.jobs["prediction"] == NO_CLASS
        cells = slice(None) if task.attack.minimal else grid.column(eps[faulty.numpy()])
        grid.flagged[image[faulty.numpy()], cells] = True
        return loss, points

    def measure(self, attack: Attack, jobs: Rows, of: Callable[[Rows, Seen], Tensor]) -> Tensor:
        task = Task(attack, self.engine.search, self.chunk.images)
        values = self._first_answers(
            attack, jobs, lambda rows, answer: {"value": of(rows, task.seen(rows, answer))}
        )
        return values["value"].cpu()

    def standing(self, jobs: Rows) -> Tensor:
        cells = jobs["image"].numpy(), self.grid.column(jobs["eps"].numpy())
        return torch.from_numpy(~self.grid.success[cells])

    def closest_class(self, jobs: Rows) -> Tensor:
        return torch.from_numpy(self.grid.closest_class[jobs["image"].numpy()])

    def prepared(self, jobs: Rows, salt: str) -> Rows:
        """Jobs as the engine takes them."""
        image = jobs["image"]
        rows = {
            "image": image,
            "eps": jobs["eps"].to(self.chunk.dtype),
            "label": self.labels[image],
        }
        rows["key"] = noise.derive(self.chunk.keys[image], salt)
        if "start" in jobs:
            rows["start"] = jobs["start"].to(self.chunk.dtype)
        if self.targets is not None:
            rows["target"] = self.targets[image]
        elif "rival" in jobs:
            rows |= {"rival": jobs["rival"], "key": noise.derive(rows["key"], jobs["rival"])}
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
        return loop.first_answers(self.engine, task, self.prepared(jobs, "opening"), of)
