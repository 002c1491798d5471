"""From an attack's settings to its plan."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from torch import nn

from robench.attacks.base import Plan
from robench.spec.attack import spec_of
from robench.threats.norms import Norm


def plan_for(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    spec = spec_of(settings)
    plan = resolve_name(spec.plan)(settings, norm, model)
    return replace(plan, whole_curve=spec.finds_distances, adaptive=spec.adaptive)
