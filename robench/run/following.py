"""Last iterates for batch after batch, on a model whose weights change in between.

The model is probed once, and its fast copy is kept and brought up to date. Every call then checks
the copy against the model on one image, since a copy cannot follow all that Python can change.
"""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robench.attacks.base import Climb, Plan
from robench.engine.chunk import Chunk
from robench.engine.iterates import last_iterates
from robench.engine.prepared import EOT_IF_RANDOM, PreparedModel
from robench.engine.steps import Task
from robench.models import Classifier
from robench.run.batch import check_classes, in_hand, prepared_for, within_memory
from robench.runtime import noise
from robench.runtime.device import out_of_memory
from robench.runtime.rows import Rows, batches, join, take
from robench.search.choice import MOST_ERROR
from robench.search.graphs import CudaCapture, Graphs
from robench.search.model import Search
from robench.search.sizes import BatchSizes
from robench.search.tape import Tape, TapingProbe
from robench.search.thrift import Thrifty, thrifty
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings
from robench.threats.losses import LOSSES, divergence

CALLS_BETWEEN_PROBES = 200
CALLS_THAT_REPAY_A_COPY = 3  # so many are a loop, which will go on
WORK_THAT_REPAYS_A_REFRESH = 2000  # multiply-adds in a call, for each byte of weights
ONE_IMAGE_SLACK = 3  # a single image's error, over the most that is allowed on average


class TrainingMode(NamedTuple):
    batch_norm: bool
    dropout: bool


@dataclass(frozen=True)
class Request:
    """One call."""

    chunk: Chunk
    settings: Settings
    plan: Plan
    target: str | int
    soft: Tensor | None = None  # probabilities in place of the labels, or of the targets
    keep_breaks: bool = False
    training: TrainingMode | None = None


@dataclass
class _Shortcuts:
    """All that holds only while the weights stay in the same memory."""

    key: list[Any]
    calls: int = 0
    seconds: float = 0.0
    copy: Search | None = None
    tape: Tape | None = None
    thrifty: dict[str, Search | None] = field(default_factory=dict)  # by the search inside
    graphs: Graphs | None = None
    graphed: Any = None  # the attack and search that the graphs are for,
    graph_size: int = 0  # and their batch size

    def earned(self, prepared: PreparedModel) -> bool:
        """Whether the work so far repays building and verifying a faster search."""
        in_a_loop = self.calls >= CALLS_THAT_REPAY_A_COPY
        return in_a_loop or self.seconds >= prepared.profile.seconds_that_repay_a_copy


