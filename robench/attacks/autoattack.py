"""The standard protocol of Croce and Hein (2020), with its full budgets."""

from typing import Any

from torch import nn

from robench.attacks.apgd import Apgd
from robench.attacks.base import Plan
from robench.attacks.fab import Fab
from robench.attacks.square import SQUARES
from robench.attacks.stages import repeated
from robench.threats.losses import cross_entropy, dlr
from robench.threats.norms import Norm

ITERATIONS, TARGETS, QUERIES = 100, 9, 5000


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    stages = (
        repeated(Apgd(norm=norm, steps=ITERATIONS, loss=cross_entropy), "apgd-ce"),
        repeated(Apgd(norm=norm, steps=ITERATIONS, loss=dlr), "apgd-t", rivals=TARGETS),
        repeated(Fab(norm=norm, steps=ITERATIONS), "fab-t", rivals=TARGETS),
        repeated(SQUARES[norm.name](norm=norm, steps=QUERIES), "square"),
    )
    return Plan(stages, passes=10_000)
