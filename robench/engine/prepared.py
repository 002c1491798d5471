"""Sets up the judge and the search for one model, from a few of its images."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from robench.attacks.base import Plan
from robench.diagnostics import quick
from robench.engine.judge import judge_for
from robench.engine.loop import Engine
from robench.engine.sweep import Chunk
from robench.runtime.device import out_of_memory
from robench.runtime.rows import Rows
from robench.search.choice import Probe, automatic_precision, fastest_copy
from robench.search.compilation import compiled
from robench.search.graphs import CudaCapture, Graphs
from robench.search.model import Search, in_logs, on_a_copy, with_surrogate, without_gradient
from robench.search.sizes import measure_cost
from robench.search.unmask import unmasked
from robench.spec.errors import RobenchError, first_line
from robench.store import Check
from robench.threats.norms import Norm

EOT_IF_RANDOM = 8
PROBE_PIXELS = 1 << 20  # the probe has this many values, in 4 to 16 images
STEPS_BETWEEN_READS = 3  # on a GPU, where a step is too short to hide the wait for a read


class PreparedModel:
    def __init__(
        self,
        name: str,
        model: nn.Module,
        surrogate: nn.Module | None,
        sample: Chunk,
        batch_size: int | None,
    ) -> None:
        size = min(max(PROBE_PIXELS // sample.pixels[0].numel(), 4), 16)
        self.name, self.model, self.device = name, model, sample.pixels.device
        self.sample = sample.first(size)
        self.images, self.labels = sample.images(slice(size)), self.sample.labels.to(self.device)
        parts = self.images.split(batch_size or size)
        self.judge = judge_for(model, parts[0][:4])
        start = time.perf_counter()
        self.logits = torch.cat([self.judge.logits(part).cpu() for part in parts])
        self.seconds_per_pass = (time.perf_counter() - start) / len(self.images)
        self.plain = Search(on_a_copy(model, self.judge.layout), "the model itself")
        if surrogate:
            self.plain = Search(with_surrogate(model, surrogate), "the surrogate", forwards=2)
        self.obstacle = self._obstacle_to_gradients()
        if self.obstacle:
            self.plain = Search(without_gradient(model), "the model itself, without gradients")
        self.copyable = not (surrogate or self.obstacle) and self.judge.draws == 1
        self.cost = measure_cost(self.plain.model, self.images[:1])
        self.batch_size = batch_size or self.cost.batch_size(self.device)

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.plain, self.images, self.labels, self.batch_size)

    def checks(self) -> list[Check]:
        return quick.model_checks(self.judge, self.logits, self.probe.truth)

    def require_gradients(self, plan: Plan) -> None:
        if self.obstacle and plan.needs_gradient:
            raise RobenchError(
                f"No gradient flows through {self.name} ({self.obstacle}). Give its card a "
                "surrogate, or use attack=auto or attack=square."
            )

    def engine(self, plan: Plan, attack: dict[str, Any], precision: str) -> Engine:
        """`precision` is fp32, fp16, bf16, or `none` for no copy."""
        self.require_gradients(plan)
        draws = attack.get("eot") or (EOT_IF_RANDOM if self.judge.draws > 1 else 1)
        exact = search = replace(self._unmasked() if plan.unmask else self.plain, draws=draws)
        if (
            precision != "none"
            and self.copyable
            and exact.name == self.plain.name
            and self._float32
        ):
            for choice in dict.fromkeys((precision, "fp32")):
                if fast := fastest_copy(self.model, choice, self.probe):
                    search = replace(fast, draws=draws)
                    break
        engine = Engine(self.judge, search, exact if search.rounded else search, self.batch_size)
        if self.device.type == "cuda" and self.copyable and self.cost.launch_bound(self.batch_size):
            engine.interval = STEPS_BETWEEN_READS
            engine.graphs = Graphs(CudaCapture(), self.batch_size)
        return engine

    def plain_engine(self, batch_size: int) -> Engine:
        """For a few passes, which would not repay a copy."""
        return Engine(self.judge, self.plain, self.plain, batch_size)

    def precision(self, asked: str, plan: Plan, norm: Norm, radii: tuple[float, ...]) -> str:
        if asked != "auto":
            return asked
        if plan.exact:
            return "fp32"
        smallest = min((radius for radius in radii if radius), default=1.0)
        per_pixel = smallest / norm.size(torch.ones_like(self.images[:1])).item()
        return automatic_precision(self.device, per_pixel)

    def shrink(self) -> None:
        self.batch_size //= 2
        vars(self).pop("probe", None)
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def compile(self, engine: Engine) -> None:
        if not self.copyable:
            return
        try:
            engine.search = compiled(engine.search, self.images, self.labels, engine.batch_size)
        except Exception as error:  # the eager search has fitted so far, so it goes on
            if not out_of_memory(error):
                raise

    @property
    def _float32(self) -> bool:
        return self.images.dtype == torch.float32

    def _obstacle_to_gradients(self) -> str:
        image = self.images[:1].detach().requires_grad_()
        try:
            with torch.enable_grad():
                torch.autograd.grad(self.plain.model(image).sum(), image)
        except Exception as error:
            if out_of_memory(error):
                raise
            return first_line(error)
        return ""

    def _unmasked(self) -> Search:
        """A copy with its gradients laid bare, if they are masked and that helps."""
        plain, probabilities = self.plain, quick.gives_probabilities(self.logits)
        if not (probabilities or quick.gradients_fail(self.probe.truth)):
            return plain
        if probabilities:
            plain = replace(plain, model=in_logs(plain.model), name="log outputs", rescaled=True)
        try:
            search = Search(unmasked(self.model, self.images[:1]), "an unmasked copy")
            search = replace(search, rescaled=probabilities)
            answer: Rows = self.probe.seen_by(search)
        except Exception as error:  # users' code may do anything to a tracer
            if out_of_memory(error):
                raise
            return plain
        agreement = (answer["logits"].argmax(1).cpu() == self.logits.argmax(1)).float().mean()
        return search if agreement > 0.8 and not quick.gradients_fail(answer) else plain
