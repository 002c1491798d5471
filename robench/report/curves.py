"""Per-image verdicts along the radii: of one run, and the worst case over several."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from robench.spec.attack import attack_specs, spec_of
from robench.store import Check, Manifest, Run, digest

WORST_CASE = "worst case"
Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


@dataclass(frozen=True, eq=False)
class ShownModel:
    label: str
    hash: str
    name: str = ""
    tags: dict[str, Any] = field(default_factory=dict)
    row: str = ""  # in tables and figures; the same for models that differ only in their seed

    def shown(self, each_seed: bool) -> str:
        pooled = each_seed and "seed" in self.tags and self.row != self.label
        return f"{self.row}, seed={self.tags['seed']}" if pooled else self.row


@dataclass(frozen=True, eq=False)
class Curve:
    """One model's verdicts on one set of images. Radius 0 holds the clean ones."""

    model: ShownModel
    attack: str  # as typed, for the CSV files
    title: str  # as in a paper
    runs: list[Run]
    images: np.ndarray  # hashes
    labels: np.ndarray
    correct: dict[float, np.ndarray]  # by ascending radius
    coverage: dict[float, frozenset[str]]  # the attacks that tried every image at that radius
    falls_at: np.ndarray  # each image's smallest radius with a break, or infinity
    continuous: bool  # whether `falls_at` was searched for, and so holds between the radii too
    checks: list[Check]  # all that bear on these figures
    parts: list["Curve"] = field(default_factory=list)  # of a worst case
    borrowed: bool = False  # whether breaks from beyond `runs` lowered it

    @property
    def manifest(self) -> Manifest:
        return self.runs[0].manifest

    @property
    def n(self) -> int:
        return len(self.images)

    @property
    def missing(self) -> int:
        return max(run.missing for run in self.runs)

    @property
    def skipped(self) -> int:
        return max(run.skipped for run in self.runs)

    @property
    def targeted(self) -> bool:
        return all(run.manifest.target != "none" for run in self.runs)

    @cached_property
    def attacks(self) -> frozenset[str]:
        return frozenset(attack_key(run.manifest) for run in self.runs)

    @cached_property
    def hits(self) -> np.ndarray:
        return np.array([np.count_nonzero(row) for row in self.correct.values()])

    @cached_property
    def images_key(self) -> int:
        return hash(self.images.tobytes())

    @cached_property
    def rejected(self) -> np.ndarray | None:
        """The clean images on which the model abstains, if it can."""
        reject, run = self.manifest.model.get("reject"), max(self.runs, key=lambda r: -r.missing)
        return None if reject is None else per_image(run, "clean_prediction") == reject

    def at(self, radii: Collection[float]) -> "Curve":
        return replace(self, correct={r: v for r, v in self.correct.items() if r in {0, *radii}})

    def covers(self, radius: float) -> bool:
        return radius in self.correct or self.continuous

    def thinly_covered(self, radius: float) -> bool:
        """Whether some of its attacks left this radius out, which may raise the figure."""
        if radius == 0 or self.coverage[radius] == self.attacks or not self.correct[radius].any():
            return False
        return not any(adaptive(one.manifest) for one in self._vouching(radius))

    def _vouching(self, radius: float) -> list["Curve"]:
        return [one for one in self.parts if one.n == self.n and one.covers(radius)]

    def failed_at(self, radius: float) -> list[Check]:
        """The failed checks for which this figure may still be too high."""
        if radius == 0 or not self.correct.get(radius, self.falls_at > radius).any():
            return []
        if not self.parts:
            return [one for one in self.checks if _stands(one, radius, self.checks)]
        whole = self._vouching(radius)
        doubts = [
            one.failed_at(radius) for one in [c for c in whole if adaptive(c.manifest)] or whole
        ]
        return [check for some in doubts for check in some] if all(doubts) else []

    @cached_property
    def failed(self) -> list[Check]:
        return list(dict.fromkeys(one for radius in self.correct for one in self.failed_at(radius)))

    @cached_property
    def reached(self) -> dict[float, np.ndarray]:
        """One targeted run's successes by radius, on the images whose label is not the target."""
        run = self.runs[0]
        targets = per_image(run, "target")
        eligible = targets != self.labels
        clean = per_image(run, "clean_prediction") == targets
        rows = {0.0: clean} | per_radius(run, "success")
        return {radius: rows[radius][eligible] for radius in self.correct}

    def median_distances(self) -> tuple[float, float]:
        """Of one minimum-norm run: over all images, and over those that are right when clean."""
        if not spec_of(self.manifest.attack).finds_distances:
            return np.nan, np.nan
        distances = pd.Series(per_image(self.runs[0], "distance"), dtype=float)
        return distances.median(), distances[self.correct[0]].median()