class Follower:
    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self._prepared: PreparedModel | None = None
        self._structure: list[Any] = []
        self._shortcuts, self._calls = _Shortcuts([]), 0
        self._fitting: int | None = None  # the batch size that fitted, once another did not

    def draws(self, request: Request) -> bool:
        """Whether the keys mattered to this call, which has been made."""
        attack = request.plan.single
        fixed = isinstance(attack, Climb) and attack.starts_clean and attack.shows_its_point
        return not fixed or request.target == "random" or self._model_draws(request)

    def attack(self, request: Request) -> Tensor:
        chunk, asked = request.chunk, request.settings.batch_size
        first = min(filter(None, (asked, self._fitting)), default=None)

        def attempt(batch_size: int | None) -> Tensor:
            if batch_size != first:
                self._fitting, self._prepared, self._shortcuts = batch_size, None, _Shortcuts([])
            return self._attack(request, self._ready(modules, chunk, batch_size))

        with in_hand(self.classifier, chunk.pixels.device) as modules:
            return within_memory(attempt, first, chunk)

    def _ready(self, modules: list[nn.Module], chunk: Chunk, size: int | None) -> PreparedModel:
        parts = [part for module in modules for part in module.modules()]
        shapes = [chunk.pixels.shape[1:], *(tensor.shape for tensor in _tensors(parts))]
        structure = [parts, shapes, size, chunk.pixels.device, chunk.dtype]
        self._calls += 1
        if not self._prepared or structure != self._structure or self._calls > CALLS_BETWEEN_PROBES:
            earned = self._shortcuts.calls if structure == self._structure else 0
            self._prepared, self._shortcuts = None, _Shortcuts(self._shortcuts.key, earned)
            self._prepared = prepared_for(self.classifier, modules, chunk, size)
            self._structure, self._calls = structure, 0
        return self._prepared

    def _model_draws(self, request: Request) -> bool:
        return not self._prepared or self._prepared.judge.draws > 1 or bool(request.training)

    def _attack(self, request: Request, prepared: PreparedModel) -> Tensor:
        chunk, plan, classes = request.chunk, request.plan, prepared.logits.shape[1]
        check_classes(chunk, request.target, classes)
        if request.soft is not None and request.soft.shape[1] != classes:
            raise RobenchError(f"Soft labels need a column for each of the {classes} classes.")
        if self._model_draws(request):
            prepared.profile.seed(int(chunk.keys[0]))
        usual = EOT_IF_RANDOM if prepared.judge.draws > 1 else 1
        plain = _for_any_size(prepared.plain, draws=request.settings.attacks[0]["eot"] or usual)
        prepared.require_gradients(plan)
        if request.settings.precision == "auto":
            plain = replace(plain, tf32=prepared.profile.exact_precision == "tf32")
        if request.training:
            _set_training(prepared.model, request.training)
            # Batch statistics need the batch whole.
            size = self._fitting or request.settings.batch_size or len(chunk.ids)
            return _walked(request, prepared, plain, size)["point"]

        base = self._fastest(request, prepared, plain)
        search = self._thrifty(prepared, base)
        graphs = self._graphs(request, prepared, search)
        wrapper = search.model if isinstance(search.model, Thrifty) else Thrifty(search.model)
        wrapper.renew(plan.passes)
        found = _walked(request, prepared, search, prepared.batch_size, graphs)
        wrapper.kernels.clear()  # they take four times the memory of the weights
        if base is plain and not graphs and wrapper.proven:  # nothing can be out of date
            return found["point"]
        if not self._agrees(found, search, plain, chunk):
            self._prepared, self._structure = None, []
            return _walked(request, prepared, plain, prepared.batch_size)["point"]
        if search.rounded and (faulty := found["faulty"].cpu()).any():  # overflow or underflow
            again = _walked(request, prepared, plain, prepared.batch_size, which=faulty)
            found["point"][found["faulty"]] = again["point"]
        return found["point"]

    def _fastest(self, request: Request, prepared: PreparedModel, plain: Search) -> Search:
        plan, settings = request.plan, request.settings
        assert plan.single is not None
        precision = prepared.precision(settings.precision, plan, plan.single.norm, settings.radii)
        tensors = _tensors(self._structure[0])
        key = [precision, plain.draws, *(tensor.data_ptr() for tensor in tensors)]
        if key != self._shortcuts.key:
            self._shortcuts = _Shortcuts(key)
        kept, passes = self._shortcuts, len(request.chunk.ids) * plan.passes
        kept.calls, kept.seconds = kept.calls + 1, kept.seconds + passes * prepared.cost.seconds
        refresh = WORK_THAT_REPAYS_A_REFRESH * sum(tensor.nbytes for tensor in tensors)
        repays = kept.earned(prepared) and passes * prepared.cost.multiply_adds >= refresh
        # TF32 needs no copy.
        if settings.precision == "auto" and (precision == "tf32" or not repays):
            return plain
        if kept.tape:
            kept.tape.replay()
        elif not kept.copy and prepared.copyable:
            images, labels = prepared.images, prepared.labels
            prepared.probe = probe = TapingProbe(prepared.plain, images, labels, prepared.refused)
            try:
                search = prepared.engine(plan, settings.attacks[0], precision).search
                kept.copy, kept.tape = _for_any_size(search), probe.tape
            except Exception as error:  # the model itself may still fit
                if not out_of_memory(error):
                    raise
                kept.copy, probe.tape = plain, None
        return kept.copy if kept.copy and kept.tape else plain

    def _thrifty(self, prepared: PreparedModel, search: Search) -> Search:
        kept, float32 = self._shortcuts, prepared.images.dtype == torch.float32
        suited = prepared.copyable and float32 and not search.rounded
        suited = suited and not isinstance(search.model, Thrifty)
        if not suited or prepared.device.type != "cpu" or not kept.earned(prepared):
            return search
        if search.name not in kept.thrifty:
            kept.thrifty[search.name] = thrifty(search, prepared.probe)
        return kept.thrifty[search.name] or search

    def _graphs(self, request: Request, prepared: PreparedModel, search: Search) -> Graphs | None:
        """Only once a call has come again, and never with the user's own loss baked in."""
        kept, attack = self._shortcuts, request.plan.single
        size = min(len(request.chunk.ids), prepared.batch_size)
        own_loss = attack is None or attack.loss not in LOSSES.values()
        if own_loss or not (search.replayable and prepared.cost.launch_bound(size)):
            return None
        if kept.graphed != (attack, search):
            kept.graphs, kept.graphed = None, (attack, search)
            return None
        if not kept.graphs:
            sizes = BatchSizes(size, fixed=True)
            kept.graphs = Graphs(CudaCapture(), sizes, prepared.cost.launch_bound, prepared.refused)
            kept.graph_size = size
        return kept.graphs if size == kept.graph_size and kept.graphs.suit(size) else None

    def _agrees(self, found: Rows, search: Search, plain: Search, chunk: Chunk) -> bool:
        at = self._calls % len(chunk.ids)
        row = take(found, slice(at, at + 1))
        truth = plain.logits(row["shown"], chunk.labels[at : at + 1].to(row["shown"].device))
        error, spread = (
            one.nan_to_num(posinf=0, neginf=0).std() for one in (row["logits"] - truth, truth)
        )
        allowed = ONE_IMAGE_SLACK * MOST_ERROR[search.rounded or search.tf32]
        return bool(error <= allowed * spread)


