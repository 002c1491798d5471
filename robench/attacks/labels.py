"""What attacks share that see nothing but the predicted label."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from robench.attacks.base import OpenSweep, Plan, Seen
from robench.attacks.minimal import Minimal
from robench.attacks.stages import looped
from robench.runtime.rows import Rows
from robench.spec.errors import RobenchError


@dataclass(frozen=True, kw_only=True)
class LabelOnly(Minimal):
    """Each step is one query. Rows say whether any has `found` an adversarial point yet."""

    needs_gradient: ClassVar[bool] = False

    def init(self, rows: Rows) -> Rows:
        return super().init(rows) | {"found": rows["age"] < 0}

    def next_query(self, rows: Rows, hit: Tensor) -> Rows:
        """As `step`, given only whether `point` was adversarial."""
        raise NotImplementedError

    def step(self, rows: Rows, seen: Seen) -> Rows:
        hit = seen.gap < 0
        state = self.next_query(rows, hit) | {"found": rows["found"] | hit}
        # A point that only rounding makes adversarial steers the search, but is not its result.
        size = self.norm.size(rows["point"] - rows["clean"])
        state |= self.remember(rows, seen.adversarial, size)
        return self.ending(state, state["point"], rows["age"] + 1)


def by_labels(attack: LabelOnly, settings: dict[str, Any]) -> Plan:
    whole = looped(attack, settings)
    (stage,) = whole.stages

    def run(sweep: OpenSweep, jobs: Rows) -> None:
        if sweep.targets is not None:
            raise RobenchError(
                f"attack={settings['name']} cannot aim at a target, as labels do not lead to one. "
                "Leave target out, or use attack=square."
            )
        stage.run(sweep, jobs)

    return replace(whole, stages=(replace(stage, run=run),), exact=True)