def _stands(check: Check, radius: float, others: list[Check]) -> bool:
    """Only a pass of the same test at this very radius lifts a failure at another."""
    return check.status in ("fail", "bypassed") and not any(
        (other.name, other.status, other.attack) == (check.name, "pass", check.attack)
        and other.eps == radius != (check.eps or radius)
        and (other.images or 0) >= (check.images or 0)
        for other in others
    )


def model_key(model: dict[str, Any]) -> tuple[str, str, str]:
    return model["name"], model["hash"], str(sorted(model.get("tags", {}).items()))


def subject(manifest: Manifest) -> tuple[object, ...]:
    """Equal for runs in which a break of an image is a break in all."""
    return manifest.model["hash"], manifest.norm, manifest.shared_space


def attack_key(manifest: Manifest) -> str:
    """Equal for runs that put their models to the same test."""
    source = manifest.source and manifest.source["hash"]
    attack = [manifest.settings_hash, manifest.revision]
    return digest([*attack, manifest.target, manifest.seed, manifest.export, source])


def outdated(manifest: Manifest) -> bool:
    """Whether its shipped attack has been revised since. Users' code has no known latest."""
    spec = attack_specs().get(manifest.attack["name"])
    own_code = {"factory_hash", "loss_hash"} & manifest.attack.keys()
    return bool(spec and not own_code and manifest.revision != str(spec.revision))


def adaptive(manifest: Manifest) -> bool:
    """Whether it has done what can be done about masked gradients."""
    direct = manifest.target == "none" and not manifest.source
    return spec_of(manifest.attack).adaptive and direct and not outdated(manifest)


def radii_of(run: Run) -> list[float]:
    radii = run.records["eps"].unique() if len(run.records) else run.manifest.eps
    return sorted(map(float, radii))


def per_radius(run: Run, column: str) -> dict[float, np.ndarray]:
    radii = radii_of(run)
    rows = run.records[column].to_numpy().reshape(-1, len(radii)).T
    return dict(zip(radii, np.ascontiguousarray(rows), strict=True))


def per_image(run: Run, column: str) -> np.ndarray:
    return run.records[column].iloc[:: len(radii_of(run))].to_numpy()


def run_curve(run: Run, model: ShownModel, attack: str, title: str, checks: list[Check]) -> Curve:
    labels = per_image(run, "label")
    correct = {0.0: per_image(run, "clean_prediction") == labels} | per_radius(run, "correct")
    continuous = spec_of(run.manifest.attack).finds_distances and run.manifest.target == "none"
    falls_at = np.full(len(labels), np.inf)
    if continuous:
        falls_at = per_image(run, "distance").astype(float)
    for radius, row in correct.items():
        falls_at[~row & (falls_at > radius)] = radius
    coverage = dict.fromkeys(correct, frozenset([attack_key(run.manifest)]))
    images = per_image(run, "image_hash")
    return Curve(
        model, attack, title, [run], images, labels, correct, coverage, falls_at, continuous, checks
    )


def worst_case(model: ShownModel, curves: list[Curve], elsewhere: list[Curve]) -> Curve:
    """An image survives a radius if no run broke it there or at a smaller one.

    The breaks of partial runs count, as do those from `elsewhere`, but they vouch for no radius.
    """
    base = max(curves, key=lambda curve: (curve.n, curve.manifest.source is None))
    whole = [curve for curve in curves if np.array_equal(curve.images, base.images)]
    falls_at, index = np.min([curve.falls_at for curve in whole], axis=0), pd.Index(base.images)

    def note(images: Any, radii: Any) -> None:
        rows = index.get_indexer(images)
        np.minimum.at(falls_at, rows[rows >= 0], np.asarray(radii)[rows >= 0])

    for curve in set(curves) - set(whole):
        note(curve.images, curve.falls_at)
    own = falls_at.copy()
    for curve in elsewhere:
        note(curve.images, curve.falls_at)
    for breaks in (one for curve in curves + elsewhere for one in curve.runs[0].other_breaks):
        note(breaks["image_hash"], breaks["eps"])
    radii = sorted({radius for curve in whole for radius in curve.correct})
    return replace(
        base,
        model=model,
        attack=WORST_CASE,
        title=WORST_CASE,
        runs=[curve.runs[0] for curve in curves],
        # Resampling into a shared pixel space can change a clean prediction; the model's stands.
        correct={radius: falls_at > radius for radius in radii} | {0.0: base.correct[0]},
        coverage={
            r: frozenset().union(*(one.attacks for one in whole if one.covers(r))) for r in radii
        },
        falls_at=falls_at,
        continuous=any(curve.continuous for curve in whole),
        checks=list(dict.fromkeys(check for curve in curves for check in curve.checks)),
        parts=curves,
        borrowed=any(((own > r) & (falls_at <= r)).any() for r in radii[1:]),
    )