def _tensors(parts: list[nn.Module]) -> list[Tensor]:
    held = (chain(part._parameters.values(), part._buffers.values()) for part in parts)
    return [tensor for tensor in chain.from_iterable(held) if tensor is not None]


def _for_any_size(search: Search, **changes: Any) -> Search:
    """A loop's batches all have one size, so padding them to the engine's shapes would be waste."""
    return replace(search, sizes=BatchSizes(), **changes)


def _set_training(model: nn.Module, mode: TrainingMode) -> None:
    model.train()
    for layer in model.modules():
        kind = type(layer).__name__
        if ("BatchNorm" in kind and not mode.batch_norm) or (
            "Dropout" in kind and not mode.dropout
        ):
            layer.eval()


def _walked(
    request: Request,
    prepared: PreparedModel,
    search: Search,
    size: int,
    graphs: Graphs | None = None,
    which: Tensor | slice = slice(None),
) -> Rows:
    chunk, attack, target = request.chunk, request.plan.single, request.target
    assert attack is not None
    eps = min(request.settings.radii[0], attack.norm.diameter(chunk.pixels))
    rows = {"label": chunk.labels, "key": chunk.keys}
    rows |= {"target": chunk.targets} if chunk.targets is not None else {}
    rows |= {"soft": request.soft.to(chunk.dtype)} if request.soft is not None else {}
    rows["eps"] = torch.full((len(chunk.ids),), eps, dtype=chunk.dtype)
    rows = {name: column.to(chunk.pixels.device) for name, column in rows.items()}
    task, goal = Task(attack, search, chunk.images, False), replace(search.goal, target=target)
    reads_clean = attack.loss is divergence and request.soft is None
    parts = []
    for job in batches(take(rows | {"clean": chunk.images(slice(None))}, which), size):
        logits = prepared.logits  # of other images, for a rule that only counts the classes
        if reads_clean or target in ("runner_up", "least_likely"):
            logits = job["clean_logits"] = search.logits(job["clean"], job["label"])
        job = goal.aimed(job, logits)
        job["key"] = noise.derive(job["key"], f"{request.settings.attacks[0]['name']}/0")
        parts.append(last_iterates(task, job, graphs, request.keep_breaks))
    return join(parts)
