"""Sets up the judge and the search for one model, from a few of its images."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from robench.attacks.base import Plan
from robench.engine.chunk import Chunk
from robench.engine.loop import Engine
from robench.engine.steadiness import ROUNDING, difference, judge_for
from robench.runtime.device import out_of_memory, profile_of
from robench.search.choice import Probe, fastest_copy
from robench.search.compilation import compiled
from robench.search.graphs import CudaCapture, Graphs
from robench.search.model import (
    Search,
    on_a_copy,
    with_surrogate,
    without_gradient,
)
from robench.search.sizes import SMALLEST_SHAPE, BatchSizes, measure_cost
from robench.spec.errors import RobenchError, first_line
from robench.threats.goal import Goal
from robench.threats.norms import Norm

EOT_IF_RANDOM = 8
GUESSING_SECONDS = 0.01  # a step's overhead, over half the chance that a late query helps
PROBE_PIXELS = 1 << 19  # the probe has this many values, in 4 to 16 images


class PreparedModel:
    """To be made and used in `evaluation_mode`."""

    def __init__(
        self,
        name: str,
        model: nn.Module,
        surrogate: nn.Module | None,
        sample: Chunk,
        batch_size: int | None,
        reject: int | None = None,
    ) -> None:
        size = min(max(PROBE_PIXELS // sample.pixels[0].numel(), 4), 16)
        self.name, self.model, self.device = name, model, sample.pixels.device
        self.profile, self.goal = profile_of(self.device), Goal(reject=reject)
        self.refused: dict[str, str] = {}  # each fast path that was not taken, and why
        self.untrained = ""  # what shows that, of a model in training
        self.sample = sample.first(size)
        self.images, self.labels = sample.images(slice(size)), self.sample.labels.to(self.device)

        self.sizes = BatchSizes(
            min(batch_size or SMALLEST_SHAPE, SMALLEST_SHAPE), self.profile.launches_kernels
        )
        function = with_surrogate(model, surrogate) if surrogate else on_a_copy(model)
        self.obstacle = self._obstacle_to_gradients(self.fitted(Search(function, "")))
        function = without_gradient(model) if self.obstacle else function
        few = self.images[[0] * self.sizes.shape_for(1)]
        self.cost = measure_cost(function, few, self.profile)
        self.sizes = replace(self.sizes, most=batch_size or self.cost.batch_size)
        self.judge = judge_for(name, model, self.images, self.sizes, self.cost)
        self.logits = self.judge.logits(self.images).cpu()

        self.has_surrogate = surrogate is not None
        self.copyable = not (surrogate or self.obstacle) and self.judge.draws == 1
        if self.obstacle:
            plain = Search(function, "the model itself, without gradients")
        elif surrogate:
            plain = Search(function, "the surrogate", forwards=2)
        else:
            plain = Search(self.judge.forward, "the model itself", replayable=self.copyable)
        self.plain = self.fitted(plain)

    @property
    def batch_size(self) -> int:
        return self.sizes.most

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.plain, self.images, self.labels, self.refused)

    def fitted(self, search: Search) -> Search:
        """With this model's goal and batch shapes."""
        return replace(search, goal=self.goal, sizes=self.sizes)

    def require_gradients(self, plan: Plan) -> None:
        if self.obstacle and plan.requires_gradient:
            raise RobenchError(
                f"No gradient flows through {self.name} ({self.obstacle}). Give its card a "
                "surrogate, or use attack=auto or attack=square."
            )

    def engine(self, plan: Plan, attack: dict[str, Any], precision: str) -> Engine:
        """`precision` is fp32, tf32, fp16, bf16, or `none` for no copy."""
        self.require_gradients(plan)
        draws = attack.get("eot") or (EOT_IF_RANDOM if self.judge.draws > 1 else 1)
        own = replace(self.plain, draws=draws, is_judge=draws == 1 and self._searches_as_it_judges)
        exact = search = own
        if precision != "none" and self.copyable and self.images.dtype == torch.float32:
            for choice in dict.fromkeys((precision, self.profile.exact_precision, "fp32")):
                if fast := fastest_copy(self.model, choice, self.probe):
                    search = replace(fast, draws=draws)
                    break
        engine = Engine(self.judge, search, exact if search.rounded else search, self.batch_size)
        if exact.is_judge and not search.rounded and self.goal.reject is None:
            engine.opener = exact
        if self.profile.launches_kernels:
            engine.graphs = Graphs(CudaCapture(), self.sizes, self.cost.launch_bound, self.refused)
        elif self.judge.draws == 1:
            engine.guessing = int(GUESSING_SECONDS / self.cost.seconds)
        return engine

    def plain_engine(self, batch_size: int) -> Engine:
        """For a few passes, which would not repay a copy."""
        return Engine(self.judge, self.plain, self.plain, batch_size)

    def precision(self, asked: str, plan: Plan, norm: Norm, radii: tuple[float, ...]) -> str:
        if asked != "auto":
            return asked
        if plan.exact:
            return self.profile.exact_precision
        smallest = min((radius for radius in radii if radius), default=1.0)
        return self.profile.fast_precision(smallest / norm.diameter(self.images))

    def shrink(self) -> None:
        self.sizes = replace(self.sizes, most=self.batch_size // 2)
        if self.judge.sizes.most > self.batch_size:
            self.judge = replace(self.judge, sizes=self.sizes)
        self.plain = self.fitted(self.plain)
        vars(self).pop("probe", None)
        self.profile.free_memory()

    def compile(self, engine: Engine) -> None:
        if not self.copyable:
            return
        try:
            engine.search = compiled(engine.search, self.images, self.labels, self.refused)
        except Exception as error:  # the eager search has fitted so far, so it goes on
            if not out_of_memory(error):
                raise
            self.refused["compiling"] = first_line(error)

    @cached_property
    def _searches_as_it_judges(self) -> bool:
        """Some models take another path when they are asked for a gradient."""
        if not self.copyable or self.judge.sizes != self.sizes:
            return False
        expected = self.goal.scores(self.logits, self.sample.labels)
        return difference(self.probe.truth["logits"].cpu(), expected) <= ROUNDING

    def _obstacle_to_gradients(self, search: Search) -> str:
        image = self.images[:1].detach().requires_grad_()
        try:
            with torch.enable_grad():
                torch.autograd.grad(search.logits(image, self.labels[:1]).sum(), image)
        except Exception as error:
            if out_of_memory(error):
                raise
            return first_line(error)
        return ""
