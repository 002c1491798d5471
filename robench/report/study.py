"""Runs sorted into what may be shown side by side."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from robench.report.curves import WORST_CASE, Curve, ShownModel, attack_key, run_curve, worst_case
from robench.report.flags import checks_of
from robench.report.naming import (
    NORM_SYMBOLS,
    attack_labels,
    data_labels,
    model_labels,
    with_target,
)
from robench.spec.errors import RobenchError
from robench.store import Check, Run

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


@dataclass(frozen=True, eq=False)
class Block:
    """The rows of one table: models under one attack, or each one's worst case."""

    attack: str
    title: str
    curves: list[Curve]

    @cached_property
    def radii(self) -> list[float]:
        return sorted({radius for curve in self.curves for radius in curve.correct})


@dataclass(frozen=True, eq=False)
class RunGroup:
    """All runs on one set of images in one norm. Nothing is compared across groups."""

    dataset: str
    norm: str
    curves: list[Curve]  # one for each run, transfer runs included
    models: dict[tuple[str, str], ShownModel]  # the whole study's, by name and hash

    @property
    def title(self) -> str:
        return f"{self.dataset}, {NORM_SYMBOLS[self.norm]}"

    @cached_property
    def direct(self) -> list[Curve]:
        return [curve for curve in self.curves if not curve.manifest.source]

    @cached_property
    def transfers(self) -> list[list[Curve]]:
        """The cells of each transfer matrix."""
        cells = [curve for curve in self.curves if curve.manifest.source]
        return grouped(cells, lambda curve: attack_key(replace(curve.manifest, source=None)))

    @cached_property
    def worst(self) -> list[Curve]:
        return [
            worst_case(model, self.of_weights(model))
            for model in dict.fromkeys(curve.model for curve in self.curves)
        ]

    @cached_property
    def by_attack(self) -> list[Block]:
        return [
            Block(same[0].attack, with_target(same[0].attack, same[0].manifest), same)
            for same in grouped(self.direct, lambda curve: (curve.attacks, curve.attack))
        ]

    @cached_property
    def blocks(self) -> list[Block]:
        """The headline first: the worst case, unless a single attack's table says the same."""
        if len(self.by_attack) == 1 and not self.transfers and all(map(self._plain, self.worst)):
            return self.by_attack
        names = {self.attack_names(curve) for curve in self.worst}
        over = names.pop() if len(names) == 1 else "each model's attacks"
        return [Block(WORST_CASE, f"{WORST_CASE} over {over}", self.worst), *self.by_attack]

    @cached_property
    def uneven(self) -> bool:
        """Whether the models met different attacks."""
        return len({curve.attacks for curve in self.worst}) > 1

    def of_weights(self, model: ShownModel) -> list[Curve]:
        return [curve for curve in self.curves if curve.model.hash == model.hash]

    def source_of(self, curve: Curve) -> ShownModel:
        source = curve.manifest.source or curve.manifest.model
        return self.models[source["name"], source["hash"]]

    def attack_names(self, curve: Curve) -> str:
        names = [
            ("transferred " if one.manifest.source else "") + with_target(one.attack, one.manifest)
            for one in self.curves
            if any(one.runs[0] is run for run in curve.runs)
        ]
        return ", ".join(sorted(set(names)))

    def _plain(self, worst: Curve) -> bool:
        return all(np.array_equal(one.hits, worst.hits) for one in self.of_weights(worst.model))


def arrange(runs: Sequence[Run]) -> list[RunGroup]:
    if not runs:
        raise RobenchError("There are no runs to report.")
    manifests = [run.manifest for run in runs]
    checks: dict[str, list[Check]] = {}
    for run in runs:
        checks.setdefault(run.manifest.model["hash"], []).extend(checks_of(run))
    models = {
        (name, weights): ShownModel(label, weights, _decisive(checks.get(weights, [])))
        for (name, weights), label in model_labels(manifests).items()
    }
    datasets = data_labels(manifests)
    groups = []
    for same in grouped(runs, lambda run: (run.manifest.data["hash"], run.manifest.norm)):
        curves = [
            run_curve(run, models[run.manifest.model["name"], run.manifest.model["hash"]], label)
            for run, label in zip(same, attack_labels(same), strict=True)
        ]
        first = same[0].manifest
        groups.append(RunGroup(datasets[first.data["hash"]], first.norm, curves, models))
    return groups


def _decisive(checks: list[Check]) -> list[Check]:
    """One outcome for each check: a failure in any run outweighs every pass."""
    rank = ["fail", "pass", "not run"].index
    gravest_first = sorted(checks, key=lambda check: rank(check.status))
    return [same[0] for same in grouped(gravest_first, lambda check: check.name)]
