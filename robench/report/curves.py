"""Per-image verdicts along the radii: of one run, and the worst case over several."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from robench.store import Check, Manifest, Run, digest

WORST_CASE = "worst case"


@dataclass(frozen=True, eq=False)
class ShownModel:
    label: str
    hash: str
    checks: list[Check]  # of all runs with this hash

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.status == "fail"]


@dataclass(frozen=True, eq=False)
class Curve:
    """One model's verdicts on one set of images. Radius 0 holds the clean ones."""

    model: ShownModel
    attack: str
    runs: list[Run]
    images: np.ndarray  # hashes
    labels: np.ndarray
    correct: dict[float, np.ndarray]  # by ascending radius
    coverage: dict[float, frozenset[str]]  # the attacks that tried every image at that radius
    falls_at: np.ndarray  # each image's smallest radius with a break, or infinity
    continuous: bool  # whether `falls_at` was searched for, and so holds between the radii too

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

    def thinly_covered(self, radius: float) -> bool:
        """Whether some of its attacks left this radius out, which may raise the figure."""
        return radius > 0 and self.coverage[radius] != self.attacks

    @cached_property
    def reached(self) -> dict[float, np.ndarray]:
        """One targeted run's successes by radius, on the images whose label is not the target."""
        run = self.runs[0]
        targets = per_image(run, "target")
        eligible = targets != self.labels
        clean = per_image(run, "clean_prediction") == targets
        rows = {0.0: clean} | per_radius(run, "success")
        return {radius: row[eligible] for radius, row in rows.items()}

    def median_distances(self) -> tuple[float, float]:
        """Of one minimum-norm run: over all images, and over those that are right when clean."""
        if self.manifest.attack["name"] != "fmn":
            return np.nan, np.nan
        distances = pd.Series(per_image(self.runs[0], "distance"), dtype=float)
        return distances.median(), distances[self.correct[0]].median()


def attack_key(manifest: Manifest) -> str:
    """Equal for runs that put their models to the same test."""
    source = manifest.source and manifest.source["hash"]
    return digest([manifest.attack, manifest.target, manifest.seed, manifest.export, source])


def radii_of(run: Run) -> list[float]:
    radii = run.records["eps"].unique() if len(run.records) else run.manifest.eps
    return sorted(map(float, radii))


def per_radius(run: Run, column: str) -> dict[float, np.ndarray]:
    radii = radii_of(run)
    rows = run.records[column].to_numpy().reshape(-1, len(radii)).T
    return dict(zip(radii, np.ascontiguousarray(rows), strict=True))


def per_image(run: Run, column: str) -> np.ndarray:
    return run.records[column].to_numpy()[:: len(radii_of(run))]


def run_curve(run: Run, model: ShownModel, attack: str) -> Curve:
    labels = per_image(run, "label")
    correct = {0.0: per_image(run, "clean_prediction") == labels} | per_radius(run, "correct")
    continuous = run.manifest.attack["name"] == "fmn" and run.manifest.target == "none"
    falls_at = np.full(len(labels), np.inf)
    if continuous:
        falls_at = per_image(run, "distance").astype(float)
    for radius, row in correct.items():
        falls_at[~row & (falls_at > radius)] = radius
    coverage = dict.fromkeys(correct, frozenset([attack_key(run.manifest)]))
    images = per_image(run, "image_hash")
    return Curve(model, attack, [run], images, labels, correct, coverage, falls_at, continuous)


def worst_case(model: ShownModel, curves: list[Curve]) -> Curve:
    """An image survives a radius if no run broke it there or at a smaller one."""
    base = max(curves, key=lambda curve: (curve.n, curve.manifest.source is None))
    falls_at = base.falls_at.copy()
    whole = []
    for curve in curves:
        if np.array_equal(curve.images, base.images):
            whole.append(curve)
            falls_at = np.minimum(falls_at, curve.falls_at)
        else:
            # A partial run's breaks count, but it cannot vouch for a radius.
            rows = pd.Index(base.images).get_indexer(pd.Index(curve.images))
            np.minimum.at(falls_at, rows[rows >= 0], curve.falls_at[rows >= 0])
    radii = sorted({radius for curve in whole for radius in curve.correct})
    # Resampling into a shared pixel space can change a clean prediction; the model's own stands.
    correct = {radius: falls_at > radius for radius in radii} | {0.0: base.correct[0]}
    coverage = {
        radius: frozenset(
            attack_key(one.manifest) for one in whole if radius in one.correct or one.continuous
        )
        for radius in radii
    }
    runs = [curve.runs[0] for curve in curves]
    continuous = any(curve.continuous for curve in whole)
    return Curve(
        model, WORST_CASE, runs, base.images, base.labels, correct, coverage, falls_at, continuous
    )
