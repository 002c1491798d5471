"""What an attack is, and what it may ask of the sweep."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from robench.runtime.rows import Rows, per_row
from robench.threats.goal import Goal
from robench.threats.losses import Loss, margin
from robench.threats.norms import Norm


class Seen(NamedTuple):
    """The search model's answer at each row's `point`."""

    loss: Tensor
    gradient: Tensor  # finite; empty for attacks that need none
    gap: Tensor  # the margin that is left before the goal
    doubt: Tensor  # how far the search's rounding may move that

    @property
    def adversarial(self) -> Tensor:
        return self.gap < -self.doubt


@dataclass(frozen=True, kw_only=True)
class Attack:
    """A rule for the next point. All state is in the rows, so rows of any age share a batch.

    Rows come with `clean`, `label`, `eps`, `key` and `age`, and may have `target` or `rival`.
    `step` must not branch on a tensor's values: it is replayed as a CUDA graph.
    """

    norm: Norm
    steps: int
    loss: Loss = margin
    needs_gradient: ClassVar[bool] = True
    minimal: ClassVar[bool] = False  # ignores the ball, and ends on its closest adversarial point
    forecasts: ClassVar[bool] = False  # its steps are short, so the gradient tells which will break
    # A point whose loss is not above the state's `best_loss` leaves no trace on later ones.
    forgets_failures: ClassVar[bool] = False

    @property
    def shows_its_point(self) -> bool:
        """Whether the model's answer is about `point` itself, and not another `view` of it."""
        return type(self).view is Attack.view

    @property
    def starts_clean(self) -> bool:
        """Whether the first gradient is the same at every radius."""
        return False

    def init(self, rows: Rows) -> Rows:
        """The first `point`, and the attack's own state."""
        return {"point": rows["clean"]}

    def view(self, point: Tensor, rows: Rows) -> Tensor:
        """What the model is shown in place of `point`."""
        return point

    def step(self, rows: Rows, seen: Seen) -> Rows:
        """The next `point`, and whatever state has changed."""
        raise NotImplementedError

    def steps_taken(self, state: Rows) -> Tensor | int:
        """By the `step` that returned this state."""
        return 1

    def claims_a_break(self, rows: Rows) -> Tensor:
        """Whether the last `point` is one that the search has already seen to be adversarial."""
        return rows["age"] < 0

    def moved(self, start: Tensor, direction: Tensor, length: Tensor, rows: Rows) -> Tensor:
        """A move from `start`, kept inside the ball and the pixel range."""
        point = start.addcmul(direction, per_row(length, start))
        return self.norm.project(point, rows["clean"], rows["eps"])


@dataclass(frozen=True, kw_only=True)
class Climb(Attack):
    """Follows the gradient inside the ball, from the clean image or from a random point."""

    random_start: bool = False

    @property
    def starts_clean(self) -> bool:
        return not self.random_start


class OpenSweep(Protocol):
    """A chunk of images under attack.

    Jobs are rows of `image` and `eps`, and perhaps a `rival` or a `start`.
    """

    ids: list[str]
    shape: torch.Size  # of one image
    logits: Tensor  # of the clean images
    goal: Goal
    labels: Tensor
    targets: Tensor | None

    def run(
        self, attack: Attack, jobs: Rows, stage: str, restart: int = 0, exact: bool = False
    ) -> Tensor:
        """Record what `attack` breaks, and return each job's highest loss.

        With `exact`, the search does not use the low-precision copy.
        """

    def measure(
        self, attack: Attack, jobs: Rows, rivals: Tensor, of: Callable[[Rows, Iterator[Seen]], Rows]
    ) -> Rows:
        """What `of` makes of the clean images' gradients toward each column of `rivals`."""

    def standing(self, jobs: Rows) -> Tensor:
        """Which jobs' images are still unbroken at their radius."""

    def closest_class(self, jobs: Rows) -> Tensor:
        """The prediction at the closest adversarial point found so far, or -1."""


@dataclass(frozen=True)
class Stage:
    run: Callable[[OpenSweep, Rows], object]
    minimal: bool = False  # one run serves all radii
    guide: Attack | None = None  # its clean gradient tells the radius to try first


@dataclass(frozen=True)
class Plan:
    """Stages in order, each for the images that the earlier ones left."""

    stages: tuple[Stage, ...]
    passes: int  # for an image that survives, roughly; it sizes the chunks
    single: Attack | None = None  # the one loop whose last iterate is the attack's output
    monotone: bool = True  # whether surviving a radius vouches for the smaller ones
    requires_gradient: bool = True  # and so refuses a model that has none
    exact: bool = False  # gains nothing from low precision
    # From the attack's spec.
    whole_curve: bool = False  # its distances hold at any radius, even one not asked for
    adaptive: bool = False  # may search along routes around masked gradients
