"""CGBA (Reza, Rahmati, Wu and Dai, 2023): walks along the boundary, and asks only for labels.

Each round probes around a point on the boundary for its normal. It then bisects the semicircle
that has the point's perturbation as its diameter and bulges toward the normal.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robench.attacks.base import Plan
from robench.attacks.labels import LabelOnly, by_labels
from robench.attacks.minimal import TINY
from robench.runtime import noise
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.norms import Norm, total
from robench.threats.norms.sparse import room_toward

PROBES = 30  # times the root of the round's number
PROBE_LENGTH = 0.1  # as a share of the distance
RELEASE = 3  # one round in so many also probes the values that are at an end of the pixel range
FAINTEST_START, START_SIZES = 0.03, 7  # for each value; it doubles until noise is adversarial


@dataclass(frozen=True, kw_only=True)
class Cgba(LabelOnly):
    """`edge` is the latest adversarial perturbation, and `diameter` the one that began the round.

    Round 0 has no probes, so its semicircle is the straight line to the first adversarial noise.
    """

    def init(self, rows: Rows) -> Rows:
        zeros, zero = torch.zeros_like(rows["clean"]), torch.zeros_like(rows["eps"])
        state = super().init(rows) | {"edge": zeros, "diameter": zeros, "normal": zeros}
        state |= {"round": rows["age"], "tick": rows["age"], "share": zero + 0.5}
        state |= {"low": zero, "high": zero + math.pi / 2}
        return state | {"point": self._query(rows | state, rows["age"])}

    def next_query(self, rows: Rows, hit: Tensor) -> Rows:
        found, probes = rows["found"], _probes(rows)
        probed, delta = rows["tick"] < probes, rows["point"] - rows["clean"]
        edge = choose(hit & ~probed, delta, rows["edge"])
        surprise = (hit.to(delta.dtype) - rows["share"]) * probed
        normal = rows["normal"].addcmul(delta - rows["diameter"], per_row(surprise, delta))
        angle, bisected = (rows["low"] + rows["high"]) / 2, found & ~probed

        # The point must lie nearer to the boundary than a probe's reach across it.
        bisections = math.ceil(math.log2(4 * delta.shape[1:].numel() ** 0.5 / PROBE_LENGTH))
        over = rows["tick"] + 1 >= probes + bisections
        state = {
            "edge": edge,
            "diameter": choose(over | ~found, edge, rows["diameter"]),
            "normal": normal.mul_(per_row(~over, normal).to(normal.dtype)),
            "round": rows["round"] + over,
            "tick": (rows["tick"] + found) * ~over,
            "share": (rows["share"] + surprise / (rows["tick"] + 2)).masked_fill(over, 0.5),
            "low": choose(bisected & hit, angle, rows["low"]).masked_fill(over, 0),
            "high": choose(bisected & ~hit, angle, rows["high"]).masked_fill(over, math.pi / 2),
        }
        return state | {
            "point": self._query(rows | state | {"found": found | hit}, rows["age"] + 1)
        }

    def _query(self, rows: Rows, age: Tensor) -> Tensor:
        """Noise until that is adversarial; then a probe, or the middle of the arc that is left."""
        clean, diameter, found = rows["clean"], rows["diameter"], rows["found"]
        distance, edge = self.norm.size(diameter), clean + diameter
        normal = rows["normal"] * room_toward(rows["normal"], edge).sign_()
        along, free = diameter, (edge * (1 - edge)).sub_(1e-6).sign_().clamp_min_(0)
        across = self._square_to(along * normal.sign().abs(), normal)
        probing = rows["tick"] < _probes(rows)
        angle = (rows["low"] + rows["high"]) / 2 * ~probing
        point = clean.addcmul(diameter, per_row(angle.cos() ** 2, clean))
        point.addcmul_(across, per_row(distance * angle.cos() * angle.sin(), clean))

        # Coarse patterns tell most at first. A start is sought among all sizes of pattern in turn.
        side = max(clean.shape[2:])
        band = torch.where(
            found, side / 4 + rows["round"], side / 2 ** ((age // START_SIZES + 2) % 5)
        )
        start = FAINTEST_START * 2 ** (age % START_SIZES) * clean.shape[1:].numel() ** 0.5
        length = choose(found, PROBE_LENGTH * distance * probing, start.to(distance.dtype))
        ripple = _ripple(noise.derive(rows["key"], age), band, clean)
        # The normal's parts along the diameter and out of the pixel range would drown the rest.
        held = per_row(found & (rows["round"] % RELEASE != 1), clean).to(clean.dtype)
        ripple = ripple.lerp(ripple * free, held)
        ripple = self._square_to((along * free).lerp(along, 1 - held), ripple)
        return point.addcmul_(ripple, per_row(length, clean)).clamp_(0, 1)

    def _square_to(self, along: Tensor, direction: Tensor) -> Tensor:
        overlap = total(direction * along) / total(along * along).clamp_min(TINY)
        return self.norm.unit(direction.addcmul(along, per_row(overlap, along), value=-1))


def _probes(rows: Rows) -> Tensor:
    return (PROBES * rows["round"].sqrt()).long()


def _ripple(keys: Tensor, band: Tensor, like: Tensor) -> Tensor:
    """Noise in the lowest `band` cosine frequencies of each axis."""

    def waves(length: int) -> Tensor:
        index = torch.arange(length, device=like.device, dtype=like.dtype)
        basis = torch.cos(torch.pi / length * index[:, None] * (index + 0.5))
        kept = (index < band[:, None]) / basis.norm(dim=1)
        return (basis * kept[:, :, None])[:, None]

    weights = noise.uniform(keys, *like.shape[1:]).to(like.dtype) - 0.5
    return waves(like.shape[2]).mT @ weights @ waves(like.shape[3])


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    return by_labels(Cgba(norm=norm, steps=settings["steps"]), settings)
