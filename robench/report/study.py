"""Runs sorted into what may be shown side by side."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robench.report.curves import (
    WORST_CASE,
    Curve,
    ShownModel,
    attack_key,
    grouped,
    model_key,
    run_curve,
    subject,
    worst_case,
)
from robench.report.flags import bearing_checks
from robench.report.naming import attack_labels, data_labels, natural, shown_models, with_target
from robench.spec.errors import RobenchError
from robench.spec.norms import norm_symbol
from robench.store import Run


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
    worst: list[Curve]  # one for each model
    models: dict[tuple[str, str, str], ShownModel]  # the whole study's, by `model_key`

    @property
    def title(self) -> str:
        return f"{self.dataset}, {norm_symbol(self.norm)}"

    @property
    def data_hash(self) -> str:
        return str(self.curves[0].manifest.data["hash"])

    @property
    def size(self) -> int:
        return int(self.curves[0].manifest.data["n"])

    @property
    def images(self) -> str:
        """In prose."""
        split = self.curves[0].manifest.data.get("split")
        return f"{self.size:,} {f'{split} ' if split else ''}images of {self.dataset}"

    @cached_property
    def radii(self) -> list[float]:
        """Without 0, unless there is no other."""
        return sorted({radius for one in self.curves for radius in one.correct} - {0}) or [0.0]

    @cached_property
    def shared_radii(self) -> list[float]:
        """Those that the most models have."""
        counts = {r: sum(r in curve.correct for curve in self.worst) for r in self.radii}
        return [radius for radius in self.radii if counts[radius] == max(counts.values())]

    @cached_property
    def seeded(self) -> bool:
        """Whether any row pools several seeds."""
        return len({curve.model.row for curve in self.worst}) < len(self.worst)

    @cached_property
    def direct(self) -> list[Curve]:
        return [curve for curve in self.curves if not curve.manifest.source]

    @cached_property
    def transfers(self) -> list[list[Curve]]:
        """The cells of each transfer matrix."""
        cells = [curve for curve in self.curves if curve.manifest.source]
        return grouped(cells, lambda curve: attack_key(replace(curve.manifest, source=None)))

    @cached_property
    def by_attack(self) -> list[Block]:
        return [
            Block(same[0].attack, same[0].title, same)
            for same in grouped(self.direct, lambda curve: (curve.attacks, curve.attack))
        ]

    @cached_property
    def blocks(self) -> list[Block]:
        """The headline first: the worst case, unless a single attack's table says the same."""
        if len(self.by_attack) == 1 and not self.transfers and all(map(self._plain, self.worst)):
            return self.by_attack
        names = {self.attack_names(curve, titles=True) for curve in self.worst}
        over = names.pop() if len(names) == 1 else "each model's attacks"
        return [Block(WORST_CASE, f"{WORST_CASE} over {over}", self.worst), *self.by_attack]

    @cached_property
    def uneven(self) -> bool:
        """Whether the models met different attacks."""
        return len({curve.attacks for curve in self.worst}) > 1

    def only(self, wanted: Callable[[Curve], object], radii: Collection[float]) -> "RunGroup":
        """Fewer curves and radii. The worst case keeps the breaks of those left out."""
        curves = [
            curve.at(radii)
            for curve in self.curves
            if wanted(curve) and {*radii} & {*curve.correct}
        ]
        models = {curve.model for curve in curves}
        worst = [curve.at(radii) for curve in self.worst if curve.model in models]
        return replace(self, curves=curves, worst=worst)

    def source_of(self, curve: Curve) -> ShownModel:
        source = model_key(curve.manifest.source or curve.manifest.model)
        same = [key for key in self.models if key[1] == source[1]]
        return self.models[max(same, key=lambda key: key[0] == source[0])]

    def attack_names(self, curve: Curve, titles: bool = False) -> str:
        names = [
            ("transferred " if one.manifest.source else "")
            + (one.title if titles else with_target(one.attack, one.manifest))
            for one in curve.parts or [curve]
        ]
        return ", ".join(dict.fromkeys(names if titles else sorted(names)))

    def _plain(self, worst: Curve) -> bool:
        own = [curve for curve in self.curves if curve.model is worst.model]
        return all(np.array_equal(curve.hits, worst.hits) for curve in own)


def arrange(runs: Sequence[Run]) -> list[RunGroup]:
    if not runs:
        raise RobenchError("There are no runs to report.")
    manifests = [run.manifest for run in runs]
    models = shown_models(manifests)
    datasets, checks = data_labels(manifests), bearing_checks(runs)
    sets = []
    for same in grouped(runs, lambda run: (run.manifest.data["hash"], run.manifest.norm)):
        names = zip(same, attack_labels(same), attack_labels(same, titles=True), strict=True)
        curves = [
            run_curve(run, models[model_key(run.manifest.model)], label, title, checks[id(run)])
            for run, label, title in names
        ]
        sets.append(_in_order(curves, list(models.values())))
    everything, groups = [curve for curves in sets for curve in curves], []
    for curves in sets:
        here, worst, first = set(curves), [], curves[0].manifest
        for own in filter(None, map({one.model: one for one in curves}.get, models.values())):
            parts = [one for one in curves if one.model.hash == own.model.hash]
            related = [one for one in everything if subject(one.manifest) == subject(own.manifest)]
            worst.append(worst_case(own.model, parts, [c for c in related if c not in here]))
        groups.append(RunGroup(datasets[first.data["hash"]], first.norm, curves, worst, models))
    return groups


def principal(groups: list[RunGroup]) -> list[RunGroup]:
    """Without trials on a part of the images that their models have met in full."""

    def within(part: RunGroup, whole: RunGroup) -> bool:
        images = {curve.model: curve.images for curve in whole.worst}
        return (part.norm == whole.norm and part.size < whole.size) and all(
            one.model in images and np.isin(one.images, images[one.model]).all()
            for one in part.worst
        )

    return [group for group in groups if not any(within(group, other) for other in groups)]


def _in_order(curves: list[Curve], models: list[ShownModel]) -> list[Curve]:
    """Attacks as first met, except that those of a sweep go by their numbers."""
    kinds = [re.sub(r"\d+(\.\d+)?", "", curve.title) for curve in curves]
    keys = {
        curve: (kinds.index(kind), natural(curve.title), models.index(curve.model))
        for curve, kind in zip(curves, kinds, strict=True)
    }
    return sorted(curves, key=lambda curve: keys[curve])
